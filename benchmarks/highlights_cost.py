"""summarize() beside a reference that draws every step, and its peak memory at ten times the episodes.

python benchmarks/highlights_cost.py
"""

import argparse
import functools
import heapq
import os
import time
import tracemalloc

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN

from sb3_xrl import RDDQN, summarize
from sb3_xrl.cli.train import short_run_settings
from sb3_xrl.envs.highway import make_paper_env, make_paper_vec_env

DRIVER = "Good Citizen"


def reference(model, env, n_episodes, smooth):
    """The usual script: draw all of each episode, and keep the frames around its most important state."""
    best = []
    for episode in range(n_episodes):
        observation, done, shots, importance = env.reset(seed=episode)[0], False, [], []
        while not done:
            shots.append([env.render()])
            env.unwrapped.on_frame = shots[-1].append if smooth else None
            with th.no_grad():
                values = model.q_net(th.as_tensor(observation[None]))[0].numpy()
            importance.append(np.ptp(values))
            observation, _, terminated, truncated, _ = env.step(values.argmax())
            done = terminated or truncated
        key = int(np.argmax(importance))
        best = heapq.nlargest(8, [*best, (importance[key], episode, shots[max(key - 5, 0) : key + 6])])
    env.unwrapped.on_frame = None
    return best


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


class AtariSized(gym.Env):
    """Atari's observation and frame sizes, in episodes of 100 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space, action_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)

    def __init__(self, replays):
        self.replays = replays

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.replays else int.from_bytes(os.urandom(4)))
        self.time = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        return self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8), 0.0, self.time > 100, False, {}

    def render(self):
        return np.full((210, 160, 3), self.time, np.uint8)


def peak_megabytes(model, env, n_episodes, **arguments):
    """What Python and NumPy allocate during the call; the libraries' fixed size would hide any growth."""
    tracemalloc.start()
    summarize(model, env, n_episodes, **arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    episodes = parser.parse_args().episodes
    settings = short_run_settings(30_000, 8) | {"gamma": 0.8, "seed": 0}
    model = RDDQN("RDMlpPolicy", make_paper_vec_env(DRIVER), **settings).learn(30_000)
    road, roads = (
        make_paper_env(DRIVER, render_mode="rgb_array"),
        make_paper_vec_env(DRIVER, 50, render_mode="rgb_array"),
    )
    summarize(model, road, 8)
    smooth, stepwise = (seconds(lambda s=s: reference(model, road, episodes, s)) for s in (True, False))
    print(
        f"{episodes} episodes. The reference: {smooth:.1f} s if smooth, {stepwise:.1f} s at one frame a step"
    )
    for name, env in (("one road", road), ("HighwayVecEnv of 50", roads)):
        for budget, what in ((0, "smooth clips"), (None, "with measured reasons and counterfactuals")):
            run = functools.partial(summarize, model, env, episodes, budget=budget)
            ours = min(seconds(run) for _ in range(2))
            print(
                f"  summarize, {name}, {what}: {ours:.2f} s, {smooth / ours:.1f}x and {stepwise / ours:.1f}x"
            )

    atari = DQN("CnnPolicy", AtariSized(True), buffer_size=1, seed=0)
    print("Peak memory in MB, at 20 and 200 highway episodes, or 12 and 120 Atari-sized ones")
    for name, agent, env, few, arguments in (
        ("highway", model, road, 20, {}),
        ("Atari-sized", atari, AtariSized(True), 12, {}),
        ("Atari-sized, one pass", atari, AtariSized(False), 12, {}),
        ("Atari-sized, DIV", atari, AtariSized(True), 12, {"method": "div"}),
    ):
        small, large = (peak_megabytes(agent, env, count, **arguments) for count in (few, 10 * few))
        print(f"  {name:24}{small:7.1f}{large:7.1f}  {large / small:.2f}x")


if __name__ == "__main__":
    main()
