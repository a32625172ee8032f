"""Antennas of a cellular network that adjust their tilt. The simulator is this project's own, and open."""

from sb3_xrl.envs.antenna_tilt.env import AntennaTiltEnv
from sb3_xrl.envs.antenna_tilt.scripted import FixedTilts

__all__ = ["AntennaTiltEnv", "FixedTilts"]
