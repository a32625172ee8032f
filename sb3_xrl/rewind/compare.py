"""Where two environments differ."""

from __future__ import annotations

import functools
import pickle
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from sb3_xrl.presets import native_of
from sb3_xrl.rewind.graph import attributes, kind_of, parts

# The attribute names, keys and indices that lead to an object.
Path = tuple[Any, ...]
# Copies draw into arrays, chance is reseeded, and the last is the user's word about the live environment alone.
_NO_SETTINGS = ("render_mode", "np_random", "_np_random", "_np_random_seed", "reseed")


class Missing:
    """Stands for an attribute or an entry that one of two objects lacks."""


def differences(one: Any, other: Any) -> set[Path]:
    """The places at which two objects differ. Random generators and what serves only for drawing do not count."""
    found, seen = set(), set()
    waiting: deque[tuple[Path, Any, Any]] = deque([((), one, other)])
    while waiting:
        path, ours, theirs = waiting.popleft()
        if ours is theirs or (id(ours), id(theirs)) in seen:
            continue
        if {kind_of(type(ours)), kind_of(type(theirs))} & {"rng", "drawing"}:
            continue
        if outline(ours) != outline(theirs):
            found.add(path)
            continue
        left, right = _settings(ours), _settings(theirs)
        if left or right:
            seen.add((id(ours), id(theirs)))
            waiting += [
                (
                    (*path, key),
                    left[key] if key in left else _default(ours, key),
                    right[key] if key in right else _default(theirs, key),
                )
                for key in left | right
            ]
    return found


def fingerprint(root: Any, is_ignored: Callable[[Any, Any], bool]) -> dict[Path, Any]:
    """The outline of everything that an object holds, as plain data that is the same in every process.

    :param is_ignored: given an object and one of its keys
    """
    found, seen = {}, {}
    waiting: deque[tuple[Path, Any]] = deque([((), root)])
    while waiting:
        path, obj = waiting.popleft()
        if kind_of(type(obj)) not in ("rng", "drawing"):
            found[path] = outline(obj)
            if id(obj) not in seen:
                seen[id(obj)] = obj
                waiting += [
                    ((*path, key), value) for key, value in _settings(obj).items() if not is_ignored(obj, key)
                ]
    return found


def outline(obj: Any) -> Any:
    """All about an object that its parts do not tell."""
    cls, kind = type(obj), kind_of(type(obj))
    if kind == "value" or isinstance(obj, type):
        return repr(obj)
    if kind == "array" and obj.dtype != object:
        array = obj.numpy(force=True) if isinstance(obj, th.Tensor) else obj
        fields = [array[name] for name in array.dtype.names or ()]  # the padding between them holds anything
        return array.shape, array.dtype.str, [zlib.crc32(each.tobytes()) for each in fields or [array]]
    if kind == "table":
        return obj.shape, _checksum(
            obj.to_numpy() if obj.ndim == 1 else [obj[name].to_numpy() for name in obj]
        )
    if (native := native_of(cls)) and native.is_setting:
        return cls.__name__, _checksum(native.save(obj))
    if isinstance(obj, types.FunctionType):
        return _code_outline(obj.__code__)
    if isinstance(obj, set | frozenset):
        return sorted(repr(item) if kind_of(type(item)) == "value" else "" for item in obj)
    if isinstance(obj, list | tuple | deque | np.ndarray):
        return cls.__name__, np.shape(obj) if isinstance(obj, np.ndarray) else len(obj)
    return cls.__name__, _checksum(obj) if kind == "opaque" or cls is bytearray else None


def find(root: Any, path: Path) -> Any:
    """The object at the end of a path, or a ``Missing``."""
    return functools.reduce(lambda obj, key: _settings(obj).get(key, Missing()), path, root)


def describe(paths: Iterable[Path], most: int = 3) -> str:
    """The nearest few paths as text, without the links from wrappers to what they wrap."""
    inner = set()
    for path in paths:
        path = path[2:] if path[:1] == ("envs",) and len(path) > 2 else path
        while len(path) > 1 and path[0] in ("env", "aec_env"):
            path = path[1:]
        inner.add(tuple(str(key) for key in path if key != "cell_contents"))
    return ", ".join(
        repr(".".join(path)) for path in sorted(inner, key=lambda path: (len(path), path))[:most]
    )


def _settings(obj: Any) -> dict[Any, Any]:
    if isinstance(obj, set | frozenset):
        return {}
    found = attributes(obj) if kind_of(type(obj)) == "opaque" else parts(obj)
    if isinstance(obj, gym.Space):  # which keeps a copy of each bound, as text
        found = {key: value for key, value in found.items() if not str(key).endswith("_repr")}
    # A key that is an object is another one in each copy.
    keys = (key if _is_literal(key) else f"<key {place}>" for place, key in enumerate(found))
    return {key: value for key, value in zip(keys, found.values(), strict=True) if key not in _NO_SETTINGS}


def _default(holder: Any, key: Any) -> Any:
    """An attribute that is set on first use is read as ``getattr(self, name, None)`` until then."""
    is_attribute = isinstance(key, str) and not isinstance(holder, dict)
    return getattr(type(holder), key, None) if is_attribute else Missing()


def _is_literal(key: Any) -> bool:
    return all(map(_is_literal, key)) if type(key) is tuple else kind_of(type(key)) == "value"


def _code_outline(code: Any) -> Any:
    """What a function does, wherever it stands in its file."""
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not isinstance(code, types.CodeType):
        return repr(code)
    return code.co_code, code.co_names, [_code_outline(each) for each in code.co_consts]


def _checksum(obj: Any) -> int | None:
    try:
        return zlib.crc32(pickle.dumps(obj))
    except Exception:  # it cannot be seen into, and an object's own hooks may raise anything
        return None
