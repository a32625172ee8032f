"""Run the user's environment and hand it back as it was.

Each wrapper, and the environment, keeps its identity and works on a copy of its attributes. A deep copy of
the whole would not do: ``EzPickle`` rebuilds another world from constructor arguments, and a function that
closes over the environment would go on reading the original.
"""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import torch as th
from gymnasium.utils import EzPickle
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor

_SHARED = (type, types.FunctionType, types.ModuleType, io.IOBase, ResultsWriter, BaseAlgorithm, th.nn.Module)
_DRAWING_HANDLES = {"Surface", "Clock", "Font"}


def layers(env: gym.Env | VecEnv) -> list[Any]:
    """The environment and all inside it that lives in this process, outermost first."""
    if isinstance(env, VecEnvWrapper):
        return [env, *layers(env.venv)]
    if isinstance(env, DummyVecEnv):
        return [env, *(layer for inner in env.envs for layer in layers(inner))]
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


@contextmanager
def borrowed(env: gym.Env | VecEnv) -> Iterator[Callable[[], None]]:
    """Undo whatever the block does to ``env``; yield a function that does so at once.

    State outside Python (an emulator, a socket, another process) cannot be undone: such an environment is
    simply used, and only SB3's monitors and vector wrappers are spared.
    """
    parts = layers(env)
    fresh_attributes: Callable[[], list[dict[str, Any]]]
    try:
        fresh_attributes = _Snapshot(parts).restore
        fresh_attributes()
    except Exception:  # objects refuse pickling with errors of any type
        parts = [part for part in parts if isinstance(part, VecEnvWrapper | DummyVecEnv | Monitor)]

        def fresh_attributes() -> list[dict[str, Any]]:
            return [{k: list(v) if type(v) is list else v for k, v in old.items()} for old in originals]

    originals = [vars(part) for part in parts]

    def rewind() -> None:
        for part, attributes in zip(parts, fresh_attributes(), strict=True):
            part.__dict__ = attributes
            if isinstance(part, Monitor | VecMonitor):
                part.results_writer = None

    try:
        rewind()
        yield rewind
    finally:
        for part, original in zip(parts, originals, strict=True):
            part.__dict__ = original


class _Snapshot(pickle.Pickler):
    """The attributes of some objects, pickled with code, models, handles and those objects kept by reference."""

    def __init__(self, parts: list[Any]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        member_tables = [part.class_attributes for part in parts if isinstance(part, VecEnvWrapper)]
        self._shared = {id(shared): shared for shared in parts + member_tables}
        self._shared_types: dict[type, bool] = {}
        self.dump([vars(part) for part in parts])

    def persistent_id(self, obj: Any) -> int | None:
        if id(obj) not in self._shared:
            kind = type(obj)
            if kind not in self._shared_types:
                self._shared_types[kind] = _is_shared(kind)
            if not self._shared_types[kind]:
                return None
            self._shared[id(obj)] = obj
        return id(obj)

    def restore(self) -> list[dict[str, Any]]:
        shared = self._shared

        class Reader(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                return shared[key]

        return Reader(io.BytesIO(self._file.getvalue())).load()


def _is_shared(kind: type) -> bool:
    if issubclass(kind, _SHARED) or any(
        base.__module__.startswith("pygame") and base.__name__ in _DRAWING_HANDLES for base in kind.__mro__
    ):
        return True
    # A copy of an object with a finaliser would close the original's resource.
    if hasattr(kind, "__del__") or issubclass(kind, EzPickle):
        raise pickle.PicklingError(f"{kind.__name__} cannot be copied faithfully")
    return False
