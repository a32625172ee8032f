"""Words that results, plots and reports share. A learned value is an expectation, and never a "because"."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

UNMEASURED = "These are learned values, unmeasured here."
LEARNED_LABEL = "(learned, unmeasured)"
# Beyond six digits, float32 rewards and networks give rounding.
_DIGITS, _MOST_DIGITS = 3, 6
_RIGHT_TO_LEFT = re.compile(
    r"{0}(?:[ _-]*{0})*(?:_?\d+)?".format(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
)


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
    worse="The agent takes {action}, but expects {gap} more from {other}, with {action} losing on {losses}.",
    no_loss=_PREFERS + " and to lose on nothing.",
    all_losses=_PREFERS + ", which would outweigh its loss on {losses}.",
    chief_losses=_PREFERS + ", which would outweigh all its losses, chiefly on {losses}.",
    source=UNMEASURED,
)


def number(value: float, sign: str = "", digits: int = _DIGITS) -> str:
    """To a few significant digits, and without an exponent if it is large."""
    if not value or math.isnan(value):
        return "NaN" if value else "0"
    text = f"{value:{sign},.{digits}g}"
    return f"{value:{sign},.0f}" if "e+" in text else text


def numbers_apart(values: Iterable[float], sign: str = "") -> list[str]:
    """Each as a ``number``, with as many digits as it takes for different values to read differently."""
    values = list(values)
    count = len({number(value, sign, _MOST_DIGITS) for value in values})
    for digits in range(_DIGITS, _MOST_DIGITS + 1):
        if len(set(texts := [number(value, sign, digits) for value in values])) >= count:
            break
    return texts


def with_margin(value: float, margin: float, sign: str = "") -> str:
    """As in "3.21 ± 0.45" or "1,000.2 ± 0.3", or the value alone if it has no error."""
    if not margin or not math.isfinite(value):
        return number(value, sign)
    if not math.isfinite(margin):
        return f"{number(value, sign)} ± ?"
    needed = math.floor(math.log10(abs(value) or margin)) - math.floor(math.log10(margin)) + 1
    return f"{number(value, sign, min(max(needed, _DIGITS), _MOST_DIGITS))} ± {number(margin, digits=2)}"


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


def isolated(text: str) -> str:
    """Text in which right-to-left words keep to themselves, or they would reverse the numbers that follow them."""
    return (
        text
        if text.isascii()
        else _RIGHT_TO_LEFT.sub("\N{FIRST STRONG ISOLATE}\\g<0>\N{POP DIRECTIONAL ISOLATE}", text)
    )
