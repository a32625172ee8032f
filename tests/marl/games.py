"""Environments with the habits and faults that training has to cope with."""

import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle
from pettingzoo import ParallelEnv

FAULTS = {
    "raises": "the simulator broke",
    "observation": "observation .*NaN",
    "reward": "reward .*NaN",
    "huge reward": "reward .*infinity",
}


class Clock(ParallelEnv):
    """Two agents observe the time. At the time limit it leaves them in ``agents``, as many environments do."""

    metadata = {"name": "clock"}  # noqa: RUF012
    possible_agents = ("a", "b")

    def __init__(self, fault=None, at=2, length=3, speed=1):
        self.fault, self.at, self.length, self.speed = fault, at, length, speed

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.each(np.float32([self.first_reading(seed)])), self.each({})

    def first_reading(self, seed):
        return 0

    def pay(self):
        return 1.0

    def step(self, actions):
        self.time += 1
        fault = self.fault if self.time == self.at else None
        if fault == "raises":
            raise ZeroDivisionError("the simulator broke")
        seen = np.float32([np.nan if fault == "observation" else self.speed * self.time])
        reward = {"reward": np.nan, "huge reward": 1e39}.get(fault, self.pay())
        return tuple(map(self.each, (seen, reward, False, self.time >= self.length, {})))

    def each(self, value):
        return dict.fromkeys(self.agents, value)


class KeepsItsSeed(Clock):
    """As multiwalker does."""

    def first_reading(self, seed):
        self.seed = self.seed if seed is None else seed
        return np.random.default_rng(self.seed).random()


class Leavers(Clock):
    """One agent dies in step 1, one is cut off in step 2, and the last really ends in step 4."""

    possible_agents = ("lasts", "dies", "is cut off")

    def step(self, actions):
        observations, rewards, _, _, infos = super().step(actions)
        terminated = {agent: agent == "dies" or self.time == 4 for agent in self.agents}
        truncated = {agent: agent == "is cut off" and self.time == 2 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return observations, rewards, terminated, truncated, infos


class Engine:
    """Holds something that cannot be copied, as a physics engine does."""

    def __init__(self):
        self.handle, self.gain, self.offsets = (tick for tick in ()), 1.0, np.zeros(2)
        self.output = lambda: self.gain + self.offsets.sum()


class Driven(Clock, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        Clock.__init__(self)
        self.engines, self.bonus = (Engine(),), lambda: 0.0

    def pay(self):
        return self.engines[0].output() + self.bonus()
