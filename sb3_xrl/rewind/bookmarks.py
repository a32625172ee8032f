"""Returning to the episodes that are under way in the rows of a vector environment, by their seeds and actions."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

# Past this many steps an episode is not played again, so that endless ones take bounded memory.
_LONGEST_REPLAY = 10_000


class EpisodeLog:
    """Each row's seed, its episode's length so far, and the actions since the oldest of these episodes began."""

    def __init__(self, n_rows: int) -> None:
        self.seeds, self.lengths = np.zeros(n_rows, dtype=int), np.zeros(n_rows, dtype=int)
        self._actions: deque[np.ndarray] = deque(maxlen=_LONGEST_REPLAY)

    def note_step(self, actions: np.ndarray) -> None:
        self.lengths += 1
        self._actions.append(actions)

    def note_start(self, row: int, seed: int) -> None:
        self.seeds[row], self.lengths[row] = seed, 0
        for _ in range(len(self._actions) - self.lengths.max()):
            self._actions.popleft()

    def bookmark(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        """Plain arrays, for :func:`replay`. Saved models hold them, so their names and shapes must stay."""
        return {
            "seeds": self.seeds.copy(),
            "lengths": self.lengths.copy(),
            "actions": np.array(self._actions),
            "observations": observations.copy(),
        }


def replay(
    bookmark: Mapping[str, np.ndarray], env: VecEnv, start: Callable[[int, int], np.ndarray]
) -> np.ndarray:
    """Play a bookmark's episodes again, or start new ones if they come out differently; the observations.

    :param start: ``start(row, seed)`` begins an episode in one row of ``env``, and gives its first observation
    """
    seeds, lengths, actions = bookmark["seeds"], bookmark["lengths"], bookmark["actions"]
    observations = np.asarray(env.reset())
    # Rows step together, so one whose episode began later plays some other episode until then.
    for left in range(len(actions), -1, -1):
        for row in np.flatnonzero(lengths == left).tolist():
            observations[row] = start(row, seeds[row])
        if left:
            observations = np.asarray(env.step(actions[-left])[0])
    return observations if np.array_equal(observations, bookmark["observations"]) else np.asarray(env.reset())
