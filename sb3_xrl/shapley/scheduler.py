"""Feeding the estimators of many states from shared units of rollouts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_xrl.estimators import Estimate, Payoffs, Plan, Request
from sb3_xrl.estimators.game import ROUND_LIMIT
from sb3_xrl.rewind.pool import State
from sb3_xrl.rollouts.engine import Returns, Unit

_ROLLOUTS_IN_FLIGHT = 2**17


class Job(NamedTuple):
    """A state to explain, and the seed of its estimator."""

    state: State
    seed: Sequence[int]


class Scheduler:
    def __init__(self, play: Callable[[Unit], Returns], known_jump: Callable[[], np.ndarray]) -> None:
        self._play, self._known_jump = play, known_jump
        # Of the team's return and of its ``gap``: the largest size, and the widest range within one state.
        self.sizes, self.swings = np.zeros(2), np.zeros(2)

    def estimate(self, plan: Plan, jobs: list[Job], components: tuple[str, ...]) -> list[Estimate]:
        """Each state's estimate. The states must all be restored in one way."""
        width = _ROLLOUTS_IN_FLIGHT // min(plan.budget, ROUND_LIMIT)
        windows = (jobs[start : start + width] for start in range(0, len(jobs), width))
        return [each for window in windows for each in self._estimate_together(plan, window, components)]

    def _estimate_together(self, plan: Plan, jobs: list[Job], components: tuple[str, ...]) -> list[Estimate]:
        estimators = [plan.start(np.random.default_rng(job.seed), self._known_jump) for job in jobs]
        requests = {index: next(estimator) for index, estimator in enumerate(estimators)}
        estimates: dict[int, Estimate] = {}
        while requests:
            for index, payoffs in self._answer(jobs, requests, components).items():
                try:
                    requests[index] = estimators[index].send(payoffs)
                except StopIteration as stop:
                    del requests[index]
                    estimates[index] = stop.value
        return [estimates[index] for index in range(len(jobs))]

    def _answer(
        self, jobs: list[Job], requests: dict[int, Request], components: tuple[str, ...]
    ) -> dict[int, Payoffs]:
        counts = [len(request.seeds) for request in requests.values()]
        owners = np.repeat(list(requests), counts).tolist()
        coalitions, seeds = map(np.concatenate, zip(*requests.values(), strict=True))
        rollouts = Unit([jobs[index].state for index in owners], coalitions, seeds, components)
        values, sampled, _ = self._play(rollouts)
        edges, outer = np.cumsum([0, *counts]), values[:, [0, -1]]
        swings = np.maximum.reduceat(outer, edges[:-1]) - np.minimum.reduceat(outer, edges[:-1])
        self.swings = np.maximum(self.swings, swings.max(axis=0))
        self.sizes = np.maximum(self.sizes, np.abs(outer).max(axis=0))
        own = map(slice, edges[:-1].tolist(), edges[1:].tolist())
        return {index: Payoffs(values[p, :-1], sampled[p]) for index, p in zip(requests, own, strict=True)}
