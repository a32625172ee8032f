"""Small environments in which the effect of each action is known, and a plain loop to measure it by."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, PPO

from tests.worlds import ACCIDENT, GAMMA, GOLD, MOVES, STATES


def table_model(env, choices, algorithm=DQN, gamma=GAMMA):
    """For one-hot observations: in each state, the action values or logits in that row of ``choices``."""
    small = {"buffer_size": 1} if algorithm is DQN else {}
    model = algorithm("MlpPolicy", env, gamma=gamma, policy_kwargs={"net_arch": []}, seed=0, **small)
    layer = model.q_net.q_net[-1] if algorithm is DQN else model.policy.action_net
    with th.no_grad():
        layer.weight.copy_(th.as_tensor(np.transpose(choices)))
        layer.bias.zero_()
    return model


def linear_model(env, gain, gamma=0.9):
    """The continuous action ``gain @ observation``."""
    return table_model(env, np.transpose(gain), PPO, gamma)


def mine_values(policy, steps_left, held=None, hold=0):
    """(states, components) by backward induction: the action ``held`` for ``hold`` steps, and then the policy."""
    values, rewards = np.zeros((len(STATES), 2)), np.stack([GOLD, -4 * ACCIDENT], axis=-1)
    for step in reversed(range(steps_left)):
        q = rewards + GAMMA * (1 - ACCIDENT)[..., None] * (MOVES @ values)
        values = q[:, held] if step < hold else np.einsum("sa,sac->sc", policy, q)
    return values


class Corridor(gym.Env):
    """Each step pays 1 and each jump costs 0.1. Not jumping at the pit ends the episode, at a cost of 10."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode = "rgb_array"
    reward_component_names = ("progress", "effort", "fall")
    action_names = ("walk", "jump")
    action_space = spaces.Discrete(2)
    n_steps = 0

    def __init__(self, length=20, pit=13, noise=0.0):
        self.length, self.pit, self.noise = length, pit, noise
        self.observation_space = spaces.Box(0, 1, (length + 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.has_fallen = 0, False
        return self.observe(), {}

    def observe(self):
        return np.float32(np.arange(self.length + 1) == self.place)

    def step(self, action):
        Corridor.n_steps += 1
        self.has_fallen = bool(self.place == self.pit and action == 0)
        luck = self.noise and self.noise * self.np_random.normal()
        parts = {"progress": 1.0 + luck, "effort": -0.1 * int(action), "fall": -10.0 * self.has_fallen}
        self.place += 1
        info = {"reward_components": parts, "fallen": self.has_fallen}
        return self.observe(), sum(parts.values()), self.has_fallen, self.place == self.length, info

    def render(self):
        return np.full((20, 30, 3), (10 * self.place, 255 * self.has_fallen, 0), np.uint8)


def jumper(env, algorithm=DQN, gamma=0.9):
    """Jumps at the pit alone, and is least sure of itself there."""
    choices = np.tile([1.0, 0.0], (env.unwrapped.length + 1, 1))
    choices[env.unwrapped.pit] = 0.0, 0.01
    return table_model(env, choices, algorithm, gamma)


class Drift(gym.Env):
    """A deterministic world for any action space. Its past shows in its future, and it is paid for a pattern."""

    reward_component_names = ("near", "effort")

    def __init__(self, action_space, as_dict=False):
        self.action_space, self.as_dict, box = action_space, as_dict, spaces.Box(-9, 9, (3,))
        self.observation_space = spaces.Dict(place=box, time=spaces.Box(0, 9, (1,))) if as_dict else box

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1, 3), 0
        return self.observe(), {}

    def observe(self):
        return (
            {"place": self.place.copy(), "time": np.float32([self.time])}
            if self.as_dict
            else self.place.copy()
        )

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        push = np.resize(np.asarray(action, float), 3) * [1, -0.7, 0.4]
        self.place, self.time = 0.6 * np.roll(self.place, 1) + push - 0.3, self.time + 1
        parts = {
            "near": -float(np.square(self.place - [1, 0, -1]).sum()),
            "effort": -float(np.square(push).sum()),
        }
        return self.observe(), sum(parts.values()), False, self.time == 8, {"reward_components": parts}


def plain_return(model, venv, seed, step, steer, gamma):
    """By a loop of ``predict``: the discounted components from a step, with actions changed by ``steer``."""
    venv.seed(seed)
    observations, memory, total = venv.reset(), None, 0.0
    for now in range(10_000):
        masks = {"action_masks": venv.env_method("action_masks")} if venv.has_attr("action_masks") else {}
        actions, memory = model.predict(observations, memory, deterministic=True, **masks)
        if now >= step:
            actions[0] = steer(now - step, actions[0])
        observations, rewards, dones, infos = venv.step(actions)
        parts = infos[0].get("reward_components", {"reward": rewards[0]})
        total = total + gamma ** (now - step) * np.array(list(parts.values())) * (now >= step)
        if dones[0]:
            return total


def plain_difference(model, venv, seed, step, action, hold=1):
    own = plain_return(model, venv, seed, step, lambda since, own: own, gamma := getattr(model, "gamma", 1.0))
    return own - plain_return(
        model, venv, seed, step, lambda since, own: action if since < hold else own, gamma
    )
