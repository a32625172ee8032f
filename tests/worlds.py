"""Small real environments whose answers are known without sb3_xrl."""

import os

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_xrl import RewardComponents

GAMMA = 0.8
NAMES = ("gold", "risk")
N_STATES, N_ACTIONS = 4, 3
_tables = np.random.default_rng(0)
MOVES = _tables.dirichlet(np.ones(N_STATES), (N_STATES, N_ACTIONS))
# The bolder the action, the more gold, and the likelier an accident, which costs 4 and ends the episode.
GOLD = np.array([0.2, 1.0, 1.6]) * np.array([[1.0], [2.0], [0.5], [1.5]])
ACCIDENT = np.array([[0.0, 0.03, 0.3], [0.0, 0.02, 0.05], [0.0, 0.25, 0.4], [0.0, 0.3, 0.02]])
LEGAL = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], dtype=bool)
STATES = np.eye(N_STATES, dtype=np.float32)


class Mine(gym.Env):
    """A stochastic MDP with opposed components."""

    observation_space = spaces.Box(0, 1, (N_STATES,))
    action_names = ("rest", "dig", "blast")

    def __init__(self, scale=1.0):
        self.action_space, self.scale = spaces.Discrete(N_ACTIONS), scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(N_STATES)
        return STATES[self.state].copy(), {}

    def step(self, action):
        accident = bool(self.np_random.random() < ACCIDENT[self.state, action])
        info = {"mined": self.scale * GOLD[self.state, action]}
        if accident:
            info["damage"] = -4.0 * self.scale
        self.state = np.searchsorted(MOVES[self.state, action].cumsum(), self.np_random.random())
        return STATES[self.state].copy(), sum(info.values()), accident, False, info


class MaskedMine(Mine):
    def action_masks(self):
        return LEGAL[self.state]

    def step(self, action):
        assert LEGAL[self.state, action]
        return super().step(action)


def mine(kind=Mine, limit=6, names=NAMES, **kwargs):
    sources = {"gold": "mined", "risk": lambda step: step.info.get("damage", 0.0)}
    return RewardComponents(TimeLimit(kind(**kwargs), limit), {name: sources[name] for name in names})


def _iterate(next_values):
    rewards = np.stack([GOLD, -4 * ACCIDENT], axis=-1)
    q = np.zeros_like(rewards)
    for _ in range(200):
        q = rewards + GAMMA * (1 - ACCIDENT)[..., None] * (MOVES @ next_values(q))
    return q


def exact_values(policy):
    """Q_c, (states, actions, components), of a (states, actions) policy, with no time limit."""
    return _iterate(lambda q: np.einsum("sa,sac->sc", policy, q))


def optimal_values():
    return _iterate(lambda q: q[np.arange(N_STATES), q.sum(axis=2).argmax(axis=1)])


def per_head_optimal_values():
    return _iterate(lambda q: q.max(axis=1))


def set_heads(model, values):
    """Make an RDDQN with net_arch=[] hold (states, actions, components) values exactly."""
    layer = model.q_net.q_net[-1]
    with th.no_grad():
        layer.weight.copy_(th.as_tensor(values.transpose(2, 1, 0).reshape(-1, len(values))))
    return model


class Painted(gym.Env):
    """Paints its episode's seed, its step and its count of resets into the frame. It observes its stakes."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (1,))
    reward_component_names = ("up", "down")
    drawn = 0

    def __init__(self, render_mode="rgb_array", length=None, paint_resets=False, noisy=False):
        self.action_space = spaces.Discrete(2)
        self.render_mode, self.length, self.paint_resets, self.noisy = (
            render_mode,
            length,
            paint_resets,
            noisy,
        )
        self.resets = self.label = self.time = 0

    def stakes_of(self, seed):
        rng = np.random.default_rng(seed)
        return rng.random((self.length or rng.integers(2, 25)) + 1, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.label, self.time, self.resets = 255 if seed is None else seed, 0, self.resets + 1
        self.stakes = self.stakes_of(self.label)
        if self.noisy:  # the same first observation, then chance that no seed controls
            self.stakes[1:] = np.frombuffer(os.urandom(len(self.stakes) - 1), np.uint8) / 255
        return self.stakes[:1].copy(), {}

    def step(self, action):
        self.time += 1
        info = {"reward_components": {"up": 2.0, "down": -1.0}}
        return self.stakes[self.time, None].copy(), 1.0, self.time == len(self.stakes) - 1, False, info

    def render(self):
        Painted.drawn += 1
        frame = np.empty((31, 45, 3), np.uint8)
        frame[:] = self.label % 256, self.time % 256, self.resets % 256 if self.paint_resets else 0
        frame[-1, -1] = round(255 * self.stakes[self.time])
        return frame


def stakes_model(env=None):
    """An RDDQN for Painted whose importance equals the observation."""
    from sb3_xrl import RDDQN

    model = RDDQN("RDMlpPolicy", env or Painted(), buffer_size=10, policy_kwargs={"net_arch": []})
    return set_heads(model, np.array([[[0.0, 0.0], [1.5, -0.5]]]))


class Pictures(gym.Env):
    """Shows a bright or a dark picture; naming it pays. With ``as_dict``, a vector comes with it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    render_mode = "rgb_array"
    reward_component_names = ("right", "effort")

    def __init__(self, as_dict=False):
        picture = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.observation_space = (
            spaces.Dict(picture=picture, clock=spaces.Box(0, 9, (1,))) if as_dict else picture
        )
        self.action_space, self.as_dict = spaces.Discrete(2), as_dict

    def _observe(self):
        self.bright = int(self.np_random.integers(2))
        self.picture = np.full((36, 36, 1), 200 * self.bright + self.np_random.integers(50), np.uint8)
        return {"picture": self.picture, "clock": np.float32([self.time])} if self.as_dict else self.picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        parts = {"right": float(action == self.bright), "effort": -0.25 * int(action)}
        self.time += 1
        return self._observe(), sum(parts.values()), False, self.time == 5, {"reward_components": parts}

    def render(self):
        return self.picture


def global_random_state():
    import random

    return (
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        np.random.get_state()[2],
        th.get_rng_state().tolist(),
    )


def weights(model):
    return {name: tensor.tolist() for name, tensor in model.policy.state_dict().items()}
