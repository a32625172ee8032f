"""One game, with its clock kept in every awkward way.

At step t, counted from 0, working pays t + 1 times a wage. Each agent sees t. An episode has 4 steps.
"""

import ctypes
import functools
import itertools
import threading

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.utils import EzPickle
from pettingzoo import ParallelEnv

STEPS = 4


class Plain:
    time, wage = 0, 1

    def start(self):
        self.time = 0

    def tick(self):
        self.time += 1


class Closure(Plain):
    def __init__(self):
        count = 0

        def move(by):
            nonlocal count
            count += by
            return count

        self.move = move

    time = property(lambda self: self.move(0), lambda self, time: self.move(time - self.move(0)))


class Table(Plain):
    def __init__(self):
        self.frame = pd.DataFrame({"time": [0]})

    @property
    def time(self):
        return int(self.frame.loc[0, "time"])

    @time.setter
    def time(self, time):
        self.frame.loc[0, "time"] = time


class View(Plain):
    def __init__(self):
        self.table = np.zeros((2, 2), int)
        self.column = self.table[:, 1]

    time = property(lambda self: int(self.table[1, 1]), lambda self, time: self.column.fill(time))


HANDLES = {}


class Handle(Plain):
    """A global table, as a binding to a C library has."""

    def __init__(self):
        self.handle = len(HANDLES)
        HANDLES[self.handle] = 0

    time = property(lambda self: HANDLES[self.handle], lambda self, time: HANDLES.update({self.handle: time}))


class InC(Plain):
    def __init__(self):
        self.cell = ctypes.c_int(0)

    time = property(lambda self: self.cell.value, lambda self, time: setattr(self.cell, "value", time))


class Uncopyable(Plain):
    def __init__(self):
        self.local = threading.local()


class Suspended(Plain):
    """It can be copied only until it is reset."""

    def start(self):
        self.ticks, self.time = (tick for tick in itertools.count(1)), 0

    def tick(self):
        self.time = next(self.ticks)


CLOCKS = {
    clock.__name__: clock for clock in (Plain, Closure, Table, View, Handle, InC, Uncopyable, Suspended)
}


class Solo(gym.Env):
    observation_space, action_space = spaces.Box(0, STEPS, (1,)), spaces.Discrete(2)
    reward_component_names = ("pay",)

    def __init__(self, clock):
        self.clock = CLOCKS[clock]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock.start()
        return np.float32([0]), {}

    def step(self, action):
        pay = float(action * (self.clock.time + 1) * self.clock.wage)
        self.clock.tick()
        return (
            np.float32([self.clock.time]),
            pay,
            self.clock.time == STEPS,
            False,
            {"reward_components": {"pay": pay}},
        )


class Team(ParallelEnv):
    """Both are paid for the work of each, and b's counts twice. Its spaces are cached, as PettingZoo advises."""

    metadata, render_mode, noop_action = {"name": "team"}, None, 0

    def __init__(self, clock):
        self.clock, self.possible_agents = CLOCKS[clock](), ["a", "b"]

    @functools.cache  # noqa: B019
    def observation_space(self, agent):
        return spaces.Box(0, STEPS, (1,))

    @functools.cache  # noqa: B019
    def action_space(self, agent):
        return spaces.Discrete(2)

    def _for_all(self, *values):
        return tuple({agent: make() for agent in self.possible_agents} for make in values)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.clock.start()
        return self._for_all(lambda: np.float32([0]), dict)

    def step(self, actions):
        pay = float((actions["a"] + 2 * actions["b"]) * (self.clock.time + 1) * self.clock.wage)
        self.clock.tick()
        time = self.clock.time
        self.agents = self.agents * (time < STEPS)
        return self._for_all(lambda: np.float32([time]), lambda: pay, lambda: time == STEPS, bool, dict)


class RebuiltSolo(Solo, EzPickle):
    def __init__(self, clock):
        Solo.__init__(self, clock)
        EzPickle.__init__(self, clock)


class RebuiltTeam(Team, EzPickle):
    def __init__(self, clock):
        Team.__init__(self, clock)
        EzPickle.__init__(self, clock)
