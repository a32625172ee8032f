"""Pictures of a team's credit: Shapley values, interactions and the clips of a summary."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sb3_xrl.findings.team import known_margins
from sb3_xrl.report import bars, style
from sb3_xrl.results import ShapleyValues, TeamClip, TeamSummary
from sb3_xrl.results.wording import with_margin

_MOST_PLAYERS_WITH_NUMBERS = 8
_MOST_BARS_IN_A_CLIP = 12


def figure_size(result: ShapleyValues | TeamSummary | TeamClip) -> tuple[float, float]:
    if not isinstance(result, ShapleyValues):
        return 8, 3.3 * len(clips_of(result))
    if result.scope == "episode":
        return 6.5 + 1.2 * math.ceil(len(result.players) / 12), 3.6
    return 7 + math.ceil(len(result.components) / 12), max(1.5 + 0.3 * len(result.players), 3.2)


def draw_credit(
    credit: ShapleyValues,
    ax: Axes,
    normalized: bool = False,
    by_component: bool = False,
    interactions: bool = False,
) -> None:
    if interactions:
        if normalized or by_component:
            raise ValueError("interactions are neither normalised nor split by component. Pass it alone.")
        _draw_interactions(credit, ax)
        return
    values, margins = credit.values, known_margins(credit)
    if normalized:
        norm = np.abs(values).sum(axis=-1, keepdims=True)
        values, margins = credit.normalized, margins / np.where(norm > 0, norm, 1)
    label = "share of the credit" if normalized else "Shapley value"
    label += about_intervals(margins)
    if by_component and (credit.component_values is None or credit.scope == "episode" or normalized):
        raise ValueError(
            "by_component needs state or global values, not normalised, from agents with components."
        )
    if credit.scope == "episode":
        _draw_lines(ax, credit, values, margins, label)
        return
    rows, colours = np.arange(len(values)), credit.places
    if by_component:
        parts: Any = credit.component_values
        starts = bars.stack_starts(parts)
        stacks = [
            ax.barh(rows, parts[:, c], left=starts[:, c], **style.fill(c)) for c in range(parts.shape[1])
        ]
        bars.legend(ax, [stack[0] for stack in stacks], credit.components)
    else:
        for row, value in enumerate(values):
            ax.barh(row, value, **style.fill(colours[row]))
    ax.errorbar(values, rows, xerr=margins, fmt="D", markersize=3, color=style.INK, linewidth=1, capsize=2)
    mark_unknown(ax, values, rows, margins)
    bars.finish_rows(ax, credit.players)
    ax.set_xlabel(label)


def _draw_lines(ax: Axes, credit: ShapleyValues, values: np.ndarray, margins: np.ndarray, label: str) -> None:
    steps, lines = np.asarray(credit.steps), []
    has_gaps = credit.rewards is not None and len(credit.rewards) > len(steps)
    for index, line, margin in zip(credit.places, values.T, margins.T, strict=True):
        colour, dashes = style.colour(index), style.DASHES[style.pattern(index)]
        ax.fill_between(steps, line - margin, line + margin, color=colour, alpha=0.2, linewidth=0)
        lines += ax.plot(
            steps,
            line,
            color=colour,
            linestyle=dashes,
            marker="o" if has_gaps or len(steps) == 1 else None,
            markersize=3.5,
        )
        mark_unknown(ax, steps, line, margin, colour)
    ax.axhline(0, color=style.FAINT, linewidth=0.8)
    ax.set(xlabel="step (dots mark those that were explained)" if has_gaps else "step", ylabel=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars.legend(ax, lines, credit.players)
    bars.tidy(ax)


def about_intervals(margins: np.ndarray) -> str:
    """What an axis's label says of the errors that are drawn."""
    intervals = ", with 95% intervals" if (margins > 0).any() else ""
    return intervals + ("\n(? marks an unknown error)" if np.isnan(margins).any() else "")


def mark_unknown(
    ax: Axes, x: np.ndarray, y: np.ndarray, margins: np.ndarray, colour: str = style.INK
) -> None:
    """Put a question mark on each value whose error is unknown."""
    for place in np.column_stack([x, y])[np.isnan(margins)].tolist():
        disc = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": colour}
        ax.annotate("?", place, ha="center", va="center", fontsize=8, weight="bold", bbox=disc)


def _draw_interactions(credit: ShapleyValues, ax: Axes) -> None:
    if credit.scope == "episode":
        raise ValueError("interactions=True draws state or global values. For an episode, use pairs(row).")
    sizes, margins, is_clear = credit.interactions, credit.interaction_margin, credit.interaction_clear
    if sizes is None or margins is None or is_clear is None:
        raise ValueError("These rollouts were too few to tell the interactions. Raise the budget.")
    reach = np.abs(sizes).max() or 1.0
    # Noise gets no colour.
    shown = np.ma.array(sizes * is_clear, mask=np.eye(len(sizes), dtype=bool))
    image = ax.imshow(shown, cmap="RdBu", vmin=-2 * reach, vmax=2 * reach, aspect="auto")
    scale = ax.figure.colorbar(image, ax=ax, label="← stand-ins   |   better together →")
    scale.ax.set_ylim(-reach, reach)
    has_numbers = len(sizes) <= _MOST_PLAYERS_WITH_NUMBERS
    for row, column in np.argwhere(~shown.mask & has_numbers):
        error = np.nan_to_num(margins[row, column], nan=np.inf)
        text = with_margin(sizes[row, column], error, "+").replace(" ±", "\n±")
        colour = style.INK if is_clear[row, column] else style.FAINT
        ax.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    bars.name_ticks(ax.xaxis, credit.players, width=12, rotation=0 if len(sizes) <= 5 else 90)
    bars.name_ticks(ax.yaxis, credit.players)
    title = "Interactions" if credit.exact else "Interactions, coloured only where they are clear of 0"
    ax.set_title(title, loc="left", fontsize=9)


def clips_of(result: TeamSummary | TeamClip) -> Sequence[TeamClip]:
    if isinstance(result, TeamSummary) and not result.clips:
        raise ValueError(f"This summary has no clips to draw. {result}")
    return result.clips if isinstance(result, TeamSummary) else [result]


def draw_clips(clips: Sequence[TeamClip], panels: Sequence[Axes]) -> None:
    """For each clip its sentence, the frame in which its steps begin, and the players' shares."""
    for clip, panel in zip(clips, panels, strict=True):
        panel.set_axis_off()
        panel.set_title(style.wrapped(clip.finding, 110, 3), loc="left", fontsize=9)
        if clip.frames is not None:
            scene = panel.inset_axes((0, 0, 0.42, 1))
            scene.imshow(clip.frames[clip.step - clip.first_step])
            scene.set_axis_off()
        left = 0.2 if clip.frames is None else 0.6
        draw_shares(clip, panel.inset_axes((left, 0, 1 - left, 1)))


def draw_shares(clip: TeamClip, ax: Axes) -> None:
    """The players with the largest shares, in the team's order."""
    credit, margins = clip.credit, known_margins(clip.credit)
    shown = np.sort(np.argsort(-np.abs(credit.values), kind="stable")[:_MOST_BARS_IN_A_CLIP])
    values, rows = credit.values[shown], np.arange(len(shown))
    for row, player in enumerate(shown):
        ax.barh(row, values[row], **style.fill(credit.places[player]))
    ax.errorbar(values, rows, xerr=margins[shown], fmt="none", color=style.INK, linewidth=1, capsize=2)
    mark_unknown(ax, values, rows, margins[shown])
    percents = [f"  {share:.0%}" if clip.is_clear else "" for share in credit.normalized[shown]]
    names = [style.wrapped(credit.players[i], 16, 1) + each for i, each in zip(shown, percents, strict=True)]
    bars.finish_rows(ax, names)
    rest = f" (the largest {len(shown)} of {len(credit.players)})" * (len(shown) < len(credit.players))
    ax.set_xlabel(f"credit for these steps{about_intervals(margins)}{rest}")
