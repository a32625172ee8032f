"""Real episodes with everyone present, and the verified states in them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewind.hidden_rng_check import is_in_sight
from sb3_xrl.rewind.live import LiveRecording
from sb3_xrl.rewind.pool import State
from sb3_xrl.rewind.record import global_state
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.simulation import copy_data
from sb3_xrl.rewind.snapshots import RestoreMethod
from sb3_xrl.rollouts.actors import Memory
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.workers import run_all
from sb3_xrl.shapley.policy_checks import PolicyChecks
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.frames import copy_frame, stack_frames

_LARGEST_KEPT_STATE = 1024
OVER = "The episode is over, so nothing is left to earn. Call reset() to start another."


@dataclass
class Episode:
    """A real episode, or the rest of one.

    :param live: the user's environment, which no policy may read
    """

    engine: RolloutEngine
    team: Team
    live: Any
    method: RestoreMethod
    states: list[State] = field(default_factory=list)
    components: dict[str, None] = field(default_factory=dict)
    global_states: list[Any] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)

    def play_new(
        self,
        seed: int,
        options: dict | None,
        n_states: int | None = None,
        n_steps: int | None = None,
        with_frames: bool = False,
        n_jobs: int | None = 1,
    ) -> Episode:
        """Play an episode on a scratch environment, and keep its first ``n_states`` states."""
        is_batch, memory = self.method.name == "batch", self.team.first_memory()
        recording = Recording.begin(self.engine.pool, seed, options, is_batch)
        for _ in self._play(recording, memory, seed, None if is_batch else n_steps):
            if n_states is None or len(self.states) < n_states:
                self._look(recording, with_frames)
                self.states.append(recording.state(self.method, memory))
        if not self.states:
            raise ValueError(
                f"{recording.simulation.env} has no agent to act after its reset, so there is nothing to explain."
            )
        self._look(recording, with_frames)
        self._verify(recording, n_jobs, self.states)
        return self

    def take_present(self, live: LiveRecording, memory: Memory) -> Episode:
        """Keep the state of the user's own episode."""

        def play(future: Recording) -> Any:
            if not sum(1 for _ in self._play(future, copy_data(memory), 0, None)):
                raise RuntimeError(OVER)
            return functools.partial(self._verify, future, 1)

        self.states = [live.present(self.engine.pool, self.method, memory, play)]
        return self

    def rewards(self) -> np.ndarray:
        """(steps, agents)."""
        agents = range(len(self.team.ids))
        return np.array([[step.rewards.get(agent, 0.0) for agent in agents] for step in self._transitions])

    def fields(self) -> dict[str, Any]:
        """What the result says of the episode itself."""
        earned = self.team.earn(self.rewards()[..., None])[:, 0]
        shapes = {None if state is None else state.shape for state in self.global_states}
        return {
            "rewards": np.add.reduceat(earned, [state.step for state in self.states]),
            "states": np.array(self.global_states) if len(shapes) == 1 and None not in shapes else None,
            "frames": stack_frames(self.frames) if self.frames else None,
        }

    def _play(self, recording: Recording, memory: Memory, seed: int, n_steps: int | None) -> Iterator[None]:
        """Pause in each state in which someone chooses an action."""
        simulation, self._transitions = recording.simulation, recording.transitions
        self.components |= dict.fromkeys(getattr(simulation.env.unwrapped, NAMES_ATTRIBUTE, ()))
        self.is_in_sight = is_in_sight(self.method.name, simulation.env)
        checks = PolicyChecks(self.team, self.engine.pool.global_rngs, self.live)

        def note_components() -> None:
            for agent in self.team.paid:
                self.components |= dict.fromkeys(simulation.components.get(agent, ()))

        for step in self.engine.play(recording, memory, seed, n_steps):
            note_components()
            if simulation.due:
                yield
            checks.note(simulation, step)
        note_components()
        checks.check()

    def _verify(self, recording: Recording, n_jobs: int | None, states: list[State]) -> None:
        components = tuple(self.components) if self.team.splits_reward else ()
        run = functools.partial(run_all, RolloutEngine.find_fault, self.engine, n_jobs=n_jobs)
        recording.verify(states, components, self.team.paid, run)

    def _look(self, recording: Recording, with_frames: bool) -> None:
        """Note what a plot or a video of the episode needs."""
        if not self.global_states or self.global_states[0] is not None:
            state = global_state(recording.simulation)
            is_small = isinstance(state, np.ndarray) and state.size <= _LARGEST_KEPT_STATE
            self.global_states.append(state.copy() if is_small else None)
        if with_frames:
            self.frames.append(copy_frame(recording.simulation.env.render()))
