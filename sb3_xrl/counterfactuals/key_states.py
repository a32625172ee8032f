"""Measuring one state of a summary: with few steps to spend, they go to the alternatives that tell the most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sb3_xrl.agents.alternatives import Alternative, alternatives_in
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.futures import Futures
from sb3_xrl.results import WhatIf

_LEAST_FUTURES, _MOST_FUTURES = 5, 64
# One step's effect is worth a clip if it is this share of the return.
TELLING = 0.05
_HOLD_SECONDS, _LEAST_HOLD = 0.2, 4
# So few are always all tried.
_FEW_ACTIONS = 8


class KeyState(NamedTuple):
    """:param held: one alternative that was kept up for longer, if none of ``what_if`` tells as much"""

    what_if: WhatIf
    held: WhatIf | None
    most_telling: Alternative


def longer_hold(brancher: Brancher) -> int:
    """At 50 steps a second, one step rarely matters. This many may."""
    return max(round(_HOLD_SECONDS * brancher.steps_per_second), _LEAST_HOLD)


def some_of(alternatives: list[Alternative], count: int, fork: Fork) -> list[Alternative]:
    """The first, which does nothing in most spaces, and others at random."""
    rng = np.random.default_rng([fork.episode.seed, fork.state.step])
    order = [0, *(1 + rng.permutation(len(alternatives) - 1)).tolist()] if alternatives else []
    return [alternatives[index] for index in sorted(order[:count])]


def measure_key_state(brancher: Brancher, fork: Fork, budget: float, hold: int | None) -> KeyState:
    """:param hold: None for 1, and a longer one too if one step tells little"""
    futures, end = Futures(brancher, fork), brancher.n_steps + budget
    alternatives = [each.held(hold or 1) for each in alternatives_in(brancher.space)]
    affordable = int(budget / brancher.likely_steps(fork))
    is_too_many = len(alternatives) > max(
        affordable - 2 * _LEAST_FUTURES * brancher.is_chaotic - 1,
        _FEW_ACTIONS if brancher.space.is_discrete else 0,
    )
    tried = (
        some_of(futures.offered(alternatives), max(affordable // 3, 1), fork) if is_too_many else alternatives
    )
    futures.probe(tried)

    def size(alternative: Alternative) -> float:
        return float(np.abs(futures.mean(alternative)).sum())

    def left() -> int:
        return futures.affordable(end - brancher.n_steps)

    ranked = sorted(futures.offered(tried), key=size, reverse=True)
    is_telling = bool(ranked) and size(ranked[0]) > TELLING * np.abs(futures.own_return()).sum()
    longer: list[Alternative] = []
    if hold is None and ranked and (futures.is_sampled or not is_telling):
        # A move that is cut off at a bound now may not be later, and keeping up the agent's own action is a change.
        others = [each for each in tried if futures.is_own(each)]
        spare = left() - 2 * _LEAST_FUTURES * futures.is_sampled
        longer = [each.held(longer_hold(brancher)) for each in [*ranked, *others][: max(spare, 0)]]
        futures.play(longer, [0])
        longer = sorted(longer, key=size)[-1:]
    if futures.is_sampled:
        order = [*ranked[:1], *longer, *ranked[1:]] if is_telling else [*longer, *ranked]
        kept = order[: max(left() // _LEAST_FUTURES - 1, 1)]
        if left() >= 2 * (_LEAST_FUTURES - 1):
            futures.forget(kept if len(kept) < len(order) else longer)
            futures.play(kept, futures.new_numbers(min(left() // (len(kept) + 1), _LEAST_FUTURES)))
            futures.sample(kept, end - brancher.n_steps, _MOST_FUTURES)
    compared = sum(futures.count(each) > 1 for each in [*ranked, *longer])
    found = futures.result(alternatives, compared)
    row = found.most_telling
    is_enough = found.clear[row].any() and size(alternatives[row]) > TELLING * np.abs(found.own_return).sum()
    if longer and not is_enough:
        held = futures.result(longer, compared)
        is_larger = size(longer[0]) > size(alternatives[row])
        if (held.clear.any(), is_larger) > (found.clear[row].any(), False):
            return KeyState(found, held, longer[0])
    return KeyState(found, None, alternatives[row])
