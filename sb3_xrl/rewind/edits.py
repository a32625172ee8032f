"""Settings that the user changes on the live environment, carried over to the scratch ones."""

from __future__ import annotations

import copy
import functools
import numbers
import operator
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.rewind.capture import CannotCapture, Capture, Copier
from sb3_xrl.rewind.in_place import package_of
from sb3_xrl.rewind.record import is_same
from sb3_xrl.rewind.rng import GENERATORS, OPAQUE, named_globals, walk
from sb3_xrl.rewind.surfaces import is_drawing_class

Path = tuple[Any, ...]
# What is looked at before and after each live step is bounded. Larger data is looked at between episodes.
_MOST_PLACES, _LONGEST_PLACE, _LONGEST_CONTAINER, _LARGEST_ARRAY = 512, 256, 10_000, 2**22
_DATA = (numbers.Number, str, np.generic, np.ndarray, list, tuple, set, dict, type(None))
_DRAWING = {"pyglet", "matplotlib", "tkinter"}
_NO_SETTINGS = (type, types.FunctionType, gym.Space, BaseAlgorithm, *GENERATORS, *OPAQUE)


class Change(NamedTuple):
    """:param kind: "assign", "delete", or "write" for new contents in the same array, list or set"""

    path: Path
    kind: str
    value: Any = None


class Edits:
    """Finds what was changed between the wrapper's own calls, which tells a setting from an episode's traces."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._made: dict[Any, tuple[list[tuple[Path, str]], Capture]] = {}
        self._faults: dict[Path, str] = {}
        # Large data that changed while an episode ran. Whether by an edit or by a step is not known.
        self._doubtful: set[Path] = set()
        self._has_stepped = False
        self._since_reset: set[Path] = set()
        # Arrays, sets and long containers: the path, the data, and its mark.
        self._small: list[tuple[Path, Any, Any]] = []
        self._large: list[tuple[Path, Any, Any]] = []
        self._survey()

    def apply_to(self, make: Callable[..., Any]) -> Callable[..., Any]:
        """A maker of environments that have all the changes so far."""
        self._collect(with_large=True)
        if faults := [*self._faults.values(), *self._functions_that_name_it()]:
            raise ValueError(
                f"{faults[0]}, so rollouts would lack it. Make that change inside a function that makes the "
                "environment, and pass the function to a new ShapleyExplainer."
            )
        return Edited(make, list(self._made.values())) if self._made else make

    @property
    def are_any(self) -> bool:
        return bool(self._made or self._doubtful)

    def refuse_doubt(self) -> None:
        """Raise if large data may have been edited, as new episodes would lack that."""
        if self._doubtful:
            names = sorted(".".join(map(str, path)) for path in self._doubtful)
            raise ValueError(
                f"The environment's {names} changed during a live episode, and is too large to tell an edit from "
                "a step's work. Explain new episodes with a ShapleyExplainer that has not been stepped."
            )

    def hold_in(self, scratch: Any, with_doubtful: bool) -> bool:
        """Whether a copy that followed the live episode has what was changed during it. Its reset may undo that."""
        paths = self._since_reset | self._doubtful if with_doubtful else self._since_reset
        return all(_agree(_find(self._env, path), _find(scratch, path)) for path in paths)

    def _functions_that_name_it(self) -> Iterator[str]:
        """A closure is copied with the environment, but a global variable goes on naming the live one."""
        core = self._env.unwrapped
        for _, _, place in self._places:
            for key, value in _items(place):
                named = named_globals(value) if type(value) is types.FunctionType else []
                if named and any(part is core for part in walk(named, in_code=True)):
                    yield f"The environment's {key!r} reaches the live environment through a global variable"

    def compare(self, rebuilt: Any) -> None:
        """Note the data and functions of the environment, for one that is built again from its arguments."""
        others = {path: place for path, _, place in _places(rebuilt)}
        for path, _, place in self._places:
            built = dict(_items(others.get(path, {})))
            for key, value in _items(place) if path in others and not isinstance(place, tuple) else ():
                if isinstance(value, (*_DATA, types.FunctionType)) and _differ(value, built.get(key)):
                    with suppress(CannotCapture):  # the constructor's own work, such as a list of bodies
                        self._note([Change((*path, key), "assign", value)])

    @contextmanager
    def ignoring(self, is_reset: bool = False) -> Iterator[None]:
        """What changes inside the block is the environment's own doing."""
        self._collect(with_large=is_reset)
        try:
            yield
        finally:
            if is_reset:
                self._since_reset.clear()
                self._has_stepped = False
                self._survey()
            else:
                self._has_stepped = True
                self._copy_places()
                self._small = _marked_again(self._small)

    def _collect(self, with_large: bool) -> None:
        changes = []
        for (path, _, place), before in zip(self._places, self._before, strict=True):
            if len(place) == len(before) and all(map(operator.is_, _values(place), _values(before))):
                continue
            if isinstance(place, list):
                changes.append(Change(path, "write", place))
            else:
                new = [key for key in place if key not in before or place[key] is not before[key]]
                changes += [Change((*path, key), "assign", place[key]) for key in new]
                changes += [Change((*path, key), "delete") for key in before if key not in place]
        changes += [Change(path, "write", data) for path, data, mark in self._small if _mark(data) != mark]
        for path, data, mark in self._large if with_large else ():
            if _mark(data) != mark:
                if self._has_stepped:
                    self._doubtful.add(path)
                else:
                    changes.append(Change(path, "write", data))
        if with_large and self._has_stepped:
            self._large = _marked_again(self._large)
            self._has_stepped = False
        if not changes:
            return
        self._keep(changes)
        large = self._large
        self._survey()
        if not with_large:  # those were not compared, so their older marks still count
            older = {id(data): mark for _, data, mark in large}
            self._large = [(path, data, older.get(id(data), mark)) for path, data, mark in self._large]

    def _keep(self, changes: list[Change]) -> None:
        """Note the changes, or for one that cannot be copied, why."""
        # What render() opened stays with its owner.
        changes = [change for change in changes if not self._is_for_drawing(change.value)]
        self._since_reset |= {change.path for change in changes}
        for change in changes:
            self._faults.pop(change.path, None)
            try:
                Capture(change.value, trust_hooks=True, links=self._paths)
            except CannotCapture as fault:
                name = [".".join(map(str, change.path))]
                self._faults[change.path] = (
                    f"What was assigned to the environment's {name} cannot be copied ({fault})"
                )
        if copyable := [change for change in changes if change.path not in self._faults]:
            self._note(copyable)

    def _note(self, changes: list[Change]) -> None:
        capture = Capture([change.value for change in changes], trust_hooks=True, links=self._paths)
        targets = [(change.path, change.kind) for change in changes]
        # They are applied in order. One that names parts of the environment may need all the earlier ones.
        key = object() if capture.has_links else tuple(targets)
        self._made.pop(key, None)
        self._made[key] = targets, capture

    def _is_for_drawing(self, value: Any) -> bool:
        parts = walk([value], in_code=False, skip=lambda part: id(part) in self._paths)
        return any(is_drawing_class(type(part)) or package_of(type(part)) in _DRAWING for part in parts)

    def _survey(self) -> None:
        self._places = _places(self._env)
        self._paths = {id(owner): path for path, owner, place in self._places if owner is not place}
        self._small, self._large = [], []
        for path, _, place in self._places:
            for key, data in _items(place):
                if isinstance(data, np.ndarray):
                    is_small = data.nbytes <= _LARGEST_ARRAY
                elif isinstance(data, set) or (isinstance(data, list | dict) and len(data) > _LONGEST_PLACE):
                    is_small = len(data) <= _LONGEST_CONTAINER
                else:
                    continue
                (self._small if is_small else self._large).append(((*path, key), data, _mark(data)))
        self._copy_places()

    def _copy_places(self) -> None:
        self._before = [copy.copy(place) for _, _, place in self._places]


@dataclass(frozen=True)
class Edited:
    """Makes environments as if the edits had been made before their first reset."""

    make: Callable[..., Any]
    edits: list[tuple[list[tuple[Path, str]], Capture]]

    def __call__(self, shells: dict[Any, Any] | None = None) -> Any:
        env = self.make(shells) if isinstance(self.make, Copier) else self.make()
        for targets, capture in self.edits:
            values, _ = capture.restore(resolve=functools.partial(_find, env))
            for ((*path, key), kind), value in zip(targets, values, strict=True):
                # What is not there yet is built by reset, which most often undoes the edit on the live one too.
                with suppress(LookupError, TypeError):
                    _change(_contents(_find(env, path)), key, kind, value)
        return env


def _find(env: Any, path: Path | list[Any]) -> Any:
    """The object at the end of a path, or None."""
    try:
        return functools.reduce(lambda obj, key: _contents(obj)[key], path, env)
    except (LookupError, TypeError):
        return None


def _change(place: Any, key: Any, kind: str, value: Any) -> None:
    """Writes go into the same object, so that views of it and other holders follow."""
    old = place[key] if kind == "write" else None
    if kind == "delete":
        del place[key]
    elif isinstance(old, np.ndarray) and old.shape == value.shape and old.flags.writeable:
        old[...] = value
    elif isinstance(old, list):
        old[:] = value
    elif isinstance(old, set | dict):
        old.clear()
        old.update(value)
    else:
        place[key] = value


def _places(env: Any) -> list[tuple[Path, Any, Any]]:
    """The environment's objects and containers, the nearest first: the path, the object, and what it holds."""
    places: list[tuple[Path, Any, Any]] = [((), env, vars(env))]
    seen = {id(vars(env))}
    for path, _, place in places:
        for key, value in _items(place):
            inner = _contents(value)
            if inner is not None and id(inner) not in seen and len(inner) <= _LONGEST_PLACE:
                seen.add(id(inner))
                places.append(((*path, key), value, inner))
        if len(places) >= _MOST_PLACES:
            break
    return places


def _contents(obj: Any) -> Any:
    if isinstance(obj, (list, dict, tuple)):
        return obj
    if not type(obj).__dictoffset__ or isinstance(obj, _NO_SETTINGS):
        return None
    return object.__getattribute__(obj, "__dict__")


def _items(place: Any) -> Any:
    return place.items() if isinstance(place, dict) else enumerate(place)


def _values(place: Any) -> Any:
    return place.values() if isinstance(place, dict) else place


def _mark(data: Any) -> Any:
    """Something to compare that changes when the data is written into."""
    if isinstance(data, np.ndarray):
        return data.tobytes()
    return data.copy() if isinstance(data, set) else _identities(list(_values(data)))


def _marked_again(watched: list[tuple[Path, Any, Any]]) -> list[tuple[Path, Any, Any]]:
    return [(path, data, _mark(data)) for path, data, _ in watched]


def _identities(values: list[Any]) -> Any:
    """The values are held too, or a new one could take a freed one's id."""
    return list(map(id, values)), values


def _agree(own: Any, copied: Any) -> bool:
    if isinstance(own, types.FunctionType):
        return own.__code__ is getattr(copied, "__code__", None)
    return is_same(own, copied)


def _differ(value: Any, built: Any) -> bool:
    """Containers of one shape do not: their entries are compared one by one."""
    if type(value) is not type(built):
        return True
    if isinstance(value, types.FunctionType):
        return value.__code__ is not built.__code__
    if isinstance(value, list | dict) and len(value) <= _LONGEST_PLACE:
        return dict(_items(value)).keys() != dict(_items(built)).keys()
    return _mark(value) != _mark(built) if isinstance(value, np.ndarray) else repr(value) != repr(built)
