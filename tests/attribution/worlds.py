"""Small environments in which the worth of each input is known."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO


class Guess(gym.Env):
    """Shows fair coins, +1 or -1, of which the second repeats the first. Naming the first pays 1; acting costs 0.25."""

    reward_component_names = ("right", "effort")
    action_names = ("tails", "heads")

    def __init__(self, size=3, length=10, as_dict=False):
        self.length, self.as_dict, self.size = length, as_dict, size
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (size,))
        if as_dict:
            self.observation_space = spaces.Dict(
                coins=spaces.Box(-1, 1, (2,)), other=spaces.Box(-1, 1, (size - 2,))
            )

    def observe(self):
        self.coins = np.float32(2 * self.np_random.integers(2, size=self.size) - 1)
        self.coins[1] = self.coins[0]
        return {"coins": self.coins[:2], "other": self.coins[2:]} if self.as_dict else self.coins

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        parts, self.time = {"right": float(action == (self.coins[0] > 0)), "effort": -0.25}, self.time + 1
        return (
            self.observe(),
            sum(parts.values()),
            False,
            self.time == self.length,
            {"reward_components": parts},
        )


class Gauges(gym.Env):
    """Independent readings on very different scales. Actions change nothing."""

    feature_names = ("pressure", "voltage", "tilt")
    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    MEAN, SPREAD = np.array([1000, 5, 0]), np.array([100, 0.1, 2])

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Box(-1e3, 1e3, (2,))

    def observe(self):
        return np.float32(self.np_random.normal(self.MEAN, self.SPREAD))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, False, self.time == 12, {}


class Lamp(gym.Env):
    """A picture of noise, in which one patch is bright or dark. Saying which pays."""

    observation_space = spaces.Box(0, 255, (16, 24, 3), np.uint8)
    action_space = spaces.Discrete(2)
    PATCH = np.s_[4:8, 16:20]

    def observe(self):
        self.is_on = int(self.np_random.integers(2))
        picture = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        picture[self.PATCH] = 255 * self.is_on
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(action == self.is_on), self.time + 1
        return self.observe(), reward, False, self.time == 6, {}


def linear(env, weights, algorithm=PPO, policy="MlpPolicy", **options):
    """Its outputs are ``weights @ observation``."""
    model = algorithm(policy, env, policy_kwargs={"net_arch": []}, **options)
    layer = model.q_net.q_net[-1] if hasattr(model, "q_net") else model.policy.action_net
    with th.no_grad():
        layer.weight.copy_(th.as_tensor(np.array(weights)))
        layer.bias.zero_()
    return model


def guesser(env, size=3, **options):
    """Reads the first coin alone."""
    return linear(env, 5.0 * np.outer([-1, 1], np.arange(size) == 0), **options)
