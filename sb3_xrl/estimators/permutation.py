"""The cheapest unbiased sample of a game, for a mean over many games. It has no error of its own.

Players join in a random order under one seed, and each gets what it adds. The reverse order cancels the order's
luck in all that pairs earn, and the two together say whom each player's worth depends on.
"""

from __future__ import annotations

import numpy as np

from sb3_xrl.estimators.exact import all_coalitions, shapley_values
from sb3_xrl.estimators.game import Estimator, Interactions, Reach, Request, draw_seeds
from sb3_xrl.estimators.interactions import weighted_sum

# Two orders of this many players hold most of the coalitions anyway.
MOST_PLAYERS_TO_ENUMERATE = 3


def sample_sizes(n_players: int) -> list[int]:
    """The rollouts that a sample can take, the best first."""
    return [2**n_players] if n_players <= MOST_PLAYERS_TO_ENUMERATE else [2 * n_players, n_players + 1]


def permutation(
    n_players: int, budget: int, tolerance: float | None, reach: Reach, rng: np.random.Generator
) -> Estimator:
    """Every coalition of a small team; else one order and, if the budget has room, its reverse."""
    pairs = None
    if n_players <= MOST_PLAYERS_TO_ENUMERATE:
        coalitions = all_coalitions(n_players)
        payoffs = reach.add((yield Request(coalitions, draw_seeds(rng, 1).repeat(len(coalitions)))).values)
        values, ends = shapley_values(payoffs[None])[0], payoffs[[0, -1], 0]
        pairs = weighted_sum(coalitions, payoffs[None, :, 0] - ends[0])[0]
    else:
        places = rng.permutation(n_players)
        chain = places < np.arange(n_players + 1)[:, None]
        coalitions = np.vstack([chain, ~chain[1:-1]]) if budget >= 2 * n_players else chain
        payoffs = reach.add((yield Request(coalitions, draw_seeds(rng, 1).repeat(len(coalitions)))).values)
        values, ends = np.diff(payoffs[: n_players + 1], axis=0)[places], payoffs[[0, n_players], 0]
        if len(coalitions) > len(chain):
            leaving = np.vstack([payoffs[n_players], payoffs[n_players + 1 :], payoffs[0]])
            in_reverse = -np.diff(leaving, axis=0)[places]
            pairs = _interactions(places, (values - in_reverse)[:, 0] / 2)
            values = (values + in_reverse) / 2
    found = reach.conclude("permutation", values, None, *ends)
    unknown = np.full((n_players, n_players), np.nan)
    return found._replace(
        exact=False,
        stderr=np.full_like(values, np.nan),
        interactions=None if pairs is None else Interactions(pairs, unknown, 1),
    )


def _interactions(places: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Horvitz and Thompson's estimate, from half of what each player adds in an order less that in its reverse."""
    n_players, is_before = len(places), places < places[:, None]
    n_alike = np.where(is_before, places[:, None], n_players - 1 - places[:, None])
    weights = np.where(is_before, n_players, -n_players) / np.maximum(n_alike, 1)
    one_sided = gaps[:, None] * weights * ~np.eye(n_players, dtype=bool)
    return (one_sided + one_sided.T) / 2
