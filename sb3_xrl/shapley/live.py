"""The episode that the user is stepping, recorded so that its current state can be explained."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from sb3_xrl.rewind.capture import CannotCapture, Capture, Copier
from sb3_xrl.rewind.edits import Edits
from sb3_xrl.rewind.record import Mismatch, Transition, digest, follow, global_state, record_step
from sb3_xrl.rewind.rng import GlobalRngs, get_state, world_generators
from sb3_xrl.rewind.simulation import Simulation, copy_data, simulate
from sb3_xrl.rewind.snapshots import TAKERS, Replayed, Slot, Start
from sb3_xrl.rollouts.actors import Turn
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.lanes import SeparateLanes
from sb3_xrl.shapley.episodes import Episode, RestoreMethod, methods_for, take_state
from sb3_xrl.shapley.team import Team


class Live:
    """Steps the user's environment just as the user would have, and remembers how it got here."""

    def __init__(self, env: Any, team: Team, global_rngs: GlobalRngs) -> None:
        self.simulation = simulate(env)
        self.start: Start | None = None
        self._team, self._global_rngs = team, global_rngs
        self._ways = {way.name for way in methods_for(self.simulation)}
        self._first: dict[str, Any] = {}

    def reset(self, seed: int | None, options: dict | None) -> Any:
        last_seed = self.start.last_seed if seed is None and self.start else seed
        start = Start(seed, options, last_seed=last_seed)
        if isinstance(self._first.get("capture"), CannotCapture):
            # This episode will be replayed, and the last one may have left something that reset does not clear.
            start = start._replace(make=_copier(self.simulation.env))
        self.start, outcome = start.record(self.simulation, self._global_rngs)
        self._transitions: list[Transition] = []
        self._memory = self._team.first_memory()
        self._keep_observations()
        for name in self._ways & {"snapshot", "capture"}:
            try:
                self._first[name] = TAKERS[name](self.simulation)
            except CannotCapture as fault:
                self._first[name] = CannotCapture(str(fault))
        return outcome

    def step(self, actions: dict[Any, Any]) -> Any:
        simulation = self.simulation
        if self.start is None:
            raise RuntimeError("Call reset() on the ShapleyExplainer before step().")
        memory = self._remembering()
        numbered = {simulation.numbers[agent]: action for agent, action in actions.items()}
        transition, outcome = record_step(simulation, numbered, self._global_rngs)
        self._memory = memory
        self._transitions.append(transition)
        self._keep_observations()
        return outcome

    def current_state(self, engine: RolloutEngine, edits: Edits, way: RestoreMethod) -> Episode:
        """An episode of one verified state.

        The real future is not known yet, and must not be played. So a scratch environment follows the real
        episode from its start, and then goes on; the snapshot of the present must do as that one does.
        """
        assert self.start is not None
        state = take_state(way, self.simulation, self._memory, self.start, self._transitions)
        reference = self._followed(engine, way)
        if way.name != "capture" and not edits.hold_in(reference.env, way.name != "replay"):
            raise Mismatch("it lacks what was changed on the environment during this episode")
        episode = Episode(transitions=[], states=[state._replace(step=0)])
        for _ in episode.play(engine, reference, copy_data(self._memory), 0, way):
            pass
        try:
            episode.verify(engine, n_jobs=1)
        except Mismatch:
            if way.name in ("batch", "snapshot"):
                raise
            # If this way does restore the scratch environment, then it is the live one that differs.
            followed = take_state(
                way, self._followed(engine, way), self._memory, self.start, self._transitions
            )
            Episode(episode.transitions, [followed._replace(step=0)]).verify(engine, n_jobs=1)
            raise RuntimeError(
                "The environment is not in the state that its episode led to, so its observations are out of "
                "date. Change it only through reset and step of the ShapleyExplainer."
            ) from None
        episode.states = [state]
        return episode

    def _followed(self, engine: RolloutEngine, way: RestoreMethod) -> Simulation:
        """A scratch environment that has followed the episode so far, if possible without the way's own help."""
        assert self.start is not None
        replayed = Replayed(self.start, [], 0)
        if way.name in ("capture", "replay") or "snapshot" not in self._first:
            return self._follow(engine, replayed if way.name == "replay" else self._first["capture"])
        # What get_state() leaves out of the present, it left out of the first state too.
        with suppress(Mismatch):
            reference = self._follow(engine, replayed)
            if _luck(reference) == _luck(self.simulation):
                return reference
        return self._follow(engine, self._first["snapshot"])

    def _follow(self, engine: RolloutEngine, first: Any) -> Simulation:
        if isinstance(first, CannotCapture):
            raise CannotCapture(str(first))
        try:
            reference = first.restore(Slot(), engine.bench)[0]
            follow(reference, self._transitions, engine.bench.global_rngs)
        except Mismatch:
            raise
        except Exception as error:  # a copy that lacks part of its state can fail in any way
            raise Mismatch(f"it raised {error!r}") from error
        if digest(global_state(reference)) != digest(global_state(self.simulation)):
            raise Mismatch("it reached another state() than the real one")
        return reference

    def _remembering(self) -> dict[int, np.ndarray]:
        """The recurrent policies' memory once they have seen the current observations."""
        memory = copy_data(self._memory)
        if memory:
            lanes = SeparateLanes([self.simulation], self._global_rngs, [None])
            is_recurrent = np.isin(np.arange(len(self._team.ids)), list(memory))
            turn = Turn(lanes, np.zeros(1, dtype=int), memory, np.zeros(1, dtype=bool), self._global_rngs)
            self._team.ask_policies(turn, lanes.due() & is_recurrent)
        return memory

    def _keep_observations(self) -> None:
        # The user is handed the originals, and may write into them.
        simulation = self.simulation
        self.observed = simulation.observations
        simulation.observations, simulation.masks = copy_data(self.observed), copy_data(simulation.masks)


def _luck(simulation: Simulation) -> list[bytes]:
    return [get_state(generator) for generator in world_generators(simulation.env)]


def _copier(env: Any) -> Copier | None:
    try:
        return Copier(Capture(env, trust_hooks=True))
    except CannotCapture:
        return None
