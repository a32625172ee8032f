"""Shapley Q-value DDPG (Wang et al., 2020): a team of actors, each trained on its learned Shapley value."""

from sb3_xrl.marl.sqddpg.joint_env import JointVecEnv
from sb3_xrl.marl.sqddpg.policies import SQDDPGPolicy
from sb3_xrl.marl.sqddpg.sqddpg import SQDDPG

__all__ = ["SQDDPG", "JointVecEnv", "SQDDPGPolicy"]
