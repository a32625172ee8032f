"""Settings that the user changes on the live environment, carried over to the scratch ones."""

from __future__ import annotations

import copy
import numbers
import operator
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.agents.capture import Copier
from sb3_xrl.shapley.generators import OPAQUE

Path = tuple[Any, ...]
# The places are looked at before and after each live step, so their number is bounded.
_MOST_PLACES, _LONGEST_PLACE = 512, 256
_MISSING = object()
_SCALARS = (numbers.Number, str, np.generic)


class Edits:
    """Finds what was assigned between the wrapper's own calls, which tells a setting from an episode's traces.

    ``made`` maps the keys that lead from the environment to a value, to that value.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self.made: dict[Path, Any] = {}
        self._places = _places(env)
        self._remember()

    def compare(self, rebuilt: Any) -> None:
        """Note the numbers and texts in which the environment differs from one built from the same arguments."""
        others = dict(_places(rebuilt))
        for path, place in self._places:
            other = dict(_items(others.get(path, {})))
            for key, value in _items(place):
                if (
                    isinstance(value, _SCALARS)
                    and isinstance(other.get(key), _SCALARS)
                    and value != other[key]
                ):
                    self.made[(*path, key)] = value

    def collect(self) -> None:
        """Note all that was assigned since the last look."""
        for (path, place), before in zip(self._places, self._before, strict=True):
            if len(place) == len(before) and all(map(operator.is_, _values(place), _values(before))):
                continue
            if isinstance(place, list):
                changed = {path: place}
            else:
                changed = {(*path, k): new for k, new in place.items() if new is not before.get(k, _MISSING)}
            for where, value in changed.items():
                if _is_plain(value):
                    self.made.pop(where, None)  # they are applied in order, and one may lie inside another
                    self.made[where] = copy.deepcopy(value)

    @contextmanager
    def ignoring(self, is_reset: bool = False) -> Iterator[None]:
        """What changes inside the block is the environment's own doing."""
        self.collect()
        try:
            yield
        finally:
            if is_reset:
                self._places = _places(self._env)
            self._remember()

    def _remember(self) -> None:
        self._before = [place.copy() for _, place in self._places]


@dataclass(frozen=True)
class Edited:
    """Makes environments as if the edits had been made before their first reset."""

    make: Callable[..., Any]
    edits: dict[Path, Any]

    def __call__(self, shells: dict[Any, Any] | None = None) -> Any:
        env = self.make(shells) if isinstance(self.make, Copier) else self.make()
        for (*path, last), value in self.edits.items():
            # What is not there yet is built by reset, which would undo the edit on the live one too.
            with suppress(LookupError, TypeError):
                place = _contents(env)
                for key in path:
                    place = _contents(place[key])
                place[last] = copy.deepcopy(value)
        return env


def _places(env: Any) -> list[tuple[Path, Any]]:
    """The environment's lists, dicts and attribute dicts, the nearest first."""
    places: list[tuple[Path, Any]] = [((), vars(env))]
    seen = {id(vars(env))}
    for path, place in places:
        for key, value in _items(place):
            inner = _contents(value)
            if inner is not None and id(inner) not in seen and len(inner) <= _LONGEST_PLACE:
                seen.add(id(inner))
                places.append(((*path, key), inner))
        if len(places) >= _MOST_PLACES:
            break
    return places


def _contents(obj: Any) -> Any:
    if type(obj) in (list, dict):
        return obj
    if not type(obj).__dictoffset__ or isinstance(obj, (type, types.FunctionType, gym.Space, *OPAQUE)):
        return None
    return object.__getattribute__(obj, "__dict__")


def _items(place: Any) -> Any:
    return place.items() if isinstance(place, dict) else enumerate(place)


def _values(place: Any) -> Any:
    return place.values() if isinstance(place, dict) else place


def _is_plain(value: Any) -> bool:
    """Data or a function. Other objects, such as the window that ``render`` opens, stay with their owner."""
    if type(value) in (list, tuple, set, dict):
        return all(map(_is_plain, _values(value)))
    return value is None or isinstance(value, (*_SCALARS, np.ndarray, types.FunctionType))
