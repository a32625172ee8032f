"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from sb3_xrl.results import Finding, Result

# A pure function of one agent's results.
Rule = Callable[[Sequence[Result]], Iterable[Finding]]
_Kind = TypeVar("_Kind", bound=Result)


def each(results: Sequence[Result], kind: type[_Kind]) -> Iterator[tuple[int, _Kind]]:
    """The results of one kind, each with the index that a finding gives as its evidence."""
    return ((index, result) for index, result in enumerate(results) if isinstance(result, kind))
