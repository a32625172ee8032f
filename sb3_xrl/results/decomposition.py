"""Action values by reward component, and contrasts between two actions."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.wording import EXPECTED, ContrastWording, listed, number

# Values come from float32 networks: a smaller relative difference is rounding.
_TIE = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Decomposition(Result):
    """The discounted return that each action is expected to bring from each reward component.

    :param q_values: shape (actions, components), or (batch, actions, components), in the environment's units
    :param components: the components' names
    :param action_names: the actions' names
    :param action: the index of the action that the agent takes; an array for a batch
    :param available: which actions were open to the agent, if that is known
    :param moves: where the rows are the agent's action and then each of ``dimensions`` moved up and down, by how
        much each row was moved
    """

    q_values: np.ndarray
    components: tuple[str, ...]
    action_names: tuple[str, ...]
    action: Any
    available: np.ndarray | None = None
    moves: np.ndarray | None = None
    dimensions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        freeze_names(self, "action_names")
        batch = np.shape(self.action)
        freeze_array(self, "q_values", (*batch, len(self.action_names), len(self.components)))
        if batch:
            freeze_array(self, "action", batch[:1], np.int64)
            lowest, highest = self.action.min(initial=0), self.action.max(initial=0)
        else:
            lowest = highest = int(self.action)
            object.__setattr__(self, "action", lowest)
        if lowest < 0 or highest >= len(self.action_names):
            raise ValueError(f"action must index the {len(self.action_names)} actions; got {self.action}.")
        if self.available is not None:
            freeze_array(self, "available", self.q_values.shape[:-1], bool)
        if self.moves is not None:
            freeze_array(self, "moves", (*batch, 1 + 2 * len(self.dimensions)), float)

    @property
    def is_batch(self) -> bool:
        """Whether this describes several states."""
        return self.q_values.ndim == 3

    @property
    def totals(self) -> np.ndarray:
        """Each action's value: the sum over the components."""
        return self.q_values.sum(axis=-1)

    @property
    def open_actions(self) -> np.ndarray:
        """``available``, or all true where that is not known."""
        return np.ones(self.q_values.shape[:-1], dtype=bool) if self.available is None else self.available

    @property
    def relative_values(self) -> np.ndarray:
        """``q_values`` less each component's mean over the available actions."""
        return self.q_values - self.q_values.mean(axis=-2, keepdims=True, where=self.open_actions[..., None])

    @property
    def pulls(self) -> np.ndarray:
        """(dimensions, components): the slope of each component's value along each dimension of the action."""
        if self.moves is None:
            raise ValueError(
                "Only the default rows of a critic for continuous or compound actions have pulls."
            )
        values, moves = self.q_values.astype(float), self.moves[..., None]
        return (values[..., 1::2, :] - values[..., 2::2, :]) / (moves[..., 1::2, :] - moves[..., 2::2, :])

    def without_pulls(self) -> Decomposition:
        """The agent's own action alone, if the other rows are moves of it."""
        if self.moves is None:
            return self
        fields: dict[str, Any] = {"available": None, "moves": None, "dimensions": ()}
        return dataclasses.replace(
            self, q_values=self.q_values[..., :1, :], action_names=self.action_names[:1], **fields
        )

    def __getitem__(self, index: int | slice) -> Decomposition:
        """One state of a batch, or a slice of it."""
        if not self.is_batch:
            raise TypeError("This decomposition describes one state; only a batch can be indexed.")
        available, moves = (None if each is None else each[index] for each in (self.available, self.moves))
        return dataclasses.replace(
            self, q_values=self.q_values[index], action=self.action[index], available=available, moves=moves
        )

    def why_not(self, action: int | str) -> Contrast:
        """Contrast the agent's action with another one.

        :param action: the other action's index or name
        """
        if self.is_batch:
            raise ValueError("why_not() explains one state. Pick one from the batch: why[0].why_not(...).")
        other = index_of_action(self.action_names, action)
        pair = self.q_values[[self.action, other]].astype(float)
        if not np.isfinite(pair).all():
            raise ValueError(
                "These action values are not finite: the model diverged or the observation is NaN."
            )
        return Contrast(
            action=self.action_names[self.action],
            other=self.action_names[other],
            difference=dict(zip(self.components, (pair[0] - pair[1]).tolist(), strict=True)),
            tie_tolerance=_TIE * float(np.abs(pair).max()),
            other_available=bool(self.open_actions[other]),
            settings=self.settings,
            versions=self.versions,
        )


def index_of_action(names: Sequence[str], action: int | str) -> int:
    """The index of an action that is given by index or by name."""
    if isinstance(action, str):
        if action in names:
            return names.index(action)
    elif 0 <= operator.index(action) < len(names):
        return operator.index(action)
    raise ValueError(f"There is no action {action!r}. Give an index or one of {names}.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Contrast(Result):
    """What the agent expects from one action over another (Juozapaitis et al., 2019). ``str()`` says it in words.

    :param action: the name of the agent's action
    :param other: the name of the action it is compared with
    :param difference: for each component, the value of ``action`` minus that of ``other``
    :param tie_tolerance: an advantage no larger than this is a tie
    :param other_available: whether the agent could have taken ``other``
    """

    action: str
    other: str
    difference: Mapping[str, float]
    tie_tolerance: float = 0.0
    other_available: bool = True

    @property
    def advantage(self) -> float:
        """How much more ``action`` is worth than ``other``; 0 for a tie."""
        total = sum(self.difference.values())
        return total if abs(total) > self.tie_tolerance else 0.0

    @property
    def msx_plus(self) -> tuple[str, ...]:
        """The fewest gains that outweigh all the losses; empty unless ``action`` is worth more."""
        return _fewest_exceeding(self._gains, sum(self._losses.values())) if self.advantage > 0 else ()

    @property
    def msx_minus(self) -> tuple[str, ...]:
        """The fewest losses that make all of ``msx_plus`` necessary.

        Where ``other`` is worth more: the fewest losses that outweigh all the gains.
        """
        if self.advantage == 0:
            return ()
        outweighed = self.msx_plus[:-1] if self.advantage > 0 else self._gains
        return _fewest_exceeding(self._losses, sum(self.difference[name] for name in outweighed))

    @property
    def _gains(self) -> dict[str, float]:
        return {name: value for name, value in self.difference.items() if value > 0}

    @property
    def _losses(self) -> dict[str, float]:
        return {name: -value for name, value in self.difference.items() if value < 0}

    def __str__(self) -> str:
        if self.action == self.other:
            return f"{self.action} is the action that the agent takes."
        if not self.other_available:
            return f"The agent takes {self.action}; {self.other} is not available in this state."
        return self._in_words(EXPECTED)

    def _in_words(self, wording: ContrastWording) -> str:
        if self.advantage <= 0:
            sentence = wording.tie if self.advantage == 0 else wording.worse
        elif not self._losses:
            sentence = wording.no_loss
        else:
            sentence = (
                wording.all_losses if len(self.msx_minus) == len(self._losses) else wording.chief_losses
            )
        gains, losses = self._list(self.msx_plus), self._list(self.msx_minus)
        filled = sentence.format(
            action=self.action, other=self.other, gap=number(abs(self.advantage)), gains=gains, losses=losses
        )
        return f"{filled} {wording.source}"

    def _list(self, names: Sequence[str]) -> str:
        return listed((f"{name} ({number(self.difference[name], '+')})" for name in names), most=6)


def _fewest_exceeding(amounts: Mapping[str, float], threshold: float) -> tuple[str, ...]:
    """The largest amounts, down to the first at which their sum exceeds the threshold (or all of them)."""
    names = sorted(amounts, key=lambda name: -amounts[name])
    running = np.cumsum([amounts[name] for name in names])
    return tuple(names[: np.searchsorted(running, threshold, side="right") + 1])
