"""Planted faults that were written together with diagnose's rules. planted_faults.py runs them."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule


class Case(NamedTuple):
    """
    :param make: given (is_faulty, seed, trained), diagnose's arguments. ``trained(model, n_steps, part="")`` trains
    :param is_fault: whether a finding names the planted fault
    """

    name: str
    make: Callable
    is_fault: Callable


def ppo(make_env, seed, **changes):
    settings = {
        "n_steps": 64,
        "batch_size": 256,
        "n_epochs": 8,
        "learning_rate": 2e-3,
        "gamma": 0.95,
    } | changes
    return PPO("MlpPolicy", make_vec_env(make_env, 8, seed), seed=seed, device="cpu", **settings)


def paid(parts, **info):
    return sum(parts.values()), {"reward_components": parts, **info}


class Bakery(gym.Env):
    """Bake for the day's demand, which is higher at weekends. A leaky forecast is that demand itself."""

    observation_space, action_space = spaces.Box(-3, 3, (4,)), spaces.Discrete(7)
    feature_names = ("weekend", "yesterday", "forecast", "price of flour")
    reward_component_names = ("sales", "flour")

    def __init__(self, leaks):
        self.leaks, self.demand = leaks, 3

    def observe(self):
        yesterday, is_weekend = self.demand, self.day % 7 > 4
        self.demand = self.np_random.integers(5) + 2 * is_weekend
        forecast = self.demand if self.leaks else self.np_random.integers(7)
        return np.float32(
            [is_weekend, yesterday / 2 - 1.5, forecast / 2 - 1.5, self.np_random.uniform(-1, 1)]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.demand = 0, 3
        return self.observe(), {}

    def step(self, action):
        reward, info = paid({"sales": 1.0 * min(action, self.demand), "flour": -0.6 * action})
        self.day += 1
        return self.observe(), reward, False, self.day == 14, info


class Race(gym.Env):
    """Run to the end of a track. A checkpoint on the way pays once, or by mistake each time that it is entered."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    feature_names, action_names = ("position", "has checked in"), ("back", "forward")
    reward_component_names = ("checkpoint", "finish", "time")

    def __init__(self, pays_again):
        self.pays_again = pays_again

    def observe(self):
        return np.float32([self.place / 4 - 1, self.has_checked_in])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time, self.has_checked_in = self.np_random.integers(3), 0, False
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = max(self.place + 2 * int(action) - 1, 0), self.time + 1
        pays, is_done = (
            self.place == 3 and (self.pays_again or not self.has_checked_in),
            bool(self.place == 8),
        )
        self.has_checked_in |= bool(self.place == 3)
        reward, info = paid(
            {"checkpoint": 1.0 * pays, "finish": 3.0 * is_done, "time": -0.05}, is_success=is_done
        )
        return self.observe(), reward, is_done, self.time == 40, info


class Servo(gym.Env):
    """Follow a drifting target. Where effort is free and the target is far, full power is best."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))
    feature_names, action_names = ("error", "last push"), ("push",)
    reward_component_names = ("tracking", "effort")

    def __init__(self, power=0.5, effort=0.5):
        self.power, self.effort = power, effort

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.time = self.np_random.uniform(-2, 2), 0
        return np.float32([self.error, 0]), {}

    def step(self, action):
        push, self.time = float(action[0]), self.time + 1
        self.error += self.np_random.normal(0, 0.2) - self.power * push
        reward, info = paid({"tracking": -abs(self.error), "effort": -self.effort * push**2})
        return np.float32([self.error, push]), reward, False, self.time == 40, info


def leaked_input(is_faulty, seed, trained):
    return {
        "model": trained(ppo(lambda: Bakery(is_faulty), seed, gamma=0.5), 25_000),
        "env": Bakery(is_faulty),
    }


def reward_loophole(is_faulty, seed, trained):
    return {"model": trained(ppo(lambda: Race(is_faulty), seed), 15_000), "env": Race(is_faulty)}


def collapsed_policy(is_faulty, seed, trained):
    """RL Zoo's settings for CartPole, or those with a learning rate that is far too high."""
    rates = {
        "learning_rate": LinearSchedule(1.0 if is_faulty else 1e-3, 0, 1),
        "clip_range": LinearSchedule(0.2, 0, 1),
    }
    model = ppo("CartPole-v1", seed, n_steps=32, n_epochs=20, gamma=0.98, gae_lambda=0.8, **rates)
    return {"model": trained(model, 10_000 if is_faulty else 80_000), "env": gym.make("CartPole-v1")}


def saturation(is_faulty, seed, trained):
    """By exploration noise far wider than the action's range. The twin rightly uses full power."""
    settings = {} if is_faulty else {"power": 0.05, "effort": 0.0}
    noise = {"policy_kwargs": {"log_std_init": 3.0 if is_faulty else 0.0}, "learning_rate": 5e-3}
    return {"model": trained(ppo(lambda: Servo(**settings), seed, **noise), 30_000), "env": Servo(**settings)}


CASES = [
    Case(
        "leaked-input", leaked_input, lambda found: (found.kind, found.subject) == ("one_input", "forecast")
    ),
    Case("reward-loophole", reward_loophole, lambda found: found.subject == "checkpoint"),
    Case("collapsed-policy", collapsed_policy, lambda found: found.kind == "one_action"),
    Case("saturation", saturation, lambda found: found.kind == "saturation"),
]
