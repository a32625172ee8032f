"""Predators that chase randomly moving prey among obstacles."""

from sb3_xrl.envs.predator_prey.env import PredatorPreyEnv
from sb3_xrl.envs.predator_prey.scripted import Chasers

__all__ = ["Chasers", "PredatorPreyEnv"]
