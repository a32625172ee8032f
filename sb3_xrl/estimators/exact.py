"""Enumeration: every coalition is played, and each rollout serves all the players.

With chance, one seed for all the coalitions cancels the most luck, but shows the fewest futures. So a few such
tables are played first, to choose among other ways of sharing seeds and to divide the budget. The first tables
have a fixed weight in the result, which keeps it unbiased whatever they chose.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator

import numpy as np
from scipy.special import comb

from sb3_xrl.estimators.errors import ROUNDING, Moments, Spread
from sb3_xrl.estimators.game import (
    ROUND_LIMIT,
    SEEDS_BEFORE_STOPPING,
    Estimator,
    Payoffs,
    Reach,
    Request,
    allocate,
    draw_seeds,
    is_precise,
)

_MOST_PLAYERS_TO_PLAN = 4
_FEWEST_TABLES = 4
# How many tables a guess at the covariance counts for.
_GUESSED_TABLES = 8


@functools.lru_cache(maxsize=8)
def all_coalitions(n_players: int) -> np.ndarray:
    """(2**n, n): row r holds player i when bit i of r is set."""
    coalitions = (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)
    coalitions.flags.writeable = False
    return coalitions


def shapley_values(tables: np.ndarray) -> np.ndarray:
    """Shapley's formula: payoffs (games, 2**n, columns), ordered as :func:`all_coalitions`, to (games, n, columns)."""
    return designs(tables.shape[1].bit_length() - 1)[0][0, :-2] @ (tables - tables[:, :1])


@functools.lru_cache(maxsize=8)
def designs(n_players: int) -> list[np.ndarray]:
    """Ways to split Shapley's formula into blocks that are each played under one seed; whole tables come first.

    A design is (blocks, players + 2, coalitions): each payoff's weight in the values, the baseline and the total.
    """
    members, rows = all_coalitions(n_players).T, np.arange(2**n_players)
    sizes = members.sum(axis=0)
    weights = np.where(members, 1, -1) / (n_players * comb(n_players - 1, sizes - members))
    whole = np.vstack([weights, sizes == 0, sizes == n_players])
    if n_players > _MOST_PLAYERS_TO_PLAN:
        return [whole[None]]
    # By size, with the empty beside the full coalition or apart; beside their complements; each alone.
    labels = (sizes % n_players, sizes, np.minimum(rows, rows[::-1]), rows)
    splits = [whole * (label == np.unique(label)[:, None, None]) for label in labels]
    # The coalitions that form as the players join in each order.
    orders = list(itertools.permutations(range(n_players)))
    chains = np.zeros((len(orders), *whole.shape))
    chains[:, n_players:] = whole[n_players:]
    for chain, order in zip(chains, orders, strict=True):
        formed = np.cumsum([0, *(1 << player for player in order)])
        chain[order, formed[1:]], chain[order, formed[:-1]] = 1, -1
    return [whole[None], *splits, chains / len(orders)]


class Blocks:
    """Samples of a design. A coalition that met no chance in ``first`` is never played again."""

    def __init__(self, design: np.ndarray, first: Payoffs) -> None:
        self.design, self._first = design, first
        self._played = design.any(axis=1) & first.sampled
        self.costs = self._played.sum(axis=1)
        self.means = [Moments() for _ in design]

    def play(
        self, counts: np.ndarray, reach: Reach, rng: np.random.Generator
    ) -> Generator[Request, Payoffs, np.ndarray]:
        """Play more of each block; return their tables of payoffs, (blocks, coalitions, columns)."""
        played = self._played.repeat(counts, axis=0)
        blocks, rows = played.nonzero()
        coalitions = all_coalitions(self.design.shape[1] - 2)[rows]
        payoffs = yield Request(coalitions, draw_seeds(rng, len(played))[blocks])
        tables = np.tile(self._first.values, (len(played), 1, 1))
        tables[played] = reach.add(payoffs.values)
        for mean, weights, own in zip(
            self.means, self.design, np.split(tables, counts.cumsum()), strict=False
        ):
            mean.add(weights @ own)
        return tables

    @property
    def counts(self) -> np.ndarray:
        return np.array([mean.count for mean in self.means])

    @property
    def total(self) -> np.ndarray:
        """The values, the baseline and the total: (players + 2, columns)."""
        return np.sum([mean.mean for mean in self.means], axis=0)

    @property
    def spread(self) -> Spread:
        # A jump moves a value most if it comes in just the coalitions with the player, or just those without.
        weights = self.design[:, :-2] * self._played[:, None]
        most = np.maximum(weights.clip(min=0).sum(axis=2), -weights.clip(max=0).sum(axis=2)).max(axis=1)
        squares, fourths, *rest = Spread.join(list(map(Moments.spread, self.means, most)))
        return Spread(squares[:, :-2], fourths[:, :-2], *rest)


def exact(
    n_players: int, budget: int, tolerance: float | None, reach: Reach, rng: np.random.Generator
) -> Estimator:
    """Enumerate once, and again under new seeds for as long as the payoffs depend on chance."""
    coalitions = all_coalitions(n_players)
    first = yield Request(coalitions, draw_seeds(rng, 1).repeat(len(coalitions)))
    reach.add(first.values)
    if not (cost := int(first.sampled.sum())):
        return reach.conclude("exact", shapley_values(first.values[None])[0], None, *first.values[[0, -1], 0])
    if budget < reach.count + cost:
        raise ValueError(
            f"Rollouts from this state are random, so enumerating them needs a budget of at least {2 * reach.count} "
            f"to put errors on its values; got {budget}. Raise the budget."
        )
    whole = designs(n_players)[0]
    stages, shares = [Blocks(whole, first)], np.ones(1)
    stages[0].means[0].add(whole @ first.values)
    n_tables = 1 + (budget - reach.count) // cost
    if n_tables >= 4 * _FEWEST_TABLES and n_players <= _MOST_PLAYERS_TO_PLAN:
        count = min(max(n_tables // 8, _FEWEST_TABLES), SEEDS_BEFORE_STOPPING // 2)
        tables = yield from stages[0].play(np.array([count - 1]), reach, rng)
        tables = np.vstack([first.values[:, 0], tables[..., 0]])
        blocks, shares = _plan(tables, first, min(budget - reach.count, ROUND_LIMIT))
        stages.append(blocks)
    blocks = stages[-1]
    while True:
        left = budget - reach.count
        rollouts = min(max(ROUND_LIMIT, cost), left)
        if tolerance:
            rollouts = min(rollouts, max(SEEDS_BEFORE_STOPPING * cost - reach.count, reach.count // 2, cost))
        counts = allocate(np.maximum(blocks.costs, 1), shares, rollouts, blocks.counts)
        if counts @ blocks.costs:
            yield from blocks.play(counts, reach, rng)
        if rollouts == left or (
            tolerance and is_precise(_combine(stages)[1], reach, reach.count // cost, tolerance)
        ):
            break
    total, spread = _combine(stages)
    return reach.conclude("exact", total[:-2], spread, *total[-2:, 0])


def _combine(stages: list[Blocks]) -> tuple[np.ndarray, Spread]:
    """The stages' totals and errors, weighted by their rollouts."""
    rollouts = np.array([stage.counts @ stage.costs for stage in stages])
    pairs = list(zip(rollouts / rollouts.sum(), stages, strict=True))
    total = np.sum([weight * stage.total for weight, stage in pairs], axis=0)
    return total, Spread.join([stage.spread.scaled(weight) for weight, stage in pairs])


def _plan(tables: np.ndarray, first: Payoffs, budget: int) -> tuple[Blocks, np.ndarray]:
    """The design that promises the least error, and each of its blocks' share of the budget."""
    n_players = len(first.values).bit_length() - 1
    candidates, members = designs(n_players), all_coalitions(n_players).astype(float)
    rounding, values = ROUNDING * np.abs(tables).max(), shapley_values(tables[..., None])[..., 0].T
    if (np.abs(values) <= rounding).all(axis=1).any():
        # A player has changed nothing so far. Only these two play it beside its absence, and so keep its 0.
        candidates = [candidates[0], candidates[-1]]
    # Likewise, players who were alike in every table must be alike in every block.
    one, other = (np.abs(values[:, None] - values) <= rounding).all(axis=2).nonzero()
    gaps = [np.abs((each[:, one] - each[:, other]) @ tables.T).max() for each in candidates]
    candidates = [each for each, gap in zip(candidates, gaps, strict=True) if gap <= 2 * rounding]
    # A few tables may miss a rare event. So their covariance is mixed with that of a game in which half of the
    # luck is each coalition's own, and half is its members'.
    guess = np.eye(len(members)) + members @ members.T * 2 / n_players
    guess *= np.outer(first.sampled, first.sampled)
    if seen := (tables - tables.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).sum():
        guess *= _GUESSED_TABLES / len(tables) * seen / guess.trace()
    covariance = np.cov(tables.T) + guess
    plans: list[tuple[float, int, Blocks, np.ndarray]] = []
    for design in candidates:
        blocks, weights = Blocks(design, first), design[:, :-2]
        if 3 * np.maximum(blocks.costs, 1).sum() <= budget:
            need = np.sqrt(np.maximum((weights @ covariance * weights).sum(axis=(1, 2)), 0) * blocks.costs)
            plans.append((need.sum(), len(plans), blocks, np.maximum(need, 1e-100)))
    return min(plans)[2:]
