"""What an environment's state is: the one walk through its objects, and the kinds of object that it tells apart."""

from __future__ import annotations

import datetime
import dis
import enum
import functools
import gc
import io
import logging
import numbers
import pathlib
import random
import re
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch as th
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import ResultsWriter

from sb3_xrl.presets import native_of
from sb3_xrl.utils.caching import cached_by_class

# "value": immutable. "shared": not an environment's own, or never changed by an episode. "drawing": serves render().
# "array" and "table": data that is handled whole. "native": a known simulator's, which can be saved and loaded.
# "physics": a known simulator's, which cannot, but holds no generator. "opaque": any other compiled state.
# "plain": all its state is in its parts.
Kind = Literal["value", "shared", "drawing", "rng", "array", "table", "native", "physics", "opaque", "plain"]

RNGS = (np.random.BitGenerator, np.random.RandomState, random.Random, th.Generator)
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
CACHED_FUNCTION: Any = type(functools.cache(len))
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_VALUES = (
    *(*_SCALARS, range, slice, numbers.Number, enum.Enum, np.generic, np.dtype, th.device, th.dtype),
    *(re.Pattern, pathlib.PurePath, datetime.date, datetime.timedelta),
)
_SHARED = (
    *(
        type,
        types.ModuleType,
        types.BuiltinFunctionType,
        types.CodeType,
        types.FrameType,
        np.ufunc,
        np.memmap,
    ),
    *(
        *LOCKS,
        weakref.ref,
        io.IOBase,
        logging.Logger,
        ResultsWriter,
        random.SystemRandom,
        BaseAlgorithm,
        th.nn.Module,
    ),
    *(
        types.GetSetDescriptorType,
        types.MemberDescriptorType,
        types.WrapperDescriptorType,
        types.MethodDescriptorType,
    ),
)
_PLAIN = (
    *(
        object,
        dict,
        list,
        deque,
        set,
        frozenset,
        tuple,
        bytearray,
        types.SimpleNamespace,
        np.random.Generator,
    ),
    *(types.FunctionType, types.MethodType, types.CellType, functools.partial, CACHED_FUNCTION),
    *(property, classmethod, staticmethod),
)
_DRAWING = {"matplotlib", "PIL", "pyglet", "tkinter", "_tkinter"}
_PYGAME_DRAWING = {"Surface", "Font", "Clock"}
_PHYSICS = {"pymunk", "Box2D", "mujoco"}
# Their compiled objects hold data that an episode reads but does not change.
_READ_ONLY = {"scipy", "pyarrow", "polars", "shapely", "numba"}
# Their code draws from no generator of its own, and reading it all would take seconds.
LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "torch", "numba", "pandas", "matplotlib", "pygame", "pymunk", "pytest", "_pytest"),
    *("gymnasium", "pettingzoo", "supersuit", "mpe2", "stable_baselines3", "sb3_contrib", "sb3_xrl"),
}
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # CPython's type flags
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


@cached_by_class
def kind_of(cls: Any) -> Kind:
    """The kind of a class's instances."""
    packages, names = set(map(package_of, cls.__mro__)), {base.__name__ for base in cls.__mro__}
    if issubclass(cls, _VALUES):
        return "value"
    if issubclass(cls, _SHARED):
        return "shared"
    if issubclass(cls, RNGS):
        return "rng"
    if issubclass(cls, np.ndarray | th.Tensor):
        return "array"
    if native_of(cls):
        return "native"
    if packages & _DRAWING or (packages & {"pygame", "_freetype"} and names & _PYGAME_DRAWING):
        return "drawing"
    if packages & _PHYSICS and not issubclass(cls, tuple):
        return "physics"
    if "pandas" in packages and hasattr(cls, "equals"):
        return "table"
    hidden = [
        b for b in compiled_bases(cls) if b not in _PLAIN and package_of(b) not in ("collections", "typing")
    ]
    if hidden and packages & _READ_ONLY:
        return "shared"
    # A finaliser is the mark of an object that owns an outside resource. VectorEnv's only calls close().
    owns_resource = hasattr(cls, "__del__") and not issubclass(cls, gym.vector.VectorEnv)
    return "opaque" if hidden or owns_resource else "plain"


def compiled_bases(cls: Any) -> list[type]:
    """The classes behind this one, ``object`` aside, that are not written in Python."""
    return [base for base in cls.__mro__[:-1] if not _is_python_class(base)]


def package_of(cls: type) -> str:
    """The top-level package that defines a class."""
    return str(getattr(cls, "__module__", "")).partition(".")[0]  # SWIG's types have no module


def walk(
    roots: Iterable[Any], in_code: bool = False, skip: Callable[[Any], bool] | None = None
) -> Iterator[Any]:
    """Every object that the roots reach, scalars aside, in a repeatable order.

    :param in_code: also go through the user's classes, and the globals that their functions name
    """
    seen: dict[int, Any] = {}
    stack = list(roots)[::-1]
    while stack:
        obj = stack.pop()
        if type(obj) not in _SCALARS and id(obj) not in seen:
            seen[id(obj)] = obj
            if skip is None or not skip(obj):
                yield obj
                stack += reversed(_code_of(obj) if in_code else parts(obj).values())


def parts(obj: Any) -> dict[Any, Any]:
    """What an object holds, by attribute name, key or index."""
    cls = type(obj)
    if cls is dict:
        return {} if is_class_table(obj) else obj
    kind = kind_of(cls)
    if kind == "array":
        return dict(enumerate(obj.flat)) if obj.dtype == object else {}
    if kind not in ("plain", "opaque"):
        return {}
    if isinstance(obj, gym.Space):
        _ = obj.np_random  # made on first use, from entropy that no copy would share
    found = attributes(obj)
    if isinstance(obj, dict):
        return found | dict(obj)
    if isinstance(obj, list | tuple | deque | set | frozenset):
        return found | dict(enumerate(obj))
    return found | _inner_parts(obj, kind)


def is_class_table(obj: Any) -> bool:
    """Whether this is the dict in which a ``VecEnvWrapper`` lists the members of its own class."""
    return type(obj) is dict and "__subclasshook__" in obj


def attributes(obj: Any) -> dict[str, Any]:
    """An object's own attributes, slots included, past any ``__getattr__``."""
    found = dict(object.__getattribute__(obj, "__dict__")) if type(obj).__dictoffset__ else {}
    return found | {name: getattr(obj, name) for name in slots_of(type(obj)) if hasattr(obj, name)}


@cached_by_class
def slots_of(cls: Any) -> tuple[str, ...]:
    """The attributes that instances hold outside ``__dict__``."""
    members = [item for base in cls.__mro__ if _is_python_class(base) for item in vars(base).items()]
    return tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))


def named_globals(function: types.FunctionType) -> list[Any]:
    """The globals that a function of the user's reads, and what it names inside the user's own modules."""
    if _is_library(function.__module__):
        return []
    read, names = _names_in(function.__code__)
    values = [function.__globals__.get(name) for name in read]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    return values + [vars(m).get(name) for m in modules if not _is_library(m.__name__) for name in names]


def _inner_parts(obj: Any, kind: Kind) -> dict[Any, Any]:
    match obj:
        case types.FunctionType():
            cells = dict(zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True))
            return cells | {"__defaults__": obj.__defaults__, "__kwdefaults__": obj.__kwdefaults__}
        case types.CellType():
            return dict.fromkeys(["cell_contents"], *contents) if (contents := gc.get_referents(obj)) else {}
        case types.MethodType():
            return {"__self__": obj.__self__, "__func__": obj.__func__}
        case functools.partial():
            return {"func": obj.func, "args": obj.args, "keywords": obj.keywords}
        case np.random.Generator():
            return {"bit_generator": obj.bit_generator}
        case property() | classmethod() | staticmethod():
            return {"function": getattr(obj, "fget", None) or getattr(obj, "__func__", None)}
    # Such as a suspended generator function's variables.
    return dict(enumerate(gc.get_referents(obj))) if kind == "opaque" else {}


def _code_of(obj: Any) -> list[Any]:
    if isinstance(obj, type):
        bases = [base for base in obj.__mro__ if not _is_library(base.__module__)]
        return [value for base in bases for _, value in sorted(vars(base).items())]
    # These two are for ``lambda agent, observation: env.action_space(agent).sample()`` and its like.
    if isinstance(obj, BaseAlgorithm):
        return [obj.action_space]
    if isinstance(obj, AECEnv | ParallelEnv):
        return [obj.action_space(agent) for agent in getattr(obj, "possible_agents", ())]
    named = named_globals(obj) if isinstance(obj, types.FunctionType) else []
    return [*parts(obj).values(), *named, type(obj)]


def _is_python_class(cls: type) -> bool:
    """Whether a class, its bases aside, is written in Python, so that all it adds to an instance is attributes."""
    return (
        cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
        # SWIG's classes pass the tests above.
        and not any(
            isinstance(member, _C_METHODS) and member.__objclass__ is cls for member in vars(cls).values()
        )
    )


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in LIBRARIES


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
    instructions = [instruction for each in codes for instruction in dis.get_instructions(each)]
    read = [instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"]
    return read, [name for each in codes for name in each.co_names]
