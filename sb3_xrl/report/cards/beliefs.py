"""What a network expects from each action. None of it is measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_xrl.report.blocks import (
    Block,
    Checkbox,
    Either,
    Pane,
    Player,
    Row,
    Select,
    Table,
    Text,
    Varying,
    over,
)
from sb3_xrl.report.cards.card import STACK_HINT, Card, Shared, View
from sb3_xrl.report.charts.rows import MOST_ROWS, Bar, bar_chart, largest_first
from sb3_xrl.results import Contrast, Decomposition, MeasuredContrast
from sb3_xrl.results.wording import UNMEASURED, numbers_apart

_MOST_STATES = 1_000
# Beyond this many pairs of a state and an action, a contrast for each would take too long and too much room.
_MOST_CONTRASTS = 1_000
_NOT_FINITE = "These action values are not finite: the model diverged or the observation is NaN."


def _view(result: Decomposition | Contrast, shared: Shared) -> View:
    if isinstance(result, Contrast):
        chart = _contrast_chart(_contrast_bars(result, shared), tuple(result.difference), shared)
        title = f"Why not {result.other}?"
        return View(
            [Pane(title, [Text(str(result)), *chart], "belief")], {None: Pane(title, chart, "belief")}
        )
    if result.is_batch and not 0 < len(result.action) <= _MOST_STATES:
        raise ValueError(f"A report shows 1 to {_MOST_STATES:,} states of a batch. Pass a slice: why[:100].")
    states = states_of(result)
    slider = result.is_batch and Player("step", [f"State {row}" for row in range(len(states))])
    panes = Row([values_pane(states, 0, shared), why_not_pane(states, 0, shared)])
    caption = "The first state in numbers" if result.is_batch else "In numbers"
    return View([slider, panes, values_table(caption, states[0])], {None: values_pane(states[:1], 0, shared)})


def states_of(why: Decomposition) -> list[Decomposition]:
    """Each state of a batch, or the one."""
    return [why[row] for row in range(len(why.action))] if why.is_batch else [why]


def values_pane(states: Sequence[Decomposition], initial: int, shared: Shared) -> Pane:
    """A stack of components for each action, in the state that the nearest slider is at."""
    first = states[initial]
    has_others, order = len(first.action_names) > 1, list(range(len(first.action_names)))
    if len(order) > MOST_ROWS:
        order.sort(key=lambda action: (action != first.action, -first.totals[action]))

    def bars(why: Decomposition, values: np.ndarray) -> list[Bar]:
        rows, is_open = values.tolist(), why.open_actions.tolist()
        return [
            Bar(
                why.action_names[action]
                + (" (taken)" if action == why.action else "" if is_open[action] else " (not available)"),
                sum(rows[action]),
                parts=rows[action],
                is_marked=action == why.action and has_others,
                is_faint=not is_open[action] and action != why.action,
            )
            for action in order
        ]

    def chart(name: str, title: str, values: Sequence[np.ndarray]) -> list[Block]:
        rows = Varying("step", list(map(bars, states, values)))
        return bar_chart(
            name, rows, shared.scale(name, first.components), title, shared.paints(first.components)
        )

    blocks = chart("expected return", "expected discounted return", [why.q_values for why in states])
    if has_others:
        relative = chart(
            "relative return",
            "expected return, less the mean action's",
            [why.relative_values for why in states],
        )
        blocks = [Checkbox("relative", "Relative to the mean action"), Either("relative", blocks, relative)]
    is_finite = all(np.isfinite(why.q_values).all() for why in states)
    return Pane(
        "What it expects" + " from each action" * has_others,
        [
            not is_finite and Text(_NOT_FINITE, "note"),
            *blocks,
            len(first.components) > 1 and Text(STACK_HINT, "hint"),
        ],
        "belief",
    )


def why_not_pane(
    states: Sequence[Decomposition], initial: int, shared: Shared, is_measured: bool = False
) -> Pane | None:
    """The action taken against one that the reader picks; at first, the best of the others.

    :param is_measured: whether measured values stand beside these
    """
    first, actions = states[initial], range(len(states[0].action_names))
    if len(actions) == 1:
        return None

    def runner_up(why: Decomposition) -> int:
        return int(np.lexsort((why.totals, why.open_actions, np.not_equal(actions, why.action)))[-1])

    def contrast(why: Decomposition, other: int) -> Contrast | None:
        return why.why_not(other) if np.isfinite(why.q_values[[why.action, other]]).all() else None

    def sentence(each: Contrast | None) -> str:
        text = _NOT_FINITE if each is None else str(each)
        return text.replace(UNMEASURED, "This is its belief, not what was measured.") if is_measured else text

    has_choice = len(states) * len(actions) <= _MOST_CONTRASTS
    if has_choice:
        contrasts = [[contrast(why, other) for why in states] for other in actions]
    else:
        contrasts = [[contrast(why, runner_up(why)) for why in states]]

    def for_each(function: Callable[[Contrast | None], Any]) -> Varying:
        return Varying("other", [Varying("step", list(map(function, row))) for row in contrasts])

    blocks = [
        has_choice and Select("other", "Why not", first.action_names, runner_up(first)),
        Text(sentence(contrast(first, runner_up(first))), variants=over(for_each(sentence), str)),
        *_contrast_chart(for_each(lambda each: _contrast_bars(each, shared)), first.components, shared),
    ]
    return Pane("Its action against " + ("another" if has_choice else "the best other one"), blocks, "belief")


def _contrast_bars(contrast: Contrast | None, shared: Shared) -> list[Bar]:
    if contrast is None:
        return []
    decisive, paints = contrast.msx_plus + contrast.msx_minus, shared.paints(contrast.difference)
    bars = [
        Bar(name, value, 0, paints[name], is_faint=name not in decisive)
        for name, value in contrast.difference.items()
    ]
    return largest_first(bars) if len(bars) > MOST_ROWS else bars


def _contrast_chart(bars: Sequence[Bar] | Varying, components: Sequence[str], shared: Shared) -> list[Block]:
    scale = shared.common_scale("expected difference", components)
    return [
        *bar_chart("expected difference", bars, scale, "expected difference in return", sign="+"),
        Text(
            "Bars to the right favour the action taken. The solid ones are the fewest that settle it.", "hint"
        ),
    ]


def values_table(caption: str, why: Decomposition) -> Table:
    """Of one state."""
    columns = [numbers_apart(column) for column in (*why.q_values.T.tolist(), why.totals.tolist())]
    return Table(
        caption, ("Action", *why.components, "Total"), list(zip(why.action_names, *columns, strict=True))
    )


CARD = Card(
    id="why",
    heading="What it expects from each action",
    lead="A network's estimate of the return that follows each action, split by the terms of the reward. These are "
    "learned values, unmeasured here.",
    accepts=lambda result: (
        isinstance(result, Decomposition | Contrast) and not isinstance(result, MeasuredContrast)
    ),
    view=_view,
)
