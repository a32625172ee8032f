"""Attributes of a Gymnasium environment or of a VecEnv's environments, in any layer and any process."""

from typing import Any

import gymnasium as gym


def has_attribute(env: Any, name: str) -> bool:
    return env.has_wrapper_attr(name) if isinstance(env, gym.Env) else env.has_attr(name)


def attribute(env: Any, name: str) -> Any:
    """The first environment's, or None. Fetching one that cannot be pickled kills a worker process."""
    if not has_attribute(env, name):
        return None
    return env.get_wrapper_attr(name) if isinstance(env, gym.Env) else env.get_attr(name, [0])[0]
