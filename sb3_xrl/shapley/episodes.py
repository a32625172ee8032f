"""Real episodes, and a verified way back to each of their states."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewind.capture import CannotCapture
from sb3_xrl.rewind.record import Mismatch, Transition, global_state, record_step
from sb3_xrl.rewind.simulation import CycleSimulation, Simulation, copy_data, layer_with
from sb3_xrl.rewind.snapshots import SNAPSHOT_METHODS, TAKERS, Replayed, Start, batch_source, is_in_sight
from sb3_xrl.rollouts.actors import Memory, Turn
from sb3_xrl.rollouts.engine import RolloutEngine, State
from sb3_xrl.rollouts.lanes import SeparateLanes, actions_by_lane
from sb3_xrl.rollouts.workers import run_all
from sb3_xrl.shapley.recall import Recall
from sb3_xrl.shapley.team import Team
from sb3_xrl.shapley.verify import Check, find_fault
from sb3_xrl.utils import noise
from sb3_xrl.utils.frames import copy_frame, stack_frames

RESTORE_METHODS = ("batch", "snapshot", "capture", "replay")
_LARGEST_KEPT_STATE = 1024
_STATES_PER_CHECK = 8


class RestoreMethod(NamedTuple):
    """A way of returning to a state, and whether to step it as a :class:`CycleSimulation`."""

    name: str
    is_lean: bool = False


def methods_for(simulation: Simulation, fastest: str = "batch") -> list[RestoreMethod]:
    """The ways that might work, the fastest first."""
    offered = {
        "batch": batch_source(simulation.env),
        "snapshot": layer_with(simulation.env, *SNAPSHOT_METHODS),
    }
    names = [
        name
        for name in RESTORE_METHODS[RESTORE_METHODS.index(fastest) :]
        if offered.get(name, True) is not None
    ]
    can_be_lean = CycleSimulation.fits(simulation)
    return [
        RestoreMethod(name, lean)
        for name in names
        for lean in (True, False)
        if not lean or (can_be_lean and name != "batch")
    ]


class RestoreFallback:
    """The ways that have not failed yet, and why the others did."""

    def __init__(self, ways: list[RestoreMethod]) -> None:
        self.ways = ways
        self.faults: dict[str, str] = {}
        # A copy of all the environment's attributes lacked some of its state.
        self.is_partly_outside = False

    def first_that_works(self, attempt: Callable[[RestoreMethod], Any]) -> Any:
        """The result of the first way that works."""
        while self.ways:
            way = self.ways[0]
            try:
                return attempt(way)
            except CannotCapture as fault:
                self.faults[way.name] = f"part of the state cannot be copied ({fault})"
                self.ways = [other for other in self.ways if other.name != way.name]
            except Mismatch as fault:
                self.faults[way.name] = str(fault)
                self.is_partly_outside |= way == RestoreMethod("capture")
                del self.ways[0]
            if way.name in ("batch", "snapshot") and all(other.name != way.name for other in self.ways):
                message = f"The environment's {way.name} methods are not used: {self.faults[way.name]}."
                warnings.warn(message, stacklevel=2)
        raise RuntimeError(
            "No way of returning to this state reproduced the real episode, so nothing was estimated. "
            + "".join(f"By {name}, {fault}. " for name, fault in self.faults.items())
            + "Implement get_state() and set_state(state) on the environment, or make reset(seed) and the "
            "actions decide the whole episode. Change a running environment only through reset and step."
        )


@dataclass
class Episode:
    """A real episode, or the rest of one."""

    transitions: list[Transition] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    components: dict[str, None] = field(default_factory=dict)
    global_states: list[Any] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)
    is_in_sight: bool = False
    way: RestoreMethod = field(init=False)

    def play(
        self,
        engine: RolloutEngine,
        simulation: Simulation,
        memory: Memory,
        seed: int,
        way: RestoreMethod,
        n_steps: int | None = None,
    ) -> Iterator[None]:
        """Play to the end with everyone present, pausing in each state in which someone chooses an action."""
        team, global_rngs = engine.team, engine.bench.global_rngs
        self.components |= dict.fromkeys(getattr(simulation.env.unwrapped, NAMES_ATTRIBUTE, ()))
        self.way, self.is_in_sight = way, is_in_sight(way.name, simulation)
        lanes = SeparateLanes([simulation], global_rngs, [None])
        recall = Recall(team, global_rngs)
        for step in engine.steps():
            if simulation.is_over or step == n_steps:
                break
            if simulation.due:
                yield
            if engine.peeks is not None:
                engine.peeks.check(simulation.env)
            recall.note(simulation, step)
            turn = Turn(
                lanes, noise.mix(np.array([seed]), step), memory, np.zeros(1, dtype=bool), global_rngs
            )
            (actions,) = actions_by_lane(team.ask_policies(turn, lanes.due()), 1)
            self.transitions.append(
                record_step(simulation, actions, None if way.name == "batch" else global_rngs)[0]
            )
            for agent in team.paid:
                self.components |= dict.fromkeys(simulation.components.get(agent, ()))
        recall.check()

    def verify(self, engine: RolloutEngine, n_jobs: int | None) -> None:
        size = len(self.states) if self.transitions[0].observations is not None else _STATES_PER_CHECK
        components = tuple(self.components) if engine.team.splits_reward else ()
        checks = [
            Check(self.states[i : i + size], self.transitions, components)
            for i in range(0, len(self.states), size)
        ]
        for fault in list(run_all(find_fault, engine, checks, n_jobs)):
            if fault is not None:
                raise Mismatch(fault)

    def look(self, simulation: Simulation, with_frames: bool) -> None:
        """Note what a plot or a video of the episode needs."""
        if not self.global_states or self.global_states[0] is not None:
            state = global_state(simulation)
            is_small = isinstance(state, np.ndarray) and state.size <= _LARGEST_KEPT_STATE
            self.global_states.append(state.copy() if is_small else None)
        if with_frames:
            self.frames.append(copy_frame(simulation.env.render()))

    def rewards(self, team: Team) -> np.ndarray:
        """(steps, agents)."""
        agents = range(len(team.ids))
        return np.array([[step.rewards.get(agent, 0.0) for agent in agents] for step in self.transitions])

    def fields(self, team: Team) -> dict[str, Any]:
        """What the result says of the episode itself."""
        earned = team.earn(self.rewards(team)[..., None])[:, 0]
        shapes = {None if state is None else state.shape for state in self.global_states}
        return {
            "rewards": np.add.reduceat(earned, [state.step for state in self.states]),
            "states": np.array(self.global_states) if len(shapes) == 1 and None not in shapes else None,
            "frames": stack_frames(self.frames) if self.frames else None,
        }


def take_state(
    way: RestoreMethod, simulation: Simulation, memory: Memory, start: Start, transitions: list[Transition]
) -> State:
    step = len(transitions)
    snapshot = Replayed(start, transitions, step) if way.name == "replay" else TAKERS[way.name](simulation)
    return State(
        snapshot, copy_data(memory), step, transitions[-1].digest if step else start.digest, way.is_lean
    )


def play_episode(
    engine: RolloutEngine,
    way: RestoreMethod,
    seed: int,
    *,
    options: dict | None = None,
    n_states: int | None = None,
    n_steps: int | None = None,
    with_frames: bool = False,
    n_jobs: int | None = 1,
) -> Episode:
    """Play an episode on a scratch environment, and keep its first ``n_states`` states, verified."""
    global_rngs, episode, memory = engine.bench.global_rngs, Episode(), engine.team.first_memory()
    global_rngs.reseed_all(seed)
    start = Start(seed, copy.deepcopy(options), scramble=True)
    simulation = start.prepare(None, engine.bench)
    start = start.record(simulation, global_rngs)[0]
    for _ in episode.play(engine, simulation, memory, seed, way, None if way.name == "batch" else n_steps):
        if n_states is None or len(episode.states) < n_states:
            episode.look(simulation, with_frames)
            episode.states.append(take_state(way, simulation, memory, start, episode.transitions))
    if not episode.states:
        raise ValueError(
            f"{simulation.env} has no agent to act after its reset, so there is nothing to explain."
        )
    episode.look(simulation, with_frames)
    episode.verify(engine, n_jobs)
    return episode
