"""The layers of a wrapped environment, for Gymnasium, SB3 and PettingZoo alike."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

ENVIRONMENTS = (AECEnv, ParallelEnv, gym.Env)


def layers(env: Any) -> list[Any]:
    """The environment and all inside it that lives in this process, outermost first."""
    if isinstance(env, VecEnvWrapper):
        return [env, *layers(env.venv)]
    if isinstance(env, DummyVecEnv):
        return [env, *(layer for inner in env.envs for layer in layers(inner))]
    if isinstance(env, gym.Env):
        return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]
    inner = vars(env).get("env", vars(env).get("aec_env")) if isinstance(env, ENVIRONMENTS) else None
    return [env, *layers(inner)] if isinstance(inner, ENVIRONMENTS) else [env]


def layer_with(env: Any, *methods: str) -> Any:
    """The outermost layer whose own class has these methods, or None. Wrappers forward any attribute."""
    return next((each for each in layers(env) if all(getattr(type(each), m, None) for m in methods)), None)
