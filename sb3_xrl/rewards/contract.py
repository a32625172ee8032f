"""The component contract: ``info["reward_components"]`` maps names to numbers that sum to the reward."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from sb3_xrl.presets.preset import COMPONENTS_KEY as COMPONENTS_KEY

NAMES_ATTRIBUTE = "reward_component_names"
# The name of the one component of an environment that reports none.
PLAIN_REWARD = "reward"
# Rewards pass through float32 in a VecEnv; this is well above that rounding.
_TOLERANCE = 1e-5
# The difference of two large float32 numbers, as in potential-based shaping, is rounded by far more than its own
# size suggests. So a sum may also be off by this share of a typical step.
_SHARE_OF_A_STEP = 1e-3
# Until this many steps have shown what is typical, it is taken to be at least 1.
_FIRST_STEPS = 10

OUTER_WRAPPER = (
    "A wrapper that scales, clips or adds up rewards does this: put RewardComponents outside it, with a mapping "
    'that includes the change, or with remainder="other". To normalise rewards, use VecNormalize.'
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

    @classmethod
    def of(cls, obs: Any, action: Any, outcome: Sequence[Any], env: Any) -> Step:
        """:param outcome: what the environment's ``step`` returned"""
        return cls._make((obs, action, *outcome, env))


@dataclass
class SumHistory:
    """Totals over one environment's steps, by which :func:`check_sum` tells rounding from a missing term."""

    steps: int = 0
    size: float = 0.0
    gap: float = 0.0

    def allows(self, gap: float, size: float) -> bool:
        """Count a step. Rounding is small beside a typical step and cancels out; a missing term adds up."""
        self.steps += 1
        self.size += size
        self.gap += gap
        if abs(gap) <= _TOLERANCE * size:  # nearly every step
            return True
        allowance = _SHARE_OF_A_STEP * max(self.size / self.steps, self.steps < _FIRST_STEPS)
        return (
            abs(gap) <= _TOLERANCE * size + allowance and abs(self.gap) <= _TOLERANCE * self.size + allowance
        )


def check_sum(
    components: Mapping[str, float],
    reward: float,
    remedy: str | Callable[[], str],
    history: SumHistory | None = None,
) -> float:
    """Raise unless the components are finite and sum to the reward, but for rounding.

    :param history: the earlier steps; without it, only the rounding of this step's own numbers is allowed
    :return: what the sum lacks
    """
    values = components.values()
    total, size = sum(values), sum(map(abs, values))
    if not math.isfinite(gap := reward - total):
        raise ValueError(
            f"Rewards must be finite, but the reward is {reward} and its components are {dict(components)}."
        )
    is_rounding = history is not None and history.allows(gap, size)
    if not is_rounding and abs(gap) > max(_TOLERANCE * size, 1e-8):
        raise ValueError(
            f"The reward components sum to {total:.8g}, but the reward is {reward:.8g}. "
            f"The components are {dict(components)}. {remedy() if callable(remedy) else remedy}"
        )
    return gap


def is_no_success(step: Step) -> bool:
    """The rule for failure in an environment that reports ``is_success``."""
    return not step.info.get("is_success", False)


def read_components(
    info: Mapping[str, Any], names: Sequence[str], reward: float, history: SumHistory | None = None
) -> list[float]:
    """A step's components in the order of ``names``, checked against its reward. Absent ones count as 0."""
    components = info.get(COMPONENTS_KEY, {})
    if not components and tuple(names) == (PLAIN_REWARD,):
        components = {PLAIN_REWARD: reward}
    is_in_order = tuple(components) == names
    for name in () if is_in_order else components:
        if name not in names:
            raise ValueError(
                f"info[{COMPONENTS_KEY!r}] holds {name!r}, which is not among the components {tuple(names)}. "
                f"Fix its spelling, or list it in the environment's {NAMES_ATTRIBUTE}."
            )
    check_sum(components, reward, OUTER_WRAPPER, history)
    return list(components.values()) if is_in_order else [components.get(name, 0.0) for name in names]
