"""How faithful the bars are: RDDQN's on the four highway drivers, and those of decompose() with its defaults.

python benchmarks/decomposition_accuracy.py
"""

import time

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, RewardComponents, check_decomposition, decompose
from sb3_xrl.cli.train import short_run_settings
from sb3_xrl.envs.highway import DRIVERS, make_paper_vec_env

CENTRED = {"centred": lambda step: 1 - abs(step.next_obs[0]) / 2.4}
SWING = {"time": lambda step: -1.0, "goal": lambda step: float(step.terminated)}
TASKS = {
    "highway": (lambda: RewardComponents(gym.make("sb3_xrl/Highway-v0")), 0.8),
    "CartPole": (lambda: RewardComponents(gym.make("CartPole-v1"), CENTRED, remainder="off centre"), 0.99),
    "Acrobot": (lambda: RewardComponents(gym.make("Acrobot-v1"), SWING), 0.99),
}


def errors(trust):
    worst = trust.relative_error.argmax()
    return f"bias {trust.relative_bias:.1%}, worst bar {trust.components[worst]} {trust.relative_error[worst]:.0%}"


if __name__ == "__main__":
    th.set_num_threads(1)
    for driver in DRIVERS:
        roads = make_paper_vec_env(driver, 8, n_threads=1)
        model = RDDQN("RDMlpPolicy", roads, gamma=0.8, seed=0, **short_run_settings(100_000, 8)).learn(
            100_000
        )
        trust = check_decomposition(model, roads, 1_000, seed=10_000)
        print(f"{driver}: {errors(trust)}. {trust}", flush=True)
    for name, (make, gamma) in TASKS.items():
        model = PPO(
            "MlpPolicy", make_vec_env(make, 8), n_steps=128, batch_size=256, gamma=gamma, seed=0
        ).learn(60_000)
        start = time.perf_counter()
        critic = decompose(model, make())
        seconds = time.perf_counter() - start
        trust = check_decomposition(critic, make_vec_env(make, 20), 200, seed=10_000)
        print(f"{name}, gamma {gamma}: {seconds:.0f} s, {errors(trust)}. {trust}", flush=True)
