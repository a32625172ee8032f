"""A team's vector rewards, as MOMAland pays them, split into components."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

WEIGHTS_ATTRIBUTE = "objective_weights"


def weighted_objectives(reward: Any, env: Any) -> dict[str, float]:
    """Each entry times its weight, by name. The environment's ``objective_weights`` may give both; else all are 1."""
    weights = getattr(env.unwrapped, WEIGHTS_ATTRIBUTE, None)
    entries = np.ravel(reward).astype(float).tolist()
    if not isinstance(weights, Mapping):
        weights = [1] * len(entries) if weights is None else weights
        weights = {f"objective_{number}": weight for number, weight in enumerate(weights)}
    if len(weights) != len(entries):
        raise ValueError(
            f"The reward has {len(entries)} objectives, but {WEIGHTS_ATTRIBUTE} (--weight) names {len(weights)}."
        )
    return {name: weight * entry for (name, weight), entry in zip(weights.items(), entries, strict=True)}
