"""A policy that needs no training."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from sb3_xrl.envs.predator_prey import kernels

_SECONDS_AHEAD = 2 * kernels.TIME_STEP


class Chasers:
    """Each predator accelerates towards where its nearest prey is about to be. It ignores obstacles.

    :param n_prey: as in the environment
    """

    def __init__(self, n_prey: int = 1) -> None:
        self.n_prey = n_prey

    def __call__(self, agent: Hashable, observation: np.ndarray) -> int:
        """One predator's action."""
        return int(self.act_batch(agent, observation[None])[0])

    def act_batch(self, agent: Hashable, observations: np.ndarray, noise: Any = None) -> np.ndarray:
        """One predator's actions, for observations of shape (rows, size)."""
        rows = np.arange(len(observations))
        offsets, velocities = observations[:, -4 * self.n_prey :].reshape(len(rows), 2, -1, 2).swapaxes(0, 1)
        distances = np.square(offsets).sum(axis=2)
        nearest = np.where(distances > 0, distances, np.inf).argmin(axis=1)  # a caught prey reads 0
        x, y = (offsets[rows, nearest] + _SECONDS_AHEAD * (velocities[rows, nearest] - observations[:, :2])).T
        return np.where(abs(x) > abs(y), kernels.LEFT + (x > 0), kernels.DOWN + (y > 0))
