"""Finding, watching and reseeding the random generators that an environment or a policy can reach."""

from __future__ import annotations

import dis
import functools
import gc
import logging
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.rewind.capture import compiled_bases
from sb3_xrl.rewind.in_place import package_of

GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random, th.Generator)
_ATOMS = frozenset({str, int, float, bool, bytes, type(None), np.ndarray, types.CodeType})
OPAQUE = (types.ModuleType, types.FrameType, logging.Logger, th.nn.Module, th.Tensor, random.SystemRandom)
CACHED_FUNCTION: Any = type(functools.cache(len))
# Their code draws from no generator of its own, and reading it all would take seconds.
_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "torch", "numba", "pandas", "matplotlib", "pygame", "pymunk", "pytest", "_pytest"),
    *("gymnasium", "pettingzoo", "supersuit", "mpe2", "stable_baselines3", "sb3_contrib", "sb3_xrl"),
}
# These hold state in C, but no generator.
_PHYSICS = {"pymunk", "Box2D", "mujoco"}
_WITHOUT_CHANCE = _PHYSICS | {"pygame", "pyglet", "matplotlib", "PIL", "shapely"}
# The standard library's ways to reach compiled code and other programs.
_DOORS = {"ctypes", "_ctypes", "_random", "_socket", "subprocess", "multiprocessing"}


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
    # Spaces under lru_cache, as PettingZoo advises, are no attribute.
    spaces = [env.unwrapped.action_space(agent) for agent in env.unwrapped.possible_agents]
    return [obj for obj in walk([env, spaces], in_code=False) if isinstance(obj, GENERATORS)]


def world_generators(env: Any) -> list[Any]:
    """Its own generators but those of its spaces, of which a rebuilt environment may have more."""
    parts = list(walk([env], in_code=False))
    of_spaces = set(map(id, walk([part for part in parts if isinstance(part, gym.Space)], in_code=False)))
    return [part for part in parts if isinstance(part, GENERATORS) and id(part) not in of_spaces]


def foreign_objects(env: Any) -> list[Any]:
    """Its objects of unknown compiled code, inside which a generator could not be found."""
    parts = walk([env], in_code=False, skip=lambda part: package_of(type(part)) in _WITHOUT_CHANCE)
    return [part for part in parts if _is_foreign(type(part))]  # type: ignore[arg-type]


def holds_known_physics(env: Any) -> bool:
    return any(package_of(type(part)) in _PHYSICS for part in walk([env], in_code=False))


@functools.lru_cache(maxsize=1024)
def _is_foreign(kind: type) -> bool:
    if package_of(kind) in _DOORS or kind.__name__ in ("SwigPyObject", "PyCapsule"):
        return True
    packages = set(map(package_of, compiled_bases(kind)))
    return not issubclass(kind, (*GENERATORS, type)) and bool(packages - _LIBRARIES or packages & _DOORS)


def code_of(env: Any) -> list[Any]:
    """The classes and functions that an environment is made of."""
    return [obj for obj in walk([env], in_code=False) if isinstance(obj, type | types.FunctionType)]


class GlobalRngs:
    """The generators that all rollouts share: the global ones, and those that some code or closure holds.

    Rollouts in lockstep would draw from them in turn. So those found in use are reseeded before each call.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        shared = [random.random.__self__, np.random.random.__self__, th.default_generator]  # type: ignore[attr-defined]
        found = [obj for obj in walk(list(roots), in_code=True) if isinstance(obj, GENERATORS)]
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


def walk(roots: list[Any], in_code: bool, skip: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """Every object that the roots reach, in a repeatable order; ``in_code``, through classes and globals too."""
    seen: dict[int, Any] = {}
    stack = roots[::-1]
    while stack:
        obj = stack.pop()
        if type(obj) not in _ATOMS and id(obj) not in seen and not isinstance(obj, OPAQUE):
            seen[id(obj)] = obj
            if skip is None or not skip(obj):
                yield obj
                stack += reversed(_parts(obj, in_code))


def _parts(obj: Any, in_code: bool) -> list[Any]:
    if isinstance(obj, GENERATORS):
        return []
    if isinstance(obj, np.random.Generator):
        return [obj.bit_generator]
    if isinstance(obj, BaseAlgorithm):
        return [obj.action_space]
    if isinstance(obj, CACHED_FUNCTION):
        return [obj.__wrapped__]  # its cache holds every environment that ever called it
    if isinstance(obj, type):
        bases = [base for base in obj.__mro__ if in_code and not _is_library(base.__module__)]
        return [value for base in bases for name, value in sorted(vars(base).items()) if name != "__dict__"]
    if isinstance(obj, types.FunctionType):
        named = named_globals(obj) if in_code else []
        return [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, *named]
    if in_code and isinstance(obj, AECEnv | ParallelEnv):
        # As in ``lambda agent, observation: env.action_space(agent).sample()``.
        return [obj.action_space(agent) for agent in getattr(obj, "possible_agents", ())]
    if isinstance(obj, gym.Space):
        _ = obj.np_random  # made on first use
    if isinstance(obj, dict):
        return list(obj.values())
    if isinstance(obj, list | tuple):
        return list(obj)
    # Reading __dict__ makes it one referent, whether or not the interpreter had built it yet.
    attributes = object.__getattribute__(obj, "__dict__") if type(obj).__dictoffset__ else None
    return [attributes, *gc.get_referents(obj)]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def names_in(function: types.FunctionType) -> tuple[list[str], list[str]]:
    """The globals that a function of the user's reads, and all the globals and attributes that it names."""
    return ([], []) if _is_library(function.__module__) else _names_in_code(function.__code__)


@functools.lru_cache(maxsize=4096)
def _names_in_code(code: types.CodeType) -> tuple[list[str], list[str]]:
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
    instructions = [instruction for each in codes for instruction in dis.get_instructions(each)]
    read = [instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"]
    return read, [name for each in codes for name in each.co_names]


def named_globals(function: types.FunctionType) -> list[Any]:
    """The globals that a function reads, and what it names inside the user's own modules."""
    read, names = names_in(function)
    values = [function.__globals__.get(name) for name in read]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    return values + [vars(m).get(name) for m in modules if not _is_library(m.__name__) for name in names]
