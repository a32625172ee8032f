"""Summarise an agent as it learns, then compare its checkpoints side by side."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

from sb3_xrl import HighlightsCallback, load, write_report

timesteps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

eval_env = gym.make("CartPole-v1", render_mode="rgb_array")
callback = HighlightsCallback(
    eval_env, eval_freq=timesteps // 2, log_path="runs/cartpole", k=2, before=10, after=10
)
PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0).learn(timesteps, callback)

print(write_report({folder.name: load(folder / "summary.npz") for folder in callback.folders}, "report.html"))
