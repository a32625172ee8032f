"""Charts with two numeric axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.report.blocks import Chart, Varying, over
from sb3_xrl.report.charts.parts import (
    HOVER_NUMBER,
    INK,
    MARK,
    NEUTRAL,
    PAPER,
    SOFT,
    Paint,
    Scale,
    Themed,
    legend_heights,
    plain,
    rounded,
    shortened,
)
from sb3_xrl.results.wording import number, with_margin

_MOST_DOTS = 40


class Line(NamedTuple):
    """A value at each step. NaN leaves a gap.

    :param margins: half of each one's 95% interval; or (2, steps), how far that reaches down and up
    """

    name: str
    values: np.ndarray
    paint: Paint = NEUTRAL
    margins: np.ndarray | None = None


def step_chart(
    name: str,
    steps: Sequence[int],
    lines: Sequence[Line] | Varying,
    scale: Scale,
    title: str,
    *,
    key: int | None = None,
    cursor: Sequence[int] | None = None,
    height: int = 170,
    tick_format: str = "",
    has_gaps: bool = False,
) -> Chart:
    """Lines over the steps of an episode.

    :param key: a step to mark
    :param cursor: the steps of the nearest player, which the chart then shows and can move
    :param has_gaps: whether the steps between ``steps`` are unmeasured
    """
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    shapes, meta = [], None
    if key is not None:
        shapes.append(
            upright | {"x0": key, "x1": key, "line": {"color": MARK, "width": 14}, "layer": "below"}
        )
    if cursor is not None:
        now, meta = Varying("step", list(cursor)), {"steps": list(cursor)}
        shapes.append(upright | {"x0": now, "x1": now, "line": {"color": INK, "width": 1.5}})
    names = [shortened(line.name) for line in lines] if isinstance(lines, Sequence) and lines[1:] else []
    first, last = min([*steps, *(cursor or ())]), max([*steps, *(cursor or ())])
    room = 0.02 * (last - first) or 1
    layout = {
        "xaxis": {
            "title": {"text": "step"},
            "range": [first - room, last + room],
            "dtick": 1 if last - first < 8 else None,
            "zeroline": False,
            "showgrid": False,
        },
        "yaxis": {"title": {"text": plain(title)}, "range": scale.range, "tickformat": tick_format},
        "margin": {"l": 60},
        "hovermode": "x unified",
        "showlegend": bool(names),
        "shapes": shapes,
        "meta": meta,
    }
    data = over(
        lines, lambda each: [trace for line in each for trace in _traces(list(steps), line, scale, has_gaps)]
    )
    wide, narrow = legend_heights(names)
    return Chart(name, {"data": data, "layout": layout}, height + wide, height + narrow)


def _traces(steps: list[int], line: Line, scale: Scale, has_gaps: bool) -> list[dict[str, Any]]:
    margins = np.zeros(len(steps)) if line.margins is None else line.margins
    down, up = np.broadcast_to(np.where(np.isfinite(margins), margins, 0), (2, len(steps)))
    low, high = line.values - down, line.values + up
    scale.include([*low, *high])
    texts = [
        with_margin(value, margin)
        if margins.ndim == 1
        else f"{number(value)} ({number(start)} to {number(end)})"
        for value, margin, start, end in zip(line.values, margins.T, low, high, strict=True)
    ]
    shared = {"legendgroup": plain(line.name), "name": plain(shortened(line.name))}
    drawn = shared | {
        "x": steps,
        "y": rounded(line.values),
        "mode": "lines+markers" if has_gaps or np.isfinite(line.values).sum() < _MOST_DOTS else "lines",
        "line": {"color": line.paint.colour, "dash": line.paint.dash, "width": 1 if has_gaps else 2},
        "marker": {"size": 7 if has_gaps else 5},
        "customdata": texts,
        "hovertemplate": "%{customdata}",
    }
    if not (down + up).any():
        return [drawn]
    if has_gaps:  # a band would also cover the steps that are unmeasured
        return [
            drawn
            | {"error_y": {"array": rounded(up), "arrayminus": rounded(down), "thickness": 1, "width": 2}}
        ]
    band = {"x": steps + steps[::-1], "y": rounded([*high, *low[::-1]]), "showlegend": False, "opacity": 0.2}
    return [shared | band | _filled(line.paint.colour), drawn]


def _filled(colour: Any) -> dict[str, Any]:
    return {"mode": "none", "fill": "toself", "fillcolor": colour, "hoverinfo": "skip"}


def calibration_chart(
    expected: np.ndarray, followed: np.ndarray, allowed: float, paint: Paint, scale: Scale
) -> Chart:
    """Dots against the diagonal, with a band of the error that is allowed."""
    scale.include([*(expected - allowed), *(expected + allowed), *followed])
    # Far enough to cross any range that the charts of other agents add.
    far = 100 * (np.abs([*expected, *followed]).max() + allowed)
    ends = np.array([-far, far])
    band = {
        "x": rounded([*ends, *ends[::-1]]),
        "y": rounded([*(ends + allowed), *(ends[::-1] - allowed)]),
        **_filled(Themed("band")),
    }
    diagonal = {"x": rounded(ends), "y": rounded(ends), "mode": "lines", "hoverinfo": "skip"}
    dots = {
        "x": rounded(expected),
        "y": rounded(followed),
        "mode": "markers",
        "marker": {"color": paint.colour, "size": 9, "line": {"color": PAPER, "width": 1}},
        "hovertemplate": f"expected %{{x:{HOVER_NUMBER}}}<br>followed %{{y:{HOVER_NUMBER}}}<extra></extra>",
    }
    axis = {"range": scale.range, "zeroline": False, "nticks": 5, "tickangle": 0}
    layout = {
        "xaxis": axis | {"title": {"text": "expected"}},
        "yaxis": axis | {"title": {"text": "followed"}},
    }
    data = [band, diagonal | {"line": {"color": SOFT, "width": 1}}, dots]
    return Chart("expected against real returns", {"data": data, "layout": layout}, 220, 220)
