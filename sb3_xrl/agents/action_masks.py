"""Which actions are open in the current state of each environment."""

from __future__ import annotations

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Agent
from sb3_xrl.presets import preset_for


def action_mask_reader(agent: Agent, venv: VecEnv) -> Callable[[], np.ndarray | None]:
    """A function that returns the (environments, actions) mask, or None if the environment has no such notion."""
    if venv.has_attr("action_masks"):
        return lambda: np.array(venv.env_method("action_masks"), dtype=bool).reshape(venv.num_envs, -1)
    if agent.uses_masks:
        raise ValueError(
            "This model was trained with action masks, but the environment has no action_masks() method. "
            "Wrap it in sb3_contrib's ActionMasker, as in training."
        )
    read = preset_for(venv).mask_reader(venv)
    # Under an ActionWrapper the agent's indices may be others.
    return (lambda: None) if read is None or any(venv.env_is_wrapped(gym.ActionWrapper)) else read
