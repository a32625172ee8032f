"""Run the user's environment and hand it back as it was.

The environment itself runs, and its objects are written back in place afterwards. A copy would not do:
``EzPickle`` rebuilds another world from constructor arguments, and a function that refers to a part of the
environment would go on reading the original.
"""

from __future__ import annotations

import copy
import datetime
import enum
import functools
import io
import logging
import numbers
import pathlib
import random
import re
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from sb3_xrl.rewind.surfaces import is_drawing_class

CONSTANTS = (type(None), str, bytes, range, slice, numbers.Number, enum.Enum, np.generic, np.dtype)
# What an episode does not change, or what is not the environment's own state.
_LEFT_ALONE = (
    *(*CONSTANTS, np.memmap, np.ufunc),
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, re.Pattern, pathlib.PurePath),
    *(datetime.date, datetime.timedelta, weakref.ref, type(threading.Lock()), type(threading.RLock())),
    *(io.IOBase, logging.Logger, ResultsWriter, BaseAlgorithm, th.nn.Module, th.device, th.dtype),
)
_ATOMS = frozenset({type(None), bool, int, float, str})
_SPARED = (VecEnvWrapper, DummyVecEnv, Monitor, EpisodicLifeEnv, NormalizeObservation)
_DATA_PACKAGES = ("pandas", "polars", "pyarrow", "scipy", "matplotlib", "PIL")
_CONTAINERS = (dict, list, deque, set, bytearray, tuple, frozenset, types.SimpleNamespace, object)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # CPython's type flags
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


def layers(env: gym.Env | VecEnv) -> list[Any]:
    """The environment and all inside it that lives in this process, outermost first."""
    if isinstance(env, VecEnvWrapper):
        return [env, *layers(env.venv)]
    if isinstance(env, DummyVecEnv):
        return [env, *(layer for inner in env.envs for layer in layers(inner))]
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


@contextmanager
def used_in_place(env: gym.Env | VecEnv) -> Iterator[Callable[[], None]]:
    """Undo whatever the block does to ``env``; yield a function that does so at once.

    State outside Python (an emulator, a socket, another process) cannot be undone, and undoing only the rest
    could leave it inconsistent. Such an environment is simply used, and only its monitors and statistics are spared.
    """
    parts = layers(env)
    try:
        undos = [undo for _, own in walk(parts) for undo in own]
    except OutOfSight:
        spared = [p for p in parts if isinstance(p, _SPARED)]
        shallow = [
            each
            for part in spared
            for each in (vars(part), *vars(part).values())
            if type(each) in (dict, list)
        ]
        undos = [functools.partial(_refill, each, copy.copy(each)) for each in shallow]

    def undo() -> None:
        for each in undos:
            each()

    def rewind() -> None:
        undo()
        for part in parts:
            if isinstance(part, Monitor | VecMonitor):
                part.results_writer = None
            if isinstance(part, Monitor):
                part.allow_early_resets = True

    try:
        rewind()
        with _early_resets_in_workers(parts[-1]):
            yield rewind
    finally:
        undo()


@contextmanager
def _early_resets_in_workers(venv: Any) -> Iterator[None]:
    """Let a ``Monitor`` in another process be reset in mid-episode, in the block and once after it."""
    strict = []
    if isinstance(venv, SubprocVecEnv) and venv.has_attr("allow_early_resets"):
        strict = [lane for lane, allows in enumerate(venv.get_attr("allow_early_resets")) if not allows]
    if strict:
        venv.env_method("set_wrapper_attr", "allow_early_resets", True, indices=strict)
    try:
        yield
    finally:
        if strict:
            with suppress(EOFError, ConnectionError):  # a dead worker is reported where it was met
                venv.env_method("set_wrapper_attr", "allow_early_resets", False, indices=strict)
                venv.env_method("set_wrapper_attr", "needs_reset", True, indices=strict)


class OutOfSight(Exception):
    """An object holds state that Python cannot write back."""


def walk(roots: list[Any]) -> Iterator[tuple[Any, list[Callable[[], Any]]]]:
    """Each object within reach, with the functions that put it back as it is now. Those can be pickled."""
    tables = {id(root.class_attributes) for root in roots if isinstance(root, VecEnvWrapper)}
    seen, waiting = {}, list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and type(item) not in _ATOMS:
            seen[id(item)] = item
            undos: list[Callable[[], Any]] = []
            if id(item) not in tables and not _is_left_alone(type(item)):  # type: ignore[arg-type]
                waiting.extend(_remember(item, undos.append))
            yield item, undos


def _remember(item: Any, keep: Callable[[Callable[[], Any]], None]) -> Iterable[Any]:
    """Keep what undoes changes to this one object, and return the objects that it refers to."""
    match item:
        case SubprocVecEnv():
            raise OutOfSight
        case np.ndarray():
            if item.flags.writeable:
                keep(functools.partial(np.copyto, item, item.copy()))
            return item.flat if item.dtype == object else ()
        case th.Tensor():
            keep(functools.partial(_set_tensor, item, item.detach().clone()))
        case np.random.Generator():
            keep(functools.partial(_set_generator, item, item.bit_generator.state))
        case np.random.RandomState() | th.Generator():
            keep(functools.partial(item.set_state, item.get_state()))  # type: ignore[arg-type]
        case random.Random():
            keep(functools.partial(item.setstate, item.getstate()))
        case _ if package_of(type(item)) == "pygame" and type(item).__name__.startswith(
            ("Rect", "FRect", "Vector")
        ):
            keep(functools.partial(item.update, item.copy()))
        case types.MethodType():
            return [item.__self__]
        case functools.partial():
            return [item.func, *item.args, *item.keywords.values()]
        case _:
            return _remember_contents(item, keep)
    return ()


def _remember_contents(item: Any, keep: Callable[[Callable[[], Any]], None]) -> Iterator[Any]:
    for name in _slots(type(item)):  # type: ignore[arg-type]
        if hasattr(item, name):
            keep(functools.partial(object.__setattr__, item, name, getattr(item, name)))
            yield getattr(item, name)
    if type(item).__dictoffset__:
        yield vars(item)
    if isinstance(item, dict | list | deque | set | bytearray):
        keep(functools.partial(_refill, item, dict(item) if isinstance(item, dict) else list(item)))
    if isinstance(item, dict):
        yield from item.values()
    if isinstance(item, dict | list | deque | set | tuple | frozenset):
        yield from item


def is_python_class(kind: type) -> bool:
    """Whether a class, its bases aside, is written in Python, so that all it adds to an instance is attributes."""
    return (
        kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
        # SWIG's classes pass the tests above.
        and not any(
            isinstance(member, _C_METHODS) and member.__objclass__ is kind for member in vars(kind).values()
        )
    )


def package_of(kind: type) -> str:
    """The top-level package that defines a class."""
    return str(getattr(kind, "__module__", "")).partition(".")[0]  # SWIG's types have no module


def _set_tensor(tensor: th.Tensor, values: th.Tensor) -> None:
    tensor.detach().copy_(values)


def _set_generator(generator: np.random.Generator, state: Any) -> None:
    generator.bit_generator.state = state


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


@functools.lru_cache(maxsize=1_024)
def _is_left_alone(kind: type) -> bool:
    return issubclass(kind, _LEFT_ALONE) or any(
        package_of(base) in _DATA_PACKAGES or is_drawing_class(base) for base in kind.__mro__
    )


@functools.lru_cache(maxsize=1_024)
def _slots(kind: type) -> tuple[str, ...]:
    """The attributes that instances hold outside ``__dict__``; raises if they hold more than attributes."""
    names = []
    for base in kind.__mro__:
        if base in _CONTAINERS or package_of(base) in ("collections", "typing", "abc"):
            continue
        # A finaliser is the mark of an object that owns an outside resource. VectorEnv's only calls close().
        if not is_python_class(base) or ("__del__" in vars(base) and base is not gym.vector.VectorEnv):
            raise OutOfSight(kind)
        names += [
            name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType)
        ]
    return tuple(names)
