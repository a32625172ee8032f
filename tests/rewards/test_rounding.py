"""Rounding is not an error, and a missing term is, whatever the size of the rewards."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.box2d.lunar_lander import heuristic
from hypothesis import given
from hypothesis import strategies as st

from sb3_xrl import RDDQN, ComponentLogger, RewardComponents, check_decomposition
from sb3_xrl.rewards.contract import Step, SumHistory, check_sum

POTENTIALS = {
    "distance": lambda o: -100 * np.sqrt(o[0] * o[0] + o[1] * o[1]),
    "speed": lambda o: -100 * np.sqrt(o[2] * o[2] + o[3] * o[3]),
    "tilt": lambda o: -100 * abs(o[4]),
    "legs": lambda o: 10 * o[6] + 10 * o[7],
}
WHOLE = {"shaping": lambda o: sum(potential(o) for potential in POTENTIALS.values())}


def lander_terms(potentials):
    """LunarLander's reward from its float32 observations. The ending replaces every other term."""
    flying = {name: lambda s, f=f: f(s.next_obs) - f(s.obs) for name, f in potentials.items()}
    flying |= {"main": lambda s: -0.3 * (s.action == 2), "side": lambda s: -0.03 * (s.action in (1, 3))}
    terms = {name: lambda s, f=f: 0 if s.terminated else f(s) for name, f in flying.items()}
    return terms | {"ending": lambda s: s.terminated * (-100 if s.env.unwrapped.lander.awake else 100)}


def fly(env, episodes, first=0):
    """Lands in even episodes, and crashes in odd ones."""
    for seed in range(first, first + episodes):
        (observation, _), done = env.reset(seed=seed), False
        env.action_space.seed(seed)
        while not done:
            action = env.action_space.sample() if seed % 2 else heuristic(env, observation)
            observation, reward, terminated, truncated, info = env.step(action)
            done = terminated or truncated
            yield reward, info["reward_components"]


@pytest.mark.parametrize("potentials", [POTENTIALS, WHOLE])
def test_lunar_landers_exact_formula_is_accepted_to_the_end(potentials):
    steps = list(fly(RewardComponents(gym.make("LunarLander-v3"), lander_terms(potentials)), 24))
    assert len(steps) > 3_000
    assert {parts["ending"] for _, parts in steps} >= {-100, 100}
    for reward, parts in steps:
        check_sum(parts, float(np.float32(reward)), "")  # as those who have no history read them


def test_an_rddqn_trains_on_it():
    env = RewardComponents(gym.make("LunarLander-v3"), lander_terms(POTENTIALS))
    assert RDDQN("MlpPolicy", env, learning_starts=990, buffer_size=1_000).learn(1_000).num_timesteps == 1_000


class ReportsItself(gym.Wrapper):
    terms = lander_terms(WHOLE)
    reward_component_names = tuple(terms)

    def reset(self, **kwargs):
        self.last, info = self.env.reset(**kwargs)
        return self.last, info

    def step(self, action):
        result = self.env.step(action)
        step, self.last = Step(self.last, action, *result, self.env), result[0]
        return *result[:4], {"reward_components": {name: float(f(step)) for name, f in self.terms.items()}}


def test_an_environment_that_reports_its_own_components_is_judged_alike():
    env = ReportsItself(gym.make("LunarLander-v3"))
    model = RDDQN("MlpPolicy", env, learning_starts=990, buffer_size=1_000, seed=0).learn(
        1_000, ComponentLogger()
    )
    assert check_decomposition(model, env, 5).components == env.reward_component_names


@pytest.mark.parametrize("missing", lander_terms(POTENTIALS))
def test_any_of_its_terms_is_missed_in_the_first_episode(missing):
    terms = lander_terms(POTENTIALS)
    del terms[missing]
    with pytest.raises(ValueError, match="sum to"):
        list(fly(RewardComponents(gym.make("LunarLander-v3"), terms), 1))


def steps_until_refused(sizes, gaps):
    history = SumHistory()
    for step, (size, gap) in enumerate(zip(sizes, gaps, strict=True), 1):
        try:
            check_sum({"known": size}, size + gap, "", history)
        except ValueError:
            return step
    return np.inf


@given(unit=st.floats(-3, 6).map(lambda power: 10**power), share=st.sampled_from([-1e-4, 1e-4, 1e-2, 1]))
def test_a_small_steady_term_is_missed_at_any_scale(unit, share):
    assert steps_until_refused([unit * 2] * 20, [unit * 2 * share] * 20) <= 12


@given(unit=st.floats(-5, 6).map(lambda power: 10**power))
def test_a_small_rare_term_is_missed_at_once_even_after_a_large_reward(unit):
    sizes = [100 * unit] + [unit] * 999
    assert steps_until_refused(sizes, [0] * 999 + [unit / 100]) == 1_000


def test_a_small_step_cost_is_missed_where_nothing_else_is_paid():
    assert steps_until_refused([0] * 20, [-1e-6] * 20) <= 10
