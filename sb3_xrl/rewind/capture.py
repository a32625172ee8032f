"""Copies of an environment as it really is.

``deepcopy`` and ``pickle`` obey ``EzPickle``, which builds another world from the constructor's arguments.
This pickler reads each object's own attributes instead, and refuses what it cannot see into.
"""

from __future__ import annotations

import functools
import io
import logging
import pickle
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.utils import EzPickle
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.rewind.in_place import is_python_class
from sb3_xrl.rewind.surfaces import Handle, Picture, is_handle, is_surface

ENVIRONMENTS = (AECEnv, ParallelEnv, gym.Env)
_BY_VALUE = frozenset({str, int, float, bool, bytes, type(None), tuple, list, dict, set})
_CONSTANTS = (type, types.ModuleType, np.dtype, logging.Logger, th.nn.Module, BaseAlgorithm, Picture)
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getattr__")


class CannotCapture(Exception):
    """Part of the state is out of Python's sight."""


class Capture:
    """An object graph, frozen, from which any number of independent copies can be made.

    :param root: an environment, or an object that holds one
    :param trust_hooks: let objects other than environments pickle themselves. That copies some state held in
        C, though not always all of it, so it is for a copy that will be reset.
    :param share_surfaces: let the copies share one set of pygame surfaces (never the original's)
    :param leave_out: an object that is not copied; :meth:`restore` is given its stand-in
    :param links: more such objects: a key for each one's ``id``, by which :meth:`restore` asks for a stand-in
    :param collect: types whose copies :meth:`restore` lists
    """

    def __init__(
        self,
        root: Any,
        *,
        trust_hooks: bool = False,
        share_surfaces: bool = False,
        leave_out: Any = None,
        links: Mapping[int, Any] | None = None,
        collect: tuple[type, ...] = (),
    ) -> None:
        stream = io.BytesIO()
        pickler = _Pickler(stream, trust_hooks, share_surfaces, leave_out, links or {}, collect)
        try:
            pickler.dump(root)
            for _, environment in pickler.environments:  # grows as wrappers reveal what they wrap
                pickler.dump(_without_window(object.__getstate__(environment)))
            pickler.dump(list(pickler.collected.values()))
        except Exception as error:  # an object's own hooks may raise anything
            raise CannotCapture(str(error)) from error
        self._data, self._table, self._links = stream.getvalue(), pickler.table, pickler.linked
        self._environments = [(index, type(environment)) for index, environment in pickler.environments]

    @property
    def has_links(self) -> bool:
        """Whether the root holds any of the objects in ``links``."""
        return bool(self._links)

    def restore(
        self, shells: dict[Any, Any] | None = None, stand_in: Any = None, resolve: Any = None
    ) -> tuple[Any, list[Any]]:
        """A new copy of the root, and its objects of the collected types.

        :param shells: the environment objects of a copy that is no longer needed, to be filled again. A method
            under ``lru_cache``, as PettingZoo advises for spaces, keeps every new environment object for ever.
        :param resolve: a function from a key of ``links`` to the stand-in
        """
        shells = {} if shells is None else shells
        table = [stand_in, *self._table[1:]]
        for index, key in self._links:
            table[index] = resolve(key)
        for place, (index, kind) in enumerate(self._environments):
            if (place, kind) not in shells:
                shells[place, kind] = object.__new__(kind)
            table[index] = shells[place, kind]
        unpickler = _Unpickler(io.BytesIO(self._data))
        unpickler.persistent_load = table.__getitem__  # type: ignore[method-assign]
        root = unpickler.load()
        for index, _ in self._environments:
            vars(table[index]).clear()
            _set_attributes(table[index], unpickler.load())
        return root, unpickler.load()


def environment_maker(env: Any) -> Callable[[], Any]:
    """A function that makes new environments: ``env`` if it is one, else copies of ``env`` as it is now."""
    if not isinstance(env, ENVIRONMENTS):
        return env
    core = env.unwrapped
    try:
        try:
            return Copier(Capture(env, trust_hooks=True))
        except CannotCapture:
            if not isinstance(core, EzPickle):
                raise
        make_core = functools.partial(type(core), *core._ezpickle_args, **core._ezpickle_kwargs)
        return Copier(Capture(env, trust_hooks=True, leave_out=core), make_core)
    except CannotCapture as error:
        raise ValueError(
            f"{env} cannot be copied ({error}). Pass a function that makes it, as in lambda: MyEnv(...)."
        ) from error


class Copier:
    """Makes copies of a captured environment, around a newly built core if that had to be left out."""

    def __init__(self, capture: Capture, make_core: Callable[[], Any] | None = None) -> None:
        self._capture, self._make_core = capture, make_core

    @property
    def rebuilds(self) -> bool:
        """Whether the core is built anew, and so lacks what was assigned after its constructor."""
        return self._make_core is not None

    def __call__(self, shells: dict[Any, Any] | None = None) -> Any:
        return self._capture.restore(shells, self._make_core() if self._make_core else None)[0]


class _Unpickler(pickle.Unpickler):
    """A subclass, because only a subclass's ``persistent_load`` can be assigned in every Python version."""


class _Pickler(pickle.Pickler):
    """Sends what never changes to a table, which the copies share."""

    def __init__(
        self,
        stream: io.BytesIO,
        trust_hooks: bool,
        share_surfaces: bool,
        leave_out: Any,
        links: Mapping[int, Any],
        collect: tuple,
    ) -> None:
        super().__init__(stream, protocol=5)
        self._trust_hooks, self._share_surfaces, self._collect = trust_hooks, share_surfaces, collect
        self._links = links
        self.table: list[Any] = [None]
        self.linked: list[tuple[int, Any]] = []
        self.environments: list[tuple[int, Any]] = []
        self.collected: dict[int, Any] = {}
        self._indices = {} if leave_out is None else {id(leave_out): 0}

    def persistent_id(self, obj: Any) -> int | None:
        kind = type(obj)
        if kind in _BY_VALUE:
            return None
        if id(obj) in self._indices:
            return self._indices[id(obj)]
        if id(obj) in self._links:
            self.linked.append((len(self.table), self._links[id(obj)]))
            return self._share(obj, None)
        if isinstance(obj, ENVIRONMENTS):
            if not _is_pure_python(kind):
                raise TypeError(f"{kind.__name__} is not a plain Python class")
            self.environments.append((len(self.table), obj))
            return self._share(obj, None)
        if isinstance(obj, _CONSTANTS) or kind is object or _is_constant_function(obj):
            return self._share(obj, obj)
        if kind is np.ndarray and obj.base is None and not obj.flags.writeable:
            return self._share(obj, obj)
        if isinstance(obj, self._collect):
            self.collected[id(obj)] = obj
        return None

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind is np.ndarray and not obj.dtype.hasobject:
            return self._reduce_array(obj)
        if kind is types.FunctionType:
            attributes = {name: getattr(obj, name) for name in ("__defaults__", "__kwdefaults__", "__dict__")}
            return (
                _make_function,
                (self._constant(_bare(obj)), obj.__closure__),
                attributes,
                None,
                None,
                _assign,
            )
        if kind is types.CellType:
            return types.CellType, (), {"cell_contents": obj.cell_contents}, None, None, _assign
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if is_surface(obj):
            return (Picture.shared if self._share_surfaces else Picture.private), (Picture.of(obj),)
        if is_handle(obj):
            return Handle.get, (self._constant(Handle(obj)),)
        if isinstance(obj, gym.Space):
            # A space makes its generator on first use, from entropy that no copy would share.
            _ = obj.np_random
            for bound in vars(obj).values():
                if type(bound) is np.ndarray:
                    self._constant(bound)
        elif self._trust_hooks and _has_hooks(kind, _HOOKS[:-1]):
            return NotImplemented
        if _hides_attributes(kind):
            return object.__new__, (kind,), object.__getstate__(obj), None, None, _set_attributes
        return NotImplemented

    def _reduce_array(self, array: np.ndarray) -> Any:
        return reduce_view(array) or (np.array, (self._constant(np.array(array)),))

    def _constant(self, obj: Any) -> Any:
        if id(obj) not in self._indices:
            self._share(obj, obj)
        return obj

    def _share(self, obj: Any, entry: Any) -> int:
        self._indices[id(obj)] = len(self.table)
        self.table.append(entry)
        return len(self.table) - 1


def reduce_view(array: np.ndarray) -> tuple[Any, ...] | None:
    """How to pickle a view as a view, so that writes through it still reach its base; None for any other array."""
    base = array.base
    if type(base) is not np.ndarray or not base.flags.c_contiguous or not array.size or array.dtype.hasobject:
        return None
    return np.ndarray, (array.shape, array.dtype, base, array.ctypes.data - base.ctypes.data, array.strides)


@functools.lru_cache(maxsize=1024)
def _hides_attributes(kind: Any) -> bool:
    """Whether all the state of such an object is in its attributes, and a hook could keep pickle from them."""
    return _has_hooks(kind, _HOOKS) and kind.__new__ is object.__new__ and _is_pure_python(kind)


def _has_hooks(kind: Any, hooks: tuple[str, ...]) -> bool:
    return any(getattr(kind, hook, None) is not getattr(object, hook, None) for hook in hooks)


def _is_pure_python(kind: Any) -> bool:
    return not compiled_bases(kind)


def compiled_bases(kind: Any) -> list[type]:
    """The classes behind this one, ``object`` aside, that are not written in Python."""
    return [base for base in kind.__mro__[:-1] if not is_python_class(base)]


def _is_constant_function(obj: Any) -> bool:
    """Lambdas and local functions are not: they may hold parts of the environment."""
    return type(obj) is types.FunctionType and "<" not in obj.__qualname__


def _bare(function: types.FunctionType) -> types.FunctionType:
    """The function's code and globals, without what it has closed over."""
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    return types.FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)


def _make_function(bare: types.FunctionType, cells: Any) -> types.FunctionType:
    return types.FunctionType(bare.__code__, bare.__globals__, bare.__name__, None, cells)


def _assign(obj: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(obj, name, value)


def _set_attributes(obj: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(obj).update(attributes)
    _assign(obj, slots)


def _without_window(state: Any) -> Any:
    if isinstance(state, dict) and state.get("render_mode") == "human":
        return {**state, "render_mode": "rgb_array"}
    return state
