"""A regression on sampled coalitions, stratified by size, in which every rollout informs every player.

Let z be a coalition's 0/1 vector less its mean. The Shapley values are (total - baseline) / n plus the
least-squares slopes of the payoff on z, when the sum of z z' is given the same trace at every coalition size.
A jackknife within each stratum gives the errors, and takes out most of the bias of solving sampled equations.

Later rounds go where earlier ones found the most variance. A round's weight is the same in every stratum, however
many blocks it had there. Otherwise a stratum that had seen a rare reward would have it diluted, and one that had
missed it would not, so that the values would come out too low.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator

import numpy as np

from sb3_xrl.estimators.errors import Spread
from sb3_xrl.estimators.game import (
    ROUND_LIMIT,
    Estimator,
    Payoffs,
    Reach,
    Request,
    allocate,
    draw_seeds,
    is_precise,
)
from sb3_xrl.estimators.strata import (
    Ends,
    Stratum,
    beside_complements,
    half_differences,
    make_bands,
    regression_rows,
)


def least_budget(n_players: int) -> int:
    """The fewest rollouts from which the regression gives values and errors."""
    return 8 * n_players


def regression(
    n_players: int, budget: int, tolerance: float | None, reach: Reach, rng: np.random.Generator
) -> Estimator:
    """Enumerate the sizes that are cheap and free of chance, and sample the rest where the error is largest."""
    ends = Ends(n_players)
    first = yield Request(ends.draw(1, rng), draw_seeds(rng, 1).repeat(2))
    total, baseline = reach.add(first.values)
    known = np.zeros((n_players + 1, n_players + 1 + len(total)))
    size, is_chancy = 1, bool(first.sampled.any())
    while not is_chancy and _is_worth_enumerating(n_players, size, budget - reach.count):
        equations = yield from _enumerate(n_players, size, reach, rng)
        is_chancy = equations is None
        if equations is not None:
            known, size = known + equations, size + 1

    left = max(budget - reach.count, least_budget(n_players) - 2)
    strata: list[Stratum] = [ends] if first.sampled.any() else []
    strata += make_bands(n_players, size, left)
    if strata:
        yield from _sample(strata, known, left, tolerance, reach, rng)
    gain, baseline = ends.mean() if ends.count else (total - baseline, baseline)
    slopes, spread = _fit(known, strata)
    method = "regression" if strata else "exact"
    return reach.conclude(method, gain / n_players + slopes, spread, baseline[0], baseline[0] + gain[0])


def _is_worth_enumerating(n_players: int, size: int, left: int) -> bool:
    sizes = range(size, n_players - size + 1)
    if not sizes:
        return False
    if sum(math.comb(n_players, other) for other in sizes) <= left:
        return True
    cost = 2 * math.comb(n_players, size)
    priors = [(other * (n_players - other)) ** -0.5 for other in sizes]
    return cost <= min(left * 2 * priors[0] / sum(priors), left - least_budget(n_players))


def _enumerate(
    n_players: int, size: int, reach: Reach, rng: np.random.Generator
) -> Generator[Request, Payoffs, np.ndarray | None]:
    """The exact equations of a size and its complement, or None if chance turns up."""
    is_middle = 2 * size == n_players
    # In the middle size, the coalitions that hold the last player are complements of the others.
    members = itertools.combinations(range(n_players - is_middle), size)
    sums = np.zeros(())
    while chunk := list(itertools.islice(members, ROUND_LIMIT // 2)):
        coalitions = np.zeros((len(chunk), n_players), dtype=bool)
        np.put_along_axis(coalitions, np.array(chunk), True, axis=1)
        payoffs = yield Request(beside_complements(coalitions), draw_seeds(rng, 1).repeat(2 * len(chunk)))
        reach.add(payoffs.values)
        if payoffs.sampled.any():
            return None
        rows = regression_rows(coalitions, half_differences(payoffs.values))
        rows[:, n_players] = 0
        sums = sums + rows[:, : n_players + 1].T @ rows
    return (1 if is_middle else 2) * sums / np.trace(sums)


def _sample(
    strata: list[Stratum],
    known: np.ndarray,
    budget: int,
    tolerance: float | None,
    reach: Reach,
    rng: np.random.Generator,
) -> Generator[Request, Payoffs, None]:
    """Fill the strata in growing rounds."""
    costs = np.array([stratum.cost for stratum in strata])
    prior = np.array([stratum.prior for stratum in strata])
    shares, spent, least = prior, 0, max(2 * least_budget(strata[0].n_players), 2 * costs.sum())
    wanted = max(least, budget // 4 if tolerance is None else 0)
    while True:
        rollouts = min(wanted, max(ROUND_LIMIT, least))
        if budget - spent - rollouts < least:
            rollouts = budget - spent
        counts = allocate(costs, shares, rollouts)
        drawn = [stratum.draw(count, rng) for stratum, count in zip(strata, counts, strict=True)]
        seeds = draw_seeds(rng, counts.sum()).repeat(costs.repeat(counts))
        payoffs = yield Request(np.concatenate(drawn), seeds)
        parts = np.split(reach.add(payoffs.values), np.cumsum(counts * costs)[:-1])
        for stratum, coalitions, part in zip(strata, drawn, parts, strict=True):
            stratum.add(coalitions, part, weight=rollouts)
        spent += len(seeds)
        if budget - spent < least:
            return
        spread, sampled = _fit(known, strata)[1], np.array([stratum.count for stratum in strata])
        assert spread is not None
        if is_precise(spread, reach, sampled.sum() // 2, tolerance):
            return
        # Neyman's allocation, mixed with the prior so that a stratum which has seen no rare event is not starved.
        need = np.sqrt(spread.squares[..., 0].sum(axis=1) * sampled * costs)
        if need.any():
            shares = 2 * prior / prior.sum() + need / need.sum()
        wanted = max(least, spent if tolerance is None else spent // 2)


def _solve(equations: np.ndarray) -> np.ndarray:
    """The slopes, which sum to 0."""
    n_players = equations.shape[-2] - 1
    # The ridge serves the size term, which some designs leave at 0.
    gram = equations[..., : n_players + 1] + 1e-13 * np.eye(n_players + 1)
    gram[..., :n_players, :n_players] += 1 / n_players
    slopes = np.linalg.solve(gram, equations[..., n_players + 1 :])[..., :n_players, :]
    return slopes - slopes.mean(axis=-2, keepdims=True)


def _fit(known: np.ndarray, strata: list[Stratum]) -> tuple[np.ndarray, Spread | None]:
    """The slopes, and what each stratum adds to the error of the values."""
    equations = known + sum(stratum.mean() for stratum in strata if not isinstance(stratum, Ends))
    slopes, spreads = _solve(equations), []
    bias = np.zeros_like(slopes)
    for stratum in strata:
        others = stratum.means_without_each_group()
        if isinstance(stratum, Ends):
            others = others[:, :1].repeat(stratum.n_players, axis=1) / stratum.n_players
        else:
            others = _solve(equations - stratum.mean() + others)
            bias += np.tensordot(1 - stratum.group_shares(), others - slopes, axes=1)
        spreads.append(Spread.jackknife(others, stratum.leverage))
    return slopes - bias, Spread.join(spreads) if spreads else None
