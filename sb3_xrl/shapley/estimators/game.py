"""What estimators know of a game, and what they return.

An estimator is a generator: it yields a :class:`Request`, is sent the :class:`Payoffs`, and returns an
:class:`Estimate`. So its caller can play the requests of many states together, on any number of workers.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# No round of sampling asks for more than this, so memory does not grow with the budget.
ROUND_LIMIT = 4096
# Standard errors from fewer seeds than this are too rough to stop on.
SEEDS_BEFORE_STOPPING = 32


class Request(NamedTuple):
    """Coalitions to play, (m, players) of bool, and the seed of each. Equal seeds mean equal luck."""

    coalitions: np.ndarray
    seeds: np.ndarray


class Payoffs(NamedTuple):
    """The answer to a request.

    :param values: (m, columns): the payoff, then any parts of it
    :param sampled: (m,): false only where no random number was drawn, so that every seed gives this payoff
    """

    values: np.ndarray
    sampled: np.ndarray


class Estimate(NamedTuple):
    """Shapley values and their standard errors, (players, columns), with the payoffs of none and of all.

    ``dof`` is (players,): the degrees of freedom behind the first column's standard errors.
    """

    values: np.ndarray
    stderr: np.ndarray
    dof: np.ndarray
    baseline: float
    total: float
    n_rollouts: int
    exact: bool
    method: str

    @property
    def margin(self) -> np.ndarray:
        """Half the width of each player's 95% interval, by Student's t."""
        return stdtrit(self.dof, 0.975) * self.stderr[:, 0]


Estimator = Generator[Request, Payoffs, Estimate]


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Seeds for ``count`` independent futures."""
    return rng.integers(2**63, size=count)


def is_precise(stderr: np.ndarray, n_seeds: int, tolerance: float | None) -> bool:
    """Whether sampling may stop. Samples that are all equal say nothing of a rare event, so they never stop it."""
    return tolerance is not None and n_seeds >= SEEDS_BEFORE_STOPPING and 0 < stderr[:, 0].max() <= tolerance


def round_size(done: int, left: int, cost: int, tolerance: float | None) -> int:
    """How many more samples of ``cost`` rollouts to take before looking at the errors again."""
    wanted = left if tolerance is None else max(SEEDS_BEFORE_STOPPING - done, done // 2)
    return min(wanted, left, max(1, ROUND_LIMIT // cost))


class RunningMean:
    """The mean of independent samples and its standard error, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        # Sums are of differences from the first sample: equal samples then give an error of exactly 0.
        self._origin = self._sum = self._squares = np.zeros(())

    def add(self, samples: np.ndarray) -> None:
        if not len(samples):
            return
        if not self.count:
            self._origin = samples[0].copy()
        differences = samples - self._origin
        self.count += len(samples)
        self._sum = self._sum + differences.sum(axis=0)
        self._squares = self._squares + np.square(differences).sum(axis=0)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.count

    @property
    def stderr(self) -> np.ndarray:
        """NaN, for unknown, until there are two samples."""
        if self.count < 2:
            return np.full_like(self._origin, np.nan)
        spread = np.maximum(self._squares - self._sum**2 / self.count, 0)
        return np.sqrt(spread / (self.count * (self.count - 1)))
