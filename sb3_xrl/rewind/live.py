"""The episode that the user is stepping. Its future is unknown and must not be played, so a twin plays one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from sb3_xrl.rewind import rng
from sb3_xrl.rewind.capture import CannotCapture
from sb3_xrl.rewind.compare import Path, describe, differences
from sb3_xrl.rewind.pool import EnvPool, State
from sb3_xrl.rewind.record import Mismatch, Start, digest, follow, global_state
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rewind.snapshots import Replayed, RestoreFallback, RestoreMethod, take_snapshot
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rewind.trials import try_to_draw

_OUT_OF_STEP = (
    "The environment is not in the state that its episode led to{}, so its observations are out of date. "
    "Change a running episode only through reset and step."
)


class LiveRecording(Recording):
    """A recording on the user's own environment, which is reset just as the user would have. ``outcome`` is its answer.

    :param earlier: the recording of the episode before
    """

    def __init__(
        self,
        pool: EnvPool,
        simulation: Simulation,
        seed: int | None,
        options: dict | None,
        earlier: LiveRecording | None,
    ) -> None:
        # The last episode may have left something that reset does not clear.
        copies = pool.source.copies_of(simulation.env)
        self._before = copies or pool.source.carrying(simulation.env)
        self.latest_copy: EnvSource | None = copies or (earlier.latest_copy if earlier else None)
        start = Start(seed, options, last_seed=earlier.start.last_seed if seed is None and earlier else seed)
        start, self.outcome = start.record(simulation, pool.global_rngs)
        super().__init__(pool, simulation, start)
        # For a reset that cannot be repeated.
        self._first_snapshots = {}
        for name in {method.name for method in RestoreFallback(simulation).methods} & {"snapshot", "capture"}:
            with suppress(CannotCapture):
                self._first_snapshots[name] = take_snapshot(name, simulation)

    def present(
        self, pool: EnvPool, method: RestoreMethod, memory: Any, play: Callable[[Recording], Any]
    ) -> State:
        """The present state, verified: from it, the method must do as a twin does that followed the whole episode.

        :param pool: of environments as the user's is now
        :param play: plays the twin's recording to its end
        """
        state = self.state(method, memory)
        first, twin, changed = self._twin(pool, method)
        if changed and method.name != "capture":
            raise Mismatch(f"it lacks the change to {describe(changed)} during this episode")
        if method.name == "replay":
            state = state._replace(snapshot=state.snapshot._replace(source=first.source))
        future = Recording(pool, twin, self.start._replace(digest=state.digest), method.name == "batch")
        # The twin's own snapshot tells a method that fails from an environment that was moved behind our back.
        control = future.state(method) if method.name == "capture" else None
        check = play(future)
        try:
            check([state._replace(step=0)])
        except Mismatch:
            if control is None:
                raise
            check([control])
            raise RuntimeError(
                _OUT_OF_STEP.format(f" ({describe(changed)} changed)" if changed else "")
            ) from None
        return state

    def _twin(self, pool: EnvPool, method: RestoreMethod) -> tuple[Any, Simulation, set[Path]]:
        """The first state that a twin can follow the episode from, that twin, and where it differs from the user's."""
        found, fault = [], Mismatch("its reset cannot be repeated (reset with a seed)")
        for place, first in enumerate(self._first_states(pool, method)):
            try:
                twin = self._followed(pool, first, ("twin", place))
            except Mismatch as mismatch:
                fault = mismatch
                continue
            if method.name != "replay":  # a snapshot holds the user's generators, which may have had no seed
                for generators in (rng.world_generators, rng.own_generators):
                    rng.set_states(generators(twin.env), rng.states_of(generators(self.simulation.env)))
            if changed := differences(self.simulation.env, twin.env):
                # Clocks and the traces of render() are no changes.
                try_to_draw((other := self._followed(pool, first, "other twin")).env)
                changed -= differences(twin.env, other.env)
            found.append((first, twin, changed))
            if not changed:
                break
        if not found:
            raise fault
        return min(found, key=lambda each: len(each[2]))

    def _first_states(self, pool: EnvPool, method: RestoreMethod) -> Iterator[Any]:
        yield Replayed(self.start, [], 0)
        yield Replayed(self.start, [], 0, self._before)
        # These come last: what a snapshot leaves out of the present, it left out of the first state too.
        if (name := "snapshot" if method.name == "batch" else method.name) in self._first_snapshots:
            yield self._first_snapshots[name]

    def _followed(self, pool: EnvPool, first: Any, lane: Any) -> Simulation:
        with Mismatch.for_any_error():
            twin = first.restore(pool.slots[lane], pool.source, pool.global_rngs)[0]
            follow(twin, self.transitions, pool.global_rngs)
        if digest(global_state(twin)) != digest(global_state(self.simulation)):
            raise Mismatch("it reached another state() than the real one")
        return twin
