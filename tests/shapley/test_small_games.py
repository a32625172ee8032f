"""Games of a few lines, whose answers are known in closed form."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl import ShapleyExplainer

SEEN, ACTIONS = spaces.Box(0, 1e4, (1,)), spaces.Discrete(2)


def work(agent, observation):
    return 1


class Spaces:
    metadata = {"name": "small"}  # noqa: RUF012
    noop_action, render_mode = 0, None

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return ACTIONS


class Paid(Spaces, ParallelEnv):
    """All are paid ``pay(env, actions)`` at each step."""

    def __init__(self, n_agents, pay, length):
        self.possible_agents, self.pay, self.draw_length = [f"a{i}" for i in range(n_agents)], pay, length

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.np_random, self.time, self.agents = np.random.default_rng(seed), 0, self.possible_agents[:]
        self.length = self.draw_length(self.np_random)
        return self.each(np.zeros(1, np.float32)), self.each({})

    def step(self, actions):
        reward = self.pay(self, np.array([actions[agent] for agent in self.possible_agents]))
        self.time += 1
        self.agents = self.agents * (self.time < self.length)
        return *map(self.each, (np.float32([self.time]), reward, not self.agents, False)), self.each({})


def test_the_rounding_of_float32_rewards_is_no_interaction():
    weights = np.float32([0.1, 0.7, 0.3])
    team = ShapleyExplainer(Paid(3, lambda env, x: (weights * np.float32(x)).sum(), lambda rng: 10), work)
    team.reset(seed=0)
    assert not team.explain().interactions.any()


def test_steps_that_fixed_episodes_and_states_leave_over_buy_rollouts():
    def pay(env, x):
        return float(x[:3].all() * (env.time == 5) + 0 * env.np_random.random())

    few, many = (
        ShapleyExplainer(Paid(8, pay, lambda rng: 8), work).explain_global(
            10, states="initial", step_budget=steps
        )
        for steps in (2_500, 9_000)
    )
    assert many.n_rollouts > 3 * few.n_rollouts
    assert many.n_steps < 1.2 * 9_000
    assert many.values == pytest.approx((np.arange(8) < 3) / 3, abs=0.05)


def test_a_rare_long_episode_keeps_to_the_budget():
    env = Paid(3, lambda env, x: float(x[0]), lambda rng: 200 if rng.random() < 0.04 else 4)
    found = ShapleyExplainer(env, work).explain_global(step_budget=10_000)
    assert max(found.settings["episode_lengths"][:20]) == 4
    assert 200 in found.settings["episode_lengths"]
    assert found.n_steps < 30_000


def test_what_is_paid_whoever_acts_is_the_baseline_of_sampled_states_too():
    env = Paid(2, lambda env, x: (100.0 + x[0]) * (env.time == 39), lambda rng: 40)
    found = ShapleyExplainer(env, work).explain_global(step_budget=4_000)
    assert found.method == "permutation"
    assert found.baseline == pytest.approx(100)
    assert found.total - found.baseline == pytest.approx(found.values.sum())


class Turns(Spaces, AECEnv):
    """Working pays 1, or 10 in steps 6 to 9. Agent c leaves after step 6."""

    possible_agents = ("a", "b", "c")

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys(self.agents, value) for value in (0.0, 0.0, False, False, {})
        )

    def step(self, action):
        if self.terminations[agent := self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.rewards[agent], self.time = float(action) * (10 if 6 <= self.time <= 9 else 1), self.time + 1
        self.agent_selection = self.agents[(self.agents.index(agent) + 1) % len(self.agents)]
        self.terminations = {
            each: self.time == 20 or (each == "c" and self.time == 7) for each in self.agents
        }
        self._accumulate_rewards()
        self._deads_step_first()
        return None


def test_the_turn_in_which_an_agent_leaves_is_no_step_of_a_moment():
    (clip,) = ShapleyExplainer(Turns(), work, reward="sum").summarize(1, 1, hold=4).clips
    assert (clip.step, clip.stake, clip.credit.values.tolist()) == (6, 40, pytest.approx([20, 20, 0]))


class Shared(gym.Env):
    """A tuple of agents with one mask, and one reward in parts that each is paid."""

    observation_space, action_space, noop_action = spaces.Tuple([SEEN] * 2), spaces.Tuple([ACTIONS] * 2), 0

    def reset(self, seed=None, options=None):
        return (np.zeros(1, np.float32),) * 2, {"action_mask": np.ones(2, np.int8)}

    def step(self, actions):
        parts = {"x": 1.0 * actions[0], "y": 2.0 * actions[1]}
        return self.reset()[0], [sum(parts.values())] * 2, True, False, {"reward_components": parts}


def test_a_tuple_of_agents_may_share_a_mask_and_the_parts_of_a_reward():
    team = ShapleyExplainer(Shared(), work)
    team.reset(seed=0)
    assert team.explain().component_values.tolist() == [[1, 0], [0, 2]]
