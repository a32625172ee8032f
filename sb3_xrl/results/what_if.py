"""What other actions would really have earned."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.results import files
from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.decomposition import index_of_action
from sb3_xrl.results.measured_contrast import MeasuredContrast
from sb3_xrl.results.wording import counted

# An expectation is contradicted if it misses by this share of itself, and of the state's largest return or difference.
_WRONG_BY, _NOTABLE = 0.5, 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class Future(files.Storable):
    """One side of a counterfactual clip.

    :param step_labels: the action of each step from the fork, as text
    :param rewards: (steps, components)
    :param ending: "terminated", "failed" or "truncated" if the episode ends with the last step, else ""
    :param frames: (frames, height, width, 3) bytes, from the fork to the last step's outcome
    :param frame_times: for each frame, the steps since the fork; fractions lie between two decisions
    """

    step_labels: tuple[str, ...]
    rewards: np.ndarray
    ending: str
    frames: np.ndarray = field(repr=False)
    frame_times: np.ndarray = field(repr=False)

    def __post_init__(self) -> None:
        freeze_array(self, "rewards", (len(self.step_labels), None), float)
        freeze_array(self, "frames", (None, None, None, 3), np.uint8)
        freeze_array(self, "frame_times", (len(self.frames),), float)

    @property
    def earned(self) -> np.ndarray:
        """(steps + 1, components): the undiscounted reward since the fork, before each step and after the last."""
        return np.vstack([np.zeros(self.rewards.shape[1]), self.rewards.cumsum(axis=0)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Counterfactual(Result):
    """The real future of a state beside that of another action.

    :param contrast: what was measured of the two actions, over all futures
    :param step: the fork's step in its episode
    :param steps_per_second: the environment's own speed
    :param is_same_luck: false for a rescue that fails under the real episode's luck, and is shown under another
    """

    real: Future
    other: Future
    contrast: MeasuredContrast
    step: int
    steps_per_second: float
    is_same_luck: bool = True

    @property
    def components(self) -> tuple[str, ...]:
        """The names of the columns of each future's rewards."""
        return tuple(self.contrast.difference)

    def __str__(self) -> str:
        return str(self.contrast)


@dataclass(frozen=True, kw_only=True, eq=False)
class WhatIf(Result):
    """The measured effect of taking other actions in one state, after which the agent goes on as usual.

    Rows are NaN for an action that was not played, as a mask forbids it or the budget ran out.
    A margin is infinite where too few futures were played.

    :param action: the agent's own action, as text
    :param action_names: the alternatives
    :param actions: the action with which each alternative begins
    :param available: false for one that is forbidden, or known to do nothing new
    :param difference: (actions, components): the discounted return of the agent's own choice less the alternative's
    :param margin: half the 95% interval of each difference
    :param total_margin: (actions,): that of ``total_difference``
    :param strictness: (actions,): a difference is clear of 0 only beyond this many margins, as many are looked at
    :param own_return: (components,): the discounted return of the agent's own choice
    :param risk: (actions,): the share of futures in which the episode does what ``danger`` says
    :param own_risk: that share after the agent's own choice
    :param risk_margin: half the 95% interval of the change in that share
    :param danger: "fails" where failure is defined, else "terminates"; for a poor episode's clip, "ends poorly"
    :param hold: for how many steps each alternative was kept up; None where another agent took over for good
    :param horizon: the steps within which ``risk`` was counted; None if all futures ended before
    :param exact: whether nothing is left to chance, so that one future is all there is
    :param n_futures: (actions,): how many futures were played
    :param n_steps: the simulator steps that it took
    :param action_noise: the share of half their range by which continuous actions were shaken, against chaos
    :param agent: in a comparison, the agent's name
    :param expected: (actions, components): the differences that the agent's bars expect, if they are comparable
    :param beyond_limit: (actions, components): how much of that may lie beyond the episode's time limit
    :param counterfactual: the most telling alternative beside the real future, if frames were asked for
    """

    action: str
    action_names: tuple[str, ...]
    components: tuple[str, ...]
    actions: np.ndarray = field(repr=False)
    available: np.ndarray = field(repr=False)
    difference: np.ndarray
    margin: np.ndarray
    total_margin: np.ndarray
    strictness: np.ndarray = field(repr=False)
    own_return: np.ndarray
    risk: np.ndarray = field(repr=False)
    own_risk: float = field(repr=False)
    risk_margin: np.ndarray = field(repr=False)
    danger: str = field(default="terminates", repr=False)
    hold: int | None
    horizon: int | None = None
    exact: bool
    n_futures: np.ndarray
    n_steps: int
    action_noise: float = 0.0
    agent: str | None = None
    expected: np.ndarray | None = None
    beyond_limit: np.ndarray | None = field(default=None, repr=False)
    counterfactual: Counterfactual | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        freeze_names(self, "action_names")
        rows, columns = len(self.action_names), len(self.components)
        tables = ("difference", "margin", *(() if self.expected is None else ("expected", "beyond_limit")))
        for name in tables:
            freeze_array(self, name, (rows, columns), float)
        for name in ("total_margin", "strictness", "risk", "risk_margin"):
            freeze_array(self, name, (rows,), float)
        freeze_array(self, "available", (rows,), bool)
        freeze_array(self, "n_futures", (rows,), np.int64)
        freeze_array(self, "own_return", (columns,), float)
        freeze_array(self, "actions", (rows, *np.shape(self.actions)[1:]))

    @property
    def total_difference(self) -> np.ndarray:
        """(actions,): the sum over the components."""
        return self.difference.sum(axis=1)

    @property
    def clear(self) -> np.ndarray:
        """(actions, components): which differences are clear of 0."""
        return np.abs(self.difference) > self._doubt(self.margin)

    @property
    def total_clear(self) -> np.ndarray:
        """(actions,): which total differences are clear of 0."""
        return np.abs(self.total_difference) > self._doubt(self.total_margin)

    @property
    def stakes(self) -> float:
        """The measured return of the best available action less that of the worst, the agent's own among them."""
        return float(np.ptp([0.0, *np.nan_to_num(self.total_difference[self.available])]))

    @property
    def contradicted(self) -> np.ndarray:
        """(actions, components): where replay shows the agent's expectation to be far off."""
        if self.expected is None:
            return np.zeros(self.difference.shape, dtype=bool)
        size = np.maximum(np.abs(self.expected), np.abs(self.difference))
        scale = max(np.abs(self.own_return).sum(), np.nan_to_num(size[self.available]).max(initial=0))
        miss = np.abs(self.expected - self.difference) - self._doubt(self.margin) - self.beyond_limit
        return (miss > np.maximum(_WRONG_BY * size, _NOTABLE * scale)) & self.available[:, None]

    @property
    def most_telling(self) -> int:
        """The index of the available alternative with the largest effect, a clear one before any other."""
        size = np.nan_to_num(np.abs(self.total_difference) + np.abs(self.difference).sum(axis=1) / 2)
        is_clear = self.clear.any(axis=1) | self.total_clear
        keys = size, np.isfinite(self.total_margin), is_clear, self.available
        return int(np.lexsort(keys)[-1])

    def why_not(self, action: int | str) -> MeasuredContrast:
        """Contrast the agent's action with an alternative, by what was measured.

        :param action: the alternative's index or name
        """
        row = index_of_action(self.action_names, action)

        def by_name(values: np.ndarray) -> dict[str, float]:
            return dict(zip(self.components, values[row].tolist(), strict=True))

        def named(flags: np.ndarray) -> tuple[str, ...]:
            return tuple(name for name, flag in by_name(flags).items() if flag)

        is_risk_clear = abs(self.risk[row] - self.own_risk) > self._doubt(self.risk_margin, 0.0)[row]
        return MeasuredContrast(
            action=self.action,
            other=self.action_names[row],
            difference=by_name(self.difference),
            margin=by_name(self.margin),
            total_margin=float(self.total_margin[row]),
            clear=named(self.clear),
            tie_tolerance=float(self._doubt(self.total_margin)[row]),
            other_available=bool(self.available[row]),
            risks=(self.own_risk, float(self.risk[row])) if is_risk_clear else None,
            danger=self.danger,
            agent=self.agent,
            hold=self.hold,
            horizon=self.horizon,
            exact=self.exact,
            n_futures=int(self.n_futures[row]),
            action_noise=self.action_noise,
            expected=None if self.expected is None else by_name(self.expected),
            contradicted=named(self.contradicted),
            settings=self.settings,
            versions=self.versions,
        )

    def _doubt(self, margins: np.ndarray, rounding: float = 1e-6) -> Any:
        """How far from 0 chance or the rounding of float32 rewards could put a difference."""
        returns = np.abs(self.own_return).sum() + np.abs(self.difference).sum(axis=1)
        return np.fmax(margins.T * self.strictness, rounding * returns).T

    def __str__(self) -> str:
        contrasts = [self.why_not(row) for row in np.flatnonzero(self.available).tolist()]
        if not contrasts:
            return f"The agent takes {self.action}, and none of the other actions is available."
        lines = [f"  {contrast.finding} {contrast.about_belief}".rstrip() for contrast in contrasts]
        source = max(contrasts, key=lambda contrast: contrast.n_futures).source
        return "\n".join(
            [f"The agent takes {self.action}.", *lines, f"{source} It took {counted(self.n_steps, 'step')}."]
        )
