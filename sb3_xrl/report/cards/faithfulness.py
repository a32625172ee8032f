"""How well what an agent expects matches what follows."""

from __future__ import annotations

import numpy as np

from sb3_xrl.report.blocks import Fold, Pane, Row, Table, Text
from sb3_xrl.report.cards.card import Card, Shared, View
from sb3_xrl.report.charts.lines import calibration_chart
from sb3_xrl.results import Faithfulness
from sb3_xrl.results.wording import counted, number

_MOST_PANES = 4
_WORST_FIRST = ("unfaithful", "uncertain", "too small", "faithful")
_HINT = (
    "Each dot is a tenth of the states: the return that the agent expected, against the one that followed. Dots on "
    "the line are right, and the band is the error that is allowed."
)


def _view(trust: Faithfulness, shared: Shared) -> View:
    expected, followed = trust.calibration()
    verdicts, paints = list(trust.verdicts.values()), shared.paints(trust.components)
    order = sorted(
        range(len(verdicts)), key=lambda c: (_WORST_FIRST.index(verdicts[c]), -trust.relative_error[c])
    )
    panes = []
    for index in order:
        name, allowed = trust.components[index], float(trust.allowed_error[index])
        scale = shared.scale(f"calibration of {name}", trust.components, has_zero=False)
        chart = calibration_chart(expected[:, index], followed[:, index], allowed, paints[name], scale)
        error = _with_interval(trust.systematic_error[index], trust.systematic_error_interval[index])
        panes.append(
            Pane(
                f"{name}: {verdicts[index]}",
                [chart, Text(f"Off by {error}", "hint")],
            )
        )
    rest = panes[_MOST_PANES:]
    blocks = [
        Text(trust.about_bars),
        Row(panes[:_MOST_PANES], is_compact=True),
        Text(_HINT, "hint"),
        bool(rest) and Fold(counted(len(rest), "more component"), [Row(rest, is_compact=True)]),
        Text(trust.about_contrasts),
        _table(trust, order),
    ]
    return View(blocks, {None: Pane(panes[0].title, [panes[0].blocks[0], Text(_HINT, "hint")], "measured")})


def _with_interval(value: float, interval: np.ndarray) -> str:
    return f"{number(value)} ({' to '.join(map(number, interval))})"


def _table(trust: Faithfulness, order: list[int]) -> Table:
    errors = [
        (getattr(trust, name), getattr(trust, f"{name}_interval"))
        for name in ("bias", "rmse", "systematic_error")
    ]
    rows = [
        (
            name := trust.components[index],
            trust.verdicts[name],
            number(trust.mean_return[index]),
            *(_with_interval(values[index], intervals[index]) for values, intervals in errors),
            number(trust.allowed_error[index]),
        )
        for index in order
    ]
    headings = "Component", "Verdict", "Mean return", "Bias", "Typical error", "Systematic error", "Allowed"
    return Table("The check in numbers", headings, rows)


CARD = Card(
    id="trust",
    heading="How far its beliefs can be trusted",
    lead="A network's “bar” for a term of the reward is the return that it expects from that term. The agent was run, "
    "and each bar was compared with the reward that really followed.",
    accepts=lambda result: isinstance(result, Faithfulness),
    view=_view,
)
