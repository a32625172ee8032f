"""The rollouts from one state, and what they show."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.alternatives import FOR_GOOD, Alternative
from sb3_xrl.counterfactuals.branching import Brancher, Fork, OutOfBudget
from sb3_xrl.counterfactuals.intervention import EARNED, FAILED, LENGTH, TERMINATED, variant
from sb3_xrl.estimators.differences import LEAST_SAMPLES, margins, strictness
from sb3_xrl.results import WhatIf
from sb3_xrl.rewards.contract import PLAIN_REWARD
from sb3_xrl.utils import noise

# As shares of half a continuous action's range: the nudge that shows chaos, and the noise that then averages it out.
_NUDGE, ACTION_NOISE = 1e-4, 0.02
# Without chaos, the nudge moves a difference by less than this share of itself.
_STEADY = 0.02
_SAFE_SHARE = 0.7


class Danger(NamedTuple):
    """What counts as a future's going badly.

    :param verb: "terminates", "fails" or "ends poorly"
    :param within: an end counts only up to this many steps; a failure at the time limit always does
    :param poor_return: for "ends poorly", the most that such a future earns, undiscounted
    """

    verb: str
    within: int | None = None
    poor_return: float | None = None

    def befalls(self, row: np.ndarray) -> bool:
        if self.poor_return is not None:
            return bool(row[EARNED] <= self.poor_return)
        is_in_time = row[LENGTH] <= (self.within or math.inf) or not row[TERMINATED]
        return bool(row[FAILED if self.verb == "fails" else TERMINATED] and is_in_time)


class Request(NamedTuple):
    """Some alternatives in one state, under the seeds with these numbers."""

    futures: Futures
    alternatives: Sequence[Alternative]
    numbers: Iterable[int]


class Futures:
    """Each alternative's returns under numbered seeds, which it shares with the agent's own choice.

    :param stream: other streams have other seeds, so that what was chosen on one can be confirmed on another
    :param danger: with one, futures are played for as long as that takes, or ``measures_returns`` does
    """

    def __init__(
        self,
        brancher: Brancher,
        fork: Fork,
        stream: int = 0,
        action_noise: float | None = None,
        danger: Danger | None = None,
    ) -> None:
        self.brancher, self.fork, self._stream = brancher, fork, stream
        self.action_noise = ACTION_NOISE * brancher.is_chaotic if action_noise is None else action_noise
        self.is_sampled = bool(self.action_noise)
        self._danger, self.measures_returns = danger, danger is None
        self._returns: dict[Alternative | None, dict[int, np.ndarray]] = {None: {}}
        self.first_step, self._n_numbers = brancher.n_steps, 0

    @property
    def danger(self) -> Danger:
        return self._danger or Danger("terminates" if self.brancher.failure is None else "fails")

    @property
    def horizon(self) -> int | None:
        """How many steps each future is played for; None for all."""
        brancher, step = self.brancher, self.fork.state.step
        needs = [brancher.horizon(step)] * self.measures_returns + [self.danger.within] * bool(self._danger)
        left = math.inf if brancher.max_steps is None else brancher.max_steps - step
        horizon = min(max(need or math.inf for need in needs), left)
        return None if horizon == math.inf else int(horizon)

    def first_action(self, alternative: Alternative) -> np.ndarray:
        """As a row of numbers."""
        own = self.fork.action.reshape(1, -1)
        return self.brancher.space.steer(own, alternative.keep, alternative.offset, None)[0]

    def is_legal(self, alternative: Alternative, masks: np.ndarray | None) -> bool:
        row = self.first_action(alternative)[None]
        return masks is None or self.is_own(alternative) or bool(self.brancher.space.is_legal(row, masks)[0])

    def is_own(self, alternative: Alternative) -> bool:
        """Whether it is just what the agent does."""
        first = self.first_action(alternative).astype(self.fork.action.dtype)
        return alternative.hold == 1 and np.array_equal(first, self.fork.action.ravel())

    def offered(self, alternatives: Iterable[Alternative]) -> list[Alternative]:
        """Those that are open in this state, and other than the agent's own choice."""
        return [a for a in alternatives if not self.is_own(a) and self.is_legal(a, self.fork.available)]

    def count(self, alternative: Alternative | None) -> int:
        """The futures played so far. None is the agent's own play."""
        return len(self._returns.get(alternative and self._key(alternative), ()))

    def mean(self, alternative: Alternative) -> np.ndarray:
        """The own choice's mean return less the alternative's, by component."""
        return self._differences(alternative)[:, :EARNED].mean(axis=0)

    def totals(self, alternative: Alternative) -> np.ndarray:
        """That difference in all, in each future."""
        return self._differences(alternative)[:, :EARNED].sum(axis=1)

    def own_return(self) -> np.ndarray:
        return np.mean(list(self._returns[None].values()), axis=0)[:EARNED]

    def risk(self, alternative: Alternative | None, numbers: Sequence[int] | None = None) -> float:
        """The share of its futures that go badly, or of those with these numbers. None is the agent's own play."""
        rows = self._returns[alternative and self._key(alternative)]
        return float(np.mean([rows[number][FAILED] for number in (rows if numbers is None else numbers)]))

    def bad_numbers(self) -> list[int]:
        """The seeds under which the agent's own play goes badly."""
        return [number for number, row in self._returns[None].items() if row[FAILED]]

    def affordable(self, budget: float) -> int:
        """How many more rollouts this many steps would pay for, going by those so far."""
        lengths = [row[LENGTH] for rows in self._returns.values() for row in rows.values()]
        return int(min(budget / (np.mean(lengths) + self.fork.replay_steps), 2**31))

    def play(self, alternatives: Sequence[Alternative], numbers: Iterable[int]) -> None:
        play_together([Request(self, alternatives, numbers)])

    def new_numbers(self, count: int) -> range:
        """Seeds that no alternative has had yet."""
        return range(self._n_numbers, self._n_numbers + count)

    def forget(self, alternatives: Iterable[Alternative]) -> None:
        """Drop the futures on which these were chosen: the largest of several noisy effects is overstated."""
        for alternative in alternatives if self.is_sampled else ():
            self._returns.pop(alternative, None)

    def probe(self, alternatives: Sequence[Alternative]) -> None:
        """Play one future of each, and find out whether chance or chaos has a part."""
        brancher = self.brancher
        may_be_chaotic = brancher.space.is_continuous and brancher.deterministic
        if may_be_chaotic and len(offered := self.offered(alternatives)) > 2:
            self.probe(offered[:1])  # if one shows chaos, the others are not played in vain
        self.play(alternatives, [0])
        if not (may_be_chaotic and alternatives) or self.action_noise:
            return
        nudged = Futures(brancher, self.fork, self._stream, _NUDGE, self._danger)
        nudged.measures_returns = self.measures_returns
        try:
            nudged.play(alternatives, [0])
        except OutOfBudget:
            self.is_sampled = True
            return
        played = [each for each in alternatives if self.count(each)]
        plain, moved = (np.array([side.mean(each) for each in played]) for side in (self, nudged))
        allowed = _STEADY * (np.abs(plain) + 0.05 * np.abs(plain).max(axis=-1, keepdims=True, initial=0))
        if played and (np.abs(moved - plain) > allowed + 1e-6 * np.abs(self.own_return()).sum()).any():
            brancher.is_chaotic = self.is_sampled = True
            self.action_noise, unshaken, self._returns = ACTION_NOISE, self._returns, {None: {}}
            try:
                self.play(alternatives, [0])
            except OutOfBudget:
                self.action_noise, self._returns = 0.0, unshaken

    def sample(self, alternatives: Sequence[Alternative], budget: float, most: float = math.inf) -> None:
        """Play more futures of each, for about this many steps, until each has at most so many."""
        keys = {None} | {self._key(each) for each in alternatives if self.is_legal(each, self.fork.masks)}
        brancher, end = self.brancher, self.brancher.n_steps + budget
        while self.is_sampled and len(keys) > 1:
            have = min(len(self._returns.get(key, ())) for key in keys)
            # Few futures say little of how long the next will be, and a round that the limit stops is lost.
            left = min(end - brancher.n_steps, _SAFE_SHARE * (brancher.limit - brancher.n_steps))
            if (count := int(min(self.affordable(left) // len(keys), most - have, 8 * max(have, 2)))) < 1:
                return
            try:
                self.play(alternatives, self.new_numbers(count))
            except OutOfBudget:
                return

    def result(self, alternatives: Sequence[Alternative], n_compared: int | None = None) -> WhatIf:
        """What the futures show of alternatives that have one hold.

        :param n_compared: how many alternatives the reader is shown in all, if more than these
        """
        brancher, fork, n_components = self.brancher, self.fork, len(self.brancher.components)
        counts = np.array([self.count(each) for each in alternatives])
        # Columns: the components, their total, and the risk.
        means, halves = np.full((2, len(alternatives), n_components + 2), np.nan)
        is_own = np.array([self.is_own(each) for each in alternatives])
        for count in np.unique(counts[(counts > 0) & ~is_own]):
            rows = np.flatnonzero((counts == count) & ~is_own)
            samples = np.stack([self._differences(alternatives[row]) for row in rows.tolist()], axis=1)
            parts = samples[..., :EARNED]
            samples = np.dstack([parts, parts.sum(axis=2), samples[..., FAILED]])
            means[rows], halves[rows] = samples.mean(axis=0), margins(samples) if self.is_sampled else 0.0
        means[is_own] = halves[is_own] = 0.0
        offered = self.offered(alternatives)
        available = np.array([each in offered for each in alternatives])
        halves[available & (counts == 0)] = np.inf
        compared = (n_compared or np.count_nonzero(available & (counts >= LEAST_SAMPLES))) * (
            n_components + (n_components > 1)
        )
        space, own_risk = brancher.space, self.risk(None)
        horizon = min(filter(None, [self.danger.within, self.horizon]), default=None)
        return WhatIf(
            action=space.label(fork.action),
            action_names=tuple(each.name for each in alternatives),
            components=brancher.components,
            actions=space.as_actions(
                np.array([self.first_action(each) for each in alternatives]), fork.action
            ),
            available=available,
            difference=means[:, :n_components],
            margin=halves[:, :n_components],
            total_margin=halves[:, -2],
            strictness=strictness(counts, int(compared)),
            own_return=self.own_return(),
            risk=np.array([self.risk(a) if n else np.nan for a, n in zip(alternatives, counts, strict=True)]),
            own_risk=own_risk,
            risk_margin=halves[:, -1],
            danger=self.danger.verb,
            hold=None if alternatives[0].hold == FOR_GOOD else alternatives[0].hold,
            horizon=horizon if any(self._reaches(key, horizon) for key in self._returns) else None,
            exact=not self.is_sampled,
            n_futures=counts,
            n_steps=brancher.n_steps - self.first_step,
            action_noise=self.action_noise,
            **self._beliefs(alternatives),
            settings={
                "seed": fork.episode.seed,
                "step": fork.state.step,
                "gamma": brancher.gamma,
                "deterministic": brancher.deterministic,
                "restore": brancher.method,
            },
        )

    def _beliefs(self, alternatives: Sequence[Alternative]) -> dict[str, Any]:
        """What the bars expect, where they speak of the same thing."""
        brancher, fork, critic = self.brancher, self.fork, self.brancher.critic
        is_alike = critic and getattr(critic, "deterministic", True) == brancher.deterministic
        if (
            not is_alike
            or critic.gamma != brancher.gamma
            or alternatives[0].hold != 1
            or alternatives[0].by_rival
        ):
            return {}
        actions = np.array([fork.action.ravel(), *map(self.first_action, alternatives)])
        bars = critic.values_of(fork.seen, fork.memory, actions[None])[0]
        if set(critic.components) == set(brancher.components):
            bars = bars[:, [critic.components.index(name) for name in brancher.components]]
        elif brancher.components == (PLAIN_REWARD,):
            bars = bars.sum(axis=1, keepdims=True)
        else:
            return {}
        # Bars run through a time limit, so what they put beyond it cannot be refuted.
        weights = [
            max(self._weight_at_limit(None), self._weight_at_limit(self._key(a))) for a in alternatives
        ]
        return {
            "expected": bars[0] - bars[1:],
            "beyond_limit": np.outer(weights, np.abs(bars).max(axis=0)),
        }

    def _reaches(self, key: Alternative | None, horizon: int | None) -> bool:
        return any(row[LENGTH] >= (horizon or math.inf) for row in self._returns[key].values())

    def _weight_at_limit(self, key: Alternative | None) -> float:
        if not self._returns.get(key):
            return 0.0
        rows = self._all(key)
        return float(np.mean(self.brancher.gamma ** rows[:, LENGTH] * (1 - rows[:, TERMINATED])))

    def _key(self, alternative: Alternative) -> Alternative | None:
        return None if self.is_own(alternative) else alternative

    def _all(self, key: Alternative | None) -> np.ndarray:
        return np.array(list(self._returns[key].values()))

    def _differences(self, alternative: Alternative) -> np.ndarray:
        own = self._returns[None]
        return np.array([own[number] - row for number, row in self._returns[self._key(alternative)].items()])


def play_together(requests: Sequence[Request]) -> None:
    """Play the futures that are asked for and not yet there, those of several states in step."""
    wanted, variants, seeds = [], [], []
    for futures, alternatives, asked in requests:
        fork, numbers = futures.fork, list(asked)
        keys = [None, *(futures._key(each) for each in alternatives if futures.is_legal(each, fork.masks))]
        rows = {key: variant(fork.action, key, futures.action_noise) for key in keys}
        own_seeds = noise.mix(
            np.array(numbers), 0, futures._stream, fork.episode.seed, fork.state.step
        ) >> np.uint64(1)
        for number, seed in zip(numbers, own_seeds.tolist(), strict=True):
            for key, row in rows.items():
                if number not in futures._returns.get(key, ()):
                    wanted.append((futures, key, number))
                    variants.append(row)
                    seeds.append(seed)
    if wanted:
        forks = [futures.fork for futures, _, _ in wanted]
        values, sampled = requests[0].futures.brancher.play(
            forks, np.array(variants), np.array(seeds), [each.horizon for each, _, _ in wanted]
        )
        # Keeping whichever rollouts ended in time would favour short ones.
        stopped = min((wanted[row][2] for row in np.flatnonzero(values[:, LENGTH] == 0)), default=math.inf)
        for (futures, key, number), row, is_sampled in zip(wanted, values, sampled.tolist(), strict=True):
            if number >= stopped:
                raise OutOfBudget
            row[FAILED] = futures.danger.befalls(row)
            futures._returns.setdefault(key, {})[number] = row
            futures.is_sampled |= is_sampled
            futures._n_numbers = max(futures._n_numbers, number + 1)
