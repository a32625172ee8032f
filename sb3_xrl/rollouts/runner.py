"""Many rollouts: divided into units, played here or by workers, within a budget, and kept in a checkpoint."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from sb3_xrl.rewind.snapshots import BatchState
from sb3_xrl.rollouts.checkpoint import Checkpoint
from sb3_xrl.rollouts.engine import Returns, RolloutEngine, Unit
from sb3_xrl.rollouts.workers import is_parallel, run_all

_LANES, _AGENTS_IN_A_BATCH = 32, 8192
_SAMPLED_LANES = 4


class RolloutRunner:
    """Units are the same for any number of workers, and so are the results. Use it inside ``engine.isolated()``.

    :param n_jobs: worker processes, as in joblib; its configuration may name a Dask cluster
    :param budget: the simulator steps after which no more units are begun
    """

    def __init__(
        self,
        engine: RolloutEngine,
        n_jobs: int | None = None,
        checkpoint: Checkpoint | None = None,
        budget: float = math.inf,
    ) -> None:
        self._engine, self._n_jobs, self._checkpoint, self._budget = engine, n_jobs, checkpoint, budget
        self.n_steps = self._n_units = 0
        self.is_confirmed = self._workers_agree = False

    def play(self, rollouts: Unit, advance: Callable[[slice, Returns], object] = lambda *_: None) -> Returns:
        """The returns of any number of rollouts, or of the first ones if the budget runs out.

        :param rollouts: their states must all be restored in one way
        :param advance: is told of each finished part, to show progress
        """
        size = getattr(rollouts.states[0].snapshot, "most_lanes", None) or _LANES
        if isinstance(rollouts.states[0].snapshot, BatchState):
            size = max(_LANES, _AGENTS_IN_A_BATCH // len(self._engine.intervention.policies))
        parts = [slice(start, start + size) for start in range(0, len(rollouts.seeds), size)]
        units = [_part_of(rollouts, np.arange(len(rollouts.seeds))[part]) for part in parts]
        answers = []
        with closing(self._play(units)) as played:
            for returns, part in zip(played, parts, strict=True):
                answers.append(returns)
                self.n_steps += returns.n_steps
                advance(part, returns)
                if self.n_steps >= self._budget:
                    break
        for unit, returns in zip(units, answers, strict=False):
            self._confirm(unit, returns)
        values, sampled, n_steps = zip(*answers, strict=True)
        return Returns(np.concatenate(values), np.concatenate(sampled), sum(n_steps))

    def _play(self, units: list[Unit]) -> Generator[Returns, None, None]:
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
            for returns, unit in zip(played, units, strict=True):
                if checkpoint:
                    checkpoint.put(self._n_units, unit, returns)
                self._n_units += 1
                yield returns

    def _confirm(self, unit: Unit, returns: Returns) -> None:
        """Play the first rollouts that seem free of chance again: they go where the real episode did not."""
        if self.is_confirmed or returns.sampled.all() or isinstance(unit.states[0].snapshot, BatchState):
            return
        self.is_confirmed = True
        self.n_steps += returns.n_steps
        if not np.allclose(returns.values, self._engine.roll_out(unit).values):
            raise ValueError(
                "The same rollouts gave other returns when they were played again, so nothing was estimated. The "
                "environment, the policies and the reward function must draw random numbers from a generator that "
                "outlives the call, such as self.np_random, and the last two must keep no memory."
            )


def _part_of(unit: Unit, rows: np.ndarray) -> Unit:
    states = [unit.states[row] for row in rows.tolist()]
    part = unit._replace(states=states, variants=unit.variants[rows], seeds=unit.seeds[rows])
    if unit.budget == math.inf:
        return part
    return part._replace(
        budget=part.replay_steps + (unit.budget - unit.replay_steps) * len(rows) / len(unit.seeds)
    )


def _sample_of(units: list[Unit]) -> Unit:
    """A few rollouts from all over the units."""
    rng = np.random.default_rng(0)
    chosen = [units[index] for index in np.linspace(0, len(units) - 1, _SAMPLED_LANES).astype(int)]
    states, variants, seeds, *_ = zip(
        *(_part_of(u, rng.integers(len(u.seeds), size=1)) for u in chosen), strict=True
    )
    return units[0]._replace(
        states=list(itertools.chain(*states)),
        variants=np.concatenate(variants),
        seeds=np.concatenate(seeds),
        budget=math.inf,
    )
