"""Environments. Importing this package registers them; their code loads when one is made."""

import gymnasium as gym
import pettingzoo

gym.register(id="sb3_xrl/Highway-v0", entry_point="sb3_xrl.envs.highway.env:FastHighwayEnv")
pettingzoo.register("parallel", "sb3_xrl/predator_prey_v0", "sb3_xrl.envs.predator_prey:PredatorPreyEnv")
pettingzoo.register("parallel", "sb3_xrl/antenna_tilt_v0", "sb3_xrl.envs.antenna_tilt:AntennaTiltEnv")
