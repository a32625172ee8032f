"""Estimators of Shapley values. They see a game, and know nothing of environments or policies."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sb3_xrl.estimators.exact import exact
from sb3_xrl.estimators.game import Estimate, Estimator, Payoffs, Reach, Request
from sb3_xrl.estimators.interactions import with_interactions
from sb3_xrl.estimators.paired import paired
from sb3_xrl.estimators.permutation import permutation
from sb3_xrl.estimators.regression import least_budget, regression

__all__ = ["MAX_EXACT_PLAYERS", "Estimate", "Estimator", "Payoffs", "Plan", "Request", "estimate"]

MAX_EXACT_PLAYERS = 16
DEFAULT_BUDGET = 512
_BUDGET_WITH_TOLERANCE = 65_536
# Enumerating under many seeds cancels the most luck: a player that changes nothing gets exactly 0. Past a few
# players it spends too much on the middle sizes. The regression itself enumerates a game that is free of chance.
_PLAYERS_TO_ENUMERATE = 4
_SEEDS_TO_ENUMERATE = 16
_ESTIMATORS = {"exact": exact, "regression": regression, "paired": paired}


@dataclass(frozen=True)
class Plan:
    """An estimator and its budget, checked before any rollout is run."""

    n_players: int
    method: str
    budget: int
    tolerance: float | None

    @classmethod
    def choose(
        cls,
        n_players: int,
        method: str = "auto",
        budget: int | None = None,
        tolerance: float | None = None,
        default_budget: int = DEFAULT_BUDGET,
    ) -> Plan:
        if method != "auto" and method not in _ESTIMATORS:
            raise ValueError(f"method must be 'auto', 'exact', 'regression' or 'paired'; got {method!r}.")
        if tolerance is not None and not tolerance > 0:
            raise ValueError(f"tolerance is the standard error at which to stop, above 0; got {tolerance}.")
        if method == "exact" and n_players > MAX_EXACT_PLAYERS:
            raise ValueError(
                f"method='exact' takes at most {MAX_EXACT_PLAYERS} players, and {n_players} have "
                f"2**{n_players} coalitions. Use method='auto', or group agents with players=."
            )
        n_coalitions = 2**n_players
        if budget is None:
            budget = max(default_budget * max(n_players, 16) // 16, _BUDGET_WITH_TOLERANCE * bool(tolerance))
            if method == "exact":
                budget = max(budget, _SEEDS_TO_ENUMERATE * n_coalitions)
        elif not isinstance(budget, numbers.Integral):
            raise TypeError(f"budget is a whole number of rollouts for each state; got {budget!r}.")
        least = {"exact": n_coalitions, "regression": least_budget(n_players), "paired": 2 * n_players}
        needed = least.get(method, min(n_coalitions, least["regression"]))
        if budget < needed:
            raise ValueError(
                f"method={method!r} needs a budget of at least {needed} for {n_players} players; got {budget}."
            )
        if method == "auto":
            can_repeat = n_players <= _PLAYERS_TO_ENUMERATE and budget >= _SEEDS_TO_ENUMERATE * n_coalitions
            method = "exact" if can_repeat or budget < least["regression"] else "regression"
        return cls(n_players, method, int(budget), tolerance)

    def start(self, rng: np.random.Generator, known_jump: Callable[[], np.ndarray | float]) -> Estimator:
        """:param known_jump: see :class:`Reach`; not called if the game is solved exactly"""
        arguments = self.n_players, self.budget, self.tolerance, Reach(known_jump), rng
        if self.method == "permutation":  # it gives no errors, so users cannot ask for it
            return permutation(*arguments)
        return with_interactions(_ESTIMATORS[self.method](*arguments), self.n_players)


def estimate(
    game: Callable[[Request], Payoffs], plan: Plan, seed: int = 0, known_jump: float = 0.0
) -> Estimate:
    """Run a plan on one game, which may be known to pay a rare reward of some size."""
    estimator = plan.start(np.random.default_rng(seed), lambda: known_jump)
    request = next(estimator)
    while True:
        payoffs = game(request)
        try:
            request = estimator.send(payoffs)
        except StopIteration as stop:
            return stop.value
