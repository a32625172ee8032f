"""Checks of the numbers that users pass."""

from __future__ import annotations

import math
import numbers
from typing import Any


def whole_number(name: str, value: Any, least: int) -> int:
    """The setting as an int, or an error that names it."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return int(value)


def number_within(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """The setting as a finite float, or an error that names it."""
    if not isinstance(value, numbers.Real) or not (low <= float(value) <= high and math.isfinite(value)):
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a number, {allowed}; got {value!r}.")
    return float(value)


def require_count(least: int, **values: Any) -> None:
    """Raise unless each named argument is a whole number of at least ``least``."""
    for name, value in values.items():
        whole_number(name, value, least)
