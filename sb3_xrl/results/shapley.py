"""Each player's credit for a team's return."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names


@dataclass(frozen=True, kw_only=True, eq=False)
class ShapleyValues(Result):
    """Shapley values of a team's undiscounted return.

    :param players: the players, in the order of the last axis
    :param scope: one "state", every step of one "episode", or "global"
    :param values: shape (players,), or (steps, players) for an episode
    :param stderr: the standard error of each value
    :param baseline: the return when nobody acts; shape (), or (steps,) for an episode
    :param total: the return when all act; shaped like ``baseline``
    :param n_rollouts: how many rollouts were run in all
    :param exact: true only when nothing was sampled
    :param margin: half the width of each value's 95% interval, by Student's t; by default 1.96 ``stderr``
    :param method: the estimator: "exact", "regression" or "paired"
    :param restore: how rollouts returned to the state: "batch", "snapshot", "capture" or "replay"
    :param components: the names of the reward's components, if it has any
    :param component_values: ``values`` split by component, along one more axis
    :param component_stderr: their standard errors
    :param rewards: for an episode, the team's reward at each step
    :param states: for an episode, the environment's ``state()`` at each step and at the end, if it is small
    :param frames: for an episode, if asked for, a picture at each step and at the end
    :param fps: the frames' rate
    """

    players: tuple[Hashable, ...]
    scope: Literal["state", "episode", "global"]
    values: np.ndarray
    stderr: np.ndarray
    baseline: np.ndarray
    total: np.ndarray
    n_rollouts: int
    exact: bool
    margin: np.ndarray = field(default=None, repr=False)  # type: ignore[arg-type]
    method: str | None = None
    restore: str | None = None
    components: tuple[str, ...] = ()
    component_values: np.ndarray | None = field(default=None, repr=False)
    component_stderr: np.ndarray | None = field(default=None, repr=False)
    rewards: np.ndarray | None = field(default=None, repr=False)
    states: np.ndarray | None = field(default=None, repr=False)
    frames: np.ndarray | None = field(default=None, repr=False)
    fps: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        freeze_names(self, "players")
        steps = (None,) if self.scope == "episode" else ()
        freeze_array(self, "values", (*steps, len(self.players)), float)
        freeze_array(self, "stderr", self.values.shape, float)
        freeze_array(self, "baseline", self.values.shape[:-1], float)
        freeze_array(self, "total", self.values.shape[:-1], float)
        if self.margin is None:
            object.__setattr__(self, "margin", 1.96 * self.stderr)
        freeze_array(self, "margin", self.values.shape, float)
        freeze_names(self, "components")
        if self.components or self.component_values is not None:
            freeze_array(self, "component_values", (*self.values.shape, len(self.components)), float)
            freeze_array(self, "component_stderr", (*self.values.shape, len(self.components)), float)
        if self.rewards is not None:
            freeze_array(self, "rewards", self.values.shape[:-1], float)
        if self.states is not None:
            freeze_array(self, "states", (len(self.values) + 1, *np.shape(self.states)[1:]))
        if self.frames is not None:
            freeze_array(self, "frames", (len(self.values) + 1, None, None, 3), np.uint8)

    @property
    def normalized(self) -> np.ndarray:
        """The values divided by the sum of their magnitudes; zeros where all are 0."""
        norm = np.abs(self.values).sum(axis=-1, keepdims=True)
        return np.divide(self.values, norm, out=np.zeros_like(self.values), where=norm > 0)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result. A player's id that is not text, a number or a tuple of those is kept as text."""
        return Result.save(replace(self, players=tuple(map(_storable, self.players))), path)


def _storable(name: Hashable) -> Hashable:
    if isinstance(name, tuple):
        return tuple(map(_storable, name))
    return name if isinstance(name, str | int | float | np.number) else str(name)
