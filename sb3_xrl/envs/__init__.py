"""Environments. Importing this package registers them; their code loads when one is made."""

import gymnasium as gym

gym.register(id="sb3_xrl/Highway-v0", entry_point="sb3_xrl.envs.highway.env:FastHighwayEnv")
