"""diagnose and its report beside 100 episodes of SB3's evaluate_policy, and attribute as the features grow.

python benchmarks/diagnose_speed.py AGENTS [names ...]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from agents import load_agent
from evaluate_speed import by_sb3
from stable_baselines3 import PPO

from sb3_xrl import attribute, diagnose, write_report


class Readings(gym.Env):
    """Episodes of 20 steps, in which naming the sign of the first reading pays."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size):
        self.observation_space = gym.spaces.Box(-1, 1, (size,))

    def observe(self):
        self.readings = 2 * self.np_random.random(self.observation_space.shape, np.float32) - 1
        return self.readings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(action == (self.readings[0] > 0)), self.time + 1
        return self.observe(), reward, False, self.time == 20, {}


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("agents")
    parser.add_argument("names", nargs="*", default=["ppo-LunarLander-v3", "dqn-LunarLander-v3"])
    arguments = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in arguments.names:
        agent, env_id = load_agent(arguments.agents, name), name.split("-", 1)[1]
        plain = timed(by_sb3, agent, gym.make(env_id), 100)[1]
        diagnosis, finding = timed(
            diagnose, agent.model, gym.make(env_id, render_mode="rgb_array"), progress_bar=False
        )
        with tempfile.TemporaryDirectory() as folder:
            page, writing = timed(write_report, diagnosis, Path(folder, "report.html"))
            print(
                f"{name}: evaluate_policy {plain:.1f} s; diagnose {finding:.1f} s and its report {writing:.1f} s "
                f"({page.stat().st_size / 1e6:.1f} MB): {(finding + writing) / plain:.1f} times as long",
                flush=True,
            )
    for size in (5, 50, 500):
        model = PPO("MlpPolicy", Readings(size), seed=0)
        whole, one = (
            timed(attribute, model, Readings(size), **way, progress_bar=False)[1] for way in ({}, {"step": 3})
        )
        print(f"attribute, {size} features: {whole:.2f} s over all states, {one:.2f} s for one", flush=True)


if __name__ == "__main__":
    main()
