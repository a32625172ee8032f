"""Whether the returns that training logged are of the same reward as those played now."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import NormalizeReward
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor, VecNormalize

from sb3_xrl.utils.wrappers import layers

# Their wrappers pass rewards on, unless they are made to change them.
_KNOWN = (
    "gymnasium.",
    "stable_baselines3.",
    "sb3_contrib.",
    "sb3_xrl.rewards.",
    "sb3_xrl.rendering.",
    "sb3_xrl.outcomes.",
)


def may_change_reward(venv: Any) -> bool:
    """Whether a wrapper may, so that it matters on which side of it training's ``Monitor`` lay."""
    return isinstance(venv.unwrapped, SubprocVecEnv) or any(
        isinstance(layer, gym.RewardWrapper | NormalizeReward)
        or not type(layer).step.__module__.startswith(_KNOWN)
        for layer in layers(venv)
        if isinstance(layer, gym.Wrapper)
    )


def logged_scaled_rewards(model: Any) -> bool:
    """Whether its own environment has a ``VecMonitor`` outside a ``VecNormalize``."""
    kinds = [type(layer) for layer in layers(model.get_env())]
    return VecMonitor in kinds and VecNormalize in kinds[kinds.index(VecMonitor) :]
