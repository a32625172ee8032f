"""Each component's episode return, for SB3's logger."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np

# SB3's table cuts longer keys short, and raises if two then look alike.
_LONGEST_PRINTED_NAME = 32


class ComponentLog:
    """Records one number per component under ``group/name``."""

    def __init__(self, group: str, names: Sequence[str]) -> None:
        # SB3 writes keys into its CSV header unquoted.
        keys = [re.sub(r'[,"\r\n]', lambda match: quote(match[0]), name) for name in names]
        self._entries = [
            (f"{group}/{key}", ("stdout", "log") if len(key) > _LONGEST_PRINTED_NAME else None)
            for key in keys
        ]

    def record(self, logger: Any, values: Iterable[float]) -> None:
        for (key, exclude), value in zip(self._entries, values, strict=True):
            logger.record(key, value, exclude)


class EpisodeReturns:
    """Adds up the components over each environment's episode, and keeps the latest episodes' totals.

    An episode of which it missed a step is left out.
    """

    def __init__(self, names: Sequence[str], n_envs: int, window: int) -> None:
        self._log = ComponentLog("component_return", names)
        self._running = np.zeros((n_envs, len(names)), dtype=np.float32)
        self._finished: deque[list[float]] = deque(maxlen=window)
        self._timesteps: int | None = 0

    def begin_episodes(self, timesteps: int | None) -> None:
        """All episodes begin at this count of the model's steps; None if it is not known when they began."""
        self._running[:], self._timesteps = 0, timesteps

    def add(self, components: np.ndarray, dones: np.ndarray, timesteps: int) -> None:
        """Add a step of every environment, which brought the model's count of steps to ``timesteps``."""
        if timesteps - len(dones) != self._timesteps:
            self._running[:] = np.nan
        self._timesteps = timesteps
        self._running += components
        if np.count_nonzero(dones):
            self._finished.extend(row for row in self._running[dones].tolist() if not math.isnan(row[0]))
            self._running[dones] = 0

    def add_one(self, env_index: int, components: Sequence[float], *, is_first: bool, is_last: bool) -> None:
        """Add a step of one environment, for a loop that knows where its episodes begin."""
        self._running[env_index] = np.add(components, 0 if is_first else self._running[env_index])
        if is_last:
            self._finished.append(self._running[env_index].tolist())

    def record(self, logger: Any) -> None:
        if self._finished:
            self._log.record(
                logger, (sum(column) / len(column) for column in zip(*self._finished, strict=True))
            )
