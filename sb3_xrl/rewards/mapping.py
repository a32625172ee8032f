"""Components from the user's mapping of names to info keys and functions."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable, Mapping

from sb3_xrl.rewards.contract import Step
from sb3_xrl.rewards.names import checked_names

Source = str | Callable[[Step], float]
_PATIENCE = 1_000


class MappedComponents:
    """Reads each component from its source, and watches for keys that never appear."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        if not isinstance(sources, Mapping) or not all(
            isinstance(s, str) or callable(s) for s in sources.values()
        ):
            raise TypeError(
                f"components must map each name to a key of info or to a function of the step; got {sources!r}. "
                "To name the entries of a vector reward, pass names=."
            )
        self.names = checked_names(sources, "The components' names")
        self.sources = dict(sources)
        self._keys = {source for source in sources.values() if isinstance(source, str)}
        self._seen: set[str] = set()
        self._steps = 0
        self._watching = bool(self._keys)

    def __call__(self, step: Step) -> dict[str, float]:
        if self._watching:
            self._watch(step)
        components = {}
        for name, source in self.sources.items():
            value = step.info.get(source, 0.0) if isinstance(source, str) else source(step)
            try:
                components[name] = float(value)
            except (TypeError, ValueError):
                raise TypeError(f"The component {name!r} must be one number, but it is {value!r}.") from None
        return components

    def describe_unseen(self) -> str:
        """Which keys have not appeared so far; empty if all have."""
        if not (unseen := sorted(self._keys - self._seen)):
            return ""
        return (
            f"info has never held {', '.join(map(repr, unseen))}; its keys so far are {sorted(self._seen)}. "
        )

    def _watch(self, step: Step) -> None:
        self._seen.update(map(str, step.info))
        self._steps += 1
        unseen = self._keys - self._seen
        if unseen and not (step.terminated or step.truncated or self._steps >= _PATIENCE):
            return
        self._watching = False
        for key in sorted(unseen):
            if_rare = f"If {key!r} is right and only rare, use: lambda step: step.info.get({key!r}, 0.0)"
            if near := difflib.get_close_matches(key, self._seen - self._keys, n=1, cutoff=0.75):
                raise ValueError(f"{self.describe_unseen()}Did you mean {near[0]!r}? {if_rare}")
            warnings.warn(
                f"{self.describe_unseen()}That component has been 0 for {self._steps} steps. {if_rare}",
                stacklevel=2,
            )
