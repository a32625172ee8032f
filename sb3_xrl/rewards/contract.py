"""The component contract: ``info["reward_components"]`` maps names to numbers that sum to the reward."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

COMPONENTS_KEY = "reward_components"
NAMES_ATTRIBUTE = "reward_component_names"
# Rewards pass through float32 in a VecEnv; this is well above that rounding.
_TOLERANCE = 1e-5

_OUTER_WRAPPER = (
    "A wrapper outside RewardComponents that scales, clips or adds up rewards does this: "
    "put RewardComponents outside it. To normalise rewards, use VecNormalize."
)


class Step(NamedTuple):
    """One transition, as a component function sees it. ``env`` is the wrapped environment, after the step."""

    obs: Any
    action: Any
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    env: gym.Env


class Preset(NamedTuple):
    """How to split a known environment's reward."""

    names: tuple[str, ...]
    split: Callable[[Step], Mapping[str, float]]


def check_sum(components: Mapping[str, float], reward: float, remedy: str | Callable[[], str]) -> None:
    """Raise unless the components are finite and sum to the reward."""
    total = sum(components.values())
    if abs(total - reward) <= 1e-8:
        return
    if not math.isfinite(total + reward):
        raise ValueError(
            f"Rewards must be finite, but the reward is {reward} and its components are {dict(components)}."
        )
    if abs(total - reward) > _TOLERANCE * sum(map(abs, components.values())):
        raise ValueError(
            f"The reward components sum to {total:.8g}, but the reward is {reward:.8g}. "
            f"The components are {dict(components)}. {remedy() if callable(remedy) else remedy}"
        )


def read_components(info: Mapping[str, Any], names: Sequence[str], reward: float) -> list[float]:
    """A step's components in the order of ``names``, checked against its reward. Absent ones count as 0."""
    components = info.get(COMPONENTS_KEY, {})
    for name in components:
        if name not in names:
            raise ValueError(
                f"info[{COMPONENTS_KEY!r}] holds {name!r}, which is not among the components {tuple(names)}. "
                f"Fix its spelling, or list it in the environment's {NAMES_ATTRIBUTE}."
            )
    check_sum(components, reward, _OUTER_WRAPPER)
    return [components.get(name, 0.0) for name in names]
