"""Each player's credit for a team's return."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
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
    """

    players: tuple[Hashable, ...]
    scope: Literal["state", "episode", "global"]
    values: np.ndarray
    stderr: np.ndarray
    baseline: np.ndarray
    total: np.ndarray
    n_rollouts: int
    exact: bool

    def __post_init__(self) -> None:
        freeze_names(self, "players")
        steps = (None,) if self.scope == "episode" else ()
        freeze_array(self, "values", (*steps, len(self.players)), float)
        freeze_array(self, "stderr", self.values.shape, float)
        freeze_array(self, "baseline", self.values.shape[:-1], float)
        freeze_array(self, "total", self.values.shape[:-1], float)

    @property
    def normalized(self) -> np.ndarray:
        """The values divided by the sum of their magnitudes; zeros where all are 0."""
        norm = np.abs(self.values).sum(axis=-1, keepdims=True)
        return np.divide(self.values, norm, out=np.zeros_like(self.values), where=norm > 0)
