"""Enumeration: every coalition is played under each seed, and each rollout serves all the players."""

from __future__ import annotations

import numpy as np
from scipy.special import comb

from sb3_xrl.shapley.estimators.game import (
    Estimate,
    Estimator,
    Request,
    RunningMean,
    draw_seeds,
    is_precise,
    round_size,
)


def all_coalitions(n_players: int) -> np.ndarray:
    """(2**n, n): row r holds player i when bit i of r is set."""
    return (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)


def shapley_values(tables: np.ndarray) -> np.ndarray:
    """Shapley's formula: payoffs (games, 2**n, columns), ordered as :func:`all_coalitions`, to (games, n, columns)."""
    n_games, n_coalitions, n_columns = tables.shape
    n_players = n_coalitions.bit_length() - 1
    weights = 1 / (n_players * comb(n_players - 1, all_coalitions(n_players - 1).sum(axis=1)))
    values = np.empty((n_games, n_players, n_columns))
    for player in range(n_players):
        split = tables.reshape(n_games, -1, 2, 2**player, n_columns)
        marginals = (split[:, :, 1] - split[:, :, 0]).reshape(n_games, -1, n_columns)
        values[:, player] = np.einsum("s,gsc->gc", weights, marginals)
    return values


def exact(n_players: int, budget: int, tolerance: float | None, rng: np.random.Generator) -> Estimator:
    """Enumerate once, and again under new seeds for as long as the payoffs depend on chance."""
    coalitions = all_coalitions(n_players)
    first = yield Request(coalitions, draw_seeds(rng, 1).repeat(len(coalitions)))
    values, ends = RunningMean(), RunningMean()
    values.add(shapley_values(first.values[None]))
    ends.add(first.values[None, [0, -1], 0])
    spent, chancy = len(coalitions), coalitions[first.sampled]
    if budget < spent + len(chancy):
        raise ValueError(
            f"Rollouts from this state are random, so method='exact' needs a budget of at least {2 * spent} "
            f"to put errors on its values; got {budget}. Raise the budget, or use method='auto'."
        )
    while len(chancy) and not is_precise(values.stderr, values.count, tolerance):
        count = round_size(values.count, (budget - spent) // len(chancy), len(coalitions), tolerance)
        if not count:
            break
        payoffs = yield Request(np.tile(chancy, (count, 1)), draw_seeds(rng, count).repeat(len(chancy)))
        tables = np.tile(first.values, (count, 1, 1))
        tables[:, first.sampled] = payoffs.values.reshape(count, len(chancy), -1)
        values.add(shapley_values(tables))
        ends.add(tables[:, [0, -1], 0])
        spent += count * len(chancy)
    stderr = values.stderr if len(chancy) else np.zeros_like(values.mean)
    dof = np.full(n_players, max(values.count - 1, 1))
    return Estimate(values.mean, stderr, dof, ends.mean[0], ends.mean[1], spent, not len(chancy), "exact")
