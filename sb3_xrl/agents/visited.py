"""An even sample of the states that an agent visits, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_xrl.agents.episodes import Steps
from sb3_xrl.utils import batches, noise

_MOST_STATES, _LEAST_STATES, _MOST_BYTES = 4096, 64, 2**23


@dataclass(frozen=True)
class States:
    """States, one to a row.

    :param observation: as the policy sees it
    :param memory: a recurrent policy's, from before it
    :param available: the actions that are legal, or known to do something
    """

    observation: Any
    memory: np.ndarray | None = None
    available: np.ndarray | None = None

    @classmethod
    def of(cls, steps: Steps) -> States:
        return cls(steps.observation, steps.memory_before, steps.available)

    def __len__(self) -> int:
        return batches.length(self.observation)

    def take(self, rows: Any) -> States:
        return States(
            *(batches.take(column, rows) for column in (self.observation, self.memory, self.available))
        )


class VisitedStates:
    """Which states are kept depends on their episodes and steps alone, and not on the order in which they come."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._parts: list[tuple[Any, ...]] = []
        self._n_rows, self._capacity = 0, 0
        self._extremes: list[Any] = []

    def add(self, episodes: Any, steps: Any, states: States) -> None:
        """The arrays are kept for a while, so the caller must not change them."""
        if not self._capacity:
            row_bytes = batches.flatten(states.observation)[0].nbytes
            self._capacity = min(max(_MOST_BYTES // row_bytes, _LEAST_STATES), _MOST_STATES)
        self._parts.append((episodes, steps, states.observation, states.memory, states.available))
        self._n_rows += len(episodes)
        if self._n_rows >= 2 * self._capacity:
            self._thin()

    def add_steps(self, steps: Steps) -> None:
        self.add(steps.episode, steps.step, States.of(steps))

    def sample(self) -> States:
        """In random order."""
        self._thin()
        return States(*self._parts[0][2:])

    def extremes(self) -> Any:
        """A batch of the least and the greatest of each number, in all the states and not just the sample."""
        self._thin()
        return self._extremes[0]

    def _thin(self) -> None:
        if self._extremes and len(self._parts) == 1:  # nothing was added since the last time
            return
        columns = [batches.concatenate(column) for column in zip(*self._parts, strict=True)]
        self._extremes = [
            batches.extremes(batches.concatenate([batches.extremes(columns[2]), *self._extremes]))
        ]
        kept = noise.mix(columns[0], 0, columns[1]).argsort()[: self._capacity]
        self._parts, self._n_rows = [tuple(batches.take(column, kept) for column in columns)], len(kept)
