"""Algorithm 1 of Ruggeri et al., "Rollout-based Shapley Values for Explainable Cooperative MARL"."""

from __future__ import annotations

import numpy as np

from sb3_xrl.estimators.errors import Moments
from sb3_xrl.estimators.game import (
    Estimator,
    Reach,
    Request,
    draw_seeds,
    is_precise,
    round_size,
)


def paired(
    n_players: int, budget: int, tolerance: float | None, reach: Reach, rng: np.random.Generator
) -> Estimator:
    """For each player, average M = budget // (2 n) marginal contributions, each from two rollouts of one seed."""
    cost = 2 * n_players
    marginals, baseline, total = Moments(), Moments(), Moments()
    while count := round_size(marginals.count, budget // cost - marginals.count, cost, tolerance):
        # Those who precede a player in a random order are a coalition drawn with Shapley's weights.
        places = rng.random((count, n_players, n_players))
        without = places < np.diagonal(places, axis1=1, axis2=2)[..., None]
        coalitions = np.stack([without, without | np.eye(n_players, dtype=bool)], axis=2)
        coalitions = coalitions.reshape(-1, n_players)
        payoffs = reach.add((yield Request(coalitions, draw_seeds(rng, count).repeat(cost))).values)
        marginals.add((payoffs[1::2] - payoffs[::2]).reshape(count, n_players, -1))
        baseline.add(payoffs[~coalitions.any(axis=1), 0])
        total.add(payoffs[coalitions.all(axis=1), 0])
        if is_precise(marginals.spread(), reach, marginals.count, tolerance):
            break
    # The algorithm has no use for the empty and the full coalition, but the result reports them.
    for end, present in ((baseline, False), (total, True)):
        if not end.count:
            payoffs = (yield Request(np.full((1, n_players), present), draw_seeds(rng, 1))).values
            end.add(reach.add(payoffs)[:, 0])
    return reach.conclude(
        "paired", marginals.mean, marginals.spread(), float(baseline.mean), float(total.mean)
    )
