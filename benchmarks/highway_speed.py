"""Time the fast road beside stock highway-v0, on 4 lanes at 15 Hz, resets included.

    python benchmarks/highway_speed.py

"random" drives at random, so episodes end in a crash after about ten steps. "slow" mostly brakes, so many
last their 80 steps. Every row draws from the same seeded stream of actions.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np
from highway_parity import random_actions

from sb3_xrl.envs.highway import DriverReward, HighwayVecEnv, paper_config
from sb3_xrl.rewards import RewardComponents

FAST, STOCK = "sb3_xrl/Highway-v0", "highway_env:highway-v0"
FIRST_STEP = """
import time
start = time.perf_counter()
import gymnasium, sb3_xrl.envs
env = gymnasium.make("sb3_xrl/Highway-v0")
env.reset()
env.step(1)
print(time.perf_counter() - start)
"""


def seconds_per_call(function, arguments, budget):
    start = time.perf_counter()
    for calls, argument in enumerate(itertools.cycle(arguments), 1):
        function(argument)
        if (elapsed := time.perf_counter() - start) > budget:
            return elapsed / calls


def time_env(env, style, budget):
    def step(action):
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    env.reset(seed=0)
    return seconds_per_call(step, random_actions(0, style, 100_000), budget)


def time_vec_env(venv, style, budget):
    venv.reset()
    actions = random_actions(0, style, (1000, venv.num_envs))
    return seconds_per_call(venv.step, actions, budget) / venv.num_envs


def time_render(env, budget):
    env.reset(seed=0)
    env.render()
    return seconds_per_call(lambda _: env.render(), [None], budget)


def time_first_steps():
    """Seconds from start-up to the first step, with an empty numba cache and then a full one."""
    with tempfile.TemporaryDirectory() as cache:
        command, variables = [sys.executable, "-c", FIRST_STEP], os.environ | {"NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=variables)) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="for each fast row; stock gets ten times it"
    )
    budget = parser.parse_args().seconds
    print("Start-up to first step: {:.1f} s compiling, {:.1f} s once cached".format(*time_first_steps()))
    print(f"{'vehicles':>8} {'driving':8}{'interface':36}{'us/step':>12}{'us/vehicle':>12}{'x stock':>9}")
    for vehicles, style in ((30, "random"), (30, "slow"), (10, "random"), (300, "random")):
        config = paper_config(config={"vehicles_count": vehicles})
        stock = time_env(gym.make(STOCK, config=config), style, 10 * budget)
        road = gym.make(FAST, config=config)
        rows = {"stock highway-v0": stock, "gym.make": time_env(road, style, budget)}
        rows["HighwayVecEnv, 256 roads"] = time_vec_env(HighwayVecEnv(256, config, seed=0), style, budget)
        if (vehicles, style) == (30, "random"):
            rows["gym.make, DriverReward"] = time_env(DriverReward(road, "Good Citizen"), style, budget)
            rows["gym.make, RewardComponents"] = time_env(RewardComponents(road), style, budget)
            for n_envs, threads in ((8, None), (32, None), (256, 1)):
                venv = HighwayVecEnv(n_envs, config, seed=0, n_threads=threads)
                name = f"HighwayVecEnv, {n_envs} roads" + (", one thread" if threads else "")
                rows[name] = time_vec_env(venv, style, budget)
        for name, seconds in rows.items():
            cost = seconds * 1e6
            figures = f"{cost:>12,.1f}{cost / (vehicles + 1):>12,.2f}{stock / seconds:>9,.0f}"
            print(f"{vehicles:>8} {style:8}{name:36}{figures}", flush=True)
    roads = [gym.make(name, config=paper_config(), render_mode="rgb_array") for name in (FAST, STOCK)]
    milliseconds = np.multiply([time_render(road, budget) for road in roads], 1e3)
    print("render(): {:.2f} ms, stock {:.2f} ms".format(*milliseconds))


if __name__ == "__main__":
    main()
