"""A summary of a team: clips of the moments at which the most credit is at stake."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from sb3_xrl.results.base import Result, freeze_array
from sb3_xrl.results.shapley import ShapleyValues, with_storable_names
from sb3_xrl.results.wording import counted, with_margin


@dataclass(frozen=True, kw_only=True, eq=False)
class TeamClip(Result):
    """A few steps of an episode, and each player's share of what acting in them was worth.

    :param seed: of the episode's ``reset``
    :param step: the first of those steps
    :param hold: how many they are
    :param credit: the Shapley values of the game in which players are left out for those steps alone
    :param stake_margin: half the width of the 95% interval of ``stake``; NaN if it is unknown
    :param strictness: how many such margins the stake must lie from 0, given the number of clips that were measured
    :param first_step: the step at which the clip begins
    :param rewards: the team's reward at each of the clip's steps
    :param frames: a picture at each of the clip's steps and after the last; None without frames
    :param fps: their rate at true speed
    """

    seed: int
    step: int
    hold: int
    credit: ShapleyValues
    stake_margin: float
    strictness: float = field(default=1.0, repr=False)
    first_step: int
    rewards: np.ndarray = field(repr=False)
    frames: np.ndarray | None = field(default=None, repr=False)
    fps: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        freeze_array(self, "rewards", (None,), float)
        if not self.first_step <= self.step < self.first_step + len(self.rewards):
            raise ValueError(f"Step {self.step} is not among the {len(self.rewards)} from {self.first_step}.")
        if self.frames is not None:
            freeze_array(self, "frames", (len(self.rewards) + 1, None, None, 3), np.uint8)

    @property
    def stake(self) -> float:
        """How much more the team earns if all players act in those steps than if none does."""
        return float(self.credit.total - self.credit.baseline)

    @property
    def is_clear(self) -> bool:
        """Whether the stake is clear of 0, allowing for the number of clips."""
        return abs(self.stake) > self.strictness * self.stake_margin

    @property
    def place(self) -> str:
        """As in "steps 4 to 8 of the episode with seed 7"."""
        steps = f"step {self.step}" if self.hold == 1 else f"steps {self.step} to {self.step + self.hold - 1}"
        return f"{steps} of the episode with seed {self.seed}"

    @property
    def finding(self) -> str:
        """What was at stake, in a sentence."""
        margin = math.inf if math.isnan(self.stake_margin) else self.stake_margin
        against = (
            f"with all players {self.credit.absence} in {'that step' if self.hold == 1 else 'those steps'}"
        )
        if not self.is_clear:
            return (
                f"In {self.place}, acting is not shown to matter: the team earns "
                f"{with_margin(self.stake, margin, '+')} more than {against}."
            )
        amount = f"{with_margin(abs(self.stake), margin)} {'more' if self.stake > 0 else 'less'}"
        return f"By acting in {self.place}, the team earns {amount} than {against}."

    def __str__(self) -> str:
        return (
            f"{self.finding} Shares: {self.credit.describe_values()}. {self.credit.describe_pairs()}".strip()
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result, with the players' ids as :meth:`ShapleyValues.save` keeps them."""
        return Result.save(_storable(self), path)


@dataclass(frozen=True, kw_only=True, eq=False)
class TeamSummary(Result):
    """The moments at which the most credit was at stake, among those that were tried.

    :param clips: those that are clear of 0 first, and then by the size of their stakes
    :param n_episodes: how many episodes were watched
    :param n_candidates: how many moments in them were tried
    :param n_steps: the simulator steps of the whole call
    """

    clips: tuple[TeamClip, ...]
    n_episodes: int
    n_candidates: int
    n_steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "clips", tuple(self.clips))

    @property
    def heading(self) -> str:
        """What the clips were chosen from."""
        tried = f"{counted(self.n_candidates, 'moment')} tried in {counted(self.n_episodes, 'episode')}"
        if not self.clips:
            return f"Leaving all players out changed the return at none of {tried}. Try a longer hold."
        return f"The {len(self.clips)} with the most at stake, of {tried}."

    def __str__(self) -> str:
        return "\n".join([self.heading, *(f"{number}. {clip}" for number, clip in enumerate(self.clips, 1))])

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result, with the players' ids as :meth:`ShapleyValues.save` keeps them."""
        return Result.save(replace(self, clips=tuple(map(_storable, self.clips))), path)


def _storable(clip: TeamClip) -> TeamClip:
    return replace(clip, credit=with_storable_names(clip.credit))
