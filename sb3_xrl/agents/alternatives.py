"""The other actions to try in a state, for every kind of action space."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.results.decomposition import index_of_action

# The share of its range by which a continuous dimension is moved.
_MOVE = 0.25
_NOTHING = "do nothing (all 0)"
# A hold that lasts to the episode's end.
FOR_GOOD = 2**31


class Alternative(NamedTuple):
    """For ``hold`` steps, each dimension of the action is the agent's own times ``keep``, plus ``offset``.

    :param by_rival: another agent acts in those steps instead, and ``offset`` is its first action
    """

    name: str
    keep: tuple[float, ...]
    offset: tuple[float, ...]
    hold: int = 1
    by_rival: bool = False

    @classmethod
    def fixed(cls, name: str, action: Any) -> Alternative:
        offset = tuple(np.ravel(action).astype(float).tolist())
        return cls(name, (0.0,) * len(offset), offset)

    def held(self, hold: int) -> Alternative:
        return self._replace(hold=hold)


def alternatives_in(space: ActionSpace, actions: Any = None) -> list[Alternative]:
    """Those that a user gave; by default every action, or else nothing and each dimension moved both ways."""
    if actions is None:
        return (
            [_given(space, None, index) for index in range(space.space.n)]
            if space.is_discrete
            else _nothing_in(space) + moves_in(space)
        )
    if isinstance(actions, str) or not isinstance(actions, Iterable) or not len(actions):  # type: ignore[arg-type]
        raise ValueError(f"actions must be a list of actions, or a dict of them by name; got {actions!r}.")
    pairs = actions.items() if isinstance(actions, Mapping) else ((None, action) for action in actions)
    found: dict[str, Alternative] = {}
    for place, (name, action) in enumerate(pairs, start=1):
        each = _given(space, name, action)
        # Two close actions may be written alike.
        each = each._replace(name=f"{each.name} #{place}") if each.name in found else each
        found[each.name] = each
    return list(found.values())


def _nothing_in(space: ActionSpace) -> list[Alternative]:
    has_zero = (space.low <= 0).all() and (space.high >= 0).all()
    name = "all zeros" if hasattr(space.space, "nvec") else _NOTHING  # a first choice may be any move
    return [Alternative.fixed(name, np.zeros(space.size))] if has_zero else []


def moves_in(space: ActionSpace) -> list[Alternative]:
    """Each dimension that can move, up and then down."""
    moves, ranges = [], space.high - space.low
    sizes = _MOVE * ranges if space.is_continuous else np.minimum(ranges, 1)
    for name, size, unit in zip(space.dimensions, sizes.tolist(), np.eye(space.size), strict=True):
        for move in (size, -size) if size else ():
            moves.append(
                Alternative(f"{name} {move:+.3g}", (1.0,) * space.size, tuple((move * unit).tolist()))
            )
    return moves


def _given(space: ActionSpace, name: Any, action: Any) -> Alternative:
    if isinstance(action, str) and space.is_discrete:
        action = index_of_action(space.names or (), action)
    try:
        row = np.asarray(action, dtype=float).reshape(space.size)
    except (TypeError, ValueError):
        row = np.full(space.size, np.nan)
    slack = 1e-6 * (space.high - space.low)
    is_inside = ((space.low - slack <= row) & (row <= space.high + slack)).all()
    if not is_inside or not (space.is_continuous or (row == np.round(row)).all()):
        raise ValueError(f"{action!r} is not an action of {space.space}.")
    return Alternative.fixed(space.label(row) if name is None else str(name), row)
