"""Scratch environments, put into recorded states again and again."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_xrl.presets import preset_for
from sb3_xrl.rewind import rng
from sb3_xrl.rewind.simulation import CycleSimulation, Simulation
from sb3_xrl.rewind.snapshots import batch_maker, natives_of
from sb3_xrl.rewind.source import EnvSource, Slot
from sb3_xrl.utils.wrappers import layer_with


class State(NamedTuple):
    """A state to return to.

    :param step: its place in the episode's record
    :param digest: of what the agents see in it
    :param is_lean: whether to step it as a :class:`CycleSimulation`
    :param memory: whatever the policies remember in it
    """

    snapshot: Any
    step: int
    digest: bytes
    is_lean: bool
    memory: Any = None

    @property
    def replay_steps(self) -> int:
        """The simulator steps that it takes to return to it."""
        return getattr(self.snapshot, "length", 0)


def reseed_hook(env: Any) -> Callable[[int], None] | None:
    """What seeds a generator that Python cannot see: the environment's own method, or else its preset's."""
    if (layer := layer_with(env, "reseed")) is not None:
        return layer.reseed
    reseed = None if isinstance(env, gym.Env) else preset_for(env).reseed
    return reseed and functools.partial(reseed, env.unwrapped)


class World:
    """A scratch simulation in a restored state."""

    def __init__(self, simulation: Simulation, generators: list[Any]) -> None:
        self.simulation, self._generators = simulation, generators

    def reseed(self, seed: int) -> None:
        """Other luck from here on. The same seed gives the same luck."""
        rng.reseed_all(self._generators, seed)
        self._hook = reseed_hook(self.simulation.env)
        if self._hook is not None:
            self._hook(seed % 2**31)
        natives = natives_of(self.simulation.env).values()
        self._has_native_chance = bool([obj for obj, how in natives if how.reseed(obj, seed)])
        self._seeded = rng.states_of(self._generators)

    def has_drawn(self) -> bool:
        """Whether it may have drawn a random number since it was reseeded."""
        is_unseen = self._hook is not None or self._has_native_chance
        return is_unseen or rng.states_of(self._generators) != self._seeded


class EnvPool:
    """Environments from one source, one for each lane. It can be sent to a worker.

    :param code: the classes and functions that may hold random generators of their own
    """

    def __init__(self, source: EnvSource, code: Sequence[Any]) -> None:
        self.source, self._code = source, code
        self.slots: dict[Any, Slot] = defaultdict(Slot)

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvPool, (self.source, self._code)

    @functools.cached_property
    def global_rngs(self) -> rng.GlobalRngs:
        return rng.GlobalRngs(self._code)

    @functools.cached_property
    def batch_maker(self) -> Any:
        env = self.source.new(self.slots["batch"])
        env.reset(seed=0)
        return batch_maker(env)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Leave the shared generators as they were, and let go of the environments afterwards."""
        try:
            with self.global_rngs.kept():
                yield
        finally:
            while self.slots:
                self.slots.popitem()[1].release()

    def restore(self, state: State, lane: Any) -> World:
        """A world in this state, good until the lane is used again."""
        simulation, generators = state.snapshot.restore(self.slots[lane], self.source, self.global_rngs)
        if not isinstance(simulation.env, gym.Env):  # a single agent's copies are told when they are made
            preset_for(simulation.env).stop_drawing(simulation.env)
        return World(CycleSimulation(simulation) if state.is_lean else simulation, generators)

    def make_batch(self, states: Sequence[State], rngs: Sequence[Any], switched_off: np.ndarray) -> Any:
        """The environment's own batch, with a row in each state."""
        return self.batch_maker.make_batch([state.snapshot.state for state in states], rngs, switched_off)
