"""what_if against dynamic programming, closed forms and plain loops."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, TimeLimit
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import ARS, QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from scipy.special import softmax
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, RewardComponents, what_if
from sb3_xrl.envs.highway import make_paper_env, make_paper_vec_env
from sb3_xrl.estimators.differences import margins
from tests.counterfactuals.worlds import (
    Drift,
    linear_model,
    mine_values,
    plain_difference,
    plain_return,
    table_model,
)
from tests.worlds import LEGAL, MaskedMine, Pictures, mine

LOGITS = np.array([[0, 2, 1], [0, 1, 2], [2, 1, 0], [1, 0, 2.0]])
GREEDY = np.eye(3)[LOGITS.argmax(axis=1)]
BOX = spaces.Box(np.float32([-1, -0.5]), np.float32([1, 2]))


def first_state(seed):
    return mine().reset(seed=seed)[0].argmax()


def test_intervals_hold_the_values_of_dynamic_programming():
    model, covered, errors = table_model(mine(), LOGITS), [], []
    for seed in range(40):
        found, state = what_if(model, mine(), seed, 0, budget=1_200), first_state(seed)
        right = np.array(
            [mine_values(GREEDY, 6)[state] - mine_values(GREEDY, 6, a, 1)[state] for a in range(3)]
        )
        own = LOGITS[state].argmax()
        assert not found.exact
        assert found.n_steps <= 1_200
        assert found.difference[own].tolist() == found.margin[own].tolist() == [0, 0]
        error = np.delete(
            np.column_stack([found.difference - right, found.total_difference - right.sum(1)]), own, 0
        )
        covered += list(
            np.abs(error) <= np.delete(np.column_stack([found.margin, found.total_margin]), own, 0)
        )
        errors += list(error)
    assert 0.9 <= np.mean(covered) <= 0.99
    by_state = np.reshape(errors, (40, 2, 3)).mean(axis=1)
    assert (np.abs(by_state.mean(axis=0)) < 3 * by_state.std(axis=0) / 40**0.5).all()


def test_a_held_action_and_a_policy_that_samples():
    found = what_if(
        table_model(mine(), LOGITS, PPO), mine(), 1, 0, hold=2, budget=12_000, deterministic=False
    )
    policy, state, taken = softmax(LOGITS, axis=1), first_state(1), found.action_names.index(found.action)
    own = mine_values(policy, 6, taken, 1)[state]
    right = [own - mine_values(policy, 6, action, 2)[state] for action in range(3)]
    assert (np.abs(found.difference - right) <= 1.5 * found.margin).all()
    assert found.margin.max() < 0.2
    assert "for 2 steps" in str(found.why_not("rest"))


def test_masks_branch_with_the_state():
    """MaskedMine itself asserts that each action is legal."""
    model = table_model(mine(MaskedMine), LOGITS, MaskablePPO)
    policy, state = np.eye(3)[np.where(LEGAL, LOGITS, -9).argmax(axis=1)], first_state(2)
    found = what_if(model, mine(MaskedMine), 2, 0, budget=6_000)
    assert np.isnan(found.total_difference).tolist() == (~LEGAL[state]).tolist()
    for action in np.flatnonzero(LEGAL[state]):
        right = mine_values(policy, 6)[state] - mine_values(policy, 6, action, 1)[state]
        assert (np.abs(found.difference[action] - right) <= 1.5 * found.margin[action] + 1e-12).all()
    assert "is not available" in str(found.why_not(int(np.argmin(LEGAL[state]))))
    assert (
        what_if(model, mine(MaskedMine), 2, 0, hold=5, budget=500).available.tolist() == LEGAL[state].tolist()
    )


def shaken(model):
    """An untrained policy may take one action whatever it sees, and would then hide what it was shown."""
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(0, 0.6, generator=th.Generator().manual_seed(parameter.numel()))
    return model


def tiny(algorithm, env, policy="MlpPolicy"):
    options = {"buffer_size": 1} if algorithm in (DQN, QRDQN, SAC, TQC, DDPG) else {}
    arch = {"net_arch": [6], **({"lstm_hidden_size": 5} if algorithm is RecurrentPPO else {})}
    return shaken(algorithm(policy, env, policy_kwargs=arch, seed=0, **options))


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        *((each, spaces.Discrete(3)) for each in (DQN, QRDQN, A2C, RecurrentPPO)),
        *((each, BOX) for each in (PPO, SAC, TQC, DDPG, TRPO, ARS, RecurrentPPO)),
        (PPO, spaces.MultiDiscrete([3, 2])),
        (PPO, spaces.MultiBinary(2)),
    ],
)
def test_each_kind_of_model_and_action_equals_a_plain_loop(algorithm, space):
    venv = DummyVecEnv([lambda: Drift(space)])
    model = tiny(algorithm, venv, "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy")
    found = what_if(model, Drift(space), seed=5, step=3)
    assert found.exact
    assert len(found.action_names) == (3 if space.shape == () else 5)
    right = [plain_difference(model, venv, 5, 3, action) for action in found.actions]
    np.testing.assert_allclose(found.difference, right, atol=1e-4)
    assert np.abs(right).max() > 0.1
    assert not found.margin.any()


def test_default_moves_are_nothing_and_each_dimension_both_ways():
    env = Drift(BOX)
    env.action_names = ("left", "right")
    found = what_if(linear_model(env, np.zeros((2, 3))), env, step=1)
    assert found.action_names == (
        "do nothing (all 0)",
        "left +0.5",
        "left -0.5",
        "right +0.625",
        "right -0.625",
    )
    assert found.actions.tolist() == [[0, 0], [0.5, 0], [-0.5, 0], [0, 0.625], [0, -0.5]]
    assert found.available.tolist() == [False, True, True, True, True]


def stacked(env):
    return VecFrameStack(DummyVecEnv([lambda: env]), 3)


def normalized(env):
    venv = VecNormalize(DummyVecEnv([lambda: env]), training=False)
    venv.obs_rms.update(np.random.default_rng(0).normal(1, 0.5, (500, 3)))
    return venv


def normalized_inside(env):
    env = NormalizeObservation(env)
    env.obs_rms.update(np.random.default_rng(0).normal(1, 0.5, (500, 3)))
    env.update_running_mean = False
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize("wrap", [stacked, normalized, normalized_inside, "dict"])
def test_what_the_policy_sees_branches_with_the_state(wrap):
    venv = DummyVecEnv([lambda: Drift(BOX, True)]) if wrap == "dict" else wrap(Drift(BOX))
    model = tiny(PPO, venv, "MultiInputPolicy" if wrap == "dict" else "MlpPolicy")
    found = what_if(model, venv, 1, 2, {"hard left": [-1, 2]}, hold=2)
    np.testing.assert_allclose(
        found.difference[0], plain_difference(model, venv, 1, 2, [-1, 2], 2), atol=1e-4
    )


def test_an_image_policy():
    model = PPO(
        "CnnPolicy",
        Pictures(),
        n_steps=2,
        batch_size=2,
        gamma=0.5,
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 4}},
    )
    found, env = what_if(model, Pictures(), 3, 0, budget=200), Pictures()
    own, bright = int(model.predict(env.reset(seed=3)[0], deterministic=True)[0]), env.bright
    assert found.difference[1 - own].tolist() == [1 if own == bright else -1, 0.25 - 0.5 * own]


class Linear(gym.Env):
    """x' = 0.9 x + u + noise, at a cost of x^2 + 0.5 u^2, without end."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Box(-9, 9, (1,))
    reward_component_names = ("state", "control")

    def __init__(self, noise):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 2.0
        return np.float32([self.x]), {}

    def step(self, action):
        parts = {"state": -(self.x**2), "control": -0.5 * float(action[0]) ** 2}
        self.x = 0.9 * self.x + float(action[0]) + (self.noise and self.noise * self.np_random.normal())
        return np.float32([self.x]), sum(parts.values()), False, False, {"reward_components": parts}


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_linear_quadratic_system_has_its_closed_form(noise):
    found = what_if(linear_model(Linear(noise), [[-0.4]]), Linear(noise), actions=[[1.0]], budget=20_000)
    # Under u = -0.4 x, each component's value is its weight times x^2 / (1 - 0.9 * 0.5^2), plus a constant.
    later = 0.9 * (2.8**2 - 1.0**2) / (1 - 0.9 * 0.25)
    right = [later, 0.5 * (1 - 0.8**2) + 0.5 * 0.16 * later]
    assert found.exact == (not noise)
    assert not found.action_noise
    assert (np.abs(found.difference[0] - right) <= 1.5 * found.margin[0] + 1e-4).all()
    assert found.margin.max() < 0.3


class Logistic(gym.Env):
    """A chaotic map, which an action nudges. Only the cost of the action is a real effect."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))
    reward_component_names = ("weather", "effort")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.1, 0.9)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x = (4 * self.x * (1 - self.x) + 1e-3 * float(action[0])) % 1
        parts = {"weather": self.x, "effort": -(float(action[0]) ** 2)}
        return np.float32([self.x]), sum(parts.values()), False, False, {"reward_components": parts}


def test_chaos_is_not_an_effect():
    env = TimeLimit(Logistic(), 60)
    model = linear_model(env, [[0.0]], gamma=0.99)
    found = [what_if(model, env, seed, 2, [[0.01], [0.5]], budget=4_000) for seed in range(10)]
    venv = DummyVecEnv([lambda: env])
    assert np.mean([abs(plain_difference(model, venv, seed, 2, [0.01])[0]) for seed in range(10)]) > 1
    assert all(each.action_noise and each.clear[1, 1] for each in found)
    assert sum(each.clear[0, 0] for each in found) <= 1
    assert np.mean([each.difference[1, 1] for each in found]) == pytest.approx(0.25, abs=0.01)
    assert "as the system is chaotic" in str(found[0].why_not(0))


class Lottery(gym.Env):
    """No action matters, but each draws another amount of luck, so that shared seeds cancel nothing."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)
    reward_component_names = ("wage", "prize", "fine")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        luck = self.np_random.random((1 + action, 3))[-1]
        parts = {"wage": luck[0], "prize": 20.0 * (luck[1] < 0.05), "fine": -1.0 * (luck[2] < 0.5)}
        return np.ones(1, np.float32), sum(parts.values()), False, False, {"reward_components": parts}


@pytest.mark.parametrize("budget", [80, 400])
def test_where_no_action_matters_few_states_get_a_reason(budget):
    env = TimeLimit(Lottery(), 3)
    model = table_model(env, [[1.0, 0, 0, 0]])
    found = [what_if(model, env, seed, 0, budget=budget) for seed in range(50)]
    assert np.isfinite([each.margin for each in found]).all()
    assert sum(each.clear.any() or each.total_clear.any() for each in found) <= 5
    quiet = next(each for each in found if not each.clear.any() and not each.total_clear.any())
    assert str(quiet).count("made no measurable difference") == 3
    assert "because" not in str(quiet)


@given(st.integers(4, 40), st.floats(-50, 50), st.floats(0.01, 100), st.integers(0, 99))
def test_margins_scale_with_the_samples_and_are_never_narrower_than_students(count, shift, scale, seed):
    from scipy import stats

    samples = np.random.default_rng(seed).exponential(size=(count, 2, 1))
    plain = stats.t.ppf(0.975, count - 1) * stats.sem(samples)
    assert (margins(samples) >= plain * (1 - 1e-9)).all()
    np.testing.assert_allclose(margins(scale * (samples + shift)), scale * margins(samples), rtol=1e-6)


ROADS = {
    "driver": lambda: make_paper_env("Good Citizen", steps=12),
    "vec": lambda: make_paper_vec_env("Basic", 2, steps=12, normalize=True),
    "own reward": lambda: RewardComponents(gym.make("sb3_xrl/Highway-v0", config={"duration": 12})),
}


@pytest.mark.parametrize("road", ROADS)
def test_the_fast_roads_batch_equals_a_plain_loop(road):
    env = ROADS[road]()
    model = shaken(RDDQN("RDMlpPolicy", env, gamma=0.8, buffer_size=9, policy_kwargs={"net_arch": [8]}))
    venv = DummyVecEnv([env.single_env if road == "vec" else ROADS[road]])
    for seed in range(3):
        found = what_if(model, env, seed, 1)
        assert (found.settings["restore"], found.exact) == ("batch", True)
        right = [plain_difference(model, venv, seed, 1, action) for action in range(5)]
        np.testing.assert_allclose(found.difference, right, atol=1e-9)
    assert np.any(right)


def test_a_wrapper_that_changes_the_road_is_not_left_out():
    env = gym.wrappers.TransformReward(gym.make("sb3_xrl/Highway-v0", config={"duration": 6}), lambda r: r**2)
    model = tiny(DQN, env)
    found = what_if(model, env, 0, 1)
    assert found.settings["restore"] == "capture"
    right = [plain_difference(model, DummyVecEnv([lambda: env]), 0, 1, action) for action in range(5)]
    np.testing.assert_allclose(found.difference, right, atol=1e-5)


@pytest.mark.parametrize(("env_id", "restore"), [("Reacher-v5", "snapshot"), ("BipedalWalker-v3", "replay")])
def test_real_simulators_equal_a_plain_loop(env_id, restore):
    env = gym.make(env_id, max_episode_steps=6)
    model = PPO("MlpPolicy", env, seed=0)
    found = what_if(model, env, 2, 2, [env.action_space.high / 2])
    assert found.settings["restore"] == restore
    own, right = (
        plain_return(
            model, DummyVecEnv([lambda: gym.make(env.spec)]), 2, 2, steer, 0.99
        )  # a used walker differs
        for steer in (lambda since, own: own, lambda since, own: own if since else env.action_space.high / 2)
    )
    right = own - right
    np.testing.assert_allclose(found.total_difference, right, atol=1e-4 + 2 * found.total_margin.max())
    assert abs(right[0]) > 0.05


def test_ataris_sticky_actions_get_other_luck_in_each_future():
    """The paddle's place tells how often the action before was repeated. ALE's saved states lack that action."""
    import ale_py

    gym.register_envs(ale_py)

    class PaidByPlace(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float(observation[72]), *rest

    env = PaidByPlace(
        gym.make("ALE/Breakout-v5", obs_type="ram", max_episode_steps=3, repeat_action_probability=0.7)
    )
    model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, gamma=1.0)
    model.policy.action_net.weight.data[:] = 0
    found = what_if(model, env, 0, 0, ["RIGHT"], budget=44)
    assert (found.exact, found.settings["restore"]) == (False, "replay")
    assert 0 < found.margin[0, 0] < np.inf
    assert found.margin[0, 0] != pytest.approx(abs(found.difference[0, 0]) * 3 / found.n_futures[0])
