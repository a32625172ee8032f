"""The simulator's part in a summary: ranking states by their real stakes, and measuring the key states."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_xrl.agents.alternatives import Alternative
from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.counterfactuals.branching import AnotherEpisode, Brancher, Fork
from sb3_xrl.counterfactuals.drawing import draw_counterfactual
from sb3_xrl.counterfactuals.episodes import Episode
from sb3_xrl.counterfactuals.key_states import measure_key_state
from sb3_xrl.counterfactuals.rescues import RescueSearch
from sb3_xrl.highlights.clips import ClipBuilder
from sb3_xrl.highlights.offline import OfflineScores
from sb3_xrl.highlights.selection import Place
from sb3_xrl.highlights.shortlist import Shortlist
from sb3_xrl.results import Clip, Failure, MeasuredContrast
from sb3_xrl.results.wording import counted, unmeasured_because
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.utils.progress import Progress, progress

_STEPS_PER_WATCHED_STEP, _LEAST_BUDGET = 3, 1_000
# A state that is begun is finished, and so the last few may run over.
_OVERRUN = 1.15


def usual_budget(scores: OfflineScores) -> int:
    """The simulator steps for measuring, if the user gives none."""
    return max(_STEPS_PER_WATCHED_STEP * scores.n_states, _LEAST_BUDGET)


class Measurer:
    """Measures within a budget of simulator steps. If that fails, ``fault`` says why, and the summary goes on.

    :param failure: says of an episode's last step whether it failed
    """

    def __init__(
        self, runner: EpisodeRunner, builder: ClipBuilder, scores: OfflineScores, failure: Any
    ) -> None:
        self._runner, self._builder, self._scores, self._failure = runner, builder, scores, failure
        self._settings = settings = builder.settings
        # The search in a failure stops by itself.
        usual = math.inf if settings.method == "failures" else usual_budget(scores)
        self.budget = usual if settings.budget is None else settings.budget
        self.fault: Exception | None = None
        self._brancher: Brancher | None = None
        self.n_shortlisted, self._lanes_copied = 0, {0}
        self._by_episode: dict[int, EnvSource] = {}

    @property
    def n_steps(self) -> int:
        return 0 if self._brancher is None else self._brancher.n_steps

    def rank(self, stuck: dict[int, int]) -> list[Place]:
        """The states that were shown to matter, by falling real stakes."""
        settings, (places, features) = self._settings, self._scores.candidates(stuck)
        if len(places):
            with self._branching("Ranking states") as brancher, brancher().roughly():
                arguments = settings.k, settings.spacing, settings.hold or 1, settings.seed
                shortlist = Shortlist(brancher(), places, features, self._forks, *arguments)
                ranked = shortlist.ranked(self.budget)
                self.n_shortlisted = shortlist.n_tried
                return ranked
        return []

    def measure(self, clips: list[Clip], order: list[Place], is_ranked: bool) -> list[Clip]:
        """The clips with what was measured of them, as far as the budget goes.

        :param order: their key states, those first that must not be left out
        :param is_ranked: whether their importance is to be their measured stakes
        """
        found = {(clip.episode, clip.step): clip for clip in clips}
        with self._branching("Measuring key states") as brancher:
            for done, place in enumerate(order):
                if self.n_steps < _OVERRUN * self.budget:
                    found[place] = self._measured(brancher(), found[place], len(order) - done)
        return [
            clip.ranked_by(clip.what_if.stakes if clip.what_if else np.nan) if is_ranked else clip
            for clip in found.values()
        ]

    def search(self, failures: dict[int, Failure]) -> dict[Place, dict[str, Any]]:
        """Each bad episode's key state, with the fields that its clip gets."""
        found: dict[int, tuple[int, dict[str, Any]]] = {
            n: (each.step, {"failure": each}) for n, each in failures.items()
        }
        bar = progress(
            self._settings.progress_bar, "Searching for rescues", len(failures), "lower k", unit="episode"
        )
        with self._branching(bar) as brancher:
            for done, (number, failure) in enumerate(failures.items()):
                if self.n_steps < self.budget:
                    found[number] = self._searched(brancher(), number, failure, len(failures) - done)
                bar.update()
        return {(number, step): fields for number, (step, fields) in found.items()}

    def notes(self, clips: list[Clip]) -> list[str]:
        """What was left unmeasured, and why."""
        if self.fault is not None and (n_left := sum(clip.what_if is None for clip in clips)):
            which = "The key states are" if n_left == len(clips) else f"{n_left} of the key states are"
            return [unmeasured_because(which, self.fault)]
        if self.fault is not None:
            return [f"Some clips lack their counterfactual: {self.fault}"]
        if short := self.budget and sum(map(_is_cut_short, clips)):
            return [
                f"A budget of {counted(int(self.budget), 'step')} left {short} of {counted(len(clips), 'key state')} "
                "unmeasured, or with too few futures to tell. Watch more episodes, or raise budget."
            ]
        return []

    @contextmanager
    def _branching(self, shown: str | Progress) -> Iterator[Callable[[], Brancher]]:
        """Yields a function that gives the opened ``Brancher``. An error in the block ends all measuring.

        :param shown: the title of a bar that counts the budget's steps, or a bar that the caller moves
        """
        opened: list[Brancher] = []
        settings, runner = self._settings, self._runner

        is_own = isinstance(shown, str)
        bar: Any = (
            progress(settings.progress_bar, str(shown), self.budget, "lower budget", unit="step")
            if is_own
            else shown
        )

        def advance(_: int) -> None:
            bar.update(min(self.n_steps, self.budget) - bar.n if is_own else 0)

        def brancher() -> Brancher:
            if self.fault is not None:
                raise self.fault
            if self._brancher is None:
                runner.rewind()
                model = self._builder.scorer.critic or runner.agent.model
                copies = ModelCopies(
                    model, runner.lent, deterministic=settings.deterministic, inputs=runner.inputs
                )
                self._brancher = Brancher(
                    copies, max_steps=settings.max_steps, failure=self._failure, n_jobs=settings.n_jobs
                )
            if not opened:
                opened.append(stack.enter_context(self._brancher.opened()))
                self._brancher.advance = advance
            return self._brancher

        try:
            with ExitStack() as stack:
                stack.enter_context(bar)
                yield brancher
        except (
            Exception
        ) as error:  # an environment may refuse an action that the agent never takes in any way
            self.fault = error

    def _measured(self, brancher: Brancher, clip: Clip, n_left: int) -> Clip:
        (fork,) = self._forks(clip.episode, [clip.step])
        found = measure_key_state(
            brancher, fork, max(self.budget - self.n_steps, 0) / n_left, self._settings.hold
        )
        clip = dataclasses.replace(clip, what_if=found.what_if, what_if_held=found.held)
        shown = found.held or found.what_if
        if clip.reason is None or not np.nan_to_num(shown.difference[shown.available]).any():
            return clip
        return dataclasses.replace(
            clip, counterfactual=self._drawn(brancher, fork, found.most_telling, clip.reason)
        )

    def _searched(
        self, brancher: Brancher, number: int, failure: Failure, n_left: int
    ) -> tuple[int, dict[str, Any]]:
        rewards = self._scores.records(number)["reward"]
        search = RescueSearch(
            brancher, lambda step: self._forks(number, [step])[0], rewards, failure, self._settings.hold
        )
        failure, fork, what_if, rescue = search.run((self.budget - self.n_steps) / n_left)
        drawn = rescue and self._drawn(brancher, fork, rescue, what_if.why_not(rescue.name), is_rescue=True)
        return fork.state.step, {"failure": failure, "what_if": what_if, "counterfactual": drawn}

    def _drawn(
        self,
        brancher: Brancher,
        fork: Fork,
        alternative: Alternative,
        contrast: MeasuredContrast,
        is_rescue: bool = False,
    ) -> Any:
        if not self._settings.has_video:
            return None
        observing, rate = self._builder.why_no_frames is not None, self._settings.steps_per_second
        return draw_counterfactual(brancher, fork, alternative, contrast, observing, rate, is_rescue)

    def _forks(self, number: int, steps: list[int]) -> list[Fork]:
        assert self._brancher is not None
        if (lane := number % self._brancher.copies.n_kinds) not in self._lanes_copied:
            self._lanes_copied.add(lane)
            self._runner.rewind()
        records, usual = (
            self._scores.records(number),
            self._brancher.episode(self._settings.seed + number, number),
        )
        columns = records["action"], records["reward"], records["seen"]
        try:
            return self._brancher.forks(
                Episode(usual.seed, *columns, self._by_episode.get(number, usual.source)), steps
            )
        except AnotherEpisode:
            if self._by_episode or not isinstance(self._runner.lent.unwrapped, DummyVecEnv):
                raise
        self._copy_before_each_reset()
        return self._forks(number, steps)

    def _copy_before_each_reset(self) -> None:
        """For an environment in which something outlives a reset, such as a generator or a counter of levels."""
        runner, settings = self._runner, self._settings
        runner.rewind()
        for episodes in runner.rounds(self._scores.n_episodes):
            self._by_episode |= {
                number: EnvSource.of(runner.lent, lane) for lane, number in enumerate(episodes)
            }
            for _ in runner.play(episodes, settings.seed, settings.deterministic, settings.max_steps):
                pass


def _is_cut_short(clip: Clip) -> bool:
    return clip.what_if is None or (clip.reason is not None and math.isinf(clip.reason.total_margin))
