"""What an environment may offer the explainer. All of it is optional, and needs no import from here."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np


class HasSnapshots(Protocol):
    """Saving and restoring the state."""

    def get_state(self) -> Any:
        """Everything that changes during an episode, the step count and ``agents`` included."""

    def set_state(self, state: Any) -> None:
        """Go to a state that ``get_state`` gave, perhaps on another instance, with nobody absent."""


class HasAbsence(Protocol):
    """A way of doing nothing that is not an action."""

    def set_absent(self, agents: Collection[Hashable]) -> None:
        """Switch off these agents, and no others, from now on. They are still given actions, to be ignored."""


class HasReseed(Protocol):
    """Randomness that Python cannot see, such as a generator inside a C library."""

    def reseed(self, seed: int) -> None:
        """Draw the future from this seed, and leave the state as it is."""


class Batch(Protocol):
    """Many episodes as arrays, one row each. All agents act at every step until the row is done."""

    def observe(self) -> Mapping[Hashable, Any]:
        """Each agent's observations: an array, or a dict of arrays, with the rows first."""

    def step(self, actions: Mapping[Hashable, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and which rows are done.

        Rewards are (rows, agents), or (rows, agents, components) in the order of ``reward_component_names``.
        """

    def keep(self, rows: np.ndarray) -> None:
        """Drop all but the rows with these indices."""


class HasBatches(HasSnapshots, Protocol):
    """A parallel environment that can step many episodes at once."""

    def make_batch(
        self, states: Sequence[Any], rngs: Sequence[np.random.Generator], absent: np.ndarray
    ) -> Batch:
        """Start a row in each state.

        :param states: from ``get_state``; they repeat, and must not be changed
        :param rngs: each row draws from its own just what a single environment draws from ``np_random``
        :param absent: (rows, agents): whom to switch off as ``set_absent`` does; all false without that hook
        """
