"""Any action space, with its actions as rows of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_xrl.rewards.names import action_label


class ActionSpace:
    """:param names: of a ``Discrete`` space's actions, or of any other's dimensions"""

    def __init__(self, space: Any, names: Sequence[str] | None) -> None:
        self.space, self.size = space, int(np.prod(space.shape))
        self.is_discrete, self.is_continuous = (isinstance(space, k) for k in (spaces.Discrete, spaces.Box))
        if self.is_continuous:
            self.low, self.high = (bound.astype(float).ravel() for bound in (space.low, space.high))
        else:
            counts = getattr(space, "nvec", space.n if self.is_discrete else np.full(self.size, 2))
            self.low, self.high = np.zeros(self.size), np.ravel(counts) - 1.0
        self.names = None if names is None else tuple(names)

    @property
    def dimensions(self) -> tuple[str, ...]:
        """Their names, in a space that is not ``Discrete``."""
        return self.names or tuple(f"action[{dimension}]" for dimension in range(self.size))

    @property
    def choices(self) -> tuple[str, ...]:
        """The names of a ``Discrete`` space's actions, or of each choice in each dimension of a compound one."""
        if self.is_discrete:
            return self.names or ()
        counts = zip(self.dimensions, self.high.astype(int) + 1, strict=True)
        return tuple(f"{name} = {choice}" for name, count in counts for choice in range(count))

    def one_hot(self, actions: np.ndarray) -> np.ndarray:
        """(batch, choices)."""
        taken = np.zeros((len(actions), int((self.high + 1).sum())))
        np.put_along_axis(taken, self.mask_columns(actions.reshape(len(actions), -1)), 1, axis=1)
        return taken

    def label(self, action: Any) -> str:
        return action_label(action, self.names if self.is_discrete else None)

    def steer(self, own: np.ndarray, keep: Any, offset: Any, masks: np.ndarray | None) -> np.ndarray:
        """Rows of ``own * keep + offset``, within the bounds. Where a mask forbids one, the own row stands."""
        changed = np.clip(own * keep + offset, self.low, self.high)
        return changed if masks is None else np.where(self.is_legal(changed, masks)[:, None], changed, own)

    def is_legal(self, rows: np.ndarray, masks: np.ndarray) -> Any:
        if self.is_continuous:
            return np.ones(len(rows), dtype=bool)
        return np.take_along_axis(masks, self.mask_columns(rows), axis=1).all(axis=1)

    def mask_columns(self, rows: np.ndarray) -> np.ndarray:
        """sb3-contrib's masks hold the choices of all dimensions side by side."""
        return (rows + np.cumsum(self.high + 1) - self.high - 1).astype(int)

    def as_actions(self, rows: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Rows as a batch of the type that the policy gives."""
        return rows.astype(like.dtype).reshape(len(rows), *self.space.shape)
