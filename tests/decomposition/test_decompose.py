import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_xrl import DecomposedCritic, check_decomposition, decompose, summarize
from tests import worlds
from tests.worlds import GAMMA, LEGAL, STATES, MaskedMine, Mine, Pictures, global_random_state, mine, weights

UNITS = np.float32([0.01, 1, 100, 10_000])
QUICK = {
    "total_timesteps": 40_000,
    "train_freq": 4,
    "gradient_steps": 1,
    "learning_rate": lambda left: 5e-3 * left,
}
QUICK |= {"policy_kwargs": {"net_arch": [32]}, "batch_size": 256, "target_update_interval": 400}


def arbitrary(algorithm, env):
    """A model whose policy is far from optimal and differs between states."""
    model = algorithm(
        "MlpPolicy", env, gamma=GAMMA, seed=0, **({"buffer_size": 1} if "DQN" in algorithm.__name__ else {})
    )
    if hasattr(model.policy, "action_net"):
        th.nn.init.normal_(model.policy.action_net.weight, std=1.0)
    return model


@pytest.mark.parametrize(
    ("algorithm", "deterministic"),
    [(QRDQN, True), (A2C, False), (MaskablePPO, True)],
)
def test_the_critic_matches_exact_policy_evaluation_for_every_action(algorithm, deterministic):
    masked = algorithm is MaskablePPO
    env = make_vec_env(lambda: mine(MaskedMine if masked else Mine, limit=4), 8)
    model, masks = arbitrary(algorithm, env), {"action_masks": LEGAL} if masked else {}
    actions = model.predict(STATES, deterministic=True, **masks)[0]
    policy = np.eye(3)[actions]
    if not deterministic:
        policy = model.policy.get_distribution(th.as_tensor(STATES)).distribution.probs.detach().numpy()
    why = decompose(model, env, deterministic=deterministic, **QUICK).explain(STATES, **masks)
    exact = worlds.exact_values(policy)
    assert np.abs(exact - worlds.optimal_values()).max() > 0.1 * np.ptp(exact)
    assert np.abs(why.q_values - exact)[why.open_actions].max() < 0.05 * np.ptp(exact)
    assert why.action.tolist() == actions.tolist()


@pytest.mark.parametrize("deterministic", [True, False])
def test_long_returns_and_odd_units_leave_the_values_those_of_the_policy(deterministic):
    def make():
        space = gym.spaces.Box(-np.inf, np.inf, (4,))
        return gym.wrappers.TransformObservation(mine(limit=12), lambda state: 500 + state * UNITS, space)

    env = make_vec_env(make, 8)
    model, states = arbitrary(A2C, env), 500 + STATES * UNITS
    policy = model.policy.get_distribution(th.as_tensor(states)).distribution.probs.detach().numpy()
    exact = worlds.exact_values(np.eye(3)[policy.argmax(axis=1)] if deterministic else policy)
    critic = decompose(model, env, deterministic=deterministic, n_steps=10, **QUICK)
    assert np.abs(critic.explain(states).q_values - exact).max() < 0.05 * np.ptp(exact)


def test_an_episode_that_never_ends_is_explored_too():
    class Endless(Mine):
        def step(self, action):
            observation, reward, _, _, info = super().step(action)
            self.actions.append(int(action))
            return observation, reward, False, False, info

    Endless.actions = []  # on the class, where handing the environment back does not undo it
    model = arbitrary(PPO, mine())
    model.policy.action_net.bias.data[0] = 100
    decompose(model, mine(Endless, limit=10**9), 600)
    assert np.bincount(Endless.actions).min() > 0.05 * 600
    assert set(Endless.actions) == {0, 1, 2}


def test_nothing_of_the_users_changes_and_the_critic_saves_as_one_file(tmp_path):
    env = VecNormalize(VecFrameStack(make_vec_env(mine, 2), 2))
    model = PPO("MlpPolicy", env, n_steps=32, n_epochs=1, seed=0).learn(64)

    def state():
        world = env.envs[0].unwrapped
        return (
            weights(model),
            env.obs_rms.count,
            env.training,
            str(world.np_random.bit_generator.state),
            world.state,
        )

    before = state(), global_random_state()
    critic = decompose(model, env, 400)
    assert (state(), global_random_state()) == before
    assert weights(decompose(model, env, 400)) == weights(critic)
    critic.save(tmp_path / "critic")
    loaded, observations = DecomposedCritic.load(tmp_path / "critic"), env.reset()
    assert (loaded.explain(observations).q_values == critic.explain(observations).q_values).all()
    assert (
        loaded.predict(observations, deterministic=True)[0]
        == model.predict(observations, deterministic=True)[0]
    ).all()
    # It remembers the stacking and the statistics, so a plain environment serves.
    assert check_decomposition(loaded, mine()).realised == pytest.approx(
        check_decomposition(critic, mine()).realised
    )
    model.learn(64)
    with pytest.raises(ValueError, match="has trained since"):
        summarize(model, env, critic=critic, frames=False)
    with pytest.raises(RuntimeError, match="decompose"):
        critic.learn(10)


@pytest.mark.parametrize(("policy", "as_dict"), [("CnnLstmPolicy", False), ("MultiInputLstmPolicy", True)])
def test_a_recurrent_agents_bars_depend_on_its_memory_as_predict_carries_it(policy, as_dict):
    env = Pictures(as_dict)
    model = RecurrentPPO(policy, env, seed=0, policy_kwargs={"lstm_hidden_size": 8})
    critic = decompose(model, env, 120, batch_size=4)
    clip = summarize(model, env, 1, k=1, before=9, after=9, critic=critic).clips[0]
    observation, state = env.reset(seed=0)[0], None
    for step in range(5):
        bars = critic.explain(observation, state=state).q_values
        assert bars == pytest.approx(clip.step_decompositions.q_values[step], abs=1e-6)
        assert step == 0 or (bars != critic.explain(observation).q_values).any()
        action, state = model.predict(observation, state, deterministic=True)
        observation = env.step(action)[0]


def test_refusals():
    with pytest.raises(ValueError, match="action_masks"):
        decompose(MaskablePPO("MlpPolicy", mine(MaskedMine)), mine())
