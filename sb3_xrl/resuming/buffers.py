"""Any SB3 replay buffer's contents, without the rows that are still empty."""

from __future__ import annotations

from typing import Any

import numpy as np

from sb3_xrl.utils.batches import each


def _is_stored(buffer: Any, value: Any) -> bool:
    """Whether this attribute has a row for each of the buffer's positions."""
    first = next(iter(value.values()), None) if isinstance(value, dict) else value
    return isinstance(first, np.ndarray) and first.shape[:2] == (buffer.buffer_size, buffer.n_envs)


def filled_part(buffer: Any) -> dict[str, Any]:
    """The attributes to store."""
    # A buffer that saves memory keeps the next observation one row ahead.
    rows = slice(buffer.size() + 1)
    return {
        name: each(lambda array: array[rows], value) if _is_stored(buffer, value) else value
        for name, value in buffer.__getstate__().items()
        if name != "device"
    }


def refill(buffer: Any, state: dict[str, Any]) -> None:
    """Write them back into a buffer of the same size."""
    for name, saved in state.items():
        if _is_stored(buffer, live := getattr(buffer, name, None)):
            each(lambda array, part: np.copyto(array[: len(part)], part), live, saved)
        else:
            setattr(buffer, name, saved)


def cut_episodes(buffer: Any) -> None:
    """Mark the last stored step as a time limit, so that nothing is learned across the gap."""
    if own := getattr(buffer, "cut_episodes", None) or getattr(buffer, "truncate_last_trajectory", None):
        own()
    else:
        last = buffer.pos - 1
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
