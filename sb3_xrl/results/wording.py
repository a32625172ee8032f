"""Words that results, plots and reports share. A learned value is an expectation, and never a "because"."""

from __future__ import annotations

import math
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


def number(value: float, sign: str = "", digits: int = 3) -> str:
    """To a few significant digits, and without an exponent if it is large."""
    rounded = float(f"{value:.{digits}g}")
    return (
        "0"
        if not value
        else f"{value:{sign},.0f}"
        if abs(rounded) >= 10**digits
        else f"{value:{sign}.{digits}g}"
    )


def with_margin(value: float, margin: float, sign: str = "") -> str:
    """As in "3.21 ± 0.45", or the value alone if it has no error."""
    if math.isinf(margin):
        return f"{number(value, sign)} ± ?"
    return f"{number(value, sign)} ± {number(margin, digits=2)}" if margin else number(value, sign)


def counted(count: int, noun: str) -> str:
    """As in "1 step" or "1,200 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def unmeasured_because(subject: str, error: Exception) -> str:
    """A note on what could not be measured. Our own errors name their cause and remedy."""
    cause = error if isinstance(error, ValueError | RuntimeError) else repr(error)
    return f"{subject} unmeasured, as the environment could not be played on from a state: {cause}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b, c, d and 7 others"."""
    names = list(names)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
