"""The first pass: score every state without drawing, and keep only a few bytes of each."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from sb3_xrl.agents.episodes import Steps
from sb3_xrl.highlights import selection
from sb3_xrl.highlights.clips import ClipBuilder
from sb3_xrl.highlights.selection import Place
from sb3_xrl.rewind.record import row_checksums
from sb3_xrl.utils import batches

_MOST_FEATURES = 32


def fingerprints(steps: Steps) -> list[int]:
    """A checksum of each transition, to tell whether a replay is the same episode."""
    reward = steps.reward.astype(np.float32)
    return row_checksums(steps.observation, steps.action, reward, steps.next_observation, steps.done)


class OfflineScores:
    """Each state's importance and fingerprint, and what it takes to return to it.

    :param spool: a scratch file, where HIGHLIGHTS-DIV keeps the observations so that memory does not grow
    :param has_features: keep a few numbers of each observation, by which to find states that are alike
    """

    def __init__(self, builder: ClipBuilder, spool: IO[bytes], has_features: bool = False) -> None:
        self._settings, self._scorer, self._spool = builder.settings, builder.scorer, spool
        self._parts: dict[int, bytearray] = defaultdict(bytearray)
        self._row_type: Any = None
        self._has_features, self.n_states, self._visited = has_features, 0, builder.visited
        self._visited.clear()

    def add(self, steps: Steps) -> None:
        self._visited.add_steps(steps)
        columns = {"action": steps.action, "reward": steps.reward.astype(np.float32)}
        if self._has_features:
            columns["features"] = _features(batches.flatten(steps.observation))
        numbers = [
            ("importance", np.float64),
            *((name, np.uint32) for name in ("fingerprint", "seen", "row")),
        ]
        arrays = [(name, each.dtype, each.shape[1:]) for name, each in columns.items()]
        self._record_type = np.dtype([*numbers, *arrays])
        records = np.empty(len(steps.step), self._record_type)
        for name, column in columns.items():
            records[name] = column
        records["seen"] = row_checksums(steps.observation)
        records["importance"] = self._scorer.importance(steps, self._scorer.bars(steps))
        records["fingerprint"] = fingerprints(steps)
        records["row"] = self.n_states + np.arange(len(records))
        self.n_states += len(records)
        for episode in np.unique(steps.episode).tolist():
            self._parts[episode] += records[steps.episode == episode].tobytes()
        if self._settings.method == "div":
            vectors = batches.flatten(steps.observation)
            self._row_type = np.dtype((vectors.dtype, vectors.shape[1:]))
            self._spool.write(vectors.tobytes())

    @property
    def n_episodes(self) -> int:
        return len(self._parts)

    def records(self, episode: int) -> np.ndarray:
        """One record for each step of an episode."""
        return np.frombuffer(self._parts[episode], self._record_type)

    def window(self, place: Place) -> range:
        """The steps of the clip around a key state."""
        return self._settings.window(place[1], len(self.records(place[0])))

    def candidates(self, stuck: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The eligible states by falling importance: the episode and step of each, and its features."""
        parts = [self.records(episode)[: stuck.get(episode)] for episode in range(self.n_episodes)]
        places = np.vstack(
            [np.column_stack([np.full(len(p), e), np.arange(len(p))]) for e, p in enumerate(parts)]
        )
        records = np.concatenate(parts)
        order = np.argsort(-records["importance"], kind="stable")[: np.isfinite(records["importance"]).sum()]
        return places[order], records["features"][order]

    def select(self, stuck: dict[int, int], first: Sequence[Place] = ()) -> list[Place]:
        """The key states.

        :param stuck: by episode, the step from which none is taken
        :param first: states that go before all others, in this order
        """
        settings = self._settings
        priorities = [self.records(episode)["importance"] for episode in range(len(self._parts))]
        if settings.method == "frequency":
            priorities = [settings.lottery(e).random(len(scores)) for e, scores in enumerate(priorities)]
        priorities = [scores[: stuck.get(episode)] for episode, scores in enumerate(priorities)]
        resembles = self._resemblance() if settings.method == "div" else None
        return selection.select_offline(priorities, settings.k, settings.spacing, resembles, first)

    def _resemblance(self) -> Any:
        rows = np.concatenate([self.records(episode)["row"] for episode in range(len(self._parts))])
        size = min(len(rows), selection.DIVERSITY_SAMPLE)
        sample = np.random.default_rng(self._settings.seed).choice(rows, size, replace=False)
        threshold = selection.diversity_threshold(self._read(sample))

        @functools.lru_cache(maxsize=1)
        def shown(chosen: tuple[Place, ...]) -> np.ndarray:
            return np.vstack([self._read(self.records(p[0])["row"][self.window(p)]) for p in chosen]).astype(
                float
            )

        def resembles(place: Place, chosen: list[Place]) -> bool:
            (state,) = self._read(self.records(place[0])["row"][[place[1]]])
            return selection.is_alike(selection.nearest(state, shown(tuple(chosen))), threshold)

        return resembles

    def _read(self, rows: np.ndarray) -> np.ndarray:
        content = bytearray()
        for row in rows.tolist():
            self._spool.seek(row * self._row_type.itemsize)
            content += self._spool.read(self._row_type.itemsize)
        return np.frombuffer(content, self._row_type)


def _features(rows: np.ndarray) -> np.ndarray:
    """A random projection keeps distances about as they are."""
    rows = rows.astype(np.float32)
    return rows if rows.shape[1] <= _MOST_FEATURES else rows @ _projection(rows.shape[1])


@functools.lru_cache(maxsize=1)
def _projection(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((size, _MOST_FEATURES), np.float32)
