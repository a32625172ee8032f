"""A cache for what is asked of the same few classes again and again."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def cached_by_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """``lru_cache``, under a type for which mypy accepts a class as the key."""
    return functools.lru_cache(maxsize=4096)(function)
