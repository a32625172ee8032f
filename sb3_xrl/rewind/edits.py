"""Carrying values from an environment that cannot be copied whole into new ones."""

from __future__ import annotations

import functools
from collections import deque
from contextlib import suppress
from typing import Any

from sb3_xrl.rewind.capture import CannotCapture, Capture
from sb3_xrl.rewind.compare import Missing, Path, differences, find
from sb3_xrl.rewind.graph import attributes
from sb3_xrl.utils.wrappers import layers


class Edits:
    """Copies of the values in which the live environment differs from a new one.

    The largest part around each is kept. Writing into a smaller one would reach whatever else holds it.
    ``left_out`` holds the paths whose values cannot be copied.

    :param spared: what must not be carried, as it may be a handle to the live environment's state
    """

    def __init__(self, live: Any, new: Any, spared: set[Path]) -> None:
        links = {id(layer): place for place, layer in enumerate(layers(live))}

        @functools.cache
        def can_replace(path: Path) -> bool:
            holder, value = find(new, path[:-1]), find(live, path)
            names = attributes(holder) | attributes(find(live, path[:-1]))
            is_mutable = isinstance(holder, dict | list | deque) or path[-1] in names
            if not is_mutable or id(value) in links or any(other[: len(path)] == path for other in spared):
                return False
            with suppress(CannotCapture):
                return bool(Capture(value, trust_hooks=True, links=links))
            return False

        found = {
            path: next((path[:n] for n in range(1, len(path) + 1) if can_replace(path[:n])), ())
            for path in differences(live, new) - spared
        }
        self.paths, self.left_out = set(found), {path for path, place in found.items() if not place}
        self._places = sorted(set(found.values()) - {()}, key=str)
        # Copied together, so that what was shared stays shared.
        self._capture = Capture([find(live, path) for path in self._places], trust_hooks=True, links=links)

    def give_to(self, env: Any) -> None:
        """Write the values into a new environment."""
        values = self._capture.restore(None, layers(env).__getitem__)[0]
        for path, value in zip(self._places, values, strict=True):
            holder, key = find(env, path[:-1]), path[-1]
            is_container = isinstance(holder, dict | list | deque)
            if isinstance(value, Missing):
                holder.pop(key, None) if is_container else object.__delattr__(holder, key)
            else:
                holder.__setitem__(key, value) if is_container else object.__setattr__(holder, key, value)
