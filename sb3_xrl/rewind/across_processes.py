"""An environment's state, to be written into the environment that the same script makes in another process.

Copies would not do: the script's own variables, and the functions that read them, would go on seeing the
originals. So whatever exists when training starts is stored as its place in a walk through the environment,
and is filled again where it stands. Only objects made since then are pickled.
"""

from __future__ import annotations

import functools
import io
import pickle
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.utils import EzPickle
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.rewind.capture import reduce_view
from sb3_xrl.rewind.compare import Path, fingerprint
from sb3_xrl.rewind.graph import kind_of
from sb3_xrl.rewind.in_place import (
    can_be_restored,
    restorable_objects,
    seed_episodes,
    undos_of,
    used_in_place,
)
from sb3_xrl.rewind.rng import kept_global_random_state
from sb3_xrl.rewind.source import rebuilt_fingerprint
from sb3_xrl.rewind.surfaces import Picture, is_surface
from sb3_xrl.utils.wrappers import layers

_IMMUTABLE = (tuple, frozenset, types.MethodType, functools.partial)
_STATISTICS = ("obs_rms", "ret_rms", "return_rms")
# These wrappers hold only what episodes gave them, and clocks.
_RECORDERS = (
    Monitor,
    wrappers.RecordEpisodeStatistics,
    wrappers.PassiveEnvChecker,
    wrappers.FrameStackObservation,
)
_VEC_RECORDS = ("buf_", "actions", "reset_infos")


class Anchors:
    """The objects of an environment at the start of training."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env
        reached = restorable_objects(env) if can_be_restored(env) else ()
        self._objects = [
            obj for obj in reached if kind_of(type(obj)) != "value" and not isinstance(obj, _IMMUTABLE)
        ]
        self._places = {id(item): place for place, item in enumerate(self._objects)}
        self._shape = [
            (type(item).__name__, item.shape if isinstance(item, np.ndarray) else None)
            for item in self._objects
        ]

    def dump(self) -> tuple[list[Any], bytes] | None:
        """The state as it is now; None if some of it would be missed."""
        if not (self._objects and can_be_restored(self._env)):
            return None
        try:
            undos = [undo for obj in self._objects for undo in undos_of(obj)]
            _Pickler(stream := io.BytesIO(), self._places).dump(undos)
            self._load(stream.getvalue())
        except Exception:  # an object's own hooks may raise anything
            return None
        return self._shape, stream.getvalue()

    def restore(self, state: tuple[list[Any], bytes] | None) -> bool:
        """Write a dump back, if it is of an environment that began as this one did; return whether it was."""
        if state is None or state[0] != self._shape:
            return False
        for undo in self._load(state[1]):
            undo()
        return True

    def _load(self, content: bytes) -> list[Callable[[], Any]]:
        return _Unpickler(io.BytesIO(content), self._objects).load()


def settings_of(env: VecEnv, is_seeded: bool) -> dict[Path, Any]:
    """A fingerprint of an environment that was just reset, the same whenever its script is run.

    :param is_seeded: whether that reset had a seed. If not, one with a seed is tried out and undone
    """
    if isinstance(base := env.unwrapped, SubprocVecEnv):
        specs = base.get_attr("spec", [0])
        found = fingerprint({"spec": specs[0] and {"id": specs[0].id, **specs[0].kwargs}}, _is_record)
    elif is_seeded:
        found = fingerprint(base, _is_record)
    elif can_be_restored(env):
        with kept_global_random_state(), used_in_place(env):
            seed_episodes(env, 0)
            env.reset()
            found = fingerprint(base, _is_record)
    else:
        found = {}
        if isinstance(base, DummyVecEnv):
            with suppress(ValueError):  # no other can be built
                found = rebuilt_fingerprint(base.envs[0], _is_record)
    return {tuple(map(str, path)): each for path, each in found.items()}


def _is_record(holder: Any, key: Any) -> bool:
    if isinstance(holder, _RECORDERS):
        return key != "env"
    if isinstance(holder, VecEnv):
        return key.startswith(_VEC_RECORDS)
    return key in (*_STATISTICS, "discounted_reward", "t_start")


def statistics_of(env: VecEnv) -> list[Any]:
    """The running statistics of ``VecNormalize`` and of Gymnasium's normalisers, also in other processes."""
    outer = [vars(layer)[name] for layer, name in _outer_statistics(env)]
    base = env.unwrapped  # SuperSuit's is no VecEnv
    names = [name for name in _STATISTICS if isinstance(base, VecEnv) and base.has_attr(name)]
    return [outer, {name: base.get_attr(name) for name in names}]


def restore_statistics(env: VecEnv, statistics: list[Any]) -> None:
    """Put back what :func:`statistics_of` gave."""
    outer, inner = statistics
    for (layer, name), saved in zip(_outer_statistics(env), outer, strict=True):
        live = vars(layer)[name]  # filled in place, as an RDDQN shares it
        (live if isinstance(live, dict) else vars(live)).update(
            saved if isinstance(saved, dict) else vars(saved)
        )
    for name, lanes in inner.items():
        for lane, saved in enumerate(lanes):
            env.unwrapped.env_method("set_wrapper_attr", name, saved, indices=lane)


def _outer_statistics(env: VecEnv) -> list[tuple[Any, str]]:
    wrappers = [layer for layer in layers(env) if isinstance(layer, VecEnv)]
    return [(layer, name) for layer in wrappers for name in _STATISTICS if vars(layer).get(name) is not None]


class _Pickler(pickle.Pickler):
    """Unlike cloudpickle, it stores the script's classes by name, so that they stay the script's own."""

    def __init__(self, stream: io.BytesIO, places: dict[int, int]) -> None:
        super().__init__(stream, protocol=5)
        self._places = places

    def persistent_id(self, obj: Any) -> int | None:
        return self._places.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, EzPickle):
            raise pickle.PicklingError("EzPickle would build another world")
        if is_surface(obj):
            return Picture.private, (Picture.of(obj),)
        return (type(obj) is np.ndarray and reduce_view(obj)) or NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(stream)
        self._objects = objects

    def persistent_load(self, place: int) -> Any:
        return self._objects[place]
