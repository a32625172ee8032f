"""The ways of returning to a state."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.preprocessing import is_image_space

from sb3_xrl.presets import preset_for
from sb3_xrl.rewind import rng as generators
from sb3_xrl.rewind.capture import CannotCapture, Capture, Copier
from sb3_xrl.rewind.edits import Edited
from sb3_xrl.rewind.record import Mismatch, Transition, digest_of, follow
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation, copy_data, find_mask, layer_with, layers, simulate
from sb3_xrl.utils.signals import keep_sigterm

SNAPSHOT_METHODS = ("get_state", "set_state")


@dataclass
class Slot:
    """What one rollout leaves for the next to use again."""

    shells: dict[Any, Any] = field(default_factory=dict)
    core: Any = None


class Bench(NamedTuple):
    """Where scratch environments come from. They are never closed: that would quit pygame for the user's too."""

    make: Callable[..., Any]
    global_rngs: GlobalRngs


def make_scratch(make: Callable[..., Any], slot: Slot | None = None) -> Any:
    keep_sigterm()
    env = make(slot.shells) if slot and isinstance(make, Copier | Edited) else make()
    for layer in layers(env):
        if vars(layer).get("render_mode") == "human":
            layer.render_mode = "rgb_array"
    return env


class Captured:
    """A copy of all the environment's attributes."""

    def __init__(self, simulation: Simulation) -> None:
        self._capture = Capture(
            simulation, share_surfaces=not _observes_pixels(simulation), collect=generators.GENERATORS
        )

    def restore(self, slot: Slot, bench: Bench) -> tuple[Simulation, list[Any]]:
        """The simulation in this state, and its generators."""
        return self._capture.restore(slot.shells)


class OwnSnapshot:
    """The environment's ``get_state()``, with a capture of any wrappers around it."""

    def __init__(self, simulation: Simulation) -> None:
        core = layer_with(simulation.env, *SNAPSHOT_METHODS)
        try:
            state = core.get_state()
        except (TypeError, NotImplementedError) as error:  # the name may mean something else there
            raise CannotCapture(f"get_state() raised {error!r}") from error
        self._capture = Capture(
            (simulation, state), trust_hooks=True, leave_out=core, collect=generators.GENERATORS
        )
        # get_state() need not cover the generators, but checking it against the real episode needs them.
        self._generator_states = _states(generators.own_generators(core))

    def restore(self, slot: Slot, bench: Bench) -> tuple[Simulation, list[Any]]:
        if slot.core is None:
            env = make_scratch(bench.make)
            env.reset(seed=0)
            slot.core = layer_with(env, *SNAPSHOT_METHODS)
        (simulation, state), outside = self._capture.restore(slot.shells, stand_in=slot.core)
        slot.core.set_state(state)
        inside = _set_states(generators.own_generators(slot.core), self._generator_states)
        return simulation, list({id(found): found for found in (*inside, *outside)}.values())


def batch_source(env: Any) -> Any:
    """What makes batches of this environment, or None."""
    # A batch knows nothing of wrappers, so it must be the outermost layer's own.
    if isinstance(env, ParallelEnv) and layer_with(env, "make_batch", *SNAPSHOT_METHODS) is env:
        return env
    return preset_for(env).batches(env)


class BatchState:
    """The environment's ``get_state()``, to be one row of its own batch."""

    def __init__(self, simulation: Simulation) -> None:
        if (source := batch_source(simulation.env)) is None:
            raise Mismatch("the environment was changed after it was wrapped")
        if any(find_mask(simulation.observations[agent], None) is None for agent in simulation.masks):
            raise Mismatch("its action masks are in the infos, which a batch does not give")
        self.state = copy_data(source.get_state())
        # Frozen, since making a generator takes longer than a step, and most batches never ask for one.
        self.rng = pickle.dumps(getattr(source, "np_random", None) or np.random.default_rng(0))


class Start(NamedTuple):
    """How an episode began.

    :param make: makes the environment as it was before the reset; None for the bench's
    :param scramble: whether all its generators were seeded too, in case ``reset`` ignores some
    :param last_seed: of the latest reset that had one, which an environment may keep for later resets
    :param own: for a reset without a seed, the earlier state of the environment's own generators
    :param global_rngs: the earlier state of each shared generator that the reset drew from
    """

    seed: int | None
    options: dict | None
    make: Callable[..., Any] | None = None
    scramble: bool = False
    last_seed: int | None = None
    own: tuple[bytes, ...] = ()
    global_rngs: dict[int, bytes] = {}  # noqa: RUF012 (never changed)
    digest: bytes = b""

    def prepare(self, slot: Slot | None, bench: Bench) -> Simulation:
        """The simulation, ready for its reset."""
        simulation = simulate(make_scratch(self.make or bench.make, slot))
        if self.scramble and self.seed is not None:
            for stream, generator in enumerate(generators.own_generators(simulation.env)):
                generators.reseed(generator, self.seed, stream)
        if self.seed is None:
            if self.make is None and self.last_seed is not None:
                simulation.reset(self.last_seed, copy.deepcopy(self.options))
            _set_states(generators.world_generators(simulation.env), self.own)
        return simulation

    def record(self, simulation: Simulation, global_rngs: GlobalRngs) -> tuple[Start, Any]:
        """Really reset; return the full record and the environment's own answer."""
        before, options = global_rngs.states(), copy.deepcopy(self.options)
        own = _states(generators.world_generators(simulation.env)) if self.seed is None else ()
        outcome = simulation.reset(self.seed, self.options)
        drawn = global_rngs.moved_from(before)
        return self._replace(
            options=options, own=own, global_rngs=drawn, digest=digest_of(simulation)
        ), outcome


class Replayed(NamedTuple):
    """A new environment, reset as the real one was and given its first ``length`` actions."""

    start: Start
    transitions: list[Transition]
    length: int

    def restore(self, slot: Slot, bench: Bench) -> tuple[Simulation, list[Any]]:
        simulation = self.start.prepare(slot, bench)
        bench.global_rngs.set_states(self.start.global_rngs)
        simulation.reset(self.start.seed, copy.deepcopy(self.start.options))
        if digest_of(simulation) != self.start.digest:
            advice = " (reset with a seed)" if self.start.seed is None else ""
            raise Mismatch(f"it began another episode{advice}")
        follow(simulation, self.transitions[: self.length], bench.global_rngs)
        return simulation, generators.own_generators(simulation.env)


TAKERS: dict[str, Callable[[Simulation], Any]] = {
    "batch": BatchState,
    "snapshot": OwnSnapshot,
    "capture": Captured,
}


def is_in_sight(way: str, simulation: Simulation) -> bool:
    """Whether every generator that the environment has can be found, so that none moving means no chance."""
    if way == "batch":  # a batch is handed its generators
        return True
    if way == "replay" or generators.foreign_objects(simulation.env):
        return False
    if way == "snapshot":
        try:
            Captured(simulation)
        except CannotCapture:
            return False
    return True


def _states(found: list[Any]) -> tuple[bytes, ...]:
    return tuple(map(generators.get_state, found))


def _set_states(found: list[Any], states: tuple[bytes, ...]) -> list[Any]:
    """Set the generators, if there are as many as states; return them."""
    if len(found) == len(states):
        for generator, state in zip(found, states, strict=True):
            generators.set_state(generator, state)
    return found


def _observes_pixels(simulation: Simulation) -> bool:
    core = simulation.env.unwrapped
    return any(_holds_image(core.observation_space(agent)) for agent in core.possible_agents[:1])


def _holds_image(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return any(map(_holds_image, space.values()))
    return is_image_space(space)
