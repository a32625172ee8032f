"""Find the episodes in which an agent goes round in a circle, for nothing, until it is cut off."""

from __future__ import annotations

import itertools
import zlib
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_xrl.presets import atari
from sb3_xrl.utils import batches

if TYPE_CHECKING:
    from sb3_xrl.agents.episodes import Steps

_LEAST_STEPS, _LEAST_CYCLES = 100, 3
_MOST_STEPS = 200_000  # bounds the memory of an endless episode
_CHECK_EVERY = 50


@dataclass
class _Episode:
    """``unpaid`` holds a checksum of each observation since the last step that paid more than ``bar``."""

    bar: float
    length: int = 0
    unpaid: deque[int] = field(default_factory=lambda: deque(maxlen=_MOST_STEPS))


class StuckDetector:
    """An agent is stuck if its episode is cut off while it sees the same cycle of observations over and over,
    and earns nothing. One that waits and then gets on, or is paid for staying where it is, is not.

    ``found`` holds the first idle step of each such episode.
    """

    def __init__(self) -> None:
        self.found: dict[int, int] = {}
        self._running: dict[int, _Episode] = {}
        self._has_given_up = self._has_stood_still = False

    def add(self, steps: Steps) -> None:
        """Take in the latest step of one or more episodes."""
        observations = None
        for row, (number, reward) in enumerate(
            zip(steps.episode.tolist(), steps.reward.tolist(), strict=True)
        ):
            if (episode := self._running.get(number)) is None:
                # Where every step costs, an agent that costs less than at the start has got somewhere.
                episode = self._running[number] = _Episode(bar=min(reward, 0.0))
            episode.length += 1
            if reward > episode.bar or steps.terminated[row]:
                episode.unpaid.clear()
            else:
                if observations is None:
                    observations = np.ascontiguousarray(batches.flatten(steps.observation))
                episode.unpaid.append(zlib.crc32(observations[row]))
            if steps.done[row]:
                self.end(number)

    def end(self, number: int) -> None:
        """An episode was cut off or abandoned."""
        if (start := self.idle_since(number)) is not None:
            self.found[number] = start
        self._running.pop(number, None)

    def idle_since(self, number: int) -> int | None:
        """The first idle step of a running episode, if it would count as stuck were it cut off now."""
        episode = self._running.get(number)
        if episode is None or not episode.unpaid or episode.unpaid.count(episode.unpaid[-1]) < _LEAST_CYCLES:
            return None
        idle = cyclic_length(reversed(episode.unpaid))
        if idle < _LEAST_STEPS:
            return None
        # Going round may be all that the task asks, so the first round counts as any other steps do.
        distinct = len(set(itertools.islice(reversed(episode.unpaid), idle)))
        self._has_stood_still |= distinct == 1
        return episode.length - idle + (distinct if distinct > 1 else 0)

    def repeats_since(self, number: int) -> int | None:
        """Where an idle stretch may have begun: the first unpaid step of a running episode that came again lately."""
        episode = self._running[number]
        counts, recent = Counter(episode.unpaid), itertools.islice(reversed(episode.unpaid), _LEAST_STEPS)
        repeated = {checksum for checksum in recent if counts[checksum] > 1}
        if not repeated:
            return None
        steps = enumerate(episode.unpaid, episode.length - len(episode.unpaid))
        return next(step for step, checksum in steps if checksum in repeated)

    def give_up(self, steps: Steps, infos: list[dict[str, Any]]) -> Steps:
        """End the Atari games that have been idle for a minute, and return the steps with those marked as done.

        Their time limit is half an hour. Any other environment may hide its progress, and is played out.
        """
        length, done = int(steps.step[0]) + 1, steps.done
        if length % _CHECK_EVERY:
            return steps
        for number, info in zip(steps.episode.tolist(), infos, strict=True):
            minutes = atari.minutes_played(info)
            start = self.idle_since(number) if minutes >= 1 else None
            if start is not None and (length - start) / length * minutes >= 1:
                self.end(number)
                done, self._has_given_up = done | (steps.episode == number), True
        return steps._replace(done=done)

    def notes(self, n_episodes: int, running: Iterable[int] = ()) -> list[str]:
        """What to tell the user, if anything. The ``running`` episodes count as cut off now."""
        found = self.found | {n: start for n in running if (start := self.idle_since(n)) is not None}
        if not found:
            return []
        number, start = min(found.items())
        where = f"{len(found):,} of {n_episodes:,} episodes, such as episode" if n_episodes > 1 else "episode"
        is_sure = self._has_stood_still or self._has_given_up
        note = (
            f"The agent {'is' if is_sure else 'may be'} stuck in {where} {number} from step {start:,}: it sees the "
            "same things over and over, to no gain, until the episode is cut off."
        )
        if not is_sure:
            note += " That is no fault if its task is only to last."
        if self._has_given_up:
            note += (
                f" Stuck games were cut off after a minute; with max_steps= they go on. {atari.IDLE_ADVICE}"
            )
        return [note]


def cyclic_length(items: Iterable[int]) -> int:
    """The length of the longest prefix that is one cycle, at least three times over; 0 if there is none."""
    seen: list[int] = []
    borders: list[
        int
    ] = []  # Knuth, Morris and Pratt's: a prefix's shortest cycle is its length less its border
    longest = border = 0
    for length, item in enumerate(items, 1):
        while border and item != seen[border]:
            border = borders[border - 1]
        border += bool(seen) and item == seen[border]
        seen.append(item)
        borders.append(border)
        if length >= _LEAST_CYCLES * (length - border):
            longest = length
    return longest
