"""Name the parts of your own environment's reward, train with them, and ask why."""

import sys

import gymnasium as gym
from stable_baselines3.common.utils import LinearSchedule

from sb3_xrl import RDDQN, RewardComponents, check_decomposition, plot

timesteps = int(sys.argv[1]) if len(sys.argv) > 1 else 40_000

# Each step on this cliff's edge costs 1, and a fall costs 100 in all.
env = RewardComponents(
    gym.make("CliffWalking-v1", max_episode_steps=100),
    {"time": lambda step: -1.0, "cliff": lambda step: -99.0 * (step.reward == -100)},
    action_names=["up", "right", "down", "left"],
)
model = RDDQN(
    "RDMlpPolicy",
    env,
    gamma=0.9,
    learning_rate=LinearSchedule(3e-3, 0.0, 1.0),
    exploration_fraction=0.5,
    seed=0,
).learn(timesteps)

start, _ = env.reset(seed=0)
why = model.explain(start)
print(why.why_not("right"))
print(check_decomposition(model, env, n_episodes=10))
plot(why).savefig("why.png")
