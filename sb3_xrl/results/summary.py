"""A summary of an agent's behaviour: a few clips around its most important states."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.results.base import Result, freeze_array
from sb3_xrl.results.decomposition import Decomposition
from sb3_xrl.results.measured_contrast import MeasuredContrast
from sb3_xrl.results.what_if import Counterfactual, WhatIf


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
    def is_ranked_by_stakes(self) -> bool:
        """Whether its importance was measured."""
        return self.what_if is not None and self.importance == self.what_if.stakes

    @property
    def reason(self) -> MeasuredContrast | None:
        """The key action against its most telling alternative, as measured; None if none was."""
        found = self.what_if_held or self.what_if
        return found.why_not(found.most_telling) if found is not None and found.available.any() else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Summary(Result):
    """The clips that sum up an agent.

    :param clips: the most important first
    :param method: "highlights", "div" or "frequency"
    :param measure: how importance was measured, in words
    :param selection: "offline" (among all states at once) or "online" (as they came)
    :param n_episodes: how many episodes were watched
    :param n_states: how many states they held
    :param notes: what a reader should know, such as why there are fewer clips than were asked for
    :param n_measuring_steps: the simulator steps that went into ranking and measuring states
    """

    clips: tuple[Clip, ...]
    method: str
    measure: str
    selection: str
    n_episodes: int
    n_states: int
    notes: tuple[str, ...] = ()
    n_measuring_steps: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "clips", tuple(self.clips))
        object.__setattr__(self, "notes", tuple(self.notes))

    def __str__(self) -> str:
        heading = f"{len(self.clips)} clips from {self.n_states:,} states in {self.n_episodes:,} episodes"
        lines = [
            f"  episode {clip.episode}, step {clip.step}: {clip.action_name} (importance {clip.importance:.3g})"
            + ("" if clip.reason is None else f"\n    {clip.reason}")
            for clip in self.clips
        ]
        return "\n".join([f"{heading}. Importance: {self.measure}.", *lines, *self.notes])
