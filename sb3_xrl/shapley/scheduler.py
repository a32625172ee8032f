"""Feeding the estimators of many states from shared units of rollouts."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from sb3_xrl.estimators import Estimate, Payoffs, Plan, Request
from sb3_xrl.estimators.game import ROUND_LIMIT
from sb3_xrl.rewind.snapshots import BatchState
from sb3_xrl.rollouts.checkpoint import Checkpoint
from sb3_xrl.rollouts.engine import RolloutEngine, State, Unit
from sb3_xrl.rollouts.workers import is_parallel, run_all

_LANES, _AGENTS_IN_A_BATCH = 32, 8192
_ROLLOUTS_IN_FLIGHT = 2**17
_SAMPLED_LANES = 4


class Job(NamedTuple):
    """A state to explain, the seed of its estimator, and its share of the progress bar."""

    state: State
    seed: Sequence[int]
    weight: float


class Scheduler:
    def __init__(
        self,
        engine: RolloutEngine,
        plan: Plan,
        n_jobs: int | None,
        checkpoint: Checkpoint | None,
        advance: Callable[[float], object],
        known_jump: Callable[[], np.ndarray],
    ) -> None:
        self._engine, self._plan, self._n_jobs = engine, plan, n_jobs
        self._checkpoint, self._advance, self._known_jump = checkpoint, advance, known_jump
        self._n_units = 0
        self._unshown = np.zeros(0)
        self._is_confirmed = self._workers_agree = False
        # Of the team's return and of its ``gap``: the largest size, and the widest range within one state.
        self.sizes, self.swings = np.zeros(2), np.zeros(2)

    def estimate(self, jobs: list[Job], components: tuple[str, ...]) -> list[Estimate]:
        """Each state's estimate. The states must all be restored in one way."""
        width = _ROLLOUTS_IN_FLIGHT // min(self._plan.budget, ROUND_LIMIT)
        windows = (jobs[start : start + width] for start in range(0, len(jobs), width))
        return [estimate for window in windows for estimate in self._estimate_together(window, components)]

    def _estimate_together(self, jobs: list[Job], components: tuple[str, ...]) -> list[Estimate]:
        estimators = [self._plan.start(np.random.default_rng(job.seed), self._known_jump) for job in jobs]
        requests = {index: next(estimator) for index, estimator in enumerate(estimators)}
        estimates: dict[int, Estimate] = {}
        self._unshown = np.array([job.weight for job in jobs], dtype=float)
        while requests:
            for index, payoffs in self._answer(jobs, requests, components).items():
                try:
                    requests[index] = estimators[index].send(payoffs)
                except StopIteration as stop:
                    del requests[index]
                    estimates[index] = stop.value
                    self._show(jobs, [index], np.ones(1))
        return [estimates[index] for index in range(len(jobs))]

    def _answer(
        self, jobs: list[Job], requests: dict[int, Request], components: tuple[str, ...]
    ) -> dict[int, Payoffs]:
        counts = [len(request.seeds) for request in requests.values()]
        owners = np.repeat(list(requests), counts).tolist()
        coalitions, seeds = map(np.concatenate, zip(*requests.values(), strict=True))
        size = _LANES
        if isinstance(jobs[0].state.snapshot, BatchState):
            size = max(_LANES, _AGENTS_IN_A_BATCH // len(self._engine.team.ids))
        parts = [slice(start, start + size) for start in range(0, len(owners), size)]
        units = [Unit([jobs[i].state for i in owners[p]], coalitions[p], seeds[p], components) for p in parts]
        answers, budget = [], self._plan.budget
        # A rollout that drew no random number will not be repeated.
        once = budget if self._plan.method == "paired" else min(2**self._plan.n_players, budget)
        with closing(self._play(units)) as played:
            for payoffs, part in zip(played, parts, strict=True):
                answers.append(payoffs)
                self._show(jobs, owners[part], np.where(payoffs.sampled, 1 / budget, 1 / once))
        for unit, payoffs in zip(units, answers, strict=True):
            self._confirm(unit, payoffs)
        values, sampled = map(np.concatenate, zip(*answers, strict=True))
        edges, outer = np.cumsum([0, *counts]), values[:, [0, -1]]
        swings = np.maximum.reduceat(outer, edges[:-1]) - np.minimum.reduceat(outer, edges[:-1])
        self.swings = np.maximum(self.swings, swings.max(axis=0))
        self.sizes = np.maximum(self.sizes, np.abs(outer).max(axis=0))
        own = map(slice, edges[:-1].tolist(), edges[1:].tolist())
        return {index: Payoffs(values[p, :-1], sampled[p]) for index, p in zip(requests, own, strict=True)}

    def _show(self, jobs: list[Job], indices: list[int], fractions: np.ndarray) -> None:
        shares = np.bincount(indices, fractions, len(jobs)) * [job.weight for job in jobs]
        shares = np.minimum(shares, self._unshown)
        self._unshown -= shares
        self._advance(shares.sum())

    def _play(self, units: list[Unit]) -> Generator[Payoffs, None, None]:
        checkpoint, position = self._checkpoint, 0
        while checkpoint and position < len(units):
            if (stored := checkpoint.get(self._n_units, units[position])) is None:
                break
            # Settings cannot describe an environment or a function in full, so units 0, 1, 2, 4, 8 ... are
            # played again to see what they do.
            is_checked = self._n_units.bit_count() <= 1
            if is_checked and not np.allclose(stored.values, self._engine.roll_out(units[position]).values):
                raise checkpoint.refusal(
                    "its rollouts had other returns, so the environment or a policy has changed"
                )
            self._n_units, position = self._n_units + 1, position + 1
            yield stored
        units, samples = units[position:], []
        if not self._workers_agree and is_parallel(len(units), self._n_jobs):
            samples, self._workers_agree = [_sample_of(units)], True
        expected = [self._engine.roll_out(sample).values for sample in samples]
        with closing(run_all(RolloutEngine.roll_out, self._engine, units, self._n_jobs, samples)) as played:
            if not all(np.allclose(values, next(played).values) for values in expected):
                raise ValueError(
                    "A worker's rollouts gave other returns than this process's. Workers import the environment "
                    "afresh, so they lack any class or module that was changed at run time. Make that change "
                    "inside a function that makes the environment, or use n_jobs=1."
                )
            for payoffs, unit in zip(played, units, strict=True):
                if checkpoint:
                    checkpoint.put(self._n_units, unit, payoffs)
                self._n_units += 1
                yield payoffs

    def _confirm(self, unit: Unit, payoffs: Payoffs) -> None:
        """Play the first rollouts that seem free of chance again: they go where the real episode did not."""
        if self._is_confirmed or payoffs.sampled.all() or isinstance(unit.states[0].snapshot, BatchState):
            return
        self._is_confirmed = True
        if not np.allclose(payoffs.values, self._engine.roll_out(unit).values):
            raise ValueError(
                "The same rollouts gave other returns when they were played again, so nothing was estimated. The "
                "environment, the policies and the reward function must draw random numbers from a generator that "
                "outlives the call, such as self.np_random, and the last two must keep no memory."
            )


def _sample_of(units: list[Unit]) -> Unit:
    """A few rollouts from all over the units."""
    rng = np.random.default_rng(0)
    chosen = [units[index] for index in np.linspace(0, len(units) - 1, _SAMPLED_LANES).astype(int)]
    lanes = [(unit, rng.integers(len(unit.seeds))) for unit in chosen]
    states, coalitions, seeds = zip(
        *((u.states[i], u.coalitions[i], u.seeds[i]) for u, i in lanes), strict=True
    )
    return Unit(list(states), np.array(coalitions), np.array(seeds), units[0].components)
