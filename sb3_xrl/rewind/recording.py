"""One episode, recorded so that any of its states can be returned to."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sb3_xrl.rewind.pool import EnvPool, State
from sb3_xrl.rewind.record import Mismatch, Start, Transition, record_step
from sb3_xrl.rewind.rng import seed_global_generators
from sb3_xrl.rewind.simulation import Simulation, copy_data
from sb3_xrl.rewind.snapshots import (
    BatchState,
    Replayed,
    RestoreMethod,
    batch_maker,
    take_snapshot,
)
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rewind.verify import Check, find_fault

_STATES_PER_CHECK = 8


class Recording:
    """How an episode began, its actions, and a digest of each step. Step the simulation through :meth:`step`.

    :param is_for_batch: keep each step's numbers too, as a batch is compared with those
    """

    # Where its environment came from, if not from the pool's source.
    source: EnvSource | None = None

    def __init__(
        self, pool: EnvPool, simulation: Simulation, start: Start, is_for_batch: bool = False
    ) -> None:
        self.pool, self.simulation, self.start, self._is_for_batch = pool, simulation, start, is_for_batch
        self.transitions: list[Transition] = []
        # Whether steps may draw from the shared generators. A batch has none.
        self.watches_shared = not is_for_batch

    @classmethod
    def begin(
        cls,
        pool: EnvPool,
        seed: int,
        options: dict | None = None,
        is_for_batch: bool = False,
    ) -> Recording:
        """Reset a new environment, with every generator seeded. It is good until the next recording begins."""
        pool.global_rngs.reseed_all(seed)
        start = Start(seed, copy.deepcopy(options), scramble=True)
        simulation = start.prepare(pool.source, pool.slots["recording"])
        return cls(pool, simulation, start.record(simulation, pool.global_rngs)[0], is_for_batch)

    @classmethod
    def as_user(cls, pool: EnvPool, seed: int, source: EnvSource | None, is_for_batch: bool) -> Recording:
        """Begin the episode that a user gets from this seed. A generator that it does not reach keeps its state."""
        seed_global_generators(seed)
        start = Start(seed, None)
        simulation = start.prepare(source or pool.source, pool.slots["recording"])
        recording = cls(pool, simulation, start.record(simulation, pool.global_rngs)[0], is_for_batch)
        recording.source = source
        return recording

    def step(self, actions: dict[int, Any]) -> Any:
        """Take a step, and return the environment's own answer."""
        global_rngs = self.pool.global_rngs if self.watches_shared else None
        transition, outcome = record_step(self.simulation, actions, global_rngs, self._is_for_batch)
        self.transitions.append(transition)
        return outcome

    def state(self, method: RestoreMethod, memory: Any = None) -> State:
        """The present state. It is unverified until :meth:`verify` has seen the steps after it."""
        step = len(self.transitions)
        snapshot = (
            Replayed(self.start, self.transitions, step, self.source, method.is_lean)
            if method.name == "replay"
            else take_snapshot(method.name, self.simulation)
        )
        digest = self.transitions[-1].digest if step else self.start.digest
        return State(snapshot, step, digest, method.is_lean, copy_data(memory))

    def verify(
        self,
        states: list[State],
        components: tuple[str, ...] = (),
        paid: Sequence[int] = (),
        run_all: Callable[[list[Check]], Iterable[str | None]] | None = None,
        until: int | None = None,
    ) -> None:
        """Raise ``Mismatch`` unless each state, given the recorded actions, goes on as the record does.

        :param run_all: runs ``find_fault`` on each check, perhaps in other processes
        :param until: the step up to which to compare; by default, the record's end
        """
        size = len(states) if self._is_for_batch else _STATES_PER_CHECK
        checks = [
            Check(states[i : i + size], self.transitions[:until], components, paid)
            for i in range(0, len(states), size)
        ]
        for fault in list(run_all(checks)) if run_all else (find_fault(self.pool, check) for check in checks):
            if fault is not None:
                raise Mismatch(fault)


def first_states(
    pool: EnvPool, seeds: list[int], options: dict | None, method: RestoreMethod, memory: Any
) -> list[State | None]:
    """The first state of each seed's episode, unverified; None where that is over at once."""
    if method.name != "batch":
        recordings = (Recording.begin(pool, seed, options) for seed in seeds)
        return [None if each.simulation.is_over else each.state(method, memory) for each in recordings]
    # A batch's state is a copy and needs no record, so one environment serves for all.
    simulation = Recording.begin(pool, seeds[0], options).simulation
    maker, states = batch_maker(simulation.env), list[State | None]()
    for seed in seeds:
        simulation.reset(seed, copy.deepcopy(options))
        states.append(
            None if simulation.is_over else State(BatchState(simulation, maker), 0, b"", False, memory)
        )
    return states
