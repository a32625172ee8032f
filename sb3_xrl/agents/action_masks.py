"""Which actions are open in the current state of each environment."""

from __future__ import annotations

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Agent


def action_mask_reader(agent: Agent, venv: VecEnv) -> Callable[[], np.ndarray | None]:
    """A function that returns the (environments, actions) mask, or None if the environment has no such notion."""
    if venv.has_attr("action_masks"):
        return lambda: np.array(venv.env_method("action_masks"), dtype=bool).reshape(venv.num_envs, -1)
    if agent.uses_masks:
        raise ValueError(
            "This model was trained with action masks, but the environment has no action_masks() method. "
            "Wrap it in sb3_contrib's ActionMasker, as in training."
        )
    if not _has_meta_actions(venv):
        return lambda: None
    shape = (venv.num_envs, int(venv.action_space.n))  # type: ignore[attr-defined]

    def read() -> np.ndarray:
        available = np.zeros(shape, dtype=bool)
        for row, actions in zip(available, venv.env_method("get_available_actions"), strict=True):
            row[actions] = True
        return available

    return read


def _has_meta_actions(venv: VecEnv) -> bool:
    """Whether this is a highway-env task whose indices reach the agent unchanged."""
    if not (venv.has_attr("get_available_actions") and venv.has_attr("config")):
        return False
    config = venv.get_attr("config", [0])[0]
    return (
        isinstance(config, dict)
        and config.get("action", {}).get("type") == "DiscreteMetaAction"
        and not any(venv.env_is_wrapped(gym.ActionWrapper))
    )
