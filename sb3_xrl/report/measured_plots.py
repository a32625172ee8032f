"""Plots of what other actions would have earned."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from sb3_xrl.report import bars, style
from sb3_xrl.results import Counterfactual, Future, MeasuredContrast, WhatIf
from sb3_xrl.results.wording import with_margin

_MOST_ALTERNATIVES = 12
_EXPECTED: dict[str, Any] = {"marker": "o", "markersize": 5, "markerfacecolor": "white", "linestyle": ""}
_FAINT = 0.3


def shown_rows(found: WhatIf) -> np.ndarray:
    """The available alternatives that were played; of many, those with the largest effects."""
    rows = np.flatnonzero(found.available & (found.n_futures > 0))
    return np.sort(rows[np.argsort(-np.abs(found.difference[rows]).sum(axis=1))][:_MOST_ALTERNATIVES])


def what_if_height(found: WhatIf) -> float:
    """Inches."""
    return max(1.2 + len(shown_rows(found)) * (0.12 + 0.13 * len(found.components)), 2.4)


def draw_what_if(found: WhatIf, ax: Axes) -> None:
    """For each alternative, a bar for each component."""
    rows, count = shown_rows(found), len(found.components)
    places = np.arange(len(rows))[:, None] + (np.arange(count) + 0.5) * 0.8 / count - 0.4
    expected = None if found.expected is None else found.expected[rows]
    columns = (
        found.difference[rows],
        found.margin[rows],
        found.clear[rows],
        expected,
        found.contradicted[rows],
    )
    keys = _measured_bars(ax, places, 0.8 / count, *columns)
    swatches = [Rectangle((0, 0), 1, 1, **style.fill(index)) for index in range(count)]
    bars.legend(ax, [*swatches, *keys.values()], [*found.components, *keys])
    bars.finish_rows(ax, [found.why_not(row).alternative for row in rows.tolist()])
    left_out = np.count_nonzero(found.available) - len(rows)
    more = f"; {left_out} smaller or unplayed ones are left out" if left_out else ""
    ax.set_xlabel(f"← favours the alternative   |   favours the agent →\n{_label(found.exact)}{more}")


def draw_measured_contrast(contrast: MeasuredContrast, ax: Axes) -> None:
    """A bar for each component."""
    names = list(contrast.difference)
    values, margins = (np.array([list(each.values())]) for each in (contrast.difference, contrast.margin))
    clear, wrong = (
        np.array([[name in each for name in names]]) for each in (contrast.clear, contrast.contradicted)
    )
    expected = None if contrast.expected is None else np.array([list(contrast.expected.values())])
    if keys := _measured_bars(ax, np.arange(len(names))[None], 0.7, values, margins, clear, expected, wrong):
        bars.legend(ax, list(keys.values()), list(keys))
    amounts = (with_margin(value, margin, "+") for value, margin in zip(values[0], margins[0], strict=True))
    bars.finish_rows(ax, [f"{name}: {amount}" for name, amount in zip(names, amounts, strict=True)], width=32)
    sides = style.wrapped(f"← favours {contrast.alternative}   |   favours the agent →", 80)
    ax.set_xlabel(f"{sides}\n{_label(contrast.exact)}")
    ax.set_title(style.wrapped(contrast, 78, 7), loc="left", fontsize=9)


def draw_counterfactual(clip: Counterfactual, panels: list[Axes]) -> None:
    """In two rows of two: how each future ends, above the reward that it adds up."""
    futures = clip.real, clip.other
    panels[3].sharex(panels[2])
    panels[3].sharey(panels[2])
    for future, title, scene, ax in zip(futures, titles(clip), panels[:2], panels[2:], strict=True):
        scene.imshow(future.frames[-1])
        scene.set_axis_off()
        scene.set_title(
            f"{style.wrapped(title, 44, 2)}\n{status(clip, future, len(future.rewards))}", fontsize=9
        )
        steps, lines = clip.step + np.arange(len(future.earned)), []
        for index, earned in enumerate(future.earned.T):
            lines += ax.plot(
                steps, earned, color=style.colour(index), linestyle=style.DASHES[style.pattern(index)]
            )
        ax.axhline(0, color=style.FAINT, linewidth=0.8)
        ax.locator_params("x", integer=True, nbins=5)
        ax.set_xlabel("step")
        bars.tidy(ax)
    panels[2].set_ylabel("reward since the fork")
    bars.legend(panels[3], lines, clip.components)


def titles(clip: Counterfactual) -> tuple[str, str]:
    """Of the real future and of the other."""
    agent, action = clip.contrast.agent, clip.contrast.action
    return f"What happened: {action if agent is None else agent}", f"What if: {clip.contrast.alternative}"


def status(clip: Counterfactual, future: Future, n_steps: int) -> str:
    """Where a future stands this many steps after the fork."""
    if n_steps < len(future.step_labels):
        return f"step {clip.step + n_steps}: {future.step_labels[n_steps]}"
    ending = {"": "goes on", "truncated": "reached its time limit"}.get(future.ending, future.ending)
    return f"after step {clip.step + len(future.step_labels) - 1}: {ending}"


def _label(is_exact: bool) -> str:
    return "measured difference in discounted return" + ("" if is_exact else ", with 95% intervals")


def _measured_bars(
    ax: Axes,
    places: np.ndarray,
    height: float,
    values: Any,
    margins: Any,
    clear: Any,
    expected: Any,
    wrong: Any,
) -> dict[str, Any]:
    """Draw arrays of (rows, components), and return what a legend needs beyond the components."""
    keys: dict[str, Any] = {}
    for (row, index), place in np.ndenumerate(places):
        ax.barh(
            place, values[row, index], height, alpha=1 if clear[row, index] else _FAINT, **style.fill(index)
        )
    if (known := np.isfinite(margins) & (margins > 0)).any():
        ax.errorbar(
            values[known], places[known], xerr=margins[known], fmt="none", color=style.INK, linewidth=1
        )
    if (unknown := np.isinf(margins) & np.isfinite(values)).any():
        ax.plot(values[unknown], places[unknown], marker="x", markersize=4, linestyle="", color=style.INK)
        keys["too few futures to tell"] = Line2D(
            [], [], marker="x", markersize=4, linestyle="", color=style.INK
        )
    if (~clear & (values != 0)).any():
        keys["faint: not clear of 0"] = Rectangle((0, 0), 1, 1, alpha=_FAINT, **style.fill(0))
    if expected is not None:
        marks = {
            "what the agent expects": (~wrong, style.INK),
            "expected, and contradicted": (wrong, style.ALARM),
        }
        for name, (chosen, colour) in marks.items():
            if chosen.any():
                (keys[name],) = ax.plot(expected[chosen], places[chosen], color=colour, **_EXPECTED)
    ax.margins(x=0.08)
    return keys
