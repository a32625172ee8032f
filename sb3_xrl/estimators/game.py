"""What estimators know of a game, and what they return.

An estimator is a generator: it yields a :class:`Request`, is sent the :class:`Payoffs`, and returns an
:class:`Estimate`. So its caller can play the requests of many states together, on any number of workers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sb3_xrl.estimators.errors import ROUNDING, Moments, Spread, unseen_error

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


class Interactions(NamedTuple):
    """Each pair's Shapley interaction and its standard error, (players, players), and their degrees of freedom."""

    values: np.ndarray
    stderr: np.ndarray
    dof: int

    @property
    def margin(self) -> np.ndarray:
        """Half the width of each 95% interval."""
        return stdtrit(self.dof, 0.975) * self.stderr

    @property
    def is_clear(self) -> np.ndarray:
        """Whether each is clear of 0, with a chance of 5% that any is so by luck (Bonferroni)."""
        n_pairs = max(math.comb(len(self.values), 2), 1)
        return np.abs(self.values) > stdtrit(self.dof, 1 - 0.025 / n_pairs) * self.stderr


class Estimate(NamedTuple):
    """Shapley values and their standard errors, (players, columns), with the payoffs of none and of all.

    ``dof`` is (players,): the degrees of freedom behind the first column's standard errors.
    ``gain_margin`` is half the width of the 95% interval of ``total - baseline``, from ``gain_dof`` of them.
    """

    values: np.ndarray
    stderr: np.ndarray
    dof: np.ndarray
    baseline: float
    total: float
    n_rollouts: int
    exact: bool
    method: str
    interactions: Interactions | None = None
    gain_margin: float = math.nan
    gain_dof: int = 1

    @property
    def margin(self) -> np.ndarray:
        """Half the width of each player's 95% interval, by Student's t."""
        return stdtrit(self.dof, 0.975) * self.stderr[:, 0]


Estimator = Generator[Request, Payoffs, Estimate]


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Seeds for ``count`` independent futures."""
    return rng.integers(2**63, size=count)


def is_precise(spread: Spread, reach: Reach, n_seeds: int, tolerance: float | None) -> bool:
    """Whether sampling may stop. Samples that are all equal say nothing of a rare event, so they never stop it."""
    if tolerance is None or n_seeds < SEEDS_BEFORE_STOPPING:
        return False
    return (
        0 < spread.stderr(reach.size)[:, 0].max() <= tolerance and reach.least_stderr(spread)[0] <= tolerance
    )


class Reach:
    """How many payoffs there were, and how far they reached in each column.

    :param known_jump: gives the size of a rare reward that the game can pay, though these payoffs may lack it
    """

    def __init__(self, known_jump: Callable[[], np.ndarray | float]) -> None:
        self.count, self._known_jump, self._moments = 0, known_jump, Moments()
        self._low, self._high = np.array(np.inf), np.array(-np.inf)

    def add(self, payoffs: np.ndarray) -> np.ndarray:
        """Note the payoffs, and hand them on."""
        self.count += len(payoffs)
        self._moments.add(payoffs)
        self._low = np.minimum(self._low, payoffs.min(axis=0))
        self._high = np.maximum(self._high, payoffs.max(axis=0))
        return payoffs

    @property
    def size(self) -> np.ndarray:
        return np.maximum(self._high, -self._low)

    def least_stderr(self, spread: Spread) -> np.ndarray:
        jump = np.maximum(self._moments.jump, self._known_jump())
        return spread.least_stderr(jump * (jump > ROUNDING * self.size))

    def conclude(
        self, method: str, values: np.ndarray, spread: Spread | None, baseline: float, total: float
    ) -> Estimate:
        """:param spread: None if nothing was sampled"""
        size, n_players = self.size, len(values)
        values = np.where(np.abs(values) < ROUNDING * size, 0, values)  # as a player that changes nothing has
        stderr, dof = np.zeros_like(values), np.ones(n_players)
        if spread is not None:
            stderr, dof, widths = spread.stderr(size), spread.dof, self._high - self._low
            events = np.where(widths > ROUNDING * size, widths, size)
            events = np.where(events > 0, events, events.max()) * (spread.counts.max() > 1)
            stderr = np.where(stderr > 0, stderr, unseen_error(events, self.count, n_players))
            if spread.counts.max() > 1:
                least = self.least_stderr(spread)
                stderr = np.where(least > 0, np.fmax(stderr, least), stderr)
        return Estimate(
            values, stderr, dof, float(baseline), float(total), self.count, spread is None, method
        )


def allocate(
    costs: np.ndarray, shares: np.ndarray, rollouts: int, before: np.ndarray | int = 0
) -> np.ndarray:
    """How many more blocks each stratum gets: two to begin with, then by how far it lags behind its share."""
    counts = np.maximum(before, np.full_like(costs, 2))
    rollouts -= (counts - before) @ costs
    if rollouts < costs.min():
        return counts - before
    # Every block that could be added, in the order of its stratum's lag when its turn comes.
    room = rollouts // costs
    strata = np.repeat(np.arange(len(costs)), room)
    places = np.arange(len(strata)) - np.repeat(np.cumsum(room) - room, room)
    strata = strata[((counts[strata] + places + 0.5) * (costs / shares)[strata]).argsort(kind="stable")]
    while len(strata := strata[costs[strata] <= rollouts]):
        n_fitting = np.searchsorted(np.cumsum(costs[strata]), rollouts, side="right")
        counts += np.bincount(strata[:n_fitting], minlength=len(costs))
        rollouts -= costs[strata[:n_fitting]].sum()
        strata = strata[n_fitting:]
    return counts - before


def round_size(done: int, left: int, cost: int, tolerance: float | None) -> int:
    """How many more samples of ``cost`` rollouts to take before looking at the errors again."""
    wanted = left if tolerance is None else max(SEEDS_BEFORE_STOPPING - done, done // 2)
    return min(wanted, left, max(1, ROUND_LIMIT // cost))
