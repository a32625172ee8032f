"""SQDDPG as an SB3 model, and as the explainer's policy."""

import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.utils.wrappers import BaseParallelWrapper
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import configure

from sb3_xrl import ShapleyExplainer
from sb3_xrl.envs.antenna_tilt import AntennaTiltEnv
from sb3_xrl.envs.predator_prey import PredatorPreyEnv
from sb3_xrl.marl.sqddpg import SQDDPG, JointVecEnv
from tests.sqddpg.games import Signals


def chase(**settings):
    return PredatorPreyEnv(max_cycles=15, **settings)


def weights(model):
    return th.cat([tensor.flatten() for tensor in model.policy.state_dict().values()])


@pytest.fixture(scope="module")
def model():
    return SQDDPG("MlpPolicy", chase(), seed=0).learn(600)


def test_the_defaults_are_table_one(model):
    assert (model.gamma, model.ent_coef, model.batch_size, model.tau) == (0.99, 1e-3, 128, 0.1)
    assert [tuple(layer.weight.shape) for layer in model.policy.actor.layers] == [(3, 16, 128), (3, 128, 5)]
    assert [tuple(layer.weight.shape) for layer in model.policy.critic.layers] == [(3, 63, 128), (3, 128, 1)]
    assert SQDDPG("MlpPolicy", Signals(), n_envs=100).learn().num_timesteps == 5000


def test_a_seed_repeats_training_and_the_environment_is_left_alone(model):
    env = chase()
    env.reset(seed=5)
    before = env.state(), env.np_random.bit_generator.state
    assert th.equal(weights(SQDDPG("MlpPolicy", env, seed=0).learn(600)), weights(model))
    assert not th.equal(weights(SQDDPG("MlpPolicy", chase, seed=1).learn(600)), weights(model))
    np.testing.assert_equal((env.state(), env.np_random.bit_generator.state), before)


@pytest.mark.parametrize("env", [chase(deterministic=False), AntennaTiltEnv("unbalanced")], ids=str)
def test_the_worlds_own_vector_equals_separate_copies(env):
    fast, plain = JointVecEnv(env, 4), JointVecEnv(BaseParallelWrapper(env), 4)
    assert (type(fast._vector).__name__, type(plain._vector).__name__) == ("Vector", "Copies")
    for each in (fast, plain, fast.action_space):
        each.seed(3)
    np.testing.assert_array_equal(fast.reset(), plain.reset())
    for _ in range(45):
        actions = np.array([fast.action_space.sample() for _ in range(4)])
        (*arrays, infos), (*expected, expected_infos) = fast.step(actions), plain.step(actions)
        for found, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6)
        for info, wanted in zip(infos, expected_infos, strict=True):
            assert info.get("episode") == pytest.approx(wanted.get("episode"))
            assert info.get("TimeLimit.truncated") == wanted.get("TimeLimit.truncated")
            if info.get("TimeLimit.truncated"):
                np.testing.assert_array_equal(info["terminal_observation"], wanted["terminal_observation"])


def test_neighbouring_seeds_share_no_episodes():
    joint, starts = JointVecEnv(chase(), 5), set()
    for seed in (0, 1):
        joint.seed(seed)
        starts |= {row.tobytes() for row in joint.reset()}
    assert len(starts) == 10


def test_a_changed_step_is_really_stepped():
    class Paid(PredatorPreyEnv):
        def step(self, actions):
            observations, rewards, *rest = PredatorPreyEnv.step(self, actions)
            return observations, dict.fromkeys(rewards, 7.0), *rest

    patched = PredatorPreyEnv()
    patched.step = lambda actions: Paid.step(patched, actions)
    for env in (Paid(), patched):
        joint = JointVecEnv(env, 2)
        joint.reset()
        assert joint.step(np.zeros((2, 3), dtype=int))[1].tolist() == [7, 7]


def test_an_agent_that_leaves_observes_zeros_and_is_not_asked():
    joint = JointVecEnv(Signals(length=3, truncates=True, leaves_early=True))
    joint.reset()
    steps = [joint.step(np.zeros((1, 2), dtype=int)) for _ in range(3)]
    assert [done[0] for _, _, done, _ in steps] == [False, False, True]
    assert steps[0][0][0].sum(axis=1).tolist() == [0, 1]
    assert steps[2][3][0]["TimeLimit.truncated"]


def test_it_trains_on_mpe2s_unequal_agents():
    env = simple_speaker_listener_v4.parallel_env()
    model = SQDDPG("MlpPolicy", env, n_envs=2, seed=0, policy_kwargs={"net_arch": [16, 16]}).learn(300)
    observations, _ = env.reset(seed=0)
    actions = model.predict({agent: np.tile(seen, (300, 1)) for agent, seen in observations.items()})[0]
    assert (set(actions["speaker_0"]), set(actions["listener_0"])) == (set(range(3)), set(range(5)))
    best = model.predict(observations, deterministic=True)[0]
    assert {agent: model.act_batch(agent, seen[None])[0] for agent, seen in observations.items()} == best


def test_every_way_of_asking_gives_the_same_actions(model):
    joint = np.random.default_rng(0).normal(size=(50, 3, 16)).astype(np.float32)
    actions, agents = model.predict(joint, deterministic=True)[0], model.roster.agents
    assert len(np.unique(actions)) > 2
    named = model.predict(dict(zip(agents, joint.swapaxes(0, 1), strict=True)), deterministic=True)[0]
    for index, agent in enumerate(agents):
        assert (
            named[agent].tolist()
            == model.act_batch(agent, joint[:, index]).tolist()
            == actions[:, index].tolist()
        )
        assert model.predict({agent: joint[0, index]}, deterministic=True) == (
            {agent: actions[0, index]},
            None,
        )
    assert model.predict(joint[0], deterministic=True)[0].tolist() == actions[0].tolist()


def test_samples_follow_the_actors_softmax(model):
    joint = np.tile(3 * np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32), (50_000, 1, 1))
    expected = model.policy.logits(th.tensor(joint[:1]))[1, 0].softmax(0).detach()
    th.manual_seed(0)
    noise = np.random.default_rng(0).random((50_000, 1))
    for drawn in (model.predict(joint)[0][:, 1], model.act_batch("predator_1", joint[:, 1], noise)):
        np.testing.assert_allclose(np.bincount(drawn, minlength=5) / 50_000, expected, atol=0.01)


def test_a_loaded_model_is_the_same_and_trains_on(model, tmp_path):
    model.save(tmp_path / "team")
    loaded = SQDDPG.load(tmp_path / "team")
    assert th.equal(weights(loaded), weights(model))
    assert loaded.roster == model.roster
    with pytest.raises(ValueError, match="no environment"):
        loaded.learn(100)
    with pytest.raises(ValueError, match="This model is for agents"):
        loaded.set_env(chase(n_obstacles=1))
    for env in (chase(), JointVecEnv(chase(), 5)):
        resumed = SQDDPG.load(tmp_path / "team", env).learn(400, reset_num_timesteps=False)
        assert resumed.num_timesteps == 1000
        assert next(iter(resumed.policy.critic_optimizer.state.values()))["step"] == resumed._n_updates == 80
    model.policy.save(tmp_path / "policy")
    assert th.equal(
        type(model.policy).load(tmp_path / "policy").actor.layers[0].bias, model.policy.actor.layers[0].bias
    )


def test_logger_callbacks_schedules_and_progress_bars(tmp_path, capsys):
    model = SQDDPG("MlpPolicy", chase(), actor_learning_rate=lambda remaining: 1e-3 * remaining, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    evaluation = EvalCallback(JointVecEnv(chase()), eval_freq=20, n_eval_episodes=2, verbose=0)
    callbacks = [evaluation, CheckpointCallback(20, str(tmp_path))]
    model.learn(callback=callbacks, log_interval=20, progress_bar=True, n_episodes=60)
    assert "60/60" in capsys.readouterr().err
    assert model.policy.actor_optimizer.param_groups[0]["lr"] < 5e-4
    logged = set(pd.read_csv(tmp_path / "progress.csv"))
    assert logged >= {"rollout/ep_rew_mean", "rollout/success_rate", "train/critic_loss", "eval/mean_reward"}
    assert SQDDPG.load(tmp_path / "rl_model_400_steps.zip").num_timesteps == 400
    model.learn(200, progress_bar=True)
    assert "200/200" in "".join(capsys.readouterr())
    model.logger.close()


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_explainer_takes_it_as_a_policy(model):
    state = th.get_rng_state()
    credit = ShapleyExplainer(chase(), model).explain_episode(seed=2)
    slowly = ShapleyExplainer(
        BaseParallelWrapper(chase()),
        lambda agent, seen: model.predict({agent: seen}, deterministic=True)[0][agent],
    ).explain_episode(seed=2)
    assert (credit.restore, credit.exact, slowly.restore) == ("batch", True, "snapshot")
    assert credit.values.any()
    np.testing.assert_allclose(credit.values, slowly.values, atol=1e-12)
    sampled = ShapleyExplainer(chase(), model, deterministic=False).explain_episode(seed=2, budget=64)
    assert not sampled.exact
    model.learned_shapley_values(np.zeros((3, 16)), n_orders=4)
    assert th.equal(state, th.get_rng_state())
    with pytest.raises(ValueError, match="same settings and wrappers"):
        ShapleyExplainer(chase(n_obstacles=0), model).explain_episode()


class Masked(Signals):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {agent: {"action_mask": np.ones(2)} for agent in self.agents}


class Nested(Signals):
    def observation_space(self, agent):
        return spaces.Dict({"observation": super().observation_space(agent)})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: SQDDPG(chase()), "MlpPolicy"),
        (lambda _: SQDDPG("MlpPolicy", simple_spread_v4.env()), "parallel environment"),
        (lambda _: SQDDPG("MlpPolicy", simple_spread_v4.parallel_env(continuous_actions=True)), "Discrete"),
        (lambda _: SQDDPG("MlpPolicy", Nested()), "Box observations"),
        (lambda _: SQDDPG("MlpPolicy", Masked()).learn(10), "action masks"),
        (lambda _: SQDDPG("MlpPolicy", chase(), n_orders=0), "n_orders"),
        (lambda _: SQDDPG("MlpPolicy", chase(), gamma=2), "gamma"),
        (lambda model: model.learn(10, n_episodes=10), "not both"),
        (lambda model: model.predict(np.zeros(16)), "by agent"),
        (lambda model: model.predict(np.full((3, 16), np.nan)), "NaN"),
        (lambda model: model.predict({"prey": np.zeros(16)}), "not among"),
        (lambda model: model.learned_shapley_values(np.zeros((3, 16)), [0, 0, 5]), "one action for each"),
        (lambda model: model.learned_shapley_values({"predator_0": np.zeros(16)}), "every agent"),
        (
            lambda _: SQDDPG("MlpPolicy", chase(n_predators=11)).learned_shapley_values(np.zeros((11, 32))),
            "n_orders",
        ),
    ],
)
def test_bad_input_is_named(model, attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(model)
