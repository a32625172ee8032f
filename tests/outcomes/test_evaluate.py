"""evaluate against plain loops and dynamic programming."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO, RecurrentPPO
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecExtractDictObs

from sb3_xrl import evaluate, load, summarize
from sb3_xrl.envs.highway import make_paper_env, make_paper_vec_env
from sb3_xrl.outcomes.lockstep import Lockstep
from tests import samples
from tests.counterfactuals.test_values import BOX, GREEDY, LOGITS, normalized, stacked, tiny
from tests.counterfactuals.worlds import Corridor, Drift, jumper, linear_model, table_model
from tests.worlds import ACCIDENT, MOVES, MaskedMine, global_random_state, mine


def plain_loop(model, venv, seeds):
    """Each episode's return, length and actions, by ``predict``."""
    episodes = []
    for seed in seeds:
        np.random.seed(seed)
        venv.seed(seed)
        observations, memory, total, actions, done = venv.reset(), None, 0.0, [], False
        while not done:
            masks = {"action_masks": venv.env_method("action_masks")} if venv.has_attr("action_masks") else {}
            action, memory = model.predict(observations, memory, deterministic=True, **masks)
            observations, rewards, (done,), _ = venv.step(action)
            total += float(venv.get_original_reward()[0] if hasattr(venv, "norm_reward") else rewards[0])
            actions.append(action[0])
        episodes.append((total, len(actions), np.array(actions)))
    return tuple(zip(*episodes, strict=True))


@pytest.fixture
def in_step(monkeypatch):
    """Whether the last call got through its episodes on copies."""
    calls, play = [], Lockstep.play
    monkeypatch.setattr(Lockstep, "play", lambda *arguments: (play(*arguments), calls.append(True)))
    return calls


def one(env):
    return DummyVecEnv([lambda: env])


CASES = {
    "chaotic MuJoCo": lambda: (PPO, one(gym.make("HalfCheetah-v5", max_episode_steps=150))),
    "Box2D": lambda: (DQN, one(Monitor(gym.make("LunarLander-v3")))),
    "squashed": lambda: (SAC, normalized(Drift(BOX))),
    "stacked": lambda: (PPO, stacked(Drift(spaces.MultiDiscrete([3, 2])))),
    "recurrent": lambda: (RecurrentPPO, one(mine())),
    "masked": lambda: (MaskablePPO, one(mine(MaskedMine))),
}


@pytest.mark.parametrize("case", CASES)
def test_returns_equal_a_plain_loops_for_equal_seeds(case, in_step):
    algorithm, venv = CASES[case]()
    model, count = (
        tiny(algorithm, venv, "MlpLstmPolicy" if case == "recurrent" else "MlpPolicy"),
        3 if "MuJoCo" in case else 20,
    )
    before = global_random_state()
    outcomes = evaluate(model, venv, count, seed=4)
    assert (global_random_state(), in_step) == (before, [True])
    returns, lengths, _ = plain_loop(model, venv, range(4, 4 + count))
    assert (outcomes.seeds.tolist(), outcomes.lengths.tolist()) == (list(range(4, 4 + count)), list(lengths))
    np.testing.assert_allclose(outcomes.returns, returns, atol=1e-4)
    np.testing.assert_allclose(outcomes.component_returns.sum(axis=1), returns, atol=1e-4)
    assert len(set(returns)) > 2


class Carries(Drift):
    """More than the seed decides its episodes."""

    shared = 0.0

    def __init__(self, how):
        super().__init__(BOX)
        self.how, self.level, self.rng = how, 0, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.level += seed is not None
        Carries.shared = 0.0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest, _ = super().step(action)
        Carries.shared += 1
        extra = {"level": self.level, "class": Carries.shared}.get(self.how)
        extra = extra or (self.rng.random() < 0.03 if self.how == "generator" else np.random.random())
        return observation, reward + 9 * extra, *rest, {"reward_components": {"near": reward + 9 * extra}}


@pytest.mark.parametrize("how", ["level", "generator", "global", "class"])
def test_an_environment_that_a_seed_does_not_decide_is_played_in_order(how, in_step):
    model = tiny(PPO, Carries(how))
    returns = evaluate(model, Carries(how), 20).returns
    assert not in_step
    np.testing.assert_allclose(returns, plain_loop(model, one(Carries(how)), range(20))[0], rtol=1e-5)


def test_every_form_of_environment_gives_the_same_episodes():
    def make():
        return make_paper_env("Basic", steps=8)

    model = tiny(DQN, make())
    right = evaluate(model, make(), 6, failure=lambda step: step.info["crashed"] or step.next_obs[0, 2] > 0.3)
    assert 0 < right.failed.sum() < 6
    workers = SubprocVecEnv([make] * 2, "fork")
    for env in (make, DummyVecEnv([make] * 4), workers, make_paper_vec_env("Basic", 3, steps=8)):
        found = evaluate(
            model, env, 6, failure=lambda step: step.info["crashed"] or step.next_obs[0, 2] > 0.3
        )
        watched = summarize(model, env, 6, 1, budget=0, frames=False).outcomes
        assert found.failed.tolist() == right.failed.tolist()
        assert watched.failed.tolist() == [ending == "terminated" for ending in right.endings]
        np.testing.assert_allclose(
            [found.component_returns, watched.component_returns], [right.component_returns] * 2
        )
    workers.close()


def test_a_vector_wrapper_of_the_users_own_and_the_users_episode():
    venv = VecExtractDictObs(one(Drift(BOX, True)), "place")
    model = tiny(PPO, venv)
    venv.seed(9)
    venv.reset()
    place = venv.unwrapped.envs[0].place.copy()
    returns = evaluate(model, venv, 3).returns
    assert venv.unwrapped.envs[0].place.tolist() == place.tolist()
    np.testing.assert_allclose(returns, plain_loop(model, venv, range(3))[0], rtol=1e-5)


def test_intervals_hold_the_true_return_and_rate_of_failure():
    policy, value, risk = GREEDY.argmax(axis=1), np.zeros(4), np.zeros(4)
    accident, moves = ACCIDENT[range(4), policy], MOVES[range(4), policy]
    for _ in range(6):
        value, risk = (
            -4 * accident + (1 - accident) * (moves @ value),
            accident + (1 - accident) * (moves @ risk),
        )
    model = table_model(mine(), LOGITS)
    found = [evaluate(model, mine(), 40, seed, lambda step: step.terminated) for seed in range(0, 1_600, 40)]
    assert (
        np.mean([abs(each.component_means[1] - value.mean()) <= each.component_margin[1] for each in found])
        >= 0.9
    )
    assert np.mean([each.failure_rate for each in found]) == pytest.approx(
        risk.mean(), abs=3 * 0.5 / 1_600**0.5
    )


@given(st.integers(1, 60), st.data())
def test_the_failure_interval_is_wilsons(count, data):
    n_failed = data.draw(st.integers(0, count))
    found = samples.outcomes(count, failed=np.arange(count) < n_failed)
    right = stats.binomtest(n_failed, count).proportion_ci(method="wilson")
    assert found.failure_interval == pytest.approx((right.low, right.high), abs=1e-4)


class Goal(Corridor):
    def reset(self, *, seed=None, options=None):
        self.pit = 13 - (seed or 0) % 2
        return super().reset(seed=seed)

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | ({"is_success": True} if outcome[3] else {})


@pytest.mark.parametrize("n_episodes", [1, 4])
def test_failure_is_the_users_rule_else_is_success_else_the_presets_else_nothing(n_episodes):
    model, steps = jumper(Corridor()), []
    assert evaluate(model, Goal(), n_episodes).failed.tolist() == [False, True, False, True][:n_episodes]
    given_rule = evaluate(
        model, Goal(), n_episodes, failure=lambda step: steps.append(step) or step.truncated
    )
    assert given_rule.failed.tolist() == [True, False, True, False][:n_episodes]
    last = next(step for step in steps if step.truncated)
    assert (last.obs.argmax(), last.action, last.next_obs.argmax(), last.reward) == (19, 0, 20, 1)
    undefined = evaluate(model, Corridor(), n_episodes)
    assert (undefined.failed, undefined.failure_rate, "fail" in str(undefined)) == (None, None, False)
    assert ("Every episode earns the same." if n_episodes > 1 else "worst episode") in str(undefined)


@pytest.mark.parametrize(
    ("env_id", "fails"), [("LunarLander-v3", True), ("Hopper-v5", True), ("Swimmer-v5", None)]
)
def test_an_untrained_agent_fails_by_the_presets_rule(env_id, fails):
    env = gym.make(env_id, max_episode_steps=300 if fails else 3)
    failed = evaluate(tiny(PPO, env), env, 2).failed
    assert failed is None if fails is None else failed.all()


def test_action_shares():
    assert evaluate(jumper(Corridor()), Corridor(), 3).action_shares.tolist() == [0.95, 0.05]
    model = linear_model(Drift(BOX), [[9, 0, 0], [0, 0, 0]])
    found, actions = (
        evaluate(model, Drift(BOX), 5),
        np.vstack(plain_loop(model, one(Drift(BOX)), range(5))[2]),
    )
    assert found.action_names[:2] == ("action[0] at its lower bound", "action[0] at its upper bound")
    assert found.action_shares.tolist() == [
        np.mean(actions[:, 0] < -0.98),
        np.mean(actions[:, 0] > 0.98),
        0,
        0,
    ]
    env = Drift(spaces.MultiDiscrete([3, 2]))
    found, actions = (
        evaluate(model := tiny(PPO, env), env, 5),
        np.vstack(plain_loop(model, one(env), range(5))[2]),
    )
    assert (
        dict(zip(found.action_names, found.action_shares, strict=True))["action[1] = 1"]
        == actions[:, 1].mean()
    )


@pytest.mark.parametrize("n_episodes", [1, 2])
def test_memory_does_not_grow_with_the_steps(n_episodes):
    env, peaks = gym.make("MountainCar-v0", max_episode_steps=9_999), []
    model = tiny(DQN, env)
    for max_steps in (1, 200, 2_000):
        tracemalloc.start()
        found = evaluate(model, env, n_episodes, max_steps=max_steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (found.endings[0], found.lengths[0]) == ("cut", 2_000)
    assert peaks[2] < peaks[1] + 20_000


def test_a_sampled_episode_depends_on_its_seed_alone(tmp_path):
    model = table_model(mine(), LOGITS, PPO)
    many = load(evaluate(model, mine(), 20, deterministic=False).save(tmp_path / "outcomes.npz"))
    assert many.returns[7] == pytest.approx(evaluate(model, mine(), 1, 7, deterministic=False).returns[0])
    assert many.returns.tolist() != evaluate(model, mine(), 20).returns.tolist()
    assert many.to_pandas().set_index("seed").loc[7, "component:gold"] == many.component_returns[7, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_episodes": 0}, "n_episodes must be"),
        ({"failure": "crashed"}, "failure must be a function"),
        ({"failure": lambda step: None}, "must return true or false"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(jumper(Corridor()), Corridor(), **arguments)
