"""What changed between agents."""

from __future__ import annotations

from sb3_xrl.report.blocks import Pane, Row, Text
from sb3_xrl.report.cards.card import Card, Shared, View
from sb3_xrl.report.cards.outcomes import outcomes_table, returns_pane
from sb3_xrl.report.charts.parts import Scale
from sb3_xrl.report.charts.rows import Bar, bar_chart, largest_first
from sb3_xrl.results import Comparison


def _view(change: Comparison, shared: Shared) -> View:
    scale = shared.scale("change", change.components)
    returns, panes = returns_pane(change.outcomes), [_pane(pair, shared, scale) for pair in change.pairs]
    blocks = [*(Text(pair.sentence) for pair in change.pairs), Row([returns, *panes])]
    return View(
        [*blocks, outcomes_table(change.outcomes)], {None: panes[-1] if change.components[1:] else returns}
    )


def _pane(pair: Comparison, shared: Shared, scale: Scale) -> Pane:
    paints = shared.paints(pair.components)
    parts = [
        Bar(name, pair.difference[index], pair.margin[index], paints[name], is_faint=not pair.clear[index])
        for index, name in enumerate(pair.components)
    ]
    total = Bar(
        "in total", pair.total_difference, pair.total_margin, is_faint=not pair.total_clear, is_marked=True
    )
    bars = [total, *largest_first(parts)] if parts[1:] else [total]
    first, second = pair.names
    blocks = [
        *bar_chart("change", bars, scale, "difference in mean return", sign="+"),
        Text(f'Bars to the right favour "{second}". Faint ones are not clear of 0.', "hint"),
    ]
    return Pane(f'"{second}" less "{first}"', blocks, "measured")


CARD = Card(
    id="change",
    heading="What changed",
    lead="The agents played the same seeds, so each difference is between pairs of episodes.",
    accepts=lambda result: isinstance(result, Comparison),
    view=_view,
    parts=lambda change, others: [pair.summary for pair in change.pairs],
)
