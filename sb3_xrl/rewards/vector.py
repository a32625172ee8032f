"""Components from MO-Gymnasium's vector rewards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.rewards.contract import Step
from sb3_xrl.rewards.names import checked_names


class WeightedObjectives:
    """Splits a vector reward, raw or under ``LinearReward``, into its weighted entries."""

    def __init__(self, env: gym.Env, weights: Sequence[float] | None, names: Sequence[str] | None) -> None:
        from stable_baselines3.common.env_util import unwrap_wrapper  # torch takes seconds to import

        if not env.has_wrapper_attr("reward_space"):
            raise ValueError(
                "weights= and names= are for environments with a vector reward and a reward_space. "
                "For others, pass a mapping from each component's name to a key of info or a function."
            )
        if env.has_wrapper_attr("objective_weights") or unwrap_wrapper(env, _WeightedSum):
            raise ValueError(
                "RewardComponents already weights this reward. Give the weights and names there."
            )
        if isinstance(weights, Mapping):
            weights, names = list(weights.values()), names or list(weights)
        (size,) = env.get_wrapper_attr("reward_space").shape
        if weights is not None and env.has_wrapper_attr("set_weight"):
            raise ValueError("LinearReward already weights this reward. Remove it, or leave out weights=.")
        self.weights = np.ones(size) if weights is None else np.asarray(weights, dtype=float)
        self.names = checked_names(
            [f"objective_{i}" for i in range(size)] if names is None else names, "names"
        )
        if self.weights.shape != (size,) or len(self.names) != size:
            raise ValueError(
                f"The reward has {size} objectives: give that many weights and names, not {weights} and {names}."
            )

    def sum_below_monitor(self, env: gym.Env) -> None:
        """``make_vec_env`` and RL Zoo put SB3's Monitor inside every wrapper, and it cannot take a vector."""
        from stable_baselines3.common.env_util import unwrap_wrapper
        from stable_baselines3.common.monitor import Monitor

        monitor = unwrap_wrapper(env, Monitor)
        if monitor is not None and not monitor.has_wrapper_attr("set_weight"):
            monitor.env = _WeightedSum(monitor.env, self.weights)

    def __call__(self, step: Step) -> dict[str, float]:
        if np.ndim(step.reward):
            weighted = self.weights * step.reward
        else:
            weighted = np.multiply(step.info["reward_weights"], step.info["vector_reward"], dtype=float)
        return dict(zip(self.names, weighted.tolist(), strict=True))


class _WeightedSum(gym.Wrapper):
    """Leaves the vector and its weights in ``info``, as MO-Gymnasium's ``LinearReward`` does."""

    def __init__(self, env: gym.Env, weights: np.ndarray) -> None:
        super().__init__(env)
        self._weights = weights

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, vector, terminated, truncated, info = self.env.step(action)
        info = {**info, "vector_reward": vector, "reward_weights": self._weights}
        return observation, float(self._weights @ np.asarray(vector)), terminated, truncated, info
