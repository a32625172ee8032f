"""The fast road, a step-for-step equal of highway-env's ``highway-v0``, and the paper's drivers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_xrl.envs.highway.drivers import DRIVERS, Driver, DriverReward
from sb3_xrl.envs.highway.paper import make_paper_env, make_paper_vec_env, paper_config

if TYPE_CHECKING:
    from sb3_xrl.envs.highway.env import FastHighwayEnv
    from sb3_xrl.envs.highway.vec_env import HighwayVecEnv

__all__ = [
    "DRIVERS",
    "Driver",
    "DriverReward",
    "FastHighwayEnv",
    "HighwayVecEnv",
    "make_paper_env",
    "make_paper_vec_env",
    "paper_config",
]

# These import numba and torch, which take seconds.
_LAZY_MODULES = {"FastHighwayEnv": "env", "HighwayVecEnv": "vec_env"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
