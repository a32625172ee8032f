"""Reading what a parallel environment's step returns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

_LARGEST = float(np.finfo(np.float32).max)


def staying(env: ParallelEnv, terminated: Mapping, truncated: Mapping) -> list[Hashable]:
    """The agents that act next. Not every environment takes the others out of ``agents``."""
    return [agent for agent in env.agents if not (terminated.get(agent) or truncated.get(agent))]


def is_finite(values: Any) -> bool:
    """Whether numbers, or dicts and tuples of them, are all finite in float32, as the networks take them."""
    if isinstance(values, float):
        return abs(values) <= _LARGEST
    if isinstance(values, dict | tuple):
        return all(map(is_finite, values.values() if isinstance(values, dict) else values))
    array = np.asarray(values)
    return array.dtype.kind != "f" or float(np.abs(array).max(initial=0)) <= _LARGEST
