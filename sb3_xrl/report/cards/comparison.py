"""Agents against each other, on the same seeds."""

from __future__ import annotations

import functools

from sb3_xrl.report.blocks import Blocks, Pane, Row, Select, Text, Varying
from sb3_xrl.report.cards.card import FAINT_HINT, Card, Shared, View
from sb3_xrl.report.cards.outcomes import outcomes_table, returns_pane
from sb3_xrl.report.charts.rows import Bar, bar_chart, largest_first
from sb3_xrl.results import Comparison, Result, comparison


def _view(change: Comparison, shared: Shared) -> View:
    pairs, first = change.pairs, change.names[0]
    returns = returns_pane(change.outcomes)
    # The best of the others is the one to beat.
    best = max(range(len(pairs)), key=lambda index: pairs[index].total_difference)
    sentences = Text.following("pair", [pair.sentence for pair in pairs], initial=best)
    scale = shared.scale("change", change.components)
    bars = Varying("pair", [_bars(pair, shared) for pair in pairs])
    hints = [f'Bars to the right favour "{pair.names[1]}". {FAINT_HINT}' for pair in pairs]
    chart = [
        *bar_chart("change", bars, scale, "difference in mean return", sign="+"),
        Text.following("pair", hints, "hint", best),
    ]
    blocks: Blocks
    if change.others:
        choice = Select("pair", "Show", [pair.names[1] for pair in pairs], best)
        picture = returns
        blocks = [Row([returns, Pane(f'Each one less "{first}"', [choice, sentences, *chart], "measured")])]
    else:
        difference = Pane(f'"{change.names[1]}" less "{first}"', chart, "measured")
        picture = difference if change.components[1:] else returns
        blocks = [sentences, Row([returns, difference])]
    return View([*blocks, outcomes_table(change.outcomes)], {None: picture})


def _bars(pair: Comparison, shared: Shared) -> list[Bar]:
    paints = shared.paints(pair.components)
    parts = [
        Bar(name, pair.difference[index], pair.margin[index], paints[name], is_faint=not pair.clear[index])
        for index, name in enumerate(pair.components)
    ]
    total = Bar(
        "in total", pair.total_difference, pair.total_margin, is_faint=not pair.total_clear, is_marked=True
    )
    return [total, *largest_first(parts)] if parts[1:] else [total]


def _is_against(others: str | None, result: Result) -> bool:
    return isinstance(result, Comparison) and result.against == others


def _summaries(change: Comparison, others: object) -> list[Result]:
    return [pair.summary for pair in change.pairs if pair.summary.clips or pair.summary.notes]


_card = functools.partial(Card, view=_view, parts=_summaries)
CHANGE = _card(
    id="change",
    heading="What changed",
    lead="The agents played the same seeds, so each difference is between pairs of episodes.",
    accepts=functools.partial(_is_against, None),
)
SIMPLE_POLICIES = _card(
    id="simple-policies",
    heading="Against simple policies",
    lead="Simple policies, such as acting at random, played the same seeds as the agent.",
    accepts=functools.partial(_is_against, comparison.SIMPLE_POLICIES),
)
OTHER_ACTIONS = _card(
    id="sampled",
    heading="Sampled against likeliest actions",
    lead="The agent played the same seeds twice: once taking its likeliest action, and once sampling its actions.",
    accepts=functools.partial(_is_against, comparison.OTHER_ACTIONS),
)
