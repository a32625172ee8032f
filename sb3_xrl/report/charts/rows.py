"""Charts with a named row for each thing: bars with intervals, stacks of parts, and clouds of episodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.report import style
from sb3_xrl.report.blocks import Block, Chart, Select, Varying, over
from sb3_xrl.report.charts.parts import (
    ALARM,
    HOVER_NUMBER,
    INK,
    MARK,
    NEUTRAL,
    PAPER,
    SOFT,
    Paint,
    Scale,
    Themed,
    if_narrow,
    known,
    legend_heights,
    plain,
    rounded,
    shortened,
)
from sb3_xrl.results.wording import number, numbers_apart, with_margin

MOST_ROWS, _MOST_UNPAGED, _MOST_PARTS, _MOST_DOTS = 10, 16, 8, 1_000
# In pixels.
_ROW, _TALL_ROW, _NARROW_ROW, _AXIS = 30, 38, 42, 48
_LETTERS, _FAINT = 22, 0.3


class Bar(NamedTuple):
    """One row.

    :param margin: half its 95% interval; 0 if it has no error, and NaN or infinite if that is unknown
    :param label: by default, the value and its margin
    :param parts: what the value is the sum of; gains stack to the right of 0, and losses to the left
    :param belief: what the agent expects the value to be
    """

    name: str
    value: float
    margin: float = 0.0
    paint: Paint = NEUTRAL
    label: str | None = None
    is_faint: bool = False
    is_marked: bool = False
    parts: Sequence[float] = ()
    part_margins: Sequence[float] = ()
    belief: float = math.nan
    is_contradicted: bool = False


def largest_first(bars: Sequence[Bar]) -> list[Bar]:
    """By size, with NaN last."""
    return sorted(bars, key=lambda bar: math.inf if math.isnan(bar.value) else -abs(bar.value))


def bar_chart(
    name: str,
    bars: Sequence[Bar] | Varying,
    scale: Scale | None,
    title: str,
    parts: Mapping[str, Paint] | None = None,
    sign: str = "",
    tick_format: str = "",
) -> list[Block]:
    """A chart of the first rows, and if there are more, a control that pages through them.

    :param scale: None gives each variant a scale of its own
    :param title: of the axis
    :param parts: the names of each bar's ``parts``
    """
    variants = list(_variants(bars))
    count = max(map(len, variants))
    size = count if count <= _MOST_UNPAGED else MOST_ROWS
    stack = _stack(parts, variants) if parts and len(parts) > 1 else []

    def figure(rows: Sequence[Bar], start: int) -> dict[str, Any]:
        axis = scale or Scale()
        if not start or not scale:
            axis.include(end for bar in rows for end in _ends(bar))
        rows = rows[start : start + size]
        if parts and not stack:
            rows = [bar._replace(paint=next(iter(parts.values()))) for bar in rows]
        labels = _labels(rows, sign)
        layout = _layout(rows, labels, size, axis, title)
        layout["xaxis"]["tickformat"] = tick_format
        layout |= {"barmode": "relative", "showlegend": bool(stack)}
        drawn = [_part(rows, *each) for each in stack] or [_whole(rows, labels)]
        return {"data": [*drawn, _estimates(rows, labels, bool(stack)), *_beliefs(rows)], "layout": layout}

    starts = range(0, count, size or 1)
    pages = over(Varying("page", starts or [0]), lambda start: over(bars, lambda rows: figure(rows, start)))
    wide, narrow = legend_heights(label for label, *_ in stack)
    height = _TALL_ROW if any(len(bar.name) > _LETTERS for rows in variants for bar in rows) else _ROW
    chart = Chart(name, pages, _AXIS + wide + height * size, _AXIS + narrow + _NARROW_ROW * size)
    options = [f"{start + 1} to {min(start + size, count)} of {count:,}" for start in starts]
    return [chart, Select("page", "Rows", options)] if len(options) > 1 else [chart]


class Cloud(NamedTuple):
    """A row of dots about their mean.

    :param names: of each dot
    """

    mean: Bar
    values: np.ndarray
    names: Sequence[str]
    is_alarming: np.ndarray


def cloud_chart(name: str, clouds: Sequence[Cloud], scale: Scale, title: str) -> Chart:
    """Of very many dots, an even share is drawn."""
    means, data = [cloud.mean for cloud in clouds], []
    for row, cloud in enumerate(clouds):
        margin = known(cloud.mean.margin)
        scale.include([*cloud.values.tolist(), cloud.mean.value - margin, cloud.mean.value + margin])
        shown = np.arange(0, len(cloud.values), math.ceil(len(cloud.values) / _MOST_DOTS))
        for is_alarming, colour, symbol in ((False, Themed("dot"), "circle"), (True, ALARM, "x")):
            dots = shown[cloud.is_alarming[shown] == is_alarming]
            data.append(
                {
                    "mode": "markers",
                    "x": rounded(cloud.values[dots]),
                    # Multiples of the golden ratio spread the dots evenly, and alike in every report.
                    "y": (row - 0.36 + 0.48 * (dots * 0.618 % 1)).round(2).tolist(),
                    "hovertext": [plain(cloud.names[dot]) for dot in dots],
                    "hovertemplate": f"%{{hovertext}}: %{{x:{HOVER_NUMBER}}}<extra></extra>",
                    "marker": {"color": colour, "symbol": symbol, "size": 7, "opacity": 0.7},
                }
            )
    labels = _labels(means, "")
    row = 60 if len(clouds) > 2 else 86
    layout = _layout(means, labels, len(clouds), scale, title, lift=0.48)
    layout["xaxis"]["zeroline"] = False
    # The mean goes below its dots, which would hide its interval.
    data.append(_estimates(means, labels, True) | {"y": [row + 0.3 for row in range(len(means))]})
    figure = {"data": data, "layout": layout}
    return Chart(name, figure, _AXIS + row * len(clouds), _AXIS + (row + 30) * len(clouds))


def _variants(bars: Any) -> Iterator[Sequence[Bar]]:
    if isinstance(bars, Varying):
        for each in bars.of:
            yield from _variants(each)
    else:
        yield bars


def _stack(parts: Mapping[str, Paint], variants: list[Sequence[Bar]]) -> list[tuple[str, Paint, list[int]]]:
    """Each piece of a stack, and the parts in it. Of many parts, the smallest become one piece."""
    pieces = [(name, paint, [index]) for index, (name, paint) in enumerate(parts.items())]
    if len(pieces) > _MOST_PARTS:
        sizes = np.nansum(np.abs([bar.parts for rows in variants for bar in rows]), axis=0)
        order = np.argsort(-sizes, kind="stable").tolist()
        rest = order[_MOST_PARTS - 1 :]
        pieces = [pieces[index] for index in order[: _MOST_PARTS - 1]]
        pieces.append((f"{len(rest)} others", NEUTRAL, rest))
    return [(shortened(name), paint, indices) for name, paint, indices in pieces]


def _ends(bar: Bar) -> tuple[float, ...]:
    gains, losses = sum(part for part in bar.parts if part > 0), sum(part for part in bar.parts if part < 0)
    return bar.value - known(bar.margin), bar.value + known(bar.margin), gains, losses, bar.belief


def _labels(rows: Sequence[Bar], sign: str) -> list[str]:
    exact = numbers_apart((0 if bar.margin else bar.value for bar in rows), sign)
    return [
        bar.label or (with_margin(bar.value, bar.margin, sign) if bar.margin else text)
        for bar, text in zip(rows, exact, strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def _name(name: str, is_bold: bool = False) -> tuple[str, str, str, int]:
    """In two lines, in one short line and in full; and the letters of the longer of the two lines."""
    lines = style.wrapped(name, _LETTERS, 2).split("\n")
    forms = "<br>".join(map(plain, lines)), plain(shortened(name))
    wide, narrow = (f"<b>{form}</b>" if is_bold else form for form in forms)
    return wide, narrow, plain(name), max(map(len, lines)) + is_bold


def _layout(
    rows: Sequence[Bar], labels: list[str], size: int, scale: Scale, title: str, lift: float = 0.38
) -> dict[str, Any]:
    """Names to the left and values to the right; on a narrow screen, both inside, and ``lift`` rows higher."""
    names = [_name(bar.name, bar.is_marked) for bar in rows]
    scale.fit_labels(max((name[3] for name in names), default=0), max(map(len, labels), default=0))
    places = list(range(len(rows)))
    axis = {
        "range": if_narrow([size - 0.6, -0.25 - lift], [size - 0.5, -0.5]),
        "tickvals": if_narrow([place - lift for place in places], places),
        "tickfont": {"color": INK, "size": 12},
        "ticklabelstandoff": if_narrow(0, 6),
        "anchor": "free",
        "fixedrange": True,
        "showgrid": False,
        "zeroline": False,
    }
    left = {"position": 0, "side": if_narrow("right", "left")}
    right = {"position": 1, "side": if_narrow("left", "right"), "overlaying": "y"}
    band = {
        "type": "rect",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "fillcolor": MARK,
        "line": {"width": 0},
        "layer": "below",
    }
    return {
        "margin": scale.margin,
        "legend": {"itemclick": False, "itemdoubleclick": False},
        "xaxis": {"range": scale.range, "title": {"text": plain(title)}, "tickangle": 0},
        "yaxis": axis
        | left
        | {"ticktext": if_narrow([name[1] for name in names], [name[0] for name in names])},
        "yaxis2": axis | right | {"ticktext": labels},
        "shapes": [
            band | {"y0": if_narrow(row - 0.62, row - 0.5), "y1": if_narrow(row + 0.34, row + 0.5)}
            for row, bar in enumerate(rows)
            if bar.is_marked
        ],
    }


def _hover(rows: Sequence[Bar], template: str) -> dict[str, Any]:
    return {
        "y": list(range(len(rows))),
        "hovertext": [_name(bar.name)[2] for bar in rows],
        "hovertemplate": f"%{{hovertext}}<br>{template}<extra></extra>",
    }


def _bars(rows: Sequence[Bar], values: Any, colour: Any, hatch: Any) -> dict[str, Any]:
    return {
        "type": "bar",
        "orientation": "h",
        "x": rounded(values),
        "width": if_narrow(0.36, 0.62),
        "marker": {
            "color": colour,
            "opacity": [_FAINT if bar.is_faint else 1 for bar in rows],
            "pattern": {"shape": hatch, "bgcolor": colour, "fgcolor": PAPER, "size": 6},
            "line": {"width": 0},
        },
    }


def _whole(rows: Sequence[Bar], labels: list[str]) -> dict[str, Any]:
    colours, hatches = [bar.paint.colour for bar in rows], [bar.paint.hatch for bar in rows]
    drawn = _bars(rows, (bar.value for bar in rows), colours, hatches)
    return drawn | _hover(rows, "%{customdata}") | {"customdata": labels}


def _part(rows: Sequence[Bar], name: str, paint: Paint, indices: list[int]) -> dict[str, Any]:
    values = (sum(bar.parts[index] for index in indices) for bar in rows)
    drawn = _bars(rows, values, paint.colour, paint.hatch) | {"name": plain(name)}
    template = f"{plain(name)}: %{{x:{HOVER_NUMBER}}}"
    if rows and rows[0].part_margins:
        # The sum of several margins bounds the margin of their sum.
        margins = (sum(bar.part_margins[index] for index in indices) for bar in rows)
        drawn["customdata"] = [number(each, digits=2) if math.isfinite(each) else "?" for each in margins]
        template += " ± %{customdata}"
    return drawn | _hover(rows, template)


def _estimates(rows: Sequence[Bar], labels: list[str], has_dots: bool) -> dict[str, Any]:
    """Each row's interval, and where its bar does not end at its value, a dot."""
    margins = [known(bar.margin) for bar in rows]
    return {
        **_hover(rows, "%{customdata}"),
        "mode": "markers",
        "x": rounded(bar.value for bar in rows),
        "yaxis": "y2",
        "customdata": labels,
        "showlegend": False,
        "marker": {"color": INK, "size": 9, "opacity": int(has_dots), "line": {"color": PAPER, "width": 1.5}},
        "error_x": {
            "array": rounded(margin or math.nan for margin in margins),
            "visible": any(margins),
            "color": INK,
            "thickness": 1.8,
            "width": 0,  # caps would also mark an unknown error, as if it were 0
        },
    }


def _beliefs(rows: Sequence[Bar]) -> list[dict[str, Any]]:
    if all(math.isnan(bar.belief) for bar in rows):
        return []
    outline = {"color": [ALARM if bar.is_contradicted else SOFT for bar in rows], "width": 2}
    return [
        {
            **_hover(rows, f"the agent expects %{{x:{HOVER_NUMBER}}}"),
            "mode": "markers",
            "x": rounded(bar.belief for bar in rows),
            "yaxis": "y2",
            "marker": {"symbol": "diamond", "color": PAPER, "size": 9, "line": outline},
        }
    ]
