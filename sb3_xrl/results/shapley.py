"""Each player's credit for a team's return."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.wording import listed, with_margin

_ABSENCES = {None: "doing nothing", "random": "acting at random", "teammate": "copying a teammate"}


class Pair(NamedTuple):
    """Two players and their interaction: above 0 they need each other, below 0 one can stand in for the other."""

    one: Hashable
    other: Hashable
    interaction: float
    margin: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ShapleyValues(Result):
    """Shapley values of a team's undiscounted return.

    :param players: the players, in the order of the last axis
    :param scope: one "state", steps of one "episode", or "global"
    :param values: shape (players,), or (steps, players) for an episode
    :param stderr: the standard error of each value
    :param baseline: the return when nobody acts; shape (), or (steps,) for an episode
    :param total: the return when all act; shaped like ``baseline``
    :param n_rollouts: how many rollouts were run in all
    :param exact: true only when nothing was sampled
    :param margin: half the width of each value's 95% interval, by Student's t; by default 1.96 ``stderr``
    :param method: the estimator: "exact", "regression" or "paired"
    :param restore: how rollouts returned to the state: "batch", "snapshot", "capture" or "replay"
    :param components: the names of the reward's components, if it has any
    :param component_values: ``values`` split by component, along one more axis
    :param component_stderr: their standard errors
    :param interactions: each pair's Shapley interaction, along one more axis of players, with 0 on the diagonal.
        None where the rollouts cannot tell; in an episode, NaN at the steps at which they cannot
    :param interaction_stderr: their standard errors
    :param interaction_margin: half the width of each one's 95% interval
    :param interaction_clear: whether each is clear of 0, allowing for the number of pairs
    :param agents: all the environment's agents, players or not
    :param n_steps: the simulator steps of the whole call
    :param steps: for an episode, the step of each row of ``values``
    :param rewards: for an episode, the team's reward at each step, explained or not
    :param states: for an episode, the environment's ``state()`` at each step and at the end, if it is small
    :param frames: for an episode, if asked for, a picture at each step and at the end
    :param fps: the frames' rate
    """

    players: tuple[Hashable, ...]
    scope: Literal["state", "episode", "global"]
    values: np.ndarray
    stderr: np.ndarray
    baseline: np.ndarray
    total: np.ndarray
    n_rollouts: int
    exact: bool
    margin: np.ndarray = field(default=None, repr=False)  # type: ignore[arg-type]
    method: str | None = None
    restore: str | None = None
    components: tuple[str, ...] = ()
    component_values: np.ndarray | None = field(default=None, repr=False)
    component_stderr: np.ndarray | None = field(default=None, repr=False)
    interactions: np.ndarray | None = field(default=None, repr=False)
    interaction_stderr: np.ndarray | None = field(default=None, repr=False)
    interaction_margin: np.ndarray | None = field(default=None, repr=False)
    interaction_clear: np.ndarray | None = field(default=None, repr=False)
    agents: tuple[Hashable, ...] = field(default=(), repr=False)
    n_steps: int | None = field(default=None, repr=False)
    steps: np.ndarray | None = field(default=None, repr=False)
    rewards: np.ndarray | None = field(default=None, repr=False)
    states: np.ndarray | None = field(default=None, repr=False)
    frames: np.ndarray | None = field(default=None, repr=False)
    fps: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        freeze_names(self, "players")
        steps = (None,) if self.scope == "episode" else ()
        freeze_array(self, "values", (*steps, len(self.players)), float)
        freeze_array(self, "stderr", self.values.shape, float)
        freeze_array(self, "baseline", self.values.shape[:-1], float)
        freeze_array(self, "total", self.values.shape[:-1], float)
        if self.margin is None:
            object.__setattr__(self, "margin", 1.96 * self.stderr)
        freeze_array(self, "margin", self.values.shape, float)
        freeze_names(self, "components")
        if self.components or self.component_values is not None:
            freeze_array(self, "component_values", (*self.values.shape, len(self.components)), float)
            freeze_array(self, "component_stderr", (*self.values.shape, len(self.components)), float)
        freeze_names(self, "agents")
        if self.interactions is not None:
            pairs = (*self.values.shape, len(self.players))
            for name in ("interactions", "interaction_stderr", "interaction_margin"):
                freeze_array(self, name, pairs, float)
            freeze_array(self, "interaction_clear", pairs, bool)
        if self.scope == "episode":
            self._freeze_episode()

    def _freeze_episode(self) -> None:
        steps = np.arange(len(self.values)) if self.steps is None else np.asarray(self.steps)
        object.__setattr__(self, "steps", steps)
        freeze_array(self, "steps", (len(self.values),), int)
        length = len(self.values) if self.rewards is None else len(self.rewards)
        if (np.diff(steps, prepend=-1, append=length) <= 0).any():
            raise ValueError(
                f"ShapleyValues.steps must rise within the episode's {length} steps; got {steps}."
            )
        if self.rewards is not None:
            freeze_array(self, "rewards", (length,), float)
        if self.states is not None:
            freeze_array(self, "states", (length + 1, *np.shape(self.states)[1:]))
        if self.frames is not None:
            freeze_array(self, "frames", (length + 1, None, None, 3), np.uint8)

    @property
    def places(self) -> list[int]:
        """Each player's place among the agents, by which it is coloured; for groups, its place among the players."""
        if set(self.players) <= set(self.agents):
            return [self.agents.index(player) for player in self.players]
        return list(range(len(self.players)))

    @property
    def absence(self) -> str:
        """What left-out players were, as in "doing nothing"."""
        rule = self.settings.get("absent")
        if rule is None or isinstance(rule, str):
            return _ABSENCES.get(rule, f"acting by {rule}")
        return "acting as absent= says" if isinstance(rule, Mapping) else f"taking action {rule}"

    def pairs(self, row: int = 0) -> list[Pair]:
        """The pairs whose interaction is clear of 0, the largest first.

        :param row: for an episode, which row of ``values``
        """
        if self.interactions is None or self.interaction_margin is None or self.interaction_clear is None:
            return []
        at = row if self.scope == "episode" else ...
        sizes, margins = self.interactions[at], self.interaction_margin[at]
        found = [
            Pair(self.players[i], self.players[j], float(sizes[i, j]), float(margins[i, j]))
            for i, j in np.argwhere(np.triu(self.interaction_clear[at]))
        ]
        return sorted(found, key=lambda pair: -abs(pair.interaction))

    def describe_values(self, row: int = 0, most: int = 5) -> str:
        """As in "a 3.2 ± 0.4 and b 1.1 ± 0.3", the largest first. The row is as in :meth:`pairs`."""
        at = row if self.scope == "episode" else ...
        values, margins = self.values[at], np.nan_to_num(self.margin[at], nan=np.inf)
        order = np.argsort(-np.abs(values), kind="stable")
        return listed((f"{self.players[i]} {with_margin(values[i], margins[i])}" for i in order), most)

    def describe_pairs(self, row: int = 0) -> str:
        """Which pairs need each other, and which can stand in for each other; empty if none is shown to."""
        sentences = []
        for sign, claim in ((1, "earn more together than apart"), (-1, "can partly stand in for each other")):
            own = [
                f"{pair.one} with {pair.other} ({with_margin(pair.interaction, pair.margin, '+')})"
                for pair in self.pairs(row)
                if sign * pair.interaction > 0
            ]
            sentences += [f"Pairs that {claim}: {listed(own, 4)}."] if own else []
        return " ".join(sentences)

    def __str__(self) -> str:
        where = {"state": "from this state", "global": "from an average state"}.get(self.scope)
        if self.settings.get("states") == "initial":
            where = "over a whole episode"
        if self.steps is not None:
            where = f"from step {self.steps[0]}, the first of {len(self.steps)} explained"
        return f"Credit {where}, against {self.absence}: {self.describe_values()}. {self.describe_pairs()}".strip()

    @property
    def normalized(self) -> np.ndarray:
        """The values divided by the sum of their magnitudes; zeros where all are 0."""
        norm = np.abs(self.values).sum(axis=-1, keepdims=True)
        return np.divide(self.values, norm, out=np.zeros_like(self.values), where=norm > 0)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result. A player's id that is not text, a number or a tuple of those is kept as text."""
        return Result.save(with_storable_names(self), path)


def with_storable_names(credit: ShapleyValues) -> ShapleyValues:
    return replace(
        credit, players=tuple(map(_storable, credit.players)), agents=tuple(map(_storable, credit.agents))
    )


def _storable(name: Hashable) -> Hashable:
    if isinstance(name, tuple):
        return tuple(map(_storable, name))
    return name if isinstance(name, str | int | float | np.number) else str(name)
