"""A summary from one pass over the steps, in bounded memory."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.agents.episodes import Steps
from sb3_xrl.agents.stuck import StuckDetector
from sb3_xrl.highlights import selection
from sb3_xrl.highlights.clips import ClipBuilder, Moment
from sb3_xrl.highlights.selection import Place
from sb3_xrl.rendering.recorders import Shot
from sb3_xrl.results import Summary
from sb3_xrl.utils import batches

_LEAST_BATCH = 16
# Under "div" one state can displace several clips, so some more are kept in reserve.
_DIV_CLIPS_KEPT = 2


@dataclass
class _Candidate:
    """A state with its clip so far, and its distance to the finished clips that it was compared with."""

    priority: float
    key: Moment
    moments: list[Moment]
    distances: dict[Place, float] = field(default_factory=dict)


class OnlineSummary:
    """Keeps the last few steps of each running episode, and the clips that may yet win."""

    def __init__(self, builder: ClipBuilder) -> None:
        self._builder, self._settings = builder, builder.settings
        self._running: dict[int, tuple[deque[Moment], np.random.Generator]] = {}
        self._candidates: dict[Place, _Candidate] = {}
        self._sample = _RunningThreshold(np.random.default_rng(self._settings.seed))
        self._stuck = StuckDetector()
        self.n_episodes = self.n_states = 0
        builder.visited.clear()

    def add(self, steps: Steps, shots: list[Shot | None]) -> None:
        """Take in the latest step of one or more episodes."""
        scorer, earlier = self._builder.scorer, self.n_states
        bars = scorer.bars(steps)
        self._stuck.add(steps)
        self._builder.visited.add_steps(steps)
        for row, (importance, shot) in enumerate(zip(scorer.importance(steps, bars), shots, strict=True)):
            self._add(Moment(steps.take([row]), importance, batches.take(bars, [row]), shot))
            if steps.done[row]:
                self.end(int(steps.episode[row]))
        batch = max(self._settings.spacing, _LEAST_BATCH)
        if self.n_states // batch > earlier // batch:
            self._drop_losers()

    def end(self, episode: int) -> None:
        """An episode has ended or was abandoned."""
        self._running.pop(episode, None)
        self._stuck.end(episode)

    def summary(self, notes: list[str], stuck: list[str] | None = None, **fields: Any) -> Summary:
        """:param stuck: what to say of stuck episodes, if the caller knows more"""
        places = selection.select(
            self._ranked({episode: self._stuck.idle_since(episode) for episode in self._running}),
            self._settings.k,
            self._settings.spacing,
            self._resemblance(self._sample.measure()),
        )
        clips = [self._builder.clip(self._candidates[place].moments, place[1]) for place in places]
        stuck = stuck or self._stuck.notes(self.n_episodes, self._running)
        return self._builder.summary(clips, "online", self.n_episodes, self.n_states, notes, stuck, **fields)

    def _add(self, moment: Moment) -> None:
        settings = self._settings
        place = episode, step = int(moment.steps.episode[0]), int(moment.steps.step[0])
        if episode not in self._running:
            self._running[episode] = deque(maxlen=settings.before + 1), settings.lottery(episode)
            self.n_episodes += 1
        self.n_states += 1
        recent, lottery = self._running[episode]
        recent.append(moment)
        if settings.method == "div":
            self._sample.add(_vector(moment))
        for key_step in range(step - settings.after, step):
            if (candidate := self._candidates.get((episode, key_step))) is not None:
                candidate.moments.append(moment)
        priority = lottery.random() if settings.method == "frequency" else moment.importance
        if not np.isnan(priority):
            self._candidates[place] = _Candidate(priority, moment, list(recent))

    def _drop_losers(self) -> None:
        settings, resembles = self._settings, self._resemblance(self._sample.threshold)
        k = settings.k * (1 if resembles is None else _DIV_CLIPS_KEPT)
        latest = {episode: int(recent[-1].steps.step[0]) for episode, (recent, _) in self._running.items()}
        kept = set(selection.contenders(self._ranked({}), k, settings.spacing, latest, resembles))
        # Repeats may turn out to be idle, so keep what would win without them too.
        repeats = {episode: self._stuck.repeats_since(episode) for episode in latest}
        if any(step is not None for step in repeats.values()):
            kept.update(selection.contenders(self._ranked(repeats), k, settings.spacing, latest, resembles))
        self._candidates = {place: self._candidates[place] for place in kept}

    def _ranked(self, idle: dict[int, int | None]) -> list[Place]:
        """The candidates, best first, without the steps of each episode from its first idle one on."""
        ends = idle | self._stuck.found
        places = [
            place for place in self._candidates if (end := ends.get(place[0])) is None or place[1] < end
        ]
        return sorted(places, key=lambda place: (-self._candidates[place].priority, place))

    def _resemblance(self, threshold: float) -> selection.Resembles | None:
        def distance(candidate: _Candidate, place: Place) -> float:
            if place in candidate.distances:
                return candidate.distances[place]
            shown = self._candidates[place].moments
            gap = selection.nearest(_vector(candidate.key), np.array([_vector(moment) for moment in shown]))
            if place[0] not in self._running or shown[-1].steps.step[0] == place[1] + self._settings.after:
                candidate.distances[place] = gap
            return gap

        def resembles(place: Place, chosen: list[Place]) -> bool:
            return any(
                selection.is_alike(distance(self._candidates[place], other), threshold) for other in chosen
            )

        return resembles if self._settings.method == "div" else None


def _vector(moment: Moment) -> np.ndarray:
    return batches.flatten(moment.steps.observation)[0]


class _RunningThreshold:
    """The diversity threshold of a reservoir sample, renewed each time the number of states doubles."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._seen, self.threshold = rng, 0, 0.0
        self._states: list[np.ndarray] = []

    def add(self, state: np.ndarray) -> None:
        self._seen += 1
        if len(self._states) < selection.DIVERSITY_SAMPLE:
            self._states.append(state)
        elif (slot := self._rng.integers(self._seen)) < len(self._states):
            self._states[slot] = state
        if self._seen.bit_count() == 1:
            self.threshold = self.measure()

    def measure(self) -> float:
        """The threshold of the sample as it is now."""
        return selection.diversity_threshold(np.array(self._states))
