"""Watch an agent: score its states, then replay and draw only the winners."""

from __future__ import annotations

import copy
import dataclasses
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_xrl.agents.episodes import EpisodeRunner, Steps, in_batches, made, open_runner
from sb3_xrl.agents.stuck import StuckDetector
from sb3_xrl.agents.visited import VisitedStates
from sb3_xrl.attribution.features import Features
from sb3_xrl.counterfactuals.branching import REPLAY_REMEDY
from sb3_xrl.highlights import failures
from sb3_xrl.highlights.clips import ClipBuilder, Moment, Settings
from sb3_xrl.highlights.importance import MEASURED, Importance, Scorer, find_critic
from sb3_xrl.highlights.measuring import Measurer, usual_budget
from sb3_xrl.highlights.offline import OfflineScores, fingerprints
from sb3_xrl.highlights.online import OnlineSummary
from sb3_xrl.highlights.selection import Place
from sb3_xrl.outcomes.failure import Failure, FailureRules, JudgeLastStep
from sb3_xrl.outcomes.tally import Tally
from sb3_xrl.rendering.recorders import FrameRecorder, VecFrameRecorder, why_no_frames
from sb3_xrl.results import Clip, Summary
from sb3_xrl.results.wording import number
from sb3_xrl.utils import batches
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import progress

_RECENT_EPISODES = 10
_FIRST_LIVES = "Each episode is a game's first life. For whole games, use terminal_on_life_loss=False."
_NO_TRACES = (
    "This model's file keeps no trace of its training, so it is unchecked that it needs no VecNormalize. "
    "load_model's vecnormalize= settles that."
)
_NOT_REPLAYABLE = (
    "The environment does not replay exactly, so the clips were selected and drawn in one pass, and their key states "
    "are unmeasured."
)
_REAL_STAKES = "the measured return of the best action less that of the worst, from a shortlist of {:,}"


class Watched(NamedTuple):
    """What one set of episodes gives.

    :param failures: a second summary, if it was asked for and there are bad episodes that replay
    """

    summary: Summary
    failures: Summary | None
    visited: VisitedStates


def watch(
    model: Any,
    env: Any,
    n_episodes: int,
    settings: Settings,
    importance: Importance | None,
    failure: Failure | None,
    critic: Any = None,
    n_failures: int = 0,
    features: Features | None = None,
) -> Watched:
    """``summarize``, with up to so many clips of failures from the same episodes."""
    require_count(1, n_episodes=n_episodes)
    critic, budget, method = find_critic(model, critic), settings.budget, settings.method
    can_rank = budget != 0 and method in ("highlights", "div")
    if importance == MEASURED and not can_rank:
        raise ValueError(
            f'importance="measured" cannot go with {"budget=0" if budget == 0 else f"{method=}"}.'
        )
    env = made(env)
    # A critic holds a copy of its model, and a record of what that model observes.
    with open_runner(critic or model, env) as runner:
        has_own_values = runner.agent.has_action_values and not hasattr(critic, "explained_model")
        is_measured = importance == MEASURED or (can_rank and not importance and not has_own_values)
        proposal = "max_minus_min" if importance is None or is_measured else importance
        builder = ClipBuilder(settings, Scorer(runner.agent, critic, proposal, runner), runner, features)
        rules, n_failures = FailureRules.of(failure, runner.venv), n_failures * (method != "failures")
        job = _Job(runner, builder, n_episodes, rules, n_failures)
        summary = job.run(env, is_measured, must_measure=importance == MEASURED)
    return Watched(summary, job.failures, builder.visited)


@dataclass
class _Job:
    runner: EpisodeRunner
    builder: ClipBuilder
    n_episodes: int
    rules: FailureRules
    n_failures: int
    failures: Summary | None = None

    def run(self, env: gym.Env | VecEnv, is_measured: bool, must_measure: bool) -> Summary:
        """:param is_measured: rank by real stakes; if that cannot be done, it is an error only with ``must_measure``"""
        recorder, settings = self._restart(self.runner), self.builder.settings
        observations = self.runner.reset(range(1), settings.seed, recorder)
        self.builder.why_no_frames = why_no_frames(env, settings.frames, lambda: recorder.draw(0))
        first = self._look(observations, recorder)
        # What outlives a reset, such as a counter, is replayed by running every episode again in order.
        independent = first == self._opening(recorder)
        may_replay = independent or first == self._opening(self._restart(self.runner))
        if may_replay and (summary := self._offline(independent, is_measured, must_measure)):
            return summary
        if must_measure or settings.method == "failures":
            needs = 'importance="measured"' if must_measure else 'method="failures"'
            raise ValueError(f"{needs} needs an environment that replays. {REPLAY_REMEDY}")
        online, recorder = OnlineSummary(self.builder), self._restart(self.runner)
        for steps in self._watch(recorder, draw=settings.has_video):
            online.add(
                steps, [recorder.shots.get(lane) for lane in steps.episode % self.runner.venv.num_envs]
            )
        stuck = self.runner.stuck.notes(self.n_episodes)
        return online.summary([_NOT_REPLAYABLE, *self._notes()], stuck, outcomes=self._outcomes)

    def _offline(self, independent: bool, is_measured: bool, must_measure: bool) -> Summary | None:
        """None if the episodes do not replay."""
        settings = self.builder.settings
        with tempfile.TemporaryFile() as spool:
            has_features = is_measured or settings.method == "failures" or self.n_failures > 0
            scores = OfflineScores(self.builder, spool, has_features)
            for steps in in_batches(self._watch(self._restart(self.runner), draw=False)):
                scores.add(steps)
            stuck = self.runner.stuck
            summary = self._selected(self.builder, scores, stuck, independent, is_measured, must_measure)
        outcomes = self._outcomes
        has_bad = stuck.found or (
            np.ptp(outcomes.returns) if outcomes.failed is None else outcomes.failed.any()
        )
        if summary is not None and self.n_failures and has_bad:
            builder = copy.copy(self.builder)
            builder.settings = dataclasses.replace(settings, method="failures", k=self.n_failures)
            # Some episodes are always the worst, so spend little on one.
            if outcomes.failed is None and not stuck.found:
                budget = usual_budget(scores) if settings.budget is None else settings.budget
                builder.settings = dataclasses.replace(builder.settings, k=1, budget=budget)
            self.failures = self._selected(builder, scores, stuck, independent)
        return summary

    def _selected(
        self,
        builder: ClipBuilder,
        scores: OfflineScores,
        stuck: StuckDetector,
        independent: bool,
        is_measured: bool = False,
        must_measure: bool = False,
    ) -> Summary | None:
        settings, outcomes, is_of_failures = (
            builder.settings,
            self._outcomes,
            builder.settings.method == "failures",
        )
        measurer = Measurer(self.runner, builder, scores, self.rules.named(outcomes.failure_rule))
        ranked = measurer.rank(stuck.found) if is_measured else []
        if must_measure and measurer.fault is not None:
            raise measurer.fault
        if is_of_failures:
            searched = measurer.search(failures.bad_episodes(outcomes, stuck.found, scores, settings.k))
            windows = {place: failures.window(builder, scores, place) for place in searched}
        else:
            windows = {place: scores.window(place) for place in scores.select(stuck.found, ranked)}
        replays = (
            self._replay(*way, scores, windows) for way in self._ways_to_replay(list(windows), independent)
        )
        if (clips := next((each for each in replays if each is not None), None)) is None:
            return None
        measure, notes = (
            _REAL_STAKES.format(measurer.n_shortlisted) if measurer.n_shortlisted else None,
            self._notes(),
        )
        if is_of_failures:
            clips = [failures.with_findings(clip, searched[clip.episode, clip.step]) for clip in clips]
            measure, notes = failures.MEASURE, failures.about_choice(outcomes, len(clips)) + notes
        elif measurer.budget:
            clips = measurer.measure(clips, list(windows), measure is not None)
        counts, notes = (self.n_episodes, scores.n_states), measurer.notes(clips) + notes
        return builder.summary(
            clips,
            "offline",
            *counts,
            notes,
            stuck.notes(self.n_episodes),
            measure,
            n_measuring_steps=measurer.n_steps,
            outcomes=outcomes,
        )

    def _notes(self) -> list[str]:
        return [_FIRST_LIVES] if self.runner.ends_with_a_life else self._shortfall()

    def _shortfall(self) -> list[str]:
        """A model whose file cannot tell of VecNormalize may still show its lack, by doing far worse."""
        trained = self._outcomes.training_returns
        if self.runner.inputs.is_in_doubt and self.runner.agent.model.ep_info_buffer is None:
            return [_NO_TRACES]
        if not self.runner.inputs.is_in_doubt or trained is None or len(trained) < _RECENT_EPISODES:
            return []
        earlier, mean = trained[-_RECENT_EPISODES:], self._outcomes.logged_returns.mean()
        if mean >= np.quantile(earlier, 0.1):
            return []
        note = (
            f"The agent earns {number(mean)} an episode here, but earned {number(earlier.mean())} at the end of "
            "training. If it was trained under VecNormalize or other wrappers, it needs them here too."
        )
        warnings.warn(note, stacklevel=5)
        return [note]

    def _restart(self, runner: EpisodeRunner) -> VecFrameRecorder:
        observing = self.builder.why_no_frames is not None
        runner.rewind(lambda env: FrameRecorder(JudgeLastStep(env, self.rules), observing))
        return VecFrameRecorder(runner.venv, observing)

    def _opening(self, recorder: VecFrameRecorder) -> tuple[bytes, bytes]:
        """The first observation and frame. They show at once if the environment cannot replay."""
        return self._look(self.runner.reset(range(1), self.builder.settings.seed, recorder), recorder)

    def _look(self, observations: Any, recorder: VecFrameRecorder) -> tuple[bytes, bytes]:
        draws = self.builder.settings.has_video and not self.builder.why_no_frames
        return batches.flatten(observations).tobytes(), recorder.draw(0).tobytes() if draws else b""

    def _play(
        self, runner: EpisodeRunner, recorder: VecFrameRecorder, episodes: range, bar: tqdm | None
    ) -> Iterator[tuple[Steps, list[dict[str, Any]]]]:
        settings = self.builder.settings
        return runner.play(
            episodes, settings.seed, settings.deterministic, settings.max_steps, recorder, bar=bar
        )

    def _watch(self, recorder: VecFrameRecorder, draw: bool) -> Iterator[Steps]:
        settings, tally = (
            self.builder.settings,
            Tally(
                self.runner.venv, self.runner.agent, self.builder.scorer.critic, self.rules, self.n_episodes
            ),
        )
        with progress(
            settings.progress_bar,
            "Watching",
            self.n_episodes,
            "lower n_episodes or max_steps",
            unit="episode",
        ) as bar:
            for episodes in self.runner.rounds(self.n_episodes):
                recorder.lanes = range(len(episodes)) if draw else ()
                for steps, infos in self._play(self.runner, recorder, episodes, bar):
                    tally.add_steps(steps, infos)
                    yield steps
                    if draw:
                        recorder.lanes = (steps.episode[~steps.done] - episodes.start).tolist()
        self._outcomes = tally.outcomes(
            settings.seed, deterministic=settings.deterministic, max_steps=settings.max_steps
        )

    def _ways_to_replay(
        self, places: list[Place], independent: bool
    ) -> Iterator[tuple[EpisodeRunner, list[range], bool]]:
        """Where to replay, which rounds, and whether to run them to their ends; the cheapest way first."""
        winners = sorted({episode for episode, _ in places})
        rounds = self.runner.rounds(self.n_episodes)
        if independent:
            if (single := self.runner.single()) is not None:
                yield single, [range(episode, episode + 1) for episode in winners], False
            yield self.runner, [episodes for episodes in rounds if any(e in episodes for e in winners)], False
        yield (
            self.runner,
            [episodes for episodes in rounds if episodes.start <= max(winners, default=-1)],
            True,
        )

    def _replay(
        self,
        runner: EpisodeRunner,
        rounds: list[range],
        whole: bool,
        scores: OfflineScores,
        all_windows: dict[Place, range],
    ) -> list[Clip] | None:
        """The clips, or None if any step differs from the one that was scored."""
        recorder, clips = self._restart(runner), []
        with progress(
            self.builder.settings.progress_bar,
            "Drawing clips",
            len(rounds),
            "lower k, or pass frames=False",
            unit="episode",
        ) as bar:
            for episodes in rounds:
                windows = {place: window for place, window in all_windows.items() if place[0] in episodes}
                moments = self._record(runner, recorder, episodes, scores, windows, whole, bar)
                if moments is None:
                    return None
                for (episode, key_step), window in windows.items():
                    clips.append(self.builder.clip([moments[episode, step] for step in window], key_step))
                bar.update()
        return clips

    def _record(
        self,
        runner: EpisodeRunner,
        recorder: VecFrameRecorder,
        episodes: range,
        scores: OfflineScores,
        windows: dict[Place, range],
        whole: bool,
        bar: tqdm,
    ) -> dict[Place, Moment] | None:
        wanted = {(place[0], step) for place, window in windows.items() for step in window}
        drawn: dict[int, set[int]] = defaultdict(set)
        if self.builder.settings.has_video:
            for (episode, _), window in windows.items():
                for step in range(max(window.start - recorder.lead_in, 0), window.stop):
                    drawn[step].add(episode - episodes.start)

        def aim(step: int) -> None:
            recorder.lanes = sorted(drawn.get(step, ()))

        moments: dict[Place, Moment] = {}
        aim(0)
        for steps, _ in self._play(runner, recorder, episodes, None):
            step = int(steps.step[0])
            bar.set_postfix_str(f"step {step + 1:,}", refresh=False)
            bar.update(0)
            for row, (episode, fingerprint) in enumerate(
                zip(steps.episode.tolist(), fingerprints(steps), strict=True)
            ):
                record: Any = scores.records(episode)[step]
                if record["fingerprint"] != fingerprint:
                    return None
                if (episode, step) in wanted:
                    one = steps.take([row])
                    shot = recorder.shots.get(episode - episodes.start)
                    moments[episode, step] = Moment(
                        one, record["importance"], self.builder.scorer.bars(one), shot
                    )
            if not whole and len(moments) == len(wanted):
                break
            aim(step + 1)
        return moments
