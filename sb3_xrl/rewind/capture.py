"""Copies of an environment as it really is.

``deepcopy`` and ``pickle`` obey ``EzPickle``, which builds another world from the constructor's arguments.
This pickler reads each object's own attributes instead, and refuses what it cannot see into.
"""

from __future__ import annotations

import copy
import functools
import io
import pickle
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random.bit_generator import ISeedSequence
from stable_baselines3.common.monitor import ResultsWriter

from sb3_xrl.presets import native_of
from sb3_xrl.rewind.graph import LOCKS, compiled_bases, kind_of, package_of
from sb3_xrl.rewind.surfaces import Handle, Picture, is_surface
from sb3_xrl.utils.wrappers import ENVIRONMENTS

_BY_VALUE = frozenset({str, int, float, bool, bytes, type(None), tuple, list, dict, set})
# A copy must not write to the user's files, and a weak reference would lead back to the original.
_NOT_SHARED = (*LOCKS, ResultsWriter, io.IOBase, weakref.ref, types.BuiltinFunctionType)
_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getattr__")


class _NoSeed(ISeedSequence):
    """For a generator whose state is about to be set. Seeding it from the system takes longer than a step."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.ones(n_words, dtype)


_NO_SEED, _STOCK_GENERATORS = _NoSeed(), (np.random.PCG64, np.random.MT19937)


class CannotCapture(Exception):
    """Part of the state is out of Python's sight."""


class Capture:
    """An object graph, frozen, from which any number of independent copies can be made.

    :param root: an environment, or an object that holds one
    :param trust_hooks: let objects other than environments pickle themselves. That copies some state held in
        C, though not always all of it, so it is for a copy that will be reset.
    :param share_surfaces: let the copies share one set of pygame surfaces (never the original's)
    :param links: objects that are not copied: a key for each one's ``id``, by which :meth:`restore` asks for
        its stand-in
    """

    def __init__(
        self,
        root: Any,
        *,
        trust_hooks: bool = False,
        share_surfaces: bool = False,
        links: Mapping[int, Any] | None = None,
    ) -> None:
        stream = io.BytesIO()
        pickler = _Pickler(stream, trust_hooks, share_surfaces, links or {})
        try:
            pickler.dump(root)
            for _, environment in pickler.environments:  # grows as wrappers reveal what they wrap
                pickler.dump(_without_window(object.__getstate__(environment)))
            pickler.dump(list(pickler.generators.values()))
        except Exception as error:  # an object's own hooks may raise anything
            raise CannotCapture(str(error)) from error
        self._data, self._table, self._links = stream.getvalue(), pickler.table, pickler.linked
        self._environments = [(index, type(environment)) for index, environment in pickler.environments]

    def restore(
        self, shells: dict[Any, Any] | None = None, resolve: Callable[[Any], Any] = lambda key: None
    ) -> tuple[Any, list[Any]]:
        """A new copy of the root, and the random generators in it.

        :param shells: the environment objects of a copy that is no longer needed, to be filled again. A method
            under ``lru_cache``, as PettingZoo advises for spaces, keeps every new environment object for ever.
        :param resolve: a function from a key of ``links`` to the stand-in
        """
        shells = {} if shells is None else shells
        table = list(self._table)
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


class _Unpickler(pickle.Unpickler):
    """A subclass, because only a subclass's ``persistent_load`` can be assigned in every Python version."""


class _Pickler(pickle.Pickler):
    """Sends what never changes to a table, which the copies share."""

    def __init__(
        self, stream: io.BytesIO, trust_hooks: bool, share_surfaces: bool, links: Mapping[int, Any]
    ) -> None:
        super().__init__(stream, protocol=5)
        self._trust_hooks, self._share_surfaces, self._links = trust_hooks, share_surfaces, links
        self.table: list[Any] = []
        self.linked: list[tuple[int, Any]] = []
        self.environments: list[tuple[int, Any]] = []
        self.generators: dict[int, Any] = {}
        self._indices: dict[int, int] = {}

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
            if compiled_bases(kind):
                raise TypeError(f"{kind.__name__} is not a plain Python class")
            self.environments.append((len(self.table), obj))
            return self._share(obj, None)
        is_shared = kind_of(kind) == "shared" and not isinstance(obj, _NOT_SHARED)
        if is_shared or isinstance(obj, np.dtype | Picture) or kind is object or _is_constant_function(obj):
            return self._share(obj, obj)
        if kind is np.ndarray and obj.base is None and not obj.flags.writeable:
            return self._share(obj, obj)
        if kind_of(kind) == "rng":
            self.generators[id(obj)] = obj
        return None

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind is np.ndarray and not obj.dtype.hasobject:
            return self._reduce_array(obj)
        if kind in _STOCK_GENERATORS:
            return kind, (self._constant(_NO_SEED),), obj.__getstate__()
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
        if kind in LOCKS or kind is ResultsWriter:
            return LOCKS.get(kind, Handle.get), () if kind in LOCKS else (Handle(),)
        if (native := native_of(kind)) is not None and native.blank is not None:
            return (
                object.__new__,
                (kind,),
                vars(obj) | copy.deepcopy(native.blank),
                None,
                None,
                _set_attributes,
            )
        if is_surface(obj):
            return (Picture.shared if self._share_surfaces else Picture.private), (Picture.of(obj),)
        if kind_of(kind) == "drawing" and package_of(kind) != "PIL":  # a picture can be an observation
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
    return _has_hooks(kind, _HOOKS) and kind.__new__ is object.__new__ and not compiled_bases(kind)


def _has_hooks(kind: Any, hooks: tuple[str, ...]) -> bool:
    return any(getattr(kind, hook, None) is not getattr(object, hook, None) for hook in hooks)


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
