"""Changes to the live environment that are hard to see. Agent a is paid ``price()`` a step, and b is paid 1."""

import collections
import threading
import types

import numpy as np
import pygame
import pytest
import torch as th
from gymnasium import spaces
from pettingzoo import ParallelEnv

from sb3_xrl import ShapleyExplainer


class Market(ParallelEnv):
    metadata, render_mode, noop_action, possible_agents = {}, None, 0, ("a", "b")

    def __init__(self, side=2):
        self.sites = [types.SimpleNamespace(value=1) for _ in range(2)]
        self.many = [types.SimpleNamespace(value=1) for _ in range(400)]
        self.zone, self.queue, self.lazy = pygame.Rect(0, 0, 1, 1), collections.deque([1]), None
        self.grid, self.crate = np.zeros((side, side), int), (0, 0)
        self.space = spaces.Discrete(2)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.goal = ["a", "b"], 0, self.sites[seed % 2]
        self.lazy = self.lazy or types.SimpleNamespace(value=1)
        self.grid[self.crate], self.crate, self.bonus = 0, (0, 0), lambda: 1
        return dict.fromkeys("ab", 0), {"a": {}, "b": {}}

    def price(self):
        factors = self.sites[1].value, self.many[0].value, self.zone.width, self.queue[0], self.lazy.value
        return np.prod(factors) * self.bonus() * (1 - self.grid[1, 1])

    def step(self, actions):
        reward, self.time = float(actions["a"] * self.price() + actions["b"]), self.time + 1
        if is_over := self.time == 2:
            self.agents, self.crate, self.grid[1, 1] = [], (1, 1), 1
        outcome = (0, reward, is_over, False, {})
        return tuple(dict.fromkeys("ab", part) for part in outcome)


class SavingMarket(Market):
    def get_state(self):
        return self.time, tuple(self.agents), self.crate, self.grid.copy()

    def set_state(self, state):
        self.time, self.agents, self.crate, self.grid = state[0], list(state[1]), state[2], state[3].copy()


def act(agent, observation):
    return th.tensor([0.0, 1.0]).argmax()


def used(env):
    team = ShapleyExplainer(env, act)
    team.reset(seed=1)
    while team.agents:
        team.step({"a": 1, "b": 1})
    return team


@pytest.mark.parametrize(("side", "by_function"), [(100, False), (100, True), (800, False), (800, True)])
def test_what_an_episode_wrote_into_a_large_array_is_no_edit(side, by_function):
    team = used((lambda: Market(side)) if by_function else Market(side))
    assert team.explain_episode().values[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    "edit",
    [
        "env.sites[1].value = 10",
        "env.many[0].value = 10",
        "env.zone = pygame.Rect(0, 0, 10, 1)",
        "env.zone.width = 10",
        "env.queue[0] = 10",
        "env.lazy.value = 10",
    ],
)
def test_the_edit_counts(edit):
    team = used(Market())
    exec(edit, {"env": team.unwrapped, "pygame": pygame})
    assert team.explain_episode().values[0].tolist() == [20, 2]
    assert team.explain_global(2, states="initial").values.tolist() == [20, 2]


@pytest.mark.filterwarnings("ignore:The environment's snapshot methods")
def test_an_edit_that_a_snapshot_leaves_out_counts_or_is_refused():
    team = ShapleyExplainer(SavingMarket(), act)
    team.reset(seed=0)
    team.unwrapped.zone = pygame.Rect(0, 0, 10, 1)
    assert team.explain().values.tolist() == [20, 2]
    team.unwrapped.bonus = lambda: 10  # which a reset would undo
    with pytest.raises(RuntimeError, match="only through reset and step"):
        team.explain()


@pytest.mark.parametrize("name", ["plain", "script.plain"])
def test_a_function_that_names_the_live_environment_is_refused_before_it_runs(name):
    team = ShapleyExplainer(env := Market(), act)
    team.reset(seed=0)
    script = types.ModuleType("script")
    script.plain = env.step
    env.step = eval(f"lambda actions: {name}(actions)", {"plain": env.step, "script": script})
    with pytest.raises(ValueError, match="'step' reaches the live environment"):
        team.explain()
    assert env.time == 0


def test_an_edit_that_cannot_be_copied_can_be_taken_back():
    team = used(Market())
    team.unwrapped.log = threading.local()
    with pytest.raises(ValueError, match=r"cannot be copied.*differs from it in 'log'"):
        team.explain_episode()
    del team.unwrapped.log
    assert team.explain_episode().values[0].tolist() == [2, 2]
