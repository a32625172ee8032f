"""How faithful decompose() is with its default settings, on trained PPO agents.

python benchmarks/decomposition_accuracy.py
"""

import time

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import sb3_xrl.envs  # noqa: F401
from sb3_xrl import RewardComponents, check_decomposition, decompose

CENTRED = {"centred": lambda step: 1 - abs(step.next_obs[0]) / 2.4}
SWING = {"time": lambda step: -1.0, "goal": lambda step: float(step.terminated)}
TASKS = {
    "highway": (lambda: RewardComponents(gym.make("sb3_xrl/Highway-v0")), 0.8),
    "CartPole": (lambda: RewardComponents(gym.make("CartPole-v1"), CENTRED, remainder="off centre"), 0.99),
    "Acrobot": (lambda: RewardComponents(gym.make("Acrobot-v1"), SWING), 0.99),
}

if __name__ == "__main__":
    th.set_num_threads(1)
    for name, (make, gamma) in TASKS.items():
        model = PPO(
            "MlpPolicy", make_vec_env(make, 8), n_steps=128, batch_size=256, gamma=gamma, seed=0
        ).learn(60_000)
        start = time.perf_counter()
        critic = decompose(model, make())
        seconds = time.perf_counter() - start
        trust = check_decomposition(critic, make_vec_env(make, 20), 200, seed=10_000)
        print(f"{name}, gamma {gamma}: {seconds:.0f} s, bias {trust.relative_bias:.1%}. {trust}", flush=True)
