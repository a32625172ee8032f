"""Critics for continuous and compound actions, against closed forms."""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TQC, TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_xrl import (
    DecomposedCritic,
    check_decomposition,
    decompose,
    load,
    load_model,
    plot,
    summarize,
    what_if,
    write_report,
    write_video,
)
from tests.counterfactuals.worlds import linear_model
from tests.worlds import global_random_state, weights

SMALL = {"policy_kwargs": {"net_arch": [32, 32]}, "learning_rate": 0.01}
GAMMA, GAIN, DRIFT = 0.8, -0.4, 0.9


class OneStep(gym.Env):
    observation_space, reward_component_names = spaces.Box(0, 1, (1,)), ("first", "second")

    def __init__(self, action_space, pay):
        self.action_space, self.pay = action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([1]), {}

    def step(self, action):
        parts = dict(zip(self.reward_component_names, map(float, self.pay(*action)), strict=True))
        return np.float32([1]), sum(parts.values()), True, False, {"reward_components": parts}


def two_parabolas():
    return OneStep(spaces.Box(-2, 2, (1,)), lambda a: (-((a - 1) ** 2), -3 * (a + 1) ** 2))


class Regulator(gym.Env):
    """x' = 0.9 x + a, at the costs x² and a². Episodes are only ever cut."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Box(-1.5, 1.5, (1,))
    reward_component_names, action_names = ("error", "effort"), ("thrust",)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-2, 2), 0
        return np.float32([self.x]), {}

    def step(self, action):
        parts = {"error": -(self.x**2), "effort": -(float(action[0]) ** 2)}
        self.x, self.time = DRIFT * self.x + float(action[0]), self.time + 1
        return np.float32([self.x]), sum(parts.values()), False, self.time == 4, {"reward_components": parts}


def regulators_values(x, action):
    later = GAMMA * (DRIFT * x + action) ** 2 / (1 - GAMMA * (DRIFT + GAIN) ** 2)
    return np.array([-(x**2) - later, -(action**2) - GAIN**2 * later])


@pytest.fixture(scope="module")
def regulator():
    return decompose(linear_model(Regulator(), [[GAIN]], GAMMA), Regulator(), 6000, **SMALL)


@pytest.mark.parametrize(("action", "slopes"), [(0.0, [2, -6]), (-0.5, [3, -3])])
def test_pulls_are_signed_slopes_which_cancel_at_the_optimum(action, slopes):
    env = two_parabolas()
    why = decompose(linear_model(env, [[action]]), env, 400, **SMALL).explain(np.float32([1]))
    assert why.action_names == ("its action", "action[0] +1", "action[0] -1")
    assert why.pulls[0] == pytest.approx(slopes, abs=0.05)
    assert why.q_values[0] == pytest.approx(env.pay(action), abs=0.05)


@pytest.mark.parametrize("x", [-1.5, 0.5, 1.0])
def test_a_linear_policy_on_a_linear_quadratic_system(regulator, x):
    why = regulator.explain(np.float32([x]), actions=[[0.0], [GAIN * x + 0.5]])
    expected = [regulators_values(x, action) for action in (GAIN * x, 0.0, GAIN * x + 0.5)]
    np.testing.assert_allclose(why.q_values, expected, rtol=0.05, atol=0.06)
    slopes = (regulators_values(x, GAIN * x + 0.01) - regulators_values(x, GAIN * x - 0.01)) / 0.02
    np.testing.assert_allclose(regulator.explain(np.float32([[x]])).pulls[0, 0], slopes, rtol=0.1, atol=0.1)


def test_a_critic_of_sampled_actions_values_what_follows_them():
    model = linear_model(Regulator(), [[GAIN]], GAMMA)
    model.policy.log_std.data.fill_(np.log(0.3))
    why = decompose(model, Regulator(), 6000, deterministic=False, **SMALL).explain(np.float32([0]))
    # From the next step on, each action's noise costs effort, and adds error one step later.
    each = 0.09 * GAMMA / (1 - GAMMA)
    error = each * GAMMA / (1 - GAMMA * (DRIFT + GAIN) ** 2)
    assert why.q_values[0] == pytest.approx([-error, -each - GAIN**2 * error], rel=0.25)


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2)], ids=str)
def test_compound_actions(space):
    env = OneStep(space, lambda a, b: (2 * a + 3 * a * b, -b - 4 * (a == 1)))
    actions = [[0, 0], [1, 0], [0, 1], [1, 1]]
    critic = decompose(A2C("MlpPolicy", env, seed=0), env, 600, **SMALL)
    why = critic.explain(np.float32([1]), actions=actions)
    np.testing.assert_allclose(why.q_values[1:], [env.pay(*action) for action in actions], atol=0.1)
    assert check_decomposition(critic, env, 20).n_contrasts == 20


@pytest.mark.parametrize("algorithm", [TRPO, SAC, TD3, TQC])
def test_any_algorithm_and_its_file(algorithm, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_xrl.decomposition.action_fitting._LEAST_UPDATES", 40)
    env, small = gym.make("Pendulum-v1"), {} if algorithm is TRPO else {"buffer_size": 1}
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, **small)
    critic, seen = decompose(model, env, 100, **SMALL), env.reset(seed=0)[0]
    critic.save(tmp_path / "critic")
    for loaded in (DecomposedCritic.load(tmp_path / "critic"), load_model(tmp_path / "critic.zip")):
        assert loaded.components == ("angle", "speed", "torque")
        assert loaded.predict(seen, deterministic=True)[0] == model.predict(seen, deterministic=True)[0]
        np.testing.assert_array_equal(loaded.explain(seen).q_values, critic.explain(seen).q_values)


def test_the_critic_keeps_its_models_preprocessing_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_xrl.decomposition.action_fitting._LEAST_UPDATES", 40)
    env = VecNormalize(VecFrameStack(make_vec_env(Regulator, 2), 2))
    model = PPO("MlpPolicy", env, gamma=GAMMA, n_steps=32, n_epochs=1, seed=0).learn(64)
    before = weights(model), env.obs_rms.count, global_random_state()
    critic = decompose(model, env, 200, **SMALL)
    assert (weights(model), env.obs_rms.count, global_random_state()) == before
    critic.save(tmp_path / "critic")
    plain = check_decomposition(load_model(tmp_path / "critic.zip"), Regulator(), 6)
    assert plain.predicted == pytest.approx(check_decomposition(critic, env, 6).predicted, abs=1e-4)


def test_the_stored_critic_and_its_bars_open_whole():
    folder = Path(__file__).parents[1] / "results" / "format_3"
    stored, why = (
        load(folder / "pulls.npz"),
        load_model(folder / "action_critic.zip").explain(np.float32([1])),
    )
    assert stored.dimensions == why.dimensions == ("thrust",)
    np.testing.assert_allclose(why.pulls, stored.pulls, rtol=1e-4)


def test_the_check_tells_right_pulls_from_wrong_ones(regulator, tmp_path):
    assert check_decomposition(regulator, Regulator(), 100).contrast_verdict == "faithful"
    regulator.save(tmp_path / "critic")
    wrong = load_model(tmp_path / "critic.zip")
    for parameter in wrong.policy.effects[-1].parameters():
        parameter.data *= -1
    assert check_decomposition(wrong, Regulator(), 100).contrast_verdict == "unfaithful"


def test_summaries_show_pulls_unless_the_check_refutes_them(regulator, tmp_path):
    measured = what_if(regulator, Regulator(), seed=1)
    assert measured.expected == pytest.approx(measured.difference, abs=0.3)
    summary = load(summarize(regulator, Regulator(), 3, 1).save(tmp_path / "summary.npz"))
    (clip,) = summary.clips
    assert clip.decomposition.pulls == pytest.approx(regulator.explain(clip.observation).pulls, abs=1e-5)
    assert any("pulls up" in ax.get_xlabel() for ax in plot(clip).axes)
    assert write_video(summary, tmp_path / "key.png").stat().st_size
    trust = check_decomposition(regulator, Regulator(), 100)
    doubt = dataclasses.replace(trust, contrast_interval=(-1.0, 0.1))
    pages = [write_report([summary, each], tmp_path / "page.html").read_text() for each in (trust, doubt)]
    assert ["This is its belief" in page for page in pages] == [True, False]


def test_what_it_cannot_serve_is_refused_early():
    env = two_parabolas()
    with pytest.raises(ValueError, match="only with a Discrete action space"):
        decompose(RecurrentPPO("MlpLstmPolicy", env), env)
    with pytest.raises(TypeError, match="buffer_size"):
        decompose(PPO("MlpPolicy", env), env, buffer_size=5)
