"""Run the user's environment and hand it back as it was.

The environment itself runs, and its objects are written back in place afterwards. Unlike a copy, that serves any
VecEnv, and a function that names the environment through a global variable.
"""

from __future__ import annotations

import copy
import functools
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch as th
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from sb3_xrl.presets import native_of
from sb3_xrl.rewind import rng
from sb3_xrl.rewind.graph import attributes, is_class_table, kind_of, package_of, slots_of, walk
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.utils.wrappers import layers

Undo = Callable[[], Any]
_SPARED = (VecEnvWrapper, DummyVecEnv, Monitor, EpisodicLifeEnv, NormalizeObservation)


@contextmanager
def used_in_place(venv: VecEnv) -> Iterator[Callable[[], None]]:
    """Undo whatever the block does to a VecEnv; yield a function that does so at once.

    State that Python cannot write back, such as Box2D's, is left alone: new environments stand in for the user's.
    Where none can be made, the user's are simply used, and only their monitors and statistics are spared.
    """
    base: Any = venv.unwrapped
    sources: list[EnvSource] = []
    if can_be_restored(venv):
        undos = [undo for obj in restorable_objects(venv) for undo in undos_of(obj)]
    else:
        spared = [part for part in layers(venv) if isinstance(part, _SPARED)]
        shallow = [
            each
            for part in spared
            for each in (vars(part), *vars(part).values())
            if type(each) in (dict, list)
        ]
        undos = [functools.partial(_refill, each, copy.copy(each)) for each in shallow]
        sources = stand_in_sources(venv)

    def undo() -> None:
        for each in undos:
            each()

    def restart() -> None:
        undo()
        if sources:
            base.envs = [source.new() for source in sources]
        for part in layers(venv):
            if isinstance(part, Monitor | VecMonitor):
                part.results_writer = None
            if isinstance(part, Monitor):
                part.allow_early_resets = True

    with ExitStack() as stack:
        stack.callback(undo)
        if isinstance(base, SubprocVecEnv):
            stack.enter_context(_workers_spared(base))
        restart()
        yield restart


def seed_episodes(venv: VecEnv, seed: int) -> None:
    """Make the next reset start environment ``i`` from ``seed + i``, whatever it draws from."""
    rng.seed_global_generators(seed)
    base = venv.unwrapped
    if isinstance(base, VecEnv):
        venv.seed(seed)
    else:  # SuperSuit's adapter passes no seed on, but its environments go on from one that they were given
        base.reset(seed=seed)


def can_be_restored(env: Any) -> bool:
    """Whether Python can write back all of its state. What only a closure holds may be anything of the user's."""
    return not any(map(_is_out_of_sight, walk([env], skip=lambda obj: isinstance(obj, types.FunctionType))))


def stand_in_sources(venv: VecEnv) -> list[EnvSource]:
    """Where to get environments like those of a VecEnv; none if they cannot be had."""
    with suppress(ValueError):
        if isinstance(base := venv.unwrapped, DummyVecEnv):
            return [EnvSource.of(env) for env in base.envs]
    return []


def restorable_objects(env: Any) -> Iterator[Any]:
    """The objects that hold an environment's state."""
    return walk([env], skip=_is_out_of_sight)


def undos_of(obj: Any) -> list[Undo]:
    """The functions that put one object back as it is now. They can be pickled."""
    match kind_of(type(obj)):
        case "array" if isinstance(obj, th.Tensor):
            return [functools.partial(_set_tensor, obj, obj.detach().clone())]
        case "array" if obj.flags.writeable:
            return [functools.partial(np.copyto, obj, obj.copy())]
        case "rng":
            return [functools.partial(rng.set_state, obj, rng.get_state(obj))]
        case "table":
            return [functools.partial(_set_table, obj, obj.copy())]
        case "native":
            return [functools.partial(_set_native, obj, native_of(type(obj)).save(obj))]  # type: ignore[union-attr]
        case "opaque":  # pygame's rectangles and vectors
            return [functools.partial(obj.update, obj.copy())]
        case "plain" if isinstance(obj, types.CellType):
            with suppress(ValueError):  # it is empty
                return [functools.partial(setattr, obj, "cell_contents", obj.cell_contents)]
        case "plain":
            has_attributes = type(obj).__dictoffset__ or slots_of(type(obj))
            undos: list[Undo] = (
                [functools.partial(_set_attributes, obj, attributes(obj))] if has_attributes else []
            )
            if isinstance(obj, dict | list | deque | set | bytearray) and not is_class_table(obj):
                undos.append(
                    functools.partial(_refill, obj, dict(obj) if isinstance(obj, dict) else list(obj))
                )
            return undos
    return []


def _is_out_of_sight(obj: Any) -> bool:
    cls = type(obj)
    if (native := native_of(cls)) is not None:
        return not native.is_whole(obj)
    is_geometry = package_of(cls) == "pygame" and cls.__name__.startswith(("Rect", "FRect", "Vector"))
    return isinstance(obj, SubprocVecEnv) or (kind_of(cls) in ("physics", "opaque") and not is_geometry)


@contextmanager
def _workers_spared(venv: SubprocVecEnv) -> Iterator[None]:
    """Keep the statistics in other processes, and let a ``Monitor`` there be reset now and once after the block."""
    names = ("obs_rms", "update_running_mean") if any(venv.env_is_wrapped(NormalizeObservation)) else ()
    later = [(lane, name, value) for name in names for lane, value in enumerate(venv.get_attr(name))]
    allowed = venv.get_attr("allow_early_resets") if venv.has_attr("allow_early_resets") else []
    for lane in (lane for lane, allows in enumerate(allowed) if not allows):
        venv.env_method("set_wrapper_attr", "allow_early_resets", True, indices=lane)
        later += [(lane, "allow_early_resets", False), (lane, "needs_reset", True)]
    try:
        yield
    finally:
        with suppress(EOFError, ConnectionError):  # a dead worker is reported where it was met
            for lane, name, value in later:
                venv.env_method("set_wrapper_attr", name, value, indices=lane)


def _set_attributes(obj: Any, saved: dict[str, Any]) -> None:
    slots = slots_of(type(obj))
    if type(obj).__dictoffset__:
        _refill(object.__getattribute__(obj, "__dict__"), {k: v for k, v in saved.items() if k not in slots})
    for name in saved.keys() & slots:
        object.__setattr__(obj, name, saved[name])


def _set_tensor(tensor: th.Tensor, values: th.Tensor) -> None:
    tensor.detach().copy_(values)


def _set_table(table: Any, saved: Any) -> None:
    if not table.equals(saved):
        _refill(vars(table), vars(saved.copy()))


def _set_native(obj: Any, saved: Any) -> None:
    native_of(type(obj)).load(obj, saved)  # type: ignore[union-attr]


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)
