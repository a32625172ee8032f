"""Real episodes with everyone present, and the verified states in them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.presets import preset_for
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewind.hidden_rng_check import is_in_sight
from sb3_xrl.rewind.live import LiveRecording
from sb3_xrl.rewind.pool import State
from sb3_xrl.rewind.record import Mismatch, follow, global_state
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.simulation import copy_data
from sb3_xrl.rewind.snapshots import Replayed, RestoreMethod
from sb3_xrl.rollouts.actors import Memory
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.workers import run_all
from sb3_xrl.shapley.policy_checks import PolicyChecks
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.frames import copy_frame, stack_frames

_LARGEST_KEPT_STATE = 1024
OVER = "The episode is over, so nothing is left to earn. Call reset() to start another."


@dataclass(eq=False)
class Episode:
    """A real episode, or the rest of one. Its steps are those at which someone chooses an action.

    :param live: the user's environment, which no policy may read
    :param count: is told of the simulator steps that it takes, those of verifying included
    :param spacing: where snapshots cost anything, one is kept for this many steps, and the others are caught up to
    :param horizon: where to cut it short, unless it is for a batch
    :param is_shown: whether to note what a plot of the episode needs
    :param checks_policies: whether to try the user's functions out on it
    """

    engine: RolloutEngine
    team: Team
    live: Any
    count: Callable[[int], None]
    seed: int = 0
    options: dict | None = None
    spacing: int = 8
    horizon: int | None = None
    is_shown: bool = False
    with_frames: bool = False
    checks_policies: bool = True
    method: RestoreMethod | None = None
    components: dict[str, None] = field(default_factory=dict)
    _used_record: list[bytes] | None = None

    def __len__(self) -> int:
        return len(self.starts)

    def play(self, method: RestoreMethod) -> Episode:
        """Play it on a scratch environment, unless that was last done for this method."""
        if method == self.method:
            return self
        is_batch, memory, self.method = method.name == "batch", self.team.first_memory(), None
        spacing = 1 if is_batch or (method.name == "replay" and not memory) else self.spacing
        recording = self._recording = Recording.begin(self.engine.pool, self.seed, self.options, is_batch)
        if not self.with_frames:
            preset_for(self.live).stop_drawing(recording.simulation.env)
        # The place in the record of each of its steps.
        self.starts: list[int] = []
        self._kept: dict[int, State] = {}
        self._global_states: list[Any] = []
        self._frames: list[np.ndarray] = []
        for _ in self._play(method, recording, memory, None if is_batch else self.horizon):
            self._look()
            if not len(self) % spacing:
                self._kept[len(self)] = recording.state(method, memory)
            self.starts.append(len(recording.transitions))
        if not self.starts:
            raise ValueError(
                f"{recording.simulation.env} has no agent to act after its reset, so there is nothing to explain."
            )
        self._look()
        if self._used_record not in (None, self._record()):
            raise Mismatch("it gave another episode from the same seed")
        self.method = method
        return self

    def states(self, method: RestoreMethod, steps: Sequence[int], n_jobs: int | None = 1) -> list[State]:
        """The states of these steps, in rising order. They alone are verified."""
        self.play(method)
        states = self._catch_up(method, [step for step in steps if step not in self._kept])
        chosen = [states[step] if step in states else self._kept[step] for step in steps]
        self._verify(self._recording, n_jobs, chosen)
        return chosen

    def commit(self) -> None:
        """Some of its states have been explained, so playing it again must give the same episode."""
        self._used_record = self._record()

    def forget_states(self) -> None:
        """Free the snapshots. No more states can be had by the present method."""
        self._kept = {}

    def take_present(self, method: RestoreMethod, live: LiveRecording, memory: Memory) -> State:
        """The state of the user's own episode, whose future this then is."""

        def play(future: Recording) -> Any:
            self._recording = future
            if not sum(1 for _ in self._play(method, future, copy_data(memory), None)):
                raise RuntimeError(OVER)
            return functools.partial(self._verify, future, 1)

        state, self.method = live.present(self.engine.pool, method, memory, play), method
        return state

    def rewards(self) -> np.ndarray:
        """(places in the record, agents)."""
        agents = range(len(self.team.ids))
        return np.array([[step.rewards.get(a, 0.0) for a in agents] for step in self._recording.transitions])

    def earned(self) -> np.ndarray:
        """The team's reward at each step."""
        return np.add.reduceat(self.team.earn(self.rewards()[..., None])[:, 0], self.starts)

    def fields(self) -> dict[str, Any]:
        """What the result says of the episode itself."""
        shapes = {None if state is None else state.shape for state in self._global_states}
        return {
            "rewards": self.earned(),
            "states": np.array(self._global_states) if len(shapes) == 1 and None not in shapes else None,
            "frames": stack_frames(self._frames) if self._frames else None,
        }

    def draw(self, steps: range) -> np.ndarray:
        """A picture at each of these steps, and after the last."""
        pool, transitions = self.engine.pool, self._recording.transitions
        places = [*self.starts, len(transitions)][steps.start : steps.stop + 1]
        first = Replayed(self._recording.start, transitions, places[0])
        try:
            simulation = first.restore(pool.slots["drawing"], pool.source, pool.global_rngs)[0]
            frames = [copy_frame(simulation.env.render())]
            for start, stop in itertools.pairwise(places):
                follow(simulation, transitions[start:stop], pool.global_rngs)
                frames.append(copy_frame(simulation.env.render()))
        except Mismatch as fault:
            raise ValueError(
                f"The episode could not be played again to draw it: {fault}. Pass frames=False."
            ) from None
        self.count(places[-1])
        return stack_frames(frames)

    def _record(self) -> list[bytes]:
        return [step.digest for step in self._recording.transitions]

    def _catch_up(self, method: RestoreMethod, steps: list[int]) -> dict[int, State]:
        """Follow the record from the nearest snapshot before each step."""
        pool, transitions, found = self.engine.pool, self._recording.transitions, {}
        recording, memory = None, {}
        for step in steps:
            nearest = self._kept[step - step % self.spacing]
            if recording is None or len(recording.transitions) < nearest.step:
                with Mismatch.for_any_error():
                    world = pool.restore(nearest._replace(is_lean=False), "catching up")
                recording = Recording(pool, world.simulation, self._recording.start)
                recording.transitions, memory = transitions[: nearest.step], copy_data(nearest.memory)
                self.count(nearest.replay_steps)
            for transition in transitions[len(recording.transitions) : self.starts[step]]:
                self.team.remember(recording.simulation, memory, pool.global_rngs)
                with Mismatch.for_any_error():
                    follow(recording.simulation, [transition], pool.global_rngs)
                recording.transitions.append(transition)
                self.count(1)
            found[step] = recording.state(method, memory)
        return found

    def _play(
        self, method: RestoreMethod, recording: Recording, memory: Memory, n_steps: int | None
    ) -> Iterator[None]:
        """Pause in each state in which someone chooses an action."""
        simulation = recording.simulation
        self.components |= dict.fromkeys(getattr(simulation.env.unwrapped, NAMES_ATTRIBUTE, ()))
        self.is_in_sight = self.checks_policies and is_in_sight(method.name, simulation.env)
        checks = (
            PolicyChecks(self.team, self.engine.pool.global_rngs, self.live) if self.checks_policies else None
        )

        def note_components() -> None:
            for agent in self.team.paid:
                self.components |= dict.fromkeys(simulation.components.get(agent, ()))

        for step in self.engine.play(recording, memory, self.seed, n_steps):
            note_components()
            if simulation.due:
                yield
            if checks:
                checks.note(simulation, step)
            self.count(1)
        note_components()
        if checks:
            checks.check()

    def _verify(self, recording: Recording, n_jobs: int | None, states: list[State]) -> None:
        components = tuple(self.components) if self.team.splits_reward else ()

        def run(checks: list[Any]) -> Iterator[str | None]:
            faults = run_all(RolloutEngine.find_fault, self.engine, checks, n_jobs)
            for fault, check in zip(faults, checks, strict=True):
                self.count(check.n_steps)
                yield fault

        recording.verify(states, components, self.team.paid, run)

    def _look(self) -> None:
        simulation = self._recording.simulation
        if self.is_shown and (not self._global_states or self._global_states[0] is not None):
            state = global_state(simulation)
            is_small = isinstance(state, np.ndarray) and state.size <= _LARGEST_KEPT_STATE
            self._global_states.append(state.copy() if is_small else None)
        if self.with_frames:
            self._frames.append(copy_frame(simulation.env.render()))
