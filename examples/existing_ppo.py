"""Give bars to a PPO agent that is already trained, check them, and write a report."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import sb3_xrl.envs  # noqa: F401
from sb3_xrl import RewardComponents, check_decomposition, decompose, summarize, write_report

timesteps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000

# Stands in for PPO.load("your_model.zip").
model = PPO("MlpPolicy", make_vec_env("sb3_xrl/Highway-v0", 8), n_steps=64, gamma=0.8, seed=0).learn(
    timesteps
)

env = RewardComponents(gym.make("sb3_xrl/Highway-v0", render_mode="rgb_array"))
critic = decompose(model, env, timesteps)
trust = check_decomposition(critic, env)
summary = summarize(model, env, n_episodes=20, k=3, critic=critic)
print(trust)
print(write_report([summary, trust], "report.html"))
