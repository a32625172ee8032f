"""Finding the states in which two agents' different actions really matter.

Along one agent's episode, let the other take over at some step and see what that changes. Between two steps, that
effect changes only by the disagreements that lie between them. So halving the stretch in which it changes most
leads to the step that matters, past any number of harmless ones.
"""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sb3_xrl.agents.alternatives import FOR_GOOD, Alternative
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.episodes import Episode
from sb3_xrl.counterfactuals.futures import Futures
from sb3_xrl.results import Outcomes, WhatIf
from sb3_xrl.rewind.record import digest

# The second number of futures is played where the first leaves the effect in doubt.
_SEARCH_FUTURES, _CONFIRMING = (4, 12), (16, 64)
# Continuous actions disagree beyond this share of their range.
_ALIKE = 1e-4
# An effect is harmless below these shares of a usual return, and of the largest effect.
_OF_A_RETURN, _OF_THE_LARGEST = 0.001, 0.05
_SEARCHES_PER_CLIP = 4
# A failure weighs this share of a usual return more, so that it matters even where it costs no reward.
_FAILURE = 0.01


class Side(NamedTuple):
    """One agent, with the other as its brancher's rival."""

    name: str
    rival: str
    brancher: Brancher


class Disagreement(NamedTuple):
    """A state that matters, with the rival's alternative and its measured effect.

    :param size: that effect on the return, with the weight of failures
    """

    side: Side
    number: int
    fork: Fork
    alternative: Alternative
    what_if: WhatIf
    size: float


@dataclass
class _Course:
    """One agent's episode.

    :param steps: those at which the rival would act otherwise
    :param looks: a digest of the observation at each of those
    :param effects: by index into ``steps``, what the agent earns over the rival from there on
    """

    side: Side
    number: int
    episode: Episode
    steps: list[int]
    looks: list[bytes]
    effects: dict[int, float] = field(default_factory=dict)
    is_sampled: bool = False
    has_takeover: bool = False


class DisagreementSearch:
    """:param scale: the size of a usual return"""

    def __init__(self, sides: tuple[Side, Side], k: int, scale: float) -> None:
        self._sides, self._k, self._scale = sides, k, scale or 1.0
        self._found: list[Disagreement] = []
        self._seen: set[bytes] = set()
        self._order = itertools.count()
        # By falling size: episodes that were not yet looked at, and stretches of those that were.
        self._queue: list[tuple[float, int, int, tuple]] = []
        self.n_disagreeing = self.n_looked_at = 0

    @property
    def n_steps(self) -> int:
        return sum(side.brancher.n_steps for side in self._sides)

    def run(self, episodes: list[Episode], old: Outcomes, new: Outcomes, budget: float) -> list[Disagreement]:
        """The largest, largest first. The outcomes are each agent's in these episodes."""
        gaps = new.returns - old.returns
        if old.failed is not None and new.failed is not None:
            gaps = gaps - _FAILURE * self._scale * (new.failed.astype(float) - old.failed)
        for number, gap in enumerate(gaps.tolist()):
            # The one that did worse comes first, whichever it is.
            for side in self._sides[:: -1 if gap < 0 else 1]:
                self._push(gap, FOR_GOOD, (side, number, episodes[number]))
        n_searches = 0
        while self._queue and self.n_steps < budget and n_searches < _SEARCHES_PER_CLIP * self._k:
            size, _, _, item = heapq.heappop(self._queue)
            if len(self._found) >= self._k and -size <= self._found[self._k - 1].size:
                break
            if isinstance(item[0], Side):
                self._open(*item)
            else:
                n_searches += self._search(*item)
        return [each for each in self._found[: self._k] if each.size >= _OF_THE_LARGEST * self._found[0].size]

    def _push(self, size: float, width: int, item: tuple) -> None:
        size = abs(size) * (abs(size) > _OF_A_RETURN * self._scale)
        # Effects that cancel may hide in a wide stretch, so the budget's rest goes to those.
        heapq.heappush(self._queue, (-size, -width if width < FOR_GOOD else 0, next(self._order), item))

    def _open(self, side: Side, number: int, episode: Episode) -> None:
        brancher, actions, steps, looks = side.brancher, [], [], []
        for step, (player, simulation, action) in enumerate(brancher.watch(episode)):
            actions.append(action)
            if (
                np.abs(np.ravel(player.rival_action - action))
                > _ALIKE * (brancher.space.high - brancher.space.low)
            ).any():
                steps.append(step)
                looks.append(digest(simulation.observations[0]))
        self.n_disagreeing, self.n_looked_at = (
            self.n_disagreeing + len(steps),
            self.n_looked_at + len(actions),
        )
        identity = digest([side.name, steps, looks, np.array(actions)])
        if steps and identity not in self._seen:
            self._seen.add(identity)
            course = _Course(side, number, episode._replace(actions=actions), steps, looks, {len(steps): 0.0})
            self._push(self._effect(course, 0), len(steps), (course, 0, len(steps)))

    def _search(self, course: _Course, low: int, high: int) -> bool:
        """Follow a stretch down to one step, and measure that afresh; whether it came to that."""
        whole, start, latest = self._change(course, low, high), low, low
        while high - low > 1:
            middle = (low + high) // 2
            halves = [(abs(self._change(course, *half)), half) for half in ((low, middle), (middle, high))]
            if max(halves)[0] <= _OF_A_RETURN * self._scale:
                for size, half in halves:
                    self._push(size, half[1] - half[0], (course, *half))
                return False
            (smaller, rest), (_, (low, high)) = sorted(halves)
            self._push(smaller, rest[1] - rest[0], (course, *rest))
            latest = low if self._effect(course, low) * np.sign(whole) >= abs(whole) / 2 else latest
            if course.is_sampled and high - low > 1 and abs(self._change(course, low, high)) < abs(whole) / 3:
                break  # the effect is spread thin, and from here on the halves would differ by chance
        change = self._change(course, low, high)
        if abs(change) <= _OF_A_RETURN * self._scale or course.looks[low] in self._seen:
            return False
        found = self._measured(course, low, 1) if high - low == 1 else None
        if not (found and found.size >= abs(change) / 2) and not course.has_takeover and not start:
            # No one step makes the difference, so show from where the rival's play as a whole still does.
            course.has_takeover = True
            if course.looks[latest] not in self._seen and (
                takeover := self._measured(course, latest, FOR_GOOD)
            ):
                found, low = takeover, latest
        if found:
            self._seen.add(course.looks[low])
            self._found = sorted([*self._found, found], key=lambda each: -each.size)
        return True

    def _change(self, course: _Course, low: int, high: int) -> float:
        return self._effect(course, low) - self._effect(course, high)

    def _effect(self, course: _Course, index: int) -> float:
        if index not in course.effects:
            futures, takeover = self._futures(course, index, FOR_GOOD, 1)
            for count in _SEARCH_FUTURES:
                futures.play([takeover], range(count if futures.is_sampled else 1))
                totals = futures.totals(takeover)
                if totals.std() <= abs(totals.mean()) / 2:
                    break
            course.is_sampled |= futures.is_sampled
            course.effects[index] = self._weighed(futures, takeover)
        return course.effects[index]

    def _weighed(self, futures: Futures, alternative: Alternative) -> float:
        risk = futures.risk(None) - futures.risk(alternative) if futures.brancher.failure else 0.0
        return float(futures.mean(alternative).sum()) - _FAILURE * self._scale * risk

    def _measured(self, course: _Course, index: int, hold: int) -> Disagreement | None:
        futures, alternative = self._futures(course, index, hold, 0)
        for count in _CONFIRMING:
            futures.play([alternative], range(count if futures.is_sampled else 1))
            found, size = futures.result([alternative], self._k), abs(self._weighed(futures, alternative))
            is_clear = found.total_clear[0] or (futures.brancher.failure and found.why_not(0).risks)
            if is_clear and size > _OF_A_RETURN * self._scale:
                return Disagreement(course.side, course.number, futures.fork, alternative, found, size)
            if size <= found.total_margin[0] / 2:
                break
        return None

    def _futures(self, course: _Course, index: int, hold: int, stream: int) -> tuple[Futures, Alternative]:
        side = course.side
        (fork,) = side.brancher.forks(course.episode, [course.steps[index]])
        name = side.rival if hold > 1 else f'{side.rival}\'s "{side.brancher.space.label(fork.rival_action)}"'
        alternative = Alternative.fixed(name, fork.rival_action)._replace(hold=hold, by_rival=True)
        futures = Futures(side.brancher, fork, stream)
        futures.probe([alternative])
        return futures, alternative
