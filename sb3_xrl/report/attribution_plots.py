"""Plots of which inputs an agent relies on."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sb3_xrl.report import bars, style
from sb3_xrl.results import Attribution
from sb3_xrl.results.wording import LEARNED_LABEL, number

MOST_FEATURES = 12
_RAISES, _LOWERS = "#b2182b", "#2166ac"


def n_panels(found: Attribution) -> int:
    """Side by side: the bars, then the return lost or the table by component, then each image."""
    second = found.return_lost if found.is_global else found.component_values
    return 1 + (second is not None) + len((found.states or found).images)


def size(found: Attribution) -> tuple[float, float]:
    """In inches."""
    return 3.5 + 3.2 * n_panels(found), max(1.9 + 0.26 * min(len(found.features), MOST_FEATURES), 3.4)


def draw(found: Attribution, panels: list[Axes]) -> None:
    """One state's values, or the influence over several."""
    state = 0 if not found.is_global and len(found.values) == 1 else None
    first, *rest = panels
    if state is None:
        rows = _draw_influence(found, first)
        if found.return_lost is not None:
            _draw_worth(found, rows, rest.pop(0))
        elif found.component_values is not None:
            table = np.abs([found.component_table(each) for each in range(len(found.values))]).mean(axis=0)
            _draw_table(found, rows, table, rest.pop(0), "mean size of the change")
    else:
        rows = draw_state(found, first)
        if found.component_values is not None:
            _draw_table(found, rows, found.component_table(), rest.pop(0), "change")
    for name, ax in zip((found.states or found).images, rest, strict=True):
        draw_heat_map(found, ax, state, name)


def draw_state(found: Attribution, ax: Axes, most: int = MOST_FEATURES) -> list[int]:
    """The first state's most telling features, whose indices it returns."""
    values, margins, what = found.toward_choice()
    rows = np.argsort(-np.abs(values), kind="stable")[:most].tolist()
    _draw_bars(ax, values[rows], margins[rows], np.where(values[rows] > 0, _RAISES, _LOWERS))
    bars.finish_rows(ax, [found.feature_label(row) for row in rows], width=32)
    ax.set_xlabel(style.wrapped(f"change in {what}, beside other visited states", 48))
    return rows


def draw_heat_map(found: Attribution, ax: Axes, state: int | None = 0, name: str | None = None) -> None:
    """Over what the policy saw; for many states, over their mean."""
    images, heat = (found.states or found).images, found.heat_map(state, name)
    frames, limit = images[name or next(iter(images))].frames, np.abs(heat).max() or 1
    ax.imshow(frames.mean(axis=0).astype(np.uint8) if state is None else frames[state])
    shown = ax.imshow(
        heat, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.75 * np.sqrt(np.abs(heat) / limit)
    )
    scale = ax.figure.colorbar(shown, cax=ax.inset_axes((0, -0.1, 1, 0.05)), orientation="horizontal")
    scale.set_label("influence" if state is None else "← lowers it | raises it →")
    if state is None:
        scale.ax.set_xlim(0, limit)
    ax.set(xticks=[], yticks=[])


def _draw_influence(found: Attribution, ax: Axes) -> list[int]:
    rows = found.ranking[:MOST_FEATURES]
    _draw_bars(ax, found.influence[rows], found.margin[rows] if found.is_global else None, style.FAINT)
    bars.finish_rows(ax, [found.features[row] for row in rows], width=32)
    shown = f"\n({len(rows)} of {len(found.features):,} features)" * (len(rows) < len(found.features))
    ax.set_xlabel(f"influence: mean size of the\nchange in each {found.explains}{shown}")
    return rows


def _draw_worth(found: Any, rows: list[int], ax: Axes) -> None:
    lost, places = found.component_lost[rows], range(len(rows))
    starts = bars.stack_starts(np.nan_to_num(lost))
    stacks = [ax.barh(places, lost[:, c], left=starts[:, c], **style.fill(c)) for c in range(lost.shape[1])]
    if len(stacks) > 1:
        bars.legend(ax, [stack[0] for stack in stacks], found.components)
    errors = np.where(np.isfinite(found.return_margin), found.return_margin, np.nan)[rows]
    ax.errorbar(
        found.return_lost[rows], places, xerr=errors, fmt="D", markersize=3, color=style.INK, linewidth=1
    )
    for place in np.flatnonzero(np.isnan(lost[:, 0])).tolist():
        ax.text(0, place, " unmeasured", va="center", color=style.GREY, fontsize=8)
    bars.finish_rows(ax, [""] * len(rows))
    ax.set_xlabel("return lost without it,\nmeasured, with 95% intervals")


def _draw_table(found: Attribution, rows: list[int], table: np.ndarray, ax: Axes, what: str) -> None:
    cells = table[rows]
    limit = np.abs(cells).max() or 1
    ax.imshow(cells, cmap="RdBu_r", vmin=-1.6 * limit, vmax=1.6 * limit, aspect="auto")
    if cells.shape[1] <= 7:
        for (row, column), value in np.ndenumerate(cells):
            text = number(value, digits=2) if abs(value) > 0.01 * limit else "·"
            ax.text(column, row, text, ha="center", va="center", fontsize=7)
    bars.name_ticks(ax.xaxis, found.components, 14, rotation=45, ha="right", rotation_mode="anchor")
    ax.set(yticks=[], ylim=(len(rows) - 0.4, -0.6), frame_on=False)
    ax.set_xlabel(f"{what} in what it expects\nof its action {LEARNED_LABEL}")


def _draw_bars(ax: Axes, values: np.ndarray, margins: np.ndarray | None, colours: Any) -> None:
    ax.barh(
        range(len(values)),
        values,
        xerr=margins,
        color=colours,
        error_kw={"linewidth": 1, "ecolor": style.INK},
    )
