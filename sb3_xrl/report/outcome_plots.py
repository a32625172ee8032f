"""Plots of how episodes went, and of what changed between agents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sb3_xrl.report import bars, style
from sb3_xrl.results import Clip, Comparison, Outcomes

MOST_ACTIONS = 12


def shown_actions(outcomes: Outcomes) -> list[int]:
    """Of many, the commonest."""
    return sorted(np.argsort(-outcomes.action_shares, kind="stable")[:MOST_ACTIONS].tolist())


def outcomes_heights(outcomes: Outcomes) -> list[float]:
    """Inches, for each panel."""
    counts = [len(outcomes.components)] * (len(outcomes.components) > 1) + [len(shown_actions(outcomes))]
    return [2.0, *(0.7 + 0.24 * count for count in counts)]


def draw_outcomes(outcomes: Outcomes, panels: list[Axes]) -> None:
    """The returns, the components if there are several, and the actions."""
    _draw_returns({"": outcomes}, panels[0])
    panels[0].set_title(
        style.wrapped(f"{outcomes.about_returns} {outcomes.about_failures}", 88, 5), loc="left", fontsize=9
    )
    if len(outcomes.components) > 1:
        _draw_means(panels[1], outcomes.components, outcomes.component_means, outcomes.component_margin)
        panels[1].set_xlabel("mean return, with 95% intervals")
    rows, ax = shown_actions(outcomes), panels[-1]
    ax.barh(range(len(rows)), outcomes.action_shares[rows], color=style.FAINT)
    bars.finish_rows(ax, [outcomes.action_names[row] for row in rows], width=32)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=(0, 1), xlabel="share of all steps")


def comparison_heights(change: Comparison) -> list[float]:
    """Inches, for each panel."""
    return [0.9 + 0.5 * len(change.outcomes), *(1.6 + 0.26 * len(pair.components) for pair in change.pairs)]


def draw_comparison(change: Comparison, panels: list[Axes]) -> None:
    """Every agent's returns on one axis, and then each one's difference from the first."""
    _draw_returns(change.outcomes, panels[0])
    for pair, ax in zip(change.pairs, panels[1:], strict=True):
        ax.sharex(panels[1])
        names, values, margins, clear = (
            list(each) for each in (pair.components, pair.difference, pair.margin, pair.clear)
        )
        if len(names) > 1:
            for column, total in zip(
                (names, values, margins, clear),
                ("total", pair.total_difference, pair.total_margin, pair.total_clear),
                strict=True,
            ):
                column.append(total)
        _draw_means(ax, names, values, margins, clear, len(pair.components))
        first, second = pair.names
        ax.set_xlabel(style.wrapped(f"return of {second} less that of {first}, with 95% intervals", 80))
        ax.set_title(style.wrapped(pair.sentence, 88, 5), loc="left", fontsize=9)


def draw_risk(clip: Clip, ax: Axes) -> None:
    """The chance of going as badly, along a bad episode."""
    assert clip.failure is not None
    ax.plot(list(clip.failure.risk), list(clip.failure.risk.values()), "o-", color=style.ALARM, markersize=3)
    if clip.failure.rescue is not None:
        ax.axvline(clip.step, color="#ffe49a", linewidth=6, zorder=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params("x", integer=True)
    label = "chance of failing" if clip.failure.poor_return is None else "chance of ending\nas poorly"
    ax.set(ylim=(-0.05, 1.05), xlabel="step", ylabel=f"{label}\nfrom there")
    bars.tidy(ax)


def _draw_returns(outcomes: Mapping[str, Outcomes], ax: Axes) -> None:
    keys: dict[str, Any] = {}
    for row, each in enumerate(outcomes.values()):
        heights = row + np.random.default_rng(0).uniform(-0.25, 0.25, len(each.returns))
        failed = np.zeros(len(heights), bool) if each.failed is None else each.failed
        for name, chosen, marker, colour in (
            ("an episode", ~failed, "o", style.FAINT),
            ("one that failed", failed, "x", style.ALARM),
        ):
            if chosen.any():
                (keys[name],) = ax.plot(
                    each.returns[chosen], heights[chosen], marker, markersize=4, alpha=0.7, color=colour
                )
        margin = each.return_margin if np.isfinite(each.return_margin) else None
        keys["mean, with its 95% interval"] = ax.errorbar(
            each.mean_return, row, xerr=margin, fmt="D", color=style.INK, markersize=5, capsize=3, zorder=5
        )
    bars.finish_rows(ax, list(outcomes))
    bars.legend(ax, list(keys.values()), list(keys))
    ax.set_xlabel("return")


def _draw_means(
    ax: Axes,
    names: Sequence[str],
    values: Any,
    margins: Any,
    clear: Any = None,
    n_components: int | None = None,
) -> None:
    for row, value in enumerate(values):
        look = {"facecolor": style.INK} if row == n_components else style.fill(row)
        ax.barh(row, value, alpha=1 if clear is None or clear[row] else 0.3, **look)
    errors = np.where(np.isfinite(margins), margins, np.nan)
    ax.errorbar(
        values, range(len(names)), xerr=errors, fmt="none", color=style.GREY, linewidth=1.2, capsize=2
    )
    bars.finish_rows(ax, names)
