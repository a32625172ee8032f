"""Searching a bad episode for the last step at which another action would have saved it.

The search goes back from the end in growing strides until something helps, and then halves the gap. So it tries
about as many steps as the logarithm of the episode's length. Under chance a quick look may miss a rescue, so the
steps on which the verdict rests get a second, closer one.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from sb3_xrl.agents.alternatives import Alternative, alternatives_in
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.futures import Danger, Futures
from sb3_xrl.counterfactuals.key_states import longer_hold
from sb3_xrl.results import Failure, WhatIf
from sb3_xrl.rewards.contract import is_no_success

_STRIDE = 4
_OWN_FUTURES, _FINALISTS = 8, 3
_CONFIRMING, _MOST_CLAIMS = (16, 48, 128), 3
# A rescue leaves at most this share of the agent's own risk.
_LEFT = 0.6
# Where nothing has helped, so many more steps are tried, in the widest gaps.
_FURTHER_STEPS = 8
_FEW_ACTIONS = 8
# A failure that comes later than the real one by as long as the discount takes to fall to this is another failure.
_LATER, _LEAST_LATER = 0.05, 100


class _Look(NamedTuple):
    """How closely a step is screened.

    :param rounds: in how many of the agent's bad futures all alternatives are tried, and then the finalists
    :param left: the share of those that a rescue may leave bad
    """

    stream: int
    own_futures: int
    rounds: tuple[int, int]
    left: float


_QUICK, _CLOSE = _Look(1, _OWN_FUTURES, (2, 4), 0.25), _Look(3, 32, (5, 12), 0.7)


class Found(NamedTuple):
    """The key state of a bad episode, with what was measured there."""

    failure: Failure
    fork: Fork
    what_if: WhatIf
    rescue: Alternative | None


class RescueSearch:
    """:param forks: gives a step of the episode
    :param rewards: the episode's
    """

    def __init__(
        self, brancher: Brancher, forks: Any, rewards: Any, failure: Failure, hold: int | None
    ) -> None:
        self._brancher, self._forks, self._rewards, self._failure, self._hold = (
            brancher,
            forks,
            rewards,
            failure,
            hold,
        )
        self._length, self._alternatives = len(rewards), alternatives_in(brancher.space)
        self._risk: dict[int, float] = {}
        self._risk_futures: dict[int, int] = {}
        self._rescues: dict[int, Alternative | None] = {}
        # Steps whose quick look chance may have misled; and of them, those that gave a sign of it.
        self._unsure: set[int] = set()
        self._doubtful: set[int] = set()
        self._longest_hold = 0

    def run(self, budget: float) -> Found:
        brancher, end, n_claims = self._brancher, self._brancher.n_steps + budget, 0
        further, second_looks = iter(range(_FURTHER_STEPS)), iter(range(_MOST_CLAIMS))
        while n_claims < _MOST_CLAIMS:
            last = max((step for step, rescue in self._rescues.items() if rescue), default=None)
            can_go_on = brancher.n_steps < end or not self._rescues
            if can_go_on and (step := self._step_to_try(last, further)) is not None:
                self._rescues[step] = self._screen(step, _QUICK)
            elif can_go_on and (step := self._step_to_try_again(last, second_looks)) is not None:
                self._rescues[step] = self._screen(step, _CLOSE)
            elif last is None:
                return self._unsaved(
                    is_cut_short=not can_go_on and self._step_to_try(None, further) is not None
                )
            elif found := self._confirm(last):
                return found
            else:
                self._rescues[last], n_claims = None, n_claims + 1
                self._unsure.discard(last)
        return self._unsaved(is_cut_short=False)

    def _step_to_try(self, last: int | None, further: Any) -> int | None:
        tried = [*sorted(self._rescues), self._length]
        gaps = [(low, high) for low, high in itertools.pairwise(tried) if high - low > 1]
        if last is not None:
            return next(((low + high) // 2 for low, high in gaps if low == last), None)
        if tried[0] > 0:
            return max(self._length - max(_STRIDE * (self._length - tried[0]), 1), 0)
        # Where the risk rises, there may be a step at which it is high and can still be avoided.
        rising = [(low, high) for low, high in gaps if self._risk[low] < 0.5 <= self._risk.get(high, 1)]
        if rising or (gaps and next(further, None) is not None):
            return sum(rising[-1] if rising else max(gaps, key=lambda gap: gap[1] - gap[0])) // 2
        return None

    def _step_to_try_again(self, last: int | None, second_looks: Any) -> int | None:
        if last is not None:
            return last + 1 if last + 1 in self._unsure else None
        doubtful = self._doubtful & self._unsure
        return max(doubtful) if doubtful and next(second_looks, None) is not None else None

    def _futures(self, step: int, stream: int) -> Futures:
        poor, gamma = self._failure.poor_return, self._brancher.gamma
        if poor is not None:
            danger = Danger("ends poorly", poor_return=poor - float(self._rewards[:step].sum(dtype=float)))
        elif gamma == 1 or self._brancher.failure is is_no_success:  # only success avoids that
            danger = Danger("fails")
        else:
            later = max(math.ceil(math.log(_LATER, gamma)) if gamma else 0, _LEAST_LATER)
            # An action that is kept up until the real failure may merely put it off for as long.
            danger = Danger("fails", within=2 * (self._length - step) + later)
        return Futures(self._brancher, self._forks(step), stream, danger=danger)

    def _own_risk(self, futures: Futures, count: int) -> float:
        futures.play([], range(count if futures.is_sampled else 1))
        self._risk[futures.fork.state.step] = risk = futures.risk(None)
        self._risk_futures[futures.fork.state.step] = futures.count(None) * futures.is_sampled
        return risk

    def _screen(self, step: int, look: _Look) -> Alternative | None:
        """The alternative that best gets through the futures in which the agent does not, if any does."""
        futures = self._futures(step, look.stream)
        candidates = futures.offered(
            each.held(hold) for hold in self._holds(step) for each in self._alternatives
        )
        self._longest_hold = max([self._longest_hold, *(each.hold for each in candidates)])
        futures.probe(candidates[-1:])
        self._own_risk(futures, look.own_futures)
        (self._unsure.add if futures.is_sampled and look is _QUICK else self._unsure.discard)(step)
        bad = futures.bad_numbers()[: look.rounds[-1]]
        if len(bad) < look.rounds[0]:
            self._doubtful.add(step)
        if not bad or not candidates:
            return None
        for count, kept in zip(look.rounds, (_FINALISTS, 1), strict=True):
            futures.play(candidates, bad[:count])
            risks = {each: futures.risk(each, bad[:count]) for each in candidates}
            candidates = sorted(
                (each for each in risks if risks[each] < 1), key=lambda a: (risks[a], a.hold)
            )[:kept]
            if not candidates:
                return None
            self._doubtful.add(step)
        return candidates[0] if risks[candidates[0]] <= look.left else None

    def _holds(self, step: int) -> list[int]:
        if self._hold is not None:
            return [self._hold]
        to_the_end, usual = self._length - step, longer_hold(self._brancher)
        # Keeping it up until the next step that was tried covers whichever step between them is the one.
        reach = min((later for later in self._rescues if later > step), default=self._length) - step
        holds = {min(usual, to_the_end), to_the_end} | ({reach} if usual < reach <= to_the_end / 2 else set())
        holds |= (
            {rescue.hold for rescue in list(filter(None, self._rescues.values()))[-1:]}
            if reach <= usual
            else set()
        )
        # One step of a continuous action is hardly ever enough.
        return sorted(holds | ({1} if not self._brancher.space.is_continuous or reach == 1 else set()))

    def _confirm(self, step: int) -> Found | None:
        rescue = self._rescues[step]
        assert rescue is not None
        futures = self._lowering(step, rescue, 0, _LEFT, _CONFIRMING)
        if futures is not None and futures.is_sampled:
            # Futures that have passed a threshold flatter the rescue, so the numbers come from yet others.
            counts = [count for count in _CONFIRMING if count >= futures.count(None)]
            futures = self._lowering(step, rescue, 4, 1.0, counts)
        if futures is None:
            return None
        shown = [rescue]
        if not futures.is_sampled or (
            self._brancher.space.is_discrete and len(self._alternatives) <= _FEW_ACTIONS
        ):
            shown = [each.held(rescue.hold) for each in self._alternatives]
            futures.play(shown, range(_OWN_FUTURES if futures.is_sampled else 1))
        return self._found(
            futures, futures.result(shown, _MOST_CLAIMS), rescue, verdict="avoidable", rescue=rescue.name
        )

    def _lowering(
        self, step: int, rescue: Alternative, stream: int, most: float, counts: Sequence[int]
    ) -> Futures | None:
        """Futures in which the rescue clearly lowers the risk, to at most this share of it; None if it does not."""
        futures = self._futures(step, stream)
        futures.measures_returns = True
        futures.probe([rescue])
        for count in counts:
            futures.play([rescue], range(count if futures.is_sampled else 1))
            own, left = self._own_risk(futures, count), futures.risk(rescue)
            if left > (most + futures.is_sampled / math.sqrt(count)) * own:
                break
            if left <= most * own and futures.result([rescue], _MOST_CLAIMS).why_not(0).risks is not None:
                return futures
        return None

    def _unsaved(self, is_cut_short: bool) -> Found:
        """:param is_cut_short: the budget ran out, so a step that was not tried may hold a rescue"""
        verdict: dict[str, Any] = {"verdict": "unmeasured" if is_cut_short else "nothing helps"}
        lucky = [] if is_cut_short else [step for step in self._rescues if self._risk[step] < 0.5]
        for step in sorted(lucky, reverse=True)[:_MOST_CLAIMS]:
            futures = self._futures(step, 0)
            futures.probe([])
            if self._own_risk(futures, _CLOSE.own_futures) < 0.5:
                verdict = {"verdict": "bad luck", "lucky_step": step}
                break
        futures = self._futures(self._failure.step, 2)
        futures.measures_returns, shown = True, [each.held(self._hold or 1) for each in self._alternatives]
        futures.probe(shown)
        futures.sample(shown, math.inf, _OWN_FUTURES)
        return self._found(futures, futures.result(shown), None, **verdict)

    def _found(
        self, futures: Futures, what_if: WhatIf, alternative: Alternative | None, **fields: Any
    ) -> Found:
        if alternative is not None:  # the search may never have looked at the episode's start
            for step in sorted({min(self._risk) * quarter // 4 for quarter in range(4)} - self._risk.keys()):
                (earlier := self._futures(step, 1)).probe([])
                self._own_risk(earlier, _OWN_FUTURES)
        risk = dict(sorted(self._risk.items()))
        failure = dataclasses.replace(
            self._failure,
            risk=risk,
            risk_futures=dict(self._risk_futures),
            longest_hold=self._longest_hold,
            **fields,
        )
        return Found(failure, futures.fork, what_if, alternative)
