"""The bar chart of a decomposition, for plots and videos."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from sb3_xrl.report import style
from sb3_xrl.results import Decomposition
from sb3_xrl.results.wording import LEARNED_LABEL

_MOST_GROUPED_BARS = 48
_LEGEND_ROWS = 12


def stack_starts(values: np.ndarray) -> np.ndarray:
    """Where each bar of a stack begins: gains pile up from zero, and losses down from it."""
    gains, losses = values.clip(min=0), values.clip(max=0)
    return np.where(values >= 0, gains.cumsum(axis=-1) - gains, losses.cumsum(axis=-1) - losses)


@contextmanager
def drawing_on(ax: Axes | None, size: tuple[float, float]) -> Iterator[Axes]:
    """The user's axes, or those of a new pyplot figure, under settings that keep names as text."""
    with ExitStack() as on_error, ExitStack() as settings:
        if ax is None:
            from matplotlib import pyplot

            # The first figure loads the backend. A notebook's then sets rcParams, which rc_context would undo.
            figure = pyplot.figure(figsize=size, layout="constrained")
            on_error.callback(pyplot.close, figure)
        settings.enter_context(mpl.rc_context(style.plot_settings()))
        ax = figure.add_subplot() if ax is None else ax
        # The titles and labels of the user's own axes were made under the user's settings.
        titles = [child for child in ax.get_children() if isinstance(child, Text) and child not in ax.texts]
        for label in (ax.xaxis.label, ax.yaxis.label, *titles):
            label.set(parse_math=False, usetex=False, fontfamily=mpl.rcParams["font.family"])
        yield ax
        on_error.pop_all()


def tidy(ax: Axes) -> None:
    """Quiet axes."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(style.FAINT)


def name_ticks(axis: Any, names: Sequence[object], width: int = 24, **properties: Any) -> None:
    """One tick per name. Ticks are laid out at drawing time, so they carry the text settings themselves."""
    family = style.plot_settings()["font.family"]
    labels = [style.wrapped(name, width, 2) for name in names]
    axis.set_ticks(range(len(names)), labels, parse_math=False, usetex=False, fontfamily=family, **properties)


def finish_rows(ax: Axes, names: Sequence[object], width: int = 24) -> None:
    """Name the rows of a chart of horizontal bars, from the top."""
    name_ticks(ax.yaxis, names, width)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.use_sticky_edges = False
    ax.axvline(0, color=style.FAINT, linewidth=0.8)
    tidy(ax)


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[object]) -> None:
    """A legend to the right of the axes."""
    labels = [style.wrapped(name, 22, 2) for name in names]
    columns = math.ceil(len(labels) / _LEGEND_ROWS)
    ax.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, fontsize=8, handlelength=1.4
    )


def figure_size(why: Decomposition) -> tuple[float, float]:
    """Inches in which the actions and the legend fit."""
    if why.moves is not None:
        return 8.5, max(3.0, 1.2 + len(why.dimensions) * (0.15 + 0.1 * len(why.components)))
    longest = min(22, max(20, *map(len, why.components)))
    columns = math.ceil((len(why.components) + 3) / _LEGEND_ROWS)
    width = 0.9 + max(4.3, 0.38 * len(why.action_names)) + columns * (0.5 + 0.07 * longest)
    return width, 4.6 if len(why.components) > 7 or _slanted(why) else 3.0


def _slanted(why: Decomposition) -> bool:
    return len(why.action_names) * max(map(len, why.action_names)) > 55


def draw_pulls(why: Decomposition, value_ax: Axes, ax: Axes) -> None:
    """The value of the agent's action, beside each component's pull on each dimension."""
    values, pulls = why.q_values[0], why.pulls
    height = 0.8 / len(values)
    for index, value in enumerate(values):
        value_ax.barh(index, value, **style.fill(index))
        ax.barh(
            np.arange(len(pulls)) - 0.4 + (index + 0.5) * height, pulls[:, index], height, **style.fill(index)
        )
    finish_rows(value_ax, why.components)
    finish_rows(ax, why.dimensions)
    value_ax.set_xlabel(f"expected discounted return\n{LEARNED_LABEL}")
    ax.set_xlabel(f"← pulls down | pulls up →, in return per unit\n{LEARNED_LABEL}")


class BarChart:
    """Bars for one state at a time, on axes that fit every state of a batch.

    :param stacked: one stack per action instead of a group of bars; by default, when there are many bars
    :param relative: subtract each component's mean over the available actions
    """

    def __init__(
        self, ax: Axes, why: Decomposition, stacked: bool | None = None, relative: bool = False
    ) -> None:
        n_actions, n_components = why.q_values.shape[-2:]
        self._values = (why.relative_values if relative else why.q_values).reshape(
            -1, n_actions, n_components
        )
        self._actions = np.reshape(why.action, -1)
        self._available = np.reshape(why.open_actions, (-1, n_actions))
        stacked = n_actions * n_components > _MOST_GROUPED_BARS if stacked is None else stacked
        self._starts = stack_starts(self._values) if stacked else np.zeros_like(self._values)
        width = 0.8 if stacked else 0.8 / n_components
        offsets = np.zeros(n_components) if stacked else (np.arange(n_components) + 0.5) * width - 0.4
        places = np.arange(n_actions)
        self._chosen = Rectangle(
            (0, 0), 0.94, 1, transform=ax.get_xaxis_transform(), color=style.HIGHLIGHT, zorder=0
        )
        ax.add_artist(self._chosen)
        self._bars = [ax.bar(places + x, 0, width, **style.fill(c)) for c, x in enumerate(offsets)]
        (self._totals,) = ax.plot(
            places, 0 * places, "D", color=style.INK, markersize=5, markeredgecolor="white"
        )
        zero = ax.axhline(0, color=style.FAINT, linewidth=0.8)
        ends = np.concatenate([self._starts + self._values, self._values.sum(axis=2, keepdims=True)], axis=2)
        low, high = min(ends.min(), 0), max(ends.max(), 0)
        margin = 0.06 * (high - low) or 1.0
        ax.set(xlim=(-0.5, n_actions - 0.5), ylim=(low - margin, high + margin))
        quantity = "expected return, less the mean" if relative else "expected discounted return"
        ax.set_ylabel(f"{quantity}\n{LEARNED_LABEL}")
        slant: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if _slanted(why) else {}
        )
        name_ticks(ax.xaxis, why.action_names, fontsize=8, **slant)
        tidy(ax)
        self.show(0)
        self.artists: list[Artist] = [
            self._chosen,
            *(bar for bars in self._bars for bar in bars),
            zero,
            self._totals,
        ]
        swatches = [Rectangle((0, 0), 1, 1, **style.fill(c)) for c in range(n_components)]
        keys = {"total": self._totals, "action taken": self._chosen}
        if not self._available.all():
            keys["faint: not available"] = Rectangle((0, 0), 1, 1, alpha=0.25, **style.fill(0))
        legend(ax, [*swatches, *keys.values()], [*why.components, *keys])

    def show(self, row: int) -> None:
        """Show one state of the batch. Actions that are not available are faint."""
        for component, bars in enumerate(self._bars):
            for action, bar in enumerate(bars):
                bar.set_y(self._starts[row, action, component])
                bar.set_height(self._values[row, action, component])
                bar.set_alpha(1 if self._available[row, action] else 0.25)
        self._totals.set_ydata(np.where(self._available[row], self._values[row].sum(axis=1), np.nan))
        self._chosen.set_x(self._actions[row] - 0.47)
