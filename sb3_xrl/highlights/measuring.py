"""The simulator's part in a summary: ranking states by their real stakes, and measuring the key states."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.counterfactuals.branching import AnotherEpisode, Brancher, Fork
from sb3_xrl.counterfactuals.drawing import draw_counterfactual
from sb3_xrl.counterfactuals.episodes import Episode
from sb3_xrl.counterfactuals.key_states import measure_key_state
from sb3_xrl.highlights.clips import ClipBuilder
from sb3_xrl.highlights.offline import OfflineScores
from sb3_xrl.highlights.selection import Place
from sb3_xrl.highlights.shortlist import Shortlist
from sb3_xrl.results import Clip
from sb3_xrl.results.wording import counted
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.utils.progress import progress

_STEPS_PER_WATCHED_STEP, _LEAST_BUDGET = 3, 1_000
# A state that is begun is finished, and so the last few may run over.
_OVERRUN = 1.15


class Measurer:
    """Measures within a budget of simulator steps. If that fails, ``fault`` says why, and the summary goes on.

    :param arguments: for the ``Brancher``
    """

    def __init__(
        self,
        model: Any,
        runner: EpisodeRunner,
        builder: ClipBuilder,
        scores: OfflineScores,
        progress_bar: bool | None,
        **arguments: Any,
    ) -> None:
        self._model, self._runner, self._builder, self._scores = model, runner, builder, scores
        self._settings, self._progress_bar, self._arguments = builder.settings, progress_bar, arguments
        usual = max(_STEPS_PER_WATCHED_STEP * scores.n_states, _LEAST_BUDGET)
        self.budget = usual if self._settings.budget is None else self._settings.budget
        self.fault: Exception | None = None
        self.notes: list[str] = []
        self._brancher: Brancher | None = None
        self._by_lane: dict[int, EnvSource | None] = {0: None}
        self._by_episode: dict[int, EnvSource] = {}

    @property
    def n_steps(self) -> int:
        return 0 if self._brancher is None else self._brancher.n_steps

    def rank(self, stuck: dict[int, int]) -> list[Place]:
        """Some states by falling real stakes; none if they cannot be measured."""
        settings, (places, features) = self._settings, self._scores.candidates(stuck)
        if len(places):
            with self._branching("Ranking states") as brancher, brancher().roughly():
                arguments = settings.k, settings.spacing, settings.hold or 1, settings.seed
                return Shortlist(brancher(), places, features, self._forks, *arguments).ranked(self.budget)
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
        clips = list(found.values())
        if self.fault is None:
            self._note_thrift(clips)
        elif n_left := sum(clip.what_if is None for clip in clips):
            which = "The key states are" if n_left == len(clips) else f"{n_left} of the key states are"
            cause = self.fault if isinstance(self.fault, ValueError | RuntimeError) else repr(self.fault)
            self.notes.append(
                f"{which} unmeasured, as the environment could not be played on from them: {cause}"
            )
        return [_ranked_by_stakes(clip) for clip in clips] if is_ranked else clips

    @contextmanager
    def _branching(self, title: str) -> Iterator[Any]:
        """Yields a function that gives the opened ``Brancher``. An error in the block ends all measuring."""
        opened: list[Brancher] = []

        def brancher() -> Brancher:
            if self.fault is not None:
                raise self.fault
            if self._brancher is None:
                self._runner.rewind()
                self._brancher = Brancher(
                    self._model, self._runner.lent, inputs=self._runner.inputs, **self._arguments
                )
            if not opened:
                opened.append(stack.enter_context(self._brancher.opened()))
                self._brancher.advance = lambda _: bar.update(min(self.n_steps, self.budget) - bar.n)
            return self._brancher

        try:
            with ExitStack() as stack:
                bar = stack.enter_context(progress(self._progress_bar, title, self.budget, unit="step"))
                yield brancher
        except (
            Exception
        ) as error:  # an environment may refuse an action that the agent never takes in any way
            self.fault = error

    def _measured(self, brancher: Brancher, clip: Clip, n_left: int) -> Clip:
        settings = self._settings
        (fork,) = self._forks(clip.episode, [clip.step])
        found = measure_key_state(brancher, fork, max(self.budget - self.n_steps, 0) / n_left, settings.hold)
        clip = dataclasses.replace(clip, what_if=found.what_if, what_if_held=found.held)
        shown = found.held or found.what_if
        if not (settings.has_video and np.nan_to_num(shown.difference[shown.available]).any()):
            return clip
        assert clip.reason is not None
        observing = self._builder.why_no_frames is not None
        drawn = draw_counterfactual(
            brancher, fork, found.most_telling, clip.reason, observing, settings.steps_per_second
        )
        return dataclasses.replace(clip, counterfactual=drawn)

    def _forks(self, number: int, steps: list[int]) -> list[Fork]:
        assert self._brancher is not None
        records = self._scores.records(number)
        columns = records["action"], records["reward"], records["seen"]
        episode = Episode(self._settings.seed + number, *columns, self._source(number))
        try:
            return self._brancher.forks(episode, steps)
        except AnotherEpisode:
            if self._by_episode or not isinstance(self._runner.lent.unwrapped, DummyVecEnv):
                raise
        self._copy_before_each_reset()
        return self._forks(number, steps)

    def _source(self, episode: int) -> EnvSource | None:
        """A VecEnv's environments may differ from each other."""
        lent = self._runner.lent
        lane = episode % lent.num_envs if isinstance(lent.unwrapped, DummyVecEnv | SubprocVecEnv) else 0
        if episode not in self._by_episode and lane not in self._by_lane:
            self._runner.rewind()
            self._by_lane[lane] = EnvSource.of(lent, lane)
        return self._by_episode.get(episode) or self._by_lane[lane]

    def _copy_before_each_reset(self) -> None:
        """For an environment in which something outlives a reset, such as a generator or a counter of levels."""
        runner, arguments = self._runner, self._arguments
        runner.rewind()
        for episodes in runner.rounds(self._scores.n_episodes):
            self._by_episode |= {
                number: EnvSource.of(runner.lent, lane) for lane, number in enumerate(episodes)
            }
            for _ in runner.play(
                episodes, self._settings.seed, arguments["deterministic"], arguments["max_steps"]
            ):
                pass

    def _note_thrift(self, clips: list[Clip]) -> None:
        short = sum(
            clip.reason is None or not np.isfinite(clip.reason.total_margin)
            for clip in clips
            if _has_choice(clip)
        )
        if short:
            self.notes.append(
                f"A budget of {counted(self.budget, 'step')} left {short} of {counted(len(clips), 'key state')} "
                "unmeasured, or with too few futures to tell. Watch more episodes, or raise budget."
            )


def _has_choice(clip: Clip) -> bool:
    return clip.what_if is None or bool(clip.what_if.available.any())


def _ranked_by_stakes(clip: Clip) -> Clip:
    """The other steps were not measured, and the network's numbers are in other units."""
    stakes = np.nan if clip.what_if is None else clip.what_if.stakes
    steps = np.where(np.arange(len(clip.step_labels)) == clip.key_index, stakes, np.nan)
    return dataclasses.replace(clip, importance=stakes, step_importance=steps)
