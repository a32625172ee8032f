"""Shapley interactions of pairs, from the rollouts that an estimator played for the values.

That of i and j is the Shapley-weighted mean of v(S + i + j) - v(S + i) - v(S + j) + v(S). Coalitions of 0, 1, n - 1
and n players enter it by their own weights. Each size between adds only its pure second-order part, whose rows sum
to 0, so where those were sampled one regression over them all gives their share.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy.special import comb, stdtrit

from sb3_xrl.estimators.errors import Spread
from sb3_xrl.estimators.game import Estimate, Estimator, Interactions

_MOST_ROLLOUTS, _MOST_PLAYERS = 2**16, 24
_GROUPS, _LEAST_GROUPS = 16, 4
_ROWS_PER_UNKNOWN = 3


def weighted_sum(coalitions: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
    """What these coalitions add to the interactions, (games, n, n), from payoffs (games, coalitions)."""
    members, n_players = coalitions.astype(float), coalitions.shape[1]
    neither, one, both = _weights(n_players)[:, None, coalitions.sum(axis=1)] * payoffs
    alone = (one - neither) @ members
    together = members.T * (both - 2 * one + neither)[:, None] @ members
    sums = together + alone[:, None] + alone[:, :, None] + neither.sum(axis=1)[:, None, None]
    return sums * ~np.eye(n_players, dtype=bool)


@functools.lru_cache(maxsize=8)
def _weights(n_players: int) -> np.ndarray:
    """(3, n + 1): the weight of a coalition of each size that holds 0, 1 or 2 of a pair."""
    ways = (n_players - 1) * comb(n_players - 2, np.arange(n_players + 1) - np.arange(3)[:, None])
    return np.divide([[1], [-1], [1]], ways, out=np.zeros_like(ways), where=ways > 0)


def from_jackknife(
    values: np.ndarray, without_each: np.ndarray, value_stderr: np.ndarray, dof: int, scale: float
) -> Interactions:
    """Interactions with their errors. None is less than either player's own, which allows for rare rewards.

    :param without_each: (samples, n, n): the values that leave out each independent sample in turn
    :param scale: the size of the payoffs
    """
    upper, stderr = np.triu_indices(len(values), 1), np.zeros_like(values)
    if len(values) == 1:
        return Interactions(stderr, stderr, dof)
    spread = Spread.jackknife(without_each[:, *upper, None], 0)
    own = spread.stderr(np.array([scale]))[:, 0]
    stderr[upper] = np.maximum(own, np.maximum.outer(value_stderr, value_stderr)[upper])
    return Interactions(_rounded(values, scale), stderr + stderr.T, dof)


def _rounded(values: np.ndarray, scale: float) -> np.ndarray:
    """Rewards may be float32."""
    return np.where(np.abs(values) < 1e-6 * scale, 0, (values + values.T) / 2)


def with_interactions(estimator: Estimator, n_players: int) -> Estimator:
    """The same estimator, whose estimate also has the interactions and the error of ``total - baseline``."""
    log, count, request = [], 0, next(estimator)
    while True:
        payoffs = yield request
        if count < _MOST_ROLLOUTS:
            # Of a larger team, only the error of total - baseline is given.
            rows = (request.coalitions.sum(axis=1) % n_players == 0) | (n_players <= _MOST_PLAYERS)
            log.append([each[rows] for each in (*request, payoffs.values[:, 0], payoffs.sampled)])
            count += len(log[-1][0])
        try:
            request = estimator.send(payoffs)
        except StopIteration as stop:
            estimate: Estimate = stop.value
            break
    coalitions, seeds, values, sampled = map(np.concatenate, zip(*log, strict=True))
    if estimate.exact and count == 2**n_players:
        sums = _rounded(weighted_sum(coalitions, values[None] - values[0])[0], np.abs(values).max())
        return estimate._replace(interactions=Interactions(sums, np.zeros_like(sums), 1), gain_margin=0.0)
    rollouts = _Rollouts(coalitions, seeds, values, sampled)
    pairs = rollouts.interactions(estimate.stderr[:, 0]) if n_players <= _MOST_PLAYERS else None
    margin, dof = rollouts.gain_margin(estimate.stderr[:, 0])
    return estimate._replace(interactions=pairs, gain_margin=margin, gain_dof=dof)


class _Rollouts:
    """Rollouts in groups. Those under one seed share a group, so groups are independent."""

    def __init__(
        self, coalitions: np.ndarray, seeds: np.ndarray, payoffs: np.ndarray, sampled: np.ndarray
    ) -> None:
        self._coalitions, self._sampled, self._n_players = coalitions, sampled, coalitions.shape[1]
        self._payoffs, self._scale = payoffs - payoffs[0], float(np.abs(payoffs).max())
        self._sizes = coalitions.sum(axis=1)
        _, firsts, numbers = np.unique(seeds, return_index=True, return_inverse=True)
        self._n_groups = min(len(firsts), _GROUPS)
        # In the order of play, so that each stratum is spread over the groups.
        self._groups = firsts.argsort().argsort()[numbers] % self._n_groups

    def gain_margin(self, value_stderr: np.ndarray) -> tuple[float, int]:
        """Half the 95% interval of the full coalition's payoff less the empty one's, and its degrees of freedom."""
        rows = self._sizes % self._n_players == 0
        if not self._sampled[rows].any():
            return 0.0, 1
        if (found := self._means(rows, self._sizes[rows] // self._n_players, 2)) is None:
            return math.nan, 1
        means, n_groups = found
        gains = np.diff(means[1:], axis=1)[..., None]
        stderr = Spread.jackknife(gains, 0).stderr(np.array([self._scale]))[0, 0]
        return float(stdtrit(n_groups - 1, 0.975) * np.maximum(stderr, value_stderr.max())), n_groups - 1

    def interactions(self, value_stderr: np.ndarray) -> Interactions | None:
        n_players, sizes = self._n_players, self._sizes
        is_middle = (sizes > 1) & (sizes < n_players - 1)
        if (found := self._by_weights(np.ones_like(is_middle), 2**n_players)) is None and n_players > 4:
            edges = self._by_weights(~is_middle, 2 * n_players + 2)
            middle = None if edges is None else self._by_regression(is_middle)
            found = None if edges is None or middle is None else (edges[0] + middle, edges[1])
        if found is None:
            return None
        (values, *others), n_groups = found
        return from_jackknife(values, np.array(others), value_stderr, n_groups - 1, self._scale)

    def _by_weights(self, rows: np.ndarray, n_wanted: int) -> tuple[np.ndarray, int] | None:
        """From each coalition's mean payoff; None unless so many different ones were played often enough."""
        coalitions = self._coalitions[rows]
        codes = coalitions @ (1 << np.arange(self._n_players))
        _, firsts, cells = np.unique(codes, return_index=True, return_inverse=True)
        if len(firsts) < n_wanted or (found := self._means(rows, cells, n_wanted)) is None:
            return None
        return weighted_sum(coalitions[firsts], found[0]), found[1]

    def _means(self, rows: np.ndarray, cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, int] | None:
        """Each cell's mean, from all groups and then without each; and the fewest groups that any rests on."""
        places, size = self._groups[rows] * n_cells + cells, self._n_groups * n_cells
        counts = np.bincount(places, minlength=size).reshape(-1, n_cells)
        sums = np.bincount(places, self._payoffs[rows], size).reshape(-1, n_cells)
        is_chancy = np.bincount(cells, ~self._sampled[rows], n_cells) == 0
        n_groups = int(np.count_nonzero(counts[:, is_chancy], axis=0).min(initial=self._n_groups))
        if n_groups < _LEAST_GROUPS:
            return None
        return _all_and_without_each(sums, is_chancy) / _all_and_without_each(counts, is_chancy), n_groups

    def _by_regression(self, rows: np.ndarray) -> np.ndarray | None:
        """The share of the sizes from 2 to n - 2, from all groups and then without each."""
        n_players, coalitions, sizes = self._n_players, self._coalitions[rows], self._sizes[rows]
        upper, payoffs = np.triu_indices(n_players, 1), self._payoffs[rows]
        counts = np.bincount(sizes - 2, minlength=n_players - 3)
        n_unknowns = len(upper[0]) + 2 * n_players - 5
        if counts.min() < 2 * _LEAST_GROUPS or len(sizes) < _ROWS_PER_UNKNOWN * n_unknowns:
            return None
        # The squared length of a row's second-order part goes with this product. Each size gets one trace.
        lengths = sizes * (sizes - 1) * (n_players - sizes) * (n_players - sizes - 1)
        roots = np.sqrt(lengths.min() * len(sizes) / (lengths * counts[sizes - 2]))
        codes = np.unique(coalitions[~self._sampled[rows]] @ (1 << np.arange(n_players)))
        n_known = np.bincount(np.bitwise_count(codes), minlength=n_players + 1)
        is_enumerated = (n_known == comb(n_players, np.arange(n_players + 1)))[sizes]
        groups = np.where(is_enumerated, -1, self._groups[rows])
        sums = []
        for group in range(-1, self._n_groups):
            own = groups == group
            table = np.column_stack([_features(coalitions[own]), payoffs[own]]) * roots[own, None]
            sums.append(table[:, :-1].T @ table)
        equations = sums[0] + _all_and_without_each(np.array(sums[1:]), True)
        # The features are not independent; the ridge picks one solution, and all have the same second-order part.
        gram = equations[..., :-1] + 1e-9 * np.eye(equations.shape[1])
        slopes = np.zeros((len(equations), n_players, n_players))
        slopes[:, *upper] = np.linalg.solve(gram, equations[..., -1:])[:, : len(upper[0]), 0]
        return _second_order_part(slopes + slopes.swapaxes(1, 2))


def _second_order_part(pairs: np.ndarray) -> np.ndarray:
    """Of symmetric (games, n, n) with 0 on the diagonal: what is left when all rows are made to sum to 0."""
    n_players, rows = pairs.shape[1], pairs.sum(axis=2, keepdims=True)
    shift = (rows + rows.swapaxes(1, 2) - rows.sum(axis=1, keepdims=True) / (n_players - 1)) / (n_players - 2)
    return (pairs - shift) * ~np.eye(n_players, dtype=bool)


def _all_and_without_each(by_group: np.ndarray, varies: np.ndarray | bool) -> np.ndarray:
    return by_group.sum(axis=0) - np.concatenate([0 * by_group[:1], by_group * varies])


def _features(coalitions: np.ndarray) -> np.ndarray:
    """Each pair's pure second-order term, then all that a game of pairs has besides: slopes by size, and sizes."""
    members, n_players = coalitions.astype(float), coalitions.shape[1]
    sizes, (one, other) = members.sum(axis=1, keepdims=True), np.triu_indices(n_players, 1)
    pairs = (
        members[:, one] * members[:, other]
        - (members[:, one] + members[:, other]) * (sizes - 1) / (n_players - 2)
        + sizes * (sizes - 1) / ((n_players - 1) * (n_players - 2))
    )
    centred = members - sizes / n_players
    return np.hstack(
        [pairs, centred, centred * (2 * sizes / n_players - 1), sizes == np.arange(2, n_players - 1)]
    )
