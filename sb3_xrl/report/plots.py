"""A Matplotlib picture of each kind of result."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_xrl.report import attribution_plots, bars, credit_plots, measured_plots, outcome_plots, style
from sb3_xrl.results import (
    Attribution,
    Clip,
    Comparison,
    Contrast,
    Counterfactual,
    Decomposition,
    Diagnosis,
    Faithfulness,
    MeasuredContrast,
    Outcomes,
    Result,
    ShapleyValues,
    Summary,
    TeamClip,
    TeamSummary,
    WhatIf,
)
from sb3_xrl.results.wording import LEARNED_LABEL, number

_SENTENCE_WIDTH, _KEY_FEATURES, _HEADLINES = 88, 5, 3


def plot(result: Result, ax: Axes | None = None, **options: Any) -> Figure:
    """Draw any result, and return its figure.

    :param result: what to draw
    :param ax: where to draw it; by default, in a new pyplot figure
    :param options: for bars, ``relative`` and ``stacked``; for Shapley values, ``normalized``, ``by_component``
        and ``interactions``
    """
    if not isinstance(result, Result):
        raise TypeError(
            f"plot() draws sb3_xrl's results, such as model.explain(obs); got {type(result).__name__}."
        )
    with bars.drawing_on(ax, _size(result)) as ax:
        figure: Any = ax.figure.figure
        _draw(result, ax, **options)
    return figure


def _size(result: Result) -> tuple[float, float]:
    match result:
        case Decomposition():
            return bars.figure_size(result)
        case Clip() | WhatIf() | Counterfactual():
            return _width(result), sum(height for _, height in _parts(result)) + 0.4
        case Summary(clips=(_, *_)):
            (width, height), (rows, columns) = (
                np.max([*map(_size, result.clips)], axis=0),
                _grid(len(result.clips), 2),
            )
            return width * columns, height * rows
        case Attribution():
            return attribution_plots.size(result)
        case Diagnosis():
            width, height = _size(_leading(result))
            return max(width, 8), height + _headlines(result)[1]
        case Outcomes():
            return 8, sum(outcome_plots.outcomes_heights(result)) + 0.6
        case Comparison():
            return 8, sum(outcome_plots.comparison_heights(result))
        case MeasuredContrast():
            return 8, 2.6 + 0.32 * len(result.difference)
        case Faithfulness():
            rows, columns = _grid(len(result.components), 5)
            return max(2.6 * columns, 3.2), 2.8 * rows
        case Contrast():
            return 7, 2.0 + 0.32 * len(result.difference)
        case ShapleyValues() | TeamSummary() | TeamClip():
            return credit_plots.figure_size(result)
    return 6, 3


def _width(result: Clip | WhatIf | Counterfactual) -> float:
    if not isinstance(result, Clip):
        return 7.5
    why = result.decomposition
    return max(5.0 if result.what_if is None else 7.5, 0 if why is None else bars.figure_size(why)[0])


def _parts(result: Clip | WhatIf | Counterfactual) -> list[tuple[Any, float]]:
    """What its plot shows from top to bottom, each with its height in inches."""
    if isinstance(result, Counterfactual):
        return [_sentence(str(result)), _both_futures(result)]
    parts: list[tuple[Any, float]] = []
    if isinstance(result, WhatIf):
        parts.append((result, measured_plots.what_if_height(result)))
    else:
        if result.frames is not None:
            parts.append((result.frames[result.key_frame], _frame_height(result.frames, _width(result))))
        if result.decomposition is not None:
            parts.append((result.decomposition, bars.figure_size(result.decomposition)[1]))
        if result.attribution is not None:
            parts.append(
                (result.attribution, 0.8 + 0.22 * min(len(result.attribution.features), _KEY_FEATURES))
            )
        if result.risk:
            parts.append((result, 1.7))
        elif result.what_if is not None and result.reason is not None:
            parts.append((result.what_if, measured_plots.what_if_height(result.what_if)))
    sentence = result.finding if isinstance(result, Clip) else str(result.counterfactual or "")
    parts += [_sentence(sentence)] if sentence or not parts else []
    return parts + [_both_futures(each) for each in [result.counterfactual] if each]


def _both_futures(clip: Counterfactual) -> tuple[Counterfactual, float]:
    return clip, _frame_height(clip.real.frames, 3.6) + 2.4


def _frame_height(frames: np.ndarray, width: float) -> float:
    return min(3.0, 0.8 * width * frames.shape[1] / frames.shape[2])


def _sentence(text: str) -> tuple[str, float]:
    text = style.wrapped(text, _SENTENCE_WIDTH, 9)
    return text, 0.17 * (1 + text.count("\n"))


def _write(text: str, ax: Axes) -> None:
    ax.text(0, 0.5, text, va="center", in_layout=False)
    ax.set_axis_off()


def _leading(diagnosis: Diagnosis) -> Result:
    """The evidence of its weightiest finding."""
    result = diagnosis.results[diagnosis.findings[0].evidence if diagnosis.findings else 0]
    return result.clips[0] if isinstance(result, Summary) and result.clips else result


def _headlines(diagnosis: Diagnosis) -> tuple[str, float]:
    sentences = [diagnosis.verdict, *(f"• {each.text}" for each in diagnosis.findings[:_HEADLINES])]
    texts, heights = zip(*map(_sentence, sentences), strict=True)
    return "\n".join(texts), sum(heights)


def _grid(count: int, most_columns: int) -> tuple[int, int]:
    return math.ceil(count / most_columns), min(count, most_columns)


def _split(ax: Axes, count: int, most_columns: int, **ratios: Any) -> list[Axes]:
    """Replace the axes by a grid of them."""
    figure, place = ax.figure, ax.get_subplotspec()
    if count == 1:
        return [ax]
    if place is None:
        raise ValueError("This result needs several panels: pass an ax made by subplots() or add_subplot().")
    grid = place.subgridspec(*_grid(count, most_columns), **ratios)
    ax.remove()
    return [figure.add_subplot(grid[index]) for index in range(count)]


@functools.singledispatch
def _draw(result: Result, ax: Axes) -> None:
    raise TypeError(f"There is no plot of a {type(result).__name__}.")


@_draw.register
def _(why: Decomposition, ax: Axes, stacked: bool | None = None, relative: bool = False) -> None:
    if why.is_batch and len(why.action) != 1:
        raise ValueError(
            f"This decomposition holds {len(why.action)} states. Plot one of them: plot(why[0])."
        )
    if why.moves is None or stacked is not None or relative:
        bars.BarChart(ax, why, stacked, relative)
    else:
        bars.draw_pulls(why[0] if why.is_batch else why, *_split(ax, 2, 2))


@_draw.register
def _(contrast: Contrast, ax: Axes) -> None:
    decisive = contrast.msx_plus + contrast.msx_minus
    for index, (name, value) in enumerate(contrast.difference.items()):
        drawn = ax.barh(index, value, alpha=1 if name in decisive else 0.35, **style.fill(index))
        ax.bar_label(
            drawn, [number(value, "+")], padding=3, fontsize=8, weight="bold" if name in decisive else None
        )
    bars.finish_rows(ax, list(contrast.difference))
    ax.margins(x=0.2)
    sides = style.wrapped(f"← favours {contrast.other}   |   favours {contrast.action} →", 80)
    ax.set_xlabel(f"{sides}\ndifference in expected return {LEARNED_LABEL}")
    ax.set_title(style.wrapped(contrast, 78, 5), loc="left", fontsize=9)


_draw.register(MeasuredContrast, measured_plots.draw_measured_contrast)


@_draw.register
def _(result: Clip | WhatIf | Counterfactual, ax: Axes, **options: Any) -> None:
    parts, heights = zip(*_parts(result), strict=True)
    panels = _split(ax, len(parts), 1, height_ratios=heights)
    for part, panel in zip(parts, panels, strict=True):
        match part:
            case Decomposition():
                _draw(part, panel, **options)
            case Clip():
                outcome_plots.draw_risk(part, panel)
            case WhatIf():
                measured_plots.draw_what_if(part, panel)
            case Counterfactual():
                measured_plots.draw_counterfactual(part, _split(panel, 4, 2))
            case str():
                _write(part, panel)
            case Attribution() if part.images:
                attribution_plots.draw_heat_map(part, panel)
            case Attribution():
                attribution_plots.draw_state(part, panel, _KEY_FEATURES)
            case _:
                panel.imshow(part)
                panel.set_axis_off()
    if isinstance(result, Clip):
        place = f"E{result.place[1:]}, step {result.step}"
        title = f"{place}: {result.action_name} ({result.about_importance})"
        panels[0].set_title(style.wrapped(title, 70, 2), fontsize=9)
    elif isinstance(result, WhatIf):
        panels[0].set_title(
            style.wrapped(f"The agent takes {result.action}. What if it had not?", 70, 2), fontsize=9
        )


@_draw.register
def _(found: Attribution, ax: Axes) -> None:
    text = style.wrapped(found, int(11 * _size(found)[0]), 6)
    top, bottom = _split(ax, 2, 1, height_ratios=[0.17 * (1 + text.count("\n")), _size(found)[1] - 1.3])
    _write(text, top)
    count = attribution_plots.n_panels(found)
    attribution_plots.draw(found, _split(bottom, count, count))


@_draw.register
def _(diagnosis: Diagnosis, ax: Axes) -> None:
    text, height = _headlines(diagnosis)
    top, bottom = _split(ax, 2, 1, height_ratios=[height, _size(_leading(diagnosis))[1]])
    _write(text, top)
    _draw(_leading(diagnosis), bottom)


@_draw.register
def _(outcomes: Outcomes, ax: Axes) -> None:
    heights = outcome_plots.outcomes_heights(outcomes)
    outcome_plots.draw_outcomes(outcomes, _split(ax, len(heights), 1, height_ratios=heights))


@_draw.register
def _(change: Comparison, ax: Axes) -> None:
    heights = outcome_plots.comparison_heights(change)
    outcome_plots.draw_comparison(change, _split(ax, len(heights), 1, height_ratios=heights))


@_draw.register
def _(summary: Summary, ax: Axes, **options: Any) -> None:
    if not summary.clips:
        raise ValueError(f"This summary has no clips to draw. {' '.join(summary.notes)}")
    for clip, panel in zip(summary.clips, _split(ax, len(summary.clips), 2), strict=True):
        _draw(clip, panel, **options)


@_draw.register
def _(trust: Faithfulness, ax: Axes) -> None:
    predicted, realised = trust.calibration()
    for index, panel in enumerate(_split(ax, len(trust.components), 5)):
        name, allowed = trust.components[index], trust.allowed_error[index] or 1.0
        points = np.array([predicted[:, index], realised[:, index]])
        span = np.array([points.min() - 1.5 * allowed, points.max() + 1.5 * allowed])
        panel.fill_between(span, span - allowed, span + allowed, color="#eef0f4", linewidth=0)
        panel.plot(span, span, color=style.FAINT, linewidth=0.8)
        panel.plot(*points, "o", color=style.colour(index), markersize=5)
        panel.set(xlim=span, ylim=span, xlabel="expected", ylabel="followed")
        panel.set_title(f"{style.wrapped(name, 26, 2)}: {trust.verdicts[name]}", fontsize=9)
        bars.tidy(panel)


_draw.register(ShapleyValues, credit_plots.draw_credit)


@_draw.register
def _(result: TeamSummary | TeamClip, ax: Axes) -> None:
    clips = credit_plots.clips_of(result)
    credit_plots.draw_clips(clips, _split(ax, len(clips), 1))
