"""A summary of an agent's behaviour: a few clips around its most important states."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.results.attribution import Attribution
from sb3_xrl.results.base import Result, freeze_array
from sb3_xrl.results.decomposition import Decomposition
from sb3_xrl.results.failure import Failure
from sb3_xrl.results.measured_contrast import MeasuredContrast
from sb3_xrl.results.outcomes import Outcomes
from sb3_xrl.results.what_if import Counterfactual, WhatIf
from sb3_xrl.results.wording import counted, number


@dataclass(frozen=True, kw_only=True, eq=False)
class Clip(Result):
    """One key state, with the steps around it in the same episode.

    :param episode: the episode's number, from 0
    :param step: the key state's step in that episode, from 0
    :param importance: the key state's importance
    :param observation: the key state's observation, as the policy saw it
    :param action: the action taken in the key state
    :param first_step: the clip's first step
    :param step_labels: the action of each of the clip's steps, as text
    :param step_importance: the importance of each of the clip's steps; NaN where there was no choice, or it
        was not measured
    :param step_decompositions: the bars of each of the clip's steps, if the agent has bars
    :param frames: (frames, height, width, 3) bytes; None in a summary without frames
    :param step_frames: for each step, the index in ``frames`` of the state in which its action was chosen
    :param fps: the frame rate at which the clip plays at true speed
    :param what_if: what other actions would have earned in the key state; None if it is unmeasured
    :param what_if_held: the same for one alternative that is kept up for longer, where a single step tells little
    :param counterfactual: the real future beside the most telling alternative's, if they differ and there are frames
    :param failure: in a summary of failures, what went wrong and whether it could have been avoided
    :param attribution: how each input moves the agent's choice in the key state, beside the other watched states
    :param agent: in a comparison, whose episode it is
    :param is_ranked_by_stakes: whether its importance was measured, and not taken from the agent's values
    """

    episode: int
    step: int
    importance: float
    observation: Any = field(repr=False)
    action: Any
    first_step: int
    step_labels: tuple[str, ...] = field(repr=False)
    step_importance: np.ndarray = field(repr=False)
    step_decompositions: Decomposition | None = field(default=None, repr=False)
    frames: np.ndarray | None = field(default=None, repr=False)
    step_frames: np.ndarray | None = field(default=None, repr=False)
    fps: float | None = None
    what_if: WhatIf | None = field(default=None, repr=False)
    what_if_held: WhatIf | None = field(default=None, repr=False)
    counterfactual: Counterfactual | None = field(default=None, repr=False)
    failure: Failure | None = field(default=None, repr=False)
    attribution: Attribution | None = field(default=None, repr=False)
    agent: str | None = None
    is_ranked_by_stakes: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        length = len(self.step_labels)
        freeze_array(self, "step_importance", (length,), float)
        if not 0 <= self.key_index < length:
            raise ValueError(
                f"The key step {self.step} is not among the {length} steps from {self.first_step}."
            )
        if self.step_decompositions is not None and np.shape(self.step_decompositions.action) != (length,):
            raise ValueError(f"step_decompositions must describe each of the clip's {length} steps.")
        if self.frames is not None:
            freeze_array(self, "frames", (None, None, None, 3), np.uint8)
            freeze_array(self, "step_frames", (length,), np.int64)
            if not self.fps or not all(0 <= index < len(self.frames) for index in self.step_frames):  # type: ignore[union-attr]
                raise ValueError("A clip with frames needs an fps, and step_frames that index the frames.")

    @property
    def key_index(self) -> int:
        """The key state's place among the clip's steps."""
        return self.step - self.first_step

    @property
    def key_frame(self) -> int | None:
        """The index in ``frames`` of the state in which the key action was chosen."""
        return None if self.step_frames is None else int(self.step_frames[self.key_index])

    @property
    def action_name(self) -> str:
        """The key action, as text."""
        return self.step_labels[self.key_index]

    @property
    def decomposition(self) -> Decomposition | None:
        """The bars of the key state, if the agent has bars."""
        return None if self.step_decompositions is None else self.step_decompositions[self.key_index]

    @property
    def risk(self) -> Mapping[int, float] | None:
        """For a failure: by each step that was tried, the chance of failing from there."""
        return None if self.failure is None else self.failure.risk

    @property
    def reason(self) -> MeasuredContrast | None:
        """The key action against its rescue, or else its most telling alternative, as measured; None if none was."""
        found, rescue = self.what_if_held or self.what_if, self.failure and self.failure.rescue
        return (
            found.why_not(rescue or found.most_telling)
            if found is not None and found.available.any()
            else None
        )

    @property
    def finding(self) -> str:
        """What was measured of it, in words; empty if nothing was."""
        if self.failure is None:
            return str(self.reason or "")
        return self.failure.told(self.step) + (f" {self.reason}" if self.failure.rescue else "")

    @property
    def about_importance(self) -> str:
        return (
            "importance unmeasured" if np.isnan(self.importance) else f"importance {number(self.importance)}"
        )

    @property
    def place(self) -> str:
        """Its episode in words."""
        return f"episode {self.episode}" + ("" if self.agent is None else f" of {self.agent}")

    def ranked_by(self, stakes: float) -> Clip:
        """The clip with a measured importance. The other steps have none, as the agent's values are in other units."""
        steps = np.where(np.arange(len(self.step_labels)) == self.key_index, stakes, np.nan)
        return dataclasses.replace(self, importance=stakes, step_importance=steps, is_ranked_by_stakes=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Summary(Result):
    """The clips that sum up an agent.

    :param clips: the most important first
    :param method: "highlights", "div", "frequency", "failures", or in a comparison "disagreements"
    :param measure: how importance was measured, in words
    :param selection: "offline" (among all states at once) or "online" (as they came)
    :param n_episodes: how many episodes were watched
    :param n_states: how many states they held
    :param notes: what a reader should know, such as why there are fewer clips than were asked for
    :param n_measuring_steps: the simulator steps that went into ranking and measuring states
    :param outcomes: how the watched episodes went
    """

    clips: tuple[Clip, ...]
    method: str
    measure: str
    selection: str
    n_episodes: int
    n_states: int
    notes: tuple[str, ...] = ()
    n_measuring_steps: int = 0
    outcomes: Outcomes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "clips", tuple(self.clips))
        object.__setattr__(self, "notes", tuple(self.notes))

    def __str__(self) -> str:
        watched = f"{self.n_states:,} states in {counted(self.n_episodes, 'episode')}"
        heading = f"{counted(len(self.clips), 'clip')} from {watched}"
        lines = [
            f"  {clip.place}, step {clip.step}: {clip.action_name} ({clip.about_importance})"
            + "".join(f"\n    {text}" for text in (clip.finding, clip.attribution) if text)
            for clip in self.clips
        ]
        about = (
            [] if self.outcomes is None else [f"{self.outcomes.about_returns} {self.outcomes.about_failures}"]
        )
        return "\n".join([f"{heading}. Importance: {self.measure}.", *lines, *self.notes, *about])
