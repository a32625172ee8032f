"""Words that results, plots and reports share. A learned value is an expectation, and never a "because"."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

UNMEASURED = "These are learned values, unmeasured here."
LEARNED_LABEL = "(learned, unmeasured)"


class ContrastWording(NamedTuple):
    """A template for each case of a ``Contrast``, and a last sentence on where its numbers come from."""

    tie: str
    worse: str
    no_loss: str
    all_losses: str
    chief_losses: str
    source: str


_PREFERS = "The agent prefers {action} to {other}: it expects to do better on {gains}"
EXPECTED = ContrastWording(
    tie="The agent takes {action}, but expects the same from {other}.",
    worse="The agent takes {action}, but expects {gap:.3g} more from {other}, with {action} losing on {losses}.",
    no_loss=_PREFERS + " and to lose on nothing.",
    all_losses=_PREFERS + ", which would outweigh its loss on {losses}.",
    chief_losses=_PREFERS + ", which would outweigh all its losses, chiefly on {losses}.",
    source=UNMEASURED,
)


def listed(names: Iterable[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b, c, d and 7 others"."""
    names = list(names)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
