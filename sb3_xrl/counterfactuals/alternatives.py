"""The other actions to try in a state, for every kind of action space."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_xrl.results.decomposition import index_of_action
from sb3_xrl.rewards.names import action_label

# The share of its range by which a continuous dimension is moved.
_MOVE = 0.25
_NOTHING = "do nothing (all 0)"


class Alternative(NamedTuple):
    """For ``hold`` steps, each dimension of the action is the agent's own times ``keep``, plus ``offset``."""

    name: str
    keep: tuple[float, ...]
    offset: tuple[float, ...]
    hold: int = 1

    @classmethod
    def fixed(cls, name: str, action: Any) -> Alternative:
        offset = tuple(np.ravel(action).astype(float).tolist())
        return cls(name, (0.0,) * len(offset), offset)

    def held(self, hold: int) -> Alternative:
        return self._replace(hold=hold)


class ActionSpace:
    """An action space, whose actions are handled as rows of numbers.

    :param names: of a ``Discrete`` space's actions, or of any other's dimensions
    """

    def __init__(self, space: Any, names: Sequence[str] | None) -> None:
        self.space, self.size = space, int(np.prod(space.shape))
        self.is_discrete, self.is_continuous = (isinstance(space, k) for k in (spaces.Discrete, spaces.Box))
        if self.is_continuous:
            self.low, self.high = (bound.astype(float).ravel() for bound in (space.low, space.high))
        else:
            counts = getattr(space, "nvec", space.n if self.is_discrete else np.full(self.size, 2))
            self.low, self.high = np.zeros(self.size), np.ravel(counts) - 1.0
        self.names = None if names is None else tuple(names)

    def label(self, action: Any) -> str:
        return action_label(action, self.names if self.is_discrete else None)

    def alternatives(self, actions: Any = None) -> list[Alternative]:
        """Those that a user gave; by default every action, or else nothing and each dimension moved both ways."""
        if actions is None:
            return (
                [self._given(None, index) for index in range(self.space.n)]
                if self.is_discrete
                else self._moves()
            )
        if isinstance(actions, str) or not isinstance(actions, Iterable) or not len(actions):  # type: ignore[arg-type]
            raise ValueError(
                f"actions must be a list of actions, or a dict of them by name; got {actions!r}."
            )
        pairs = actions.items() if isinstance(actions, Mapping) else ((None, action) for action in actions)
        found: dict[str, Alternative] = {}
        for place, (name, action) in enumerate(pairs, start=1):
            each = self._given(name, action)
            # Two close actions may be written alike.
            each = each._replace(name=f"{each.name} #{place}") if each.name in found else each
            found[each.name] = each
        return list(found.values())

    def steer(self, own: np.ndarray, keep: Any, offset: Any, masks: np.ndarray | None) -> np.ndarray:
        """Rows of changed actions, within the bounds. Where a mask forbids one, the agent's own stands."""
        changed = np.clip(own * keep + offset, self.low, self.high)
        return changed if masks is None else np.where(self.is_legal(changed, masks)[:, None], changed, own)

    def is_legal(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """:param masks: as sb3-contrib has them: for each row, the choices of all dimensions side by side"""
        if self.is_continuous:
            return np.ones(len(rows), dtype=bool)
        starts = np.cumsum(self.high + 1) - self.high - 1
        return np.take_along_axis(masks, (rows + starts).astype(int), axis=1).all(axis=1)

    def as_actions(self, rows: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Rows as a batch of the type that the policy gives."""
        return rows.astype(like.dtype).reshape(len(rows), *self.space.shape)

    def _moves(self) -> list[Alternative]:
        moves = []
        if (self.low <= 0).all() and (self.high >= 0).all():
            moves.append(Alternative.fixed(_NOTHING, np.zeros(self.size)))
        sizes = _MOVE * (self.high - self.low) if self.is_continuous else np.ones(self.size)
        names = self.names or [f"action[{dimension}]" for dimension in range(self.size)]
        for name, size, unit in zip(names, sizes.tolist(), np.eye(self.size), strict=True):
            for move in (size, -size) if size else ():
                moves.append(
                    Alternative(f"{name} {move:+.3g}", (1.0,) * self.size, tuple((move * unit).tolist()))
                )
        return moves

    def _given(self, name: Any, action: Any) -> Alternative:
        if isinstance(action, str) and self.is_discrete:
            action = index_of_action(self.names or (), action)
        try:
            row = np.asarray(action, dtype=float).reshape(self.size)
        except (TypeError, ValueError):
            row = np.full(self.size, np.nan)
        slack = 1e-6 * (self.high - self.low)
        is_inside = ((self.low - slack <= row) & (row <= self.high + slack)).all()
        if not is_inside or not (self.is_continuous or (row == np.round(row)).all()):
            raise ValueError(f"{action!r} is not an action of {self.space}.")
        return Alternative.fixed(self.label(row) if name is None else str(name), row)
