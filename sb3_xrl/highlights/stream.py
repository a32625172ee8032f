"""A summary from one pass over the steps, in bounded memory."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from sb3_xrl.agents import batches
from sb3_xrl.agents.arena import Steps
from sb3_xrl.highlights import selection
from sb3_xrl.highlights.cameras import Shot
from sb3_xrl.highlights.clips import Editor, Moment
from sb3_xrl.highlights.selection import Place
from sb3_xrl.results import Summary


class Stream:
    """Keeps the last few steps of each running episode, and the clips that are winning so far."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._settings = editor, editor.settings
        self._selection = selection.OnlineSelection(self._settings.k, self._settings.spacing)
        self._running: dict[int, tuple[deque[Moment], np.random.Generator]] = {}
        self._clips: dict[Place, list[Moment]] = {}
        self._sample = _RunningThreshold(np.random.default_rng(self._settings.seed))
        self.n_episodes = self.n_states = 0

    def add(self, steps: Steps, shots: list[Shot | None]) -> None:
        """Take in the latest step of one or more episodes."""
        scorer = self._editor.scorer
        bars = scorer.bars(steps)
        for row, (importance, shot) in enumerate(zip(scorer.importance(steps, bars), shots, strict=True)):
            self._add(Moment(steps.take([row]), importance, batches.take(bars, [row]), shot))
            if steps.done[row]:
                self.end(int(steps.episode[row]))

    def end(self, episode: int) -> None:
        """Forget an episode that has ended or was abandoned."""
        self._running.pop(episode, None)

    def summary(self, notes: list[str], **settings: Any) -> Summary:
        clips = [self._editor.clip(moments, step) for (_, step), moments in self._clips.items()]
        return self._editor.summary(clips, "online", self.n_episodes, self.n_states, notes, **settings)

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
        priority = lottery.random() if settings.method == "frequency" else moment.importance
        entered = self._selection.offer(place, priority, lambda: self._similar(moment))
        for (clip_episode, key_step), moments in self._clips.items():
            if clip_episode == episode and step <= key_step + settings.after:
                moments.append(moment)
        if entered:
            self._clips[place] = list(recent)
            self._clips = {kept: self._clips[kept] for kept in self._selection.chosen}

    def _similar(self, moment: Moment) -> list[Place]:
        if self._settings.method != "div":
            return []
        state, threshold = _vector(moment), self._sample.threshold
        return [
            place
            for place, moments in self._clips.items()
            if selection.is_alike(state, np.array([_vector(other) for other in moments]), threshold)
        ]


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
            self.threshold = selection.diversity_threshold(np.array(self._states))
