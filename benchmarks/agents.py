"""The agents that benchmarks explain, and replay by plain loops that use nothing of sb3_xrl's rollouts.

The folder of published agents holds <algorithm>-<environment>/model.zip, with vecnormalize.pkl where one is needed.
They are the RL Baselines3 Zoo's, from DLR-RM/rl-trained-agents.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_xrl import RDDQN, load_model
from sb3_xrl.agents.loading import load_vecnormalize
from sb3_xrl.cli.demo import make_roads, train_driver

PUBLISHED = (
    "dqn-LunarLander-v3",
    "ppo-LunarLander-v3",
    "sac-Hopper-v5",
    "ppo-Hopper-v5",
    "ppo-HalfCheetah-v5",
    "ppo-BipedalWalker-v3",
)
DRIVER = Path("runs/demo_driver.zip")


class Agent(NamedTuple):
    model: Any
    make: Callable[[], gym.Env]
    normalizer: Any = None

    def act(self, observations):
        observations = np.array(observations, np.float32)
        seen = observations if self.normalizer is None else self.normalizer.normalize_obs(observations)
        return self.model.predict(seen, deterministic=True)[0]


def load_agent(folder, name):
    """A published agent, or under the name "driver" the demo's, which is trained once."""
    if name == "driver":
        if not DRIVER.exists():
            train_driver()[0].save(DRIVER)
        return Agent(RDDQN.load(DRIVER), make_roads().single_env)
    statistics = Path(folder, name, "vecnormalize.pkl")
    normalizer = load_vecnormalize(statistics) if statistics.exists() else None
    model = load_model(
        Path(folder, name, "model.zip"), vecnormalize=(normalizer and statistics) or False, device="cpu"
    )
    return Agent(model, lambda: gym.make(name.split("-", 1)[1]), normalizer)


def actions_until(agent, seed, step):
    """The agent's actions in that episode, up to and with that step's."""
    env, actions = agent.make(), []
    observation = env.reset(seed=seed)[0]
    for _ in range(step + 1):
        actions.append(agent.act([observation])[0])
        observation = env.step(actions[-1])[0]
    return actions


def replay(agent, seed, step, steers, n_futures, action_noise=0.0):
    """Discounted returns from a state, (futures, steers, components). Each future has its own luck.

    :param steers: functions ``steer(steps since the state, the agent's action, a generator) -> action``
    """
    *past, taken = actions_until(agent, seed, step)
    gamma, lanes = agent.model.gamma, []
    for future in range(n_futures):
        for steer in steers:
            env = agent.make()
            observation = env.reset(seed=seed)[0]
            for action in past:
                observation = env.step(action)[0]
            env.unwrapped.np_random = np.random.default_rng([seed, step, future])
            rngs = [np.random.default_rng([seed, step, future, stream]) for stream in (1, 2)]
            lanes.append(
                {"env": env, "observation": observation, "steer": steer, "rngs": rngs, "earned": 0.0}
            )
    running, space = lanes, lanes[0]["env"].action_space
    for since in range(math.ceil(math.log(1e-4, gamma))):
        actions, staying = agent.act([lane["observation"] for lane in running]), []
        for lane, action in zip(running, actions, strict=True):
            action = lane["steer"](since, action if since else taken, lane["rngs"][0])
            if action_noise:
                shake = lane["rngs"][1].normal(0, action_noise * (space.high - space.low) / 2)
                action = np.clip(action + shake, space.low, space.high).astype(np.float32)
            lane["observation"], reward, terminated, truncated, info = lane["env"].step(action)
            parts = info.get("reward_components", {"reward": reward})
            lane["earned"] = lane["earned"] + gamma**since * np.array(list(parts.values()), float)
            staying += [] if terminated or truncated else [lane]
        if not (running := staying):
            break
    return np.array([lane["earned"] for lane in lanes]).reshape(n_futures, len(steers), -1)


def own_play(since, action, rng):
    return action
