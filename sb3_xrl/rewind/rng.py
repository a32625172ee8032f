"""Finding, watching and reseeding the random generators that an environment or a policy can reach."""

from __future__ import annotations

import functools
import pickle
import random
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from sb3_xrl.rewind.graph import kind_of, walk


def get_state(generator: Any) -> bytes:
    """A generator's state, in a form that can be compared."""
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    return generator.get_state().numpy().tobytes()


def set_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = pickle.loads(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(pickle.loads(state))
    elif isinstance(generator, random.Random):
        generator.setstate(pickle.loads(state))
    else:
        generator.set_state(th.frombuffer(bytearray(state), dtype=th.uint8))


def reseed(generator: Any, seed: int, stream: int) -> None:
    """Reseed in place, so that every object which holds this generator follows."""
    seed = (seed + stream * 0x9E3779B97F4A7C15) % 2**64
    if isinstance(generator, np.random.BitGenerator):
        generator.state = _seeded_state(type(generator), seed)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(_seeded_state(type(generator._bit_generator), seed))
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)


def reseed_each(generators: Sequence[Any], seed: int) -> None:
    """Give each generator the stream of its place."""
    for stream, generator in enumerate(generators):
        reseed(generator, seed, stream)


def reseed_all(generators: Sequence[Any], seed: int) -> None:
    """Give each generator its own stream. Those in one state, as SuperSuit's sticky actions are, stay in one."""
    streams: dict[bytes, int] = {}
    for generator, state in [(generator, get_state(generator)) for generator in generators]:
        reseed(generator, seed, streams.setdefault(state, len(streams) + 1))


@functools.lru_cache(maxsize=1024)
def _seeded_state(kind: Any, seed: int) -> Any:
    return kind(seed).state


class Seeded(Sequence[np.random.Generator]):
    """A generator for each seed, made on first use: that can cost more than a rollout in a batch."""

    def __init__(self, seeds: list[Any], make: Callable[[Any], Any] = np.random.default_rng) -> None:
        self._seeds, self._make = seeds, make
        self._made: dict[int, tuple[np.random.Generator, bytes]] = {}

    def __len__(self) -> int:
        return len(self._seeds)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[each] for each in row]
        if row not in self._made:
            rng = self._make(self._seeds[row])
            self._made[row] = rng, get_state(getattr(rng, "bit_generator", rng))
        return self._made[row][0]

    def has_drawn(self, row: int) -> bool:
        return row in self._made and get_state(self._made[row][0].bit_generator) != self._made[row][1]


def own_generators(env: Any) -> list[Any]:
    """The generators among an environment's attributes, at any depth."""
    core = env.unwrapped
    # Spaces under lru_cache, as PettingZoo advises, are no attribute.
    spaces = [
        core.action_space(agent)
        for agent in getattr(core, "possible_agents", ())
        if callable(core.action_space)
    ]
    return [obj for obj in walk([env, spaces]) if kind_of(type(obj)) == "rng"]


def world_generators(env: Any) -> list[Any]:
    """Its own generators but those of its spaces, of which a rebuilt environment may have more."""
    found = list(walk([env]))
    of_spaces = set(map(id, walk([part for part in found if isinstance(part, gym.Space)])))
    return [part for part in found if kind_of(type(part)) == "rng" and id(part) not in of_spaces]


def states_of(generators: Iterable[Any]) -> tuple[bytes, ...]:
    return tuple(map(get_state, generators))


def set_states(generators: list[Any], states: tuple[bytes, ...]) -> list[Any]:
    """Set the generators, if there are as many as states; return them."""
    if len(generators) == len(states):
        for generator, state in zip(generators, states, strict=True):
            set_state(generator, state)
    return generators


def code_of(env: Any) -> list[Any]:
    """The classes and functions that an environment is made of."""
    found = (obj if isinstance(obj, type | types.FunctionType) else type(obj) for obj in walk([env]))
    return list(dict.fromkeys(found))


class GlobalRngs:
    """The generators that all rollouts share: the global ones, and those that some code or closure holds.

    Rollouts in lockstep would draw from them in turn. So those found in use are reseeded before each call.
    """

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        shared = [random.random.__self__, np.random.random.__self__, th.default_generator]  # type: ignore[attr-defined]
        found = [obj for obj in walk(roots, in_code=True) if kind_of(type(obj)) == "rng"]
        # Asking for a GPU's generator would start CUDA in a process that does not use it.
        devices = th.cuda.default_generators if th.cuda.is_initialized() else ()
        self.generators = list({id(obj): obj for obj in (*shared, *found, *devices)}.values())
        self.in_use: list[int] = []

    def states(self) -> dict[int, bytes]:
        return {index: get_state(generator) for index, generator in enumerate(self.generators)}

    def moved_from(self, states: dict[int, bytes]) -> dict[int, bytes]:
        """Those of the earlier states that no longer hold."""
        return {index: state for index, state in states.items() if get_state(self.generators[index]) != state}

    def set_states(self, states: dict[int, bytes]) -> None:
        for index, state in states.items():
            if index < len(self.generators):  # a checkpoint may come from a machine with more GPUs
                set_state(self.generators[index], state)

    def reseed(self, seed: int) -> None:
        """Reseed the generators in use."""
        for index in self.in_use:
            reseed(self.generators[index], seed, -1 - index)

    def reseed_all(self, seed: int) -> None:
        for index, generator in enumerate(self.generators):
            reseed(generator, seed, -1 - index)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Put every generator back as it was when the block ends."""
        states = self.states()
        try:
            yield
        finally:
            self.set_states(states)


def kept_global_random_state() -> AbstractContextManager[None]:
    """Put Python's, NumPy's and torch's generators back as they were when the block ends."""
    return GlobalRngs().kept()


def seed_global_generators(seed: int) -> None:
    """Seed those on the CPU as a user would; use inside :func:`kept_global_random_state`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.default_generator.manual_seed(seed)
