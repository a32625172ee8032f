"""Components from MO-Gymnasium's vector rewards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np

from sb3_xrl.rewards.contract import Step
from sb3_xrl.rewards.names import checked_names


class WeightedObjectives:
    """Splits a vector reward, raw or under ``LinearReward``, into its weighted entries."""

    def __init__(self, env: gym.Env, weights: Sequence[float] | None, names: Sequence[str] | None) -> None:
        if not env.has_wrapper_attr("reward_space"):
            raise ValueError(
                "weights= and names= are for environments with a vector reward and a reward_space. "
                "For others, pass a mapping from each component's name to a key of info or a function."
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

    def __call__(self, step: Step) -> dict[str, float]:
        if np.ndim(step.reward):
            weighted = self.weights * step.reward
        else:
            weighted = np.multiply(step.info["reward_weights"], step.info["vector_reward"], dtype=float)
        return dict(zip(self.names, weighted.tolist(), strict=True))
