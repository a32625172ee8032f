"""A regression on sampled coalitions, stratified by size, in which every rollout informs every player.

Let z be a coalition's 0/1 vector less its mean. The Shapley values are (total - baseline) / n plus the
least-squares slopes of the payoff on z, when the sum of z z' is given the same trace at every coalition size.
The errors come from a jackknife within each stratum.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator

import numpy as np

from sb3_xrl.shapley.estimators.game import (
    ROUND_LIMIT,
    Estimate,
    Estimator,
    Payoffs,
    Request,
    draw_seeds,
    is_precise,
)
from sb3_xrl.shapley.estimators.strata import (
    Band,
    Ends,
    beside_complements,
    half_differences,
    make_bands,
    regression_rows,
)

Strata = list[Ends | Band]


def least_budget(n_players: int) -> int:
    """The fewest rollouts from which the regression gives values and errors."""
    return 8 * n_players


def regression(n_players: int, budget: int, tolerance: float | None, rng: np.random.Generator) -> Estimator:
    """Enumerate the sizes that are cheap and free of chance, and sample the rest where the error is largest."""
    ends = Ends(n_players)
    both = ends.draw(1, rng)
    first = yield Request(both, draw_seeds(rng, 1).repeat(2))
    ends.add(both, first.values)
    known = np.zeros((n_players + 1, n_players + 1 + first.values.shape[1]))
    spent, size, is_chancy = 2, 1, bool(first.sampled.any())
    strata: Strata = [ends] if is_chancy else []
    while not is_chancy and _is_worth_enumerating(n_players, size, budget - spent):
        equations, cost = yield from _enumerate(n_players, size, rng)
        spent += cost
        is_chancy = equations is None
        if equations is not None:
            known, size = known + equations, size + 1

    left = max(budget - spent, least_budget(n_players) - 2)
    strata += make_bands(n_players, size, left)
    if strata:
        spent += yield from _sample(strata, known, left, tolerance, rng)
    slopes, variances = _fit(known, strata)
    baseline = float(ends.baseline.mean)
    values = ends.gain.mean / n_players + slopes
    return Estimate(
        # Below the solver's rounding, a player that changes nothing has exactly 0.
        values=np.where(np.abs(values) < 1e-11 * np.abs(values).max(axis=0), 0, values),
        stderr=np.sqrt(variances.sum(axis=0)),
        dof=_degrees_of_freedom(variances[..., 0], strata),
        baseline=baseline,
        total=baseline + ends.gain.mean[0],
        n_rollouts=spent,
        exact=not strata,
        method="regression" if strata else "exact",
    )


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
    n_players: int, size: int, rng: np.random.Generator
) -> Generator[Request, Payoffs, tuple[np.ndarray | None, int]]:
    """The exact equations of a size and its complement, or None if chance turns up; and the rollouts spent."""
    is_middle = 2 * size == n_players
    # In the middle size, the coalitions that hold the last player are complements of the others.
    members = itertools.combinations(range(n_players - is_middle), size)
    sums, spent = np.zeros(()), 0
    while chunk := list(itertools.islice(members, ROUND_LIMIT // 2)):
        coalitions = np.zeros((len(chunk), n_players), dtype=bool)
        np.put_along_axis(coalitions, np.array(chunk), True, axis=1)
        payoffs = yield Request(beside_complements(coalitions), draw_seeds(rng, 1).repeat(2 * len(chunk)))
        spent += 2 * len(chunk)
        if payoffs.sampled.any():
            return None, spent
        rows = regression_rows(coalitions, half_differences(payoffs.values))
        rows[:, n_players] = 0
        sums = sums + rows[:, : n_players + 1].T @ rows
    return (1 if is_middle else 2) * sums / np.trace(sums), spent


def _sample(
    strata: Strata, known: np.ndarray, budget: int, tolerance: float | None, rng: np.random.Generator
) -> Generator[Request, Payoffs, int]:
    """Fill the strata in growing rounds, and return the rollouts spent."""
    costs = np.array([stratum.cost for stratum in strata])
    prior = np.array([stratum.prior for stratum in strata])
    shares, spent = prior, 0
    least = max(2 * least_budget(strata[0].n_players), budget // 4 if tolerance is None else 0)
    while True:
        before = np.array([stratum.count for stratum in strata])
        counts = _allocate(before, costs, shares, min(max(spent // 2, least), ROUND_LIMIT, budget - spent))
        if not counts.any():
            return spent
        drawn = [stratum.draw(count, rng) for stratum, count in zip(strata, counts, strict=True)]
        seeds = draw_seeds(rng, counts.sum()).repeat(costs.repeat(counts))
        payoffs = yield Request(np.concatenate(drawn), seeds)
        parts = np.split(payoffs.values, np.cumsum(counts * costs)[:-1])
        for stratum, coalitions, part in zip(strata, drawn, parts, strict=True):
            if len(part):
                stratum.add(coalitions, part)
        spent += len(seeds)
        variances = _fit(known, strata)[1]
        if is_precise(np.sqrt(variances.sum(axis=0)), (before + counts).sum() // 2, tolerance):
            return spent
        # Neyman's allocation, mixed with the prior so that a stratum which has seen no rare event is not starved.
        need = np.sqrt(variances[..., 0].sum(axis=1) * (before + counts) * costs)
        if need.any():
            shares = prior / prior.sum() + need / need.sum()


def _allocate(before: np.ndarray, costs: np.ndarray, shares: np.ndarray, rollouts: int) -> np.ndarray:
    """How many more blocks each stratum gets: two to begin with, then by how far it lags behind its share."""
    counts = np.maximum(before, 2)
    rollouts -= (counts - before) @ costs
    while rollouts >= costs.min():
        lagging = np.where(costs <= rollouts, (counts + 0.5) * costs / shares, np.inf).argmin()
        counts[lagging] += 1
        rollouts -= costs[lagging]
    return counts - before


def _solve(equations: np.ndarray) -> np.ndarray:
    """The slopes, which sum to 0."""
    n_players = equations.shape[-2] - 1
    # The ridge serves the size term, which some designs leave at 0.
    gram = equations[..., : n_players + 1] + 1e-13 * np.eye(n_players + 1)
    gram[..., :n_players, :n_players] += 1 / n_players
    slopes = np.linalg.solve(gram, equations[..., n_players + 1 :])[..., :n_players, :]
    return slopes - slopes.mean(axis=-2, keepdims=True)


def _fit(known: np.ndarray, strata: Strata) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, and the variance that each stratum adds to the values: (strata, players, columns)."""
    equations = known + sum(stratum.equations() for stratum in strata if isinstance(stratum, Band))
    slopes = _solve(equations)
    variances = np.zeros((len(strata), *slopes.shape))
    for variance, stratum in zip(variances, strata, strict=True):
        if isinstance(stratum, Ends):
            variance[:] = (stratum.gain.stderr / stratum.n_players) ** 2
        else:
            others = _solve(equations - stratum.equations() + stratum.equations_without_each_group())
            variance[:] = (len(others) - 1) * others.var(axis=0)
    return slopes, variances


def _degrees_of_freedom(variances: np.ndarray, strata: Strata) -> np.ndarray:
    """Welch and Satterthwaite's, for each player's sum of the strata's variances."""
    spread = (variances**2 / np.reshape([stratum.dof for stratum in strata], (-1, 1))).sum(axis=0)
    return np.divide(variances.sum(axis=0) ** 2, spread, out=np.ones_like(spread), where=spread > 0)
