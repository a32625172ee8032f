"""Plots for studies of a team: paths, series over an episode, shares of credit and estimators' accuracy.

Each takes plain arrays, draws in ``ax`` or in a new pyplot figure, and returns the figure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from sb3_xrl.findings.team import known_margins
from sb3_xrl.report import bars, style
from sb3_xrl.report.credit_plots import about_intervals, mark_unknown
from sb3_xrl.results import ShapleyValues

__all__ = ["cosine_similarity", "plot_accuracy", "plot_paths", "plot_series", "plot_shares", "relative_error"]

_PREY = "#1fa566"


def cosine_similarity(estimates: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """The cosine along the last axis. It is NaN where the truth is all 0, and else 0 where the estimate is."""
    estimates, truth = np.asarray(estimates, dtype=float), np.asarray(truth, dtype=float)
    lengths = np.linalg.norm(estimates, axis=-1)
    return _over_length((estimates * truth).sum(axis=-1) / np.where(lengths > 0, lengths, 1), truth)


def relative_error(estimates: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """The error's Euclidean length over the truth's, along the last axis; NaN where the truth is all 0."""
    truth = np.asarray(truth, dtype=float)
    return _over_length(np.linalg.norm(np.asarray(estimates, dtype=float) - truth, axis=-1), truth)


_METRICS: dict[str, tuple[Callable[..., np.ndarray], Callable[..., Any], str]] = {
    "cosine": (cosine_similarity, np.mean, "cosine similarity: mean and quartiles"),
    # A few states whose true values are nearly 0 would decide a mean.
    "relative_error": (relative_error, np.median, "relative error: median and quartiles"),
}


def plot_accuracy(
    estimates: Mapping[str, Mapping[int, ArrayLike]],
    truth: ArrayLike,
    ax: Axes | None = None,
    *,
    metric: Literal["cosine", "relative_error"] = "cosine",
    xlabel: str = "sampled coalitions, M",
) -> Figure:
    """How near each method comes to the true values, against its number of samples.

    :param estimates: ``estimates[method][samples]`` has the shape of ``truth``
    :param truth: (states, players). States whose values are all 0 are left out.
    :param metric: "cosine" or "relative_error". Any two positive vectors have a high cosine, so look at both.
    """
    if metric not in _METRICS:
        raise ValueError(f"metric must be 'cosine' or 'relative_error'; got {metric!r}.")
    score, centre, label = _METRICS[metric]
    truth = _array("truth", truth, "states", "players")
    is_scored = truth.any(axis=1)
    if not is_scored.any() or not estimates or not all(estimates.values()):
        raise ValueError("There is nothing to score: give estimates, and true values that are not all 0.")
    scores = {
        method: {
            count: score(_array(f"estimates[{method!r}][{count}]", values, *truth.shape), truth)[is_scored]
            for count, values in sorted(by_count.items())
        }
        for method, by_count in estimates.items()
    }
    with _axes(ax, 6.5, 3.4) as ax:
        lines = []
        for index, by_count in enumerate(scores.values()):
            counts, table = list(by_count), np.array(list(by_count.values()))
            quartiles = np.quantile(table, (0.25, 0.75), axis=1)
            ax.fill_between(counts, *quartiles, color=style.colour(index), alpha=0.15, linewidth=0)
            lines += ax.plot(counts, centre(table, axis=1), marker="o", markersize=4, **_line(index))
        ticks = sorted({count for by_count in scores.values() for count in by_count})
        ax.set(xscale="log", xlabel=xlabel, ylabel=label)
        ax.set_xticks(ticks, list(map(str, ticks)))
        ax.xaxis.set_minor_locator(NullLocator())
        bars.legend(ax, lines, list(scores))
    return _figure(ax)


def plot_paths(
    agents: ArrayLike,
    ax: Axes | None = None,
    *,
    names: Sequence[object] | None = None,
    prey: ArrayLike | None = None,
    obstacles: ArrayLike | None = None,
    obstacle_radius: float = 0.2,
) -> Figure:
    """Paths in a plane, from a ring at the start to a disc at the end, with a dot for each step.

    :param agents: (steps, agents, 2)
    :param names: the agents' names
    :param prey: (steps, prey, 2)
    :param obstacles: the centres of fixed discs, (obstacles, 2)
    """
    agents = _array("agents", agents, "steps", "agents", 2)
    labels = _names(names, agents.shape[1])
    paths = [(path, _line(index)) for index, path in enumerate(agents.swapaxes(0, 1))]
    if prey is not None:
        paths += [
            (path, {"color": _PREY}) for path in _array("prey", prey, "steps", "prey", 2).swapaxes(0, 1)
        ]
        labels.append("prey")
    centres = [] if obstacles is None else _array("obstacles", obstacles, "obstacles", 2).tolist()
    with _axes(ax, 5.5, 4.2) as ax:
        for centre in centres:
            ax.add_patch(Circle(centre, obstacle_radius, facecolor="#d5d8df", edgecolor=style.FAINT))
        lines = []
        for path, look in paths:
            lines += ax.plot(*path.T, marker=".", markersize=4, linewidth=1.2, **look)
            ax.plot(*path[0], "o", color=look["color"], markerfacecolor="white", markersize=7)
            ax.plot(*path[-1], "o", color=look["color"], markeredgecolor="white", markersize=10)
        ax.set(xlabel="x", ylabel="y")
        ax.set_aspect("equal", adjustable="datalim")
        bars.legend(ax, lines[: len(labels)], labels)
    return _figure(ax)


def plot_series(
    values: ArrayLike, ax: Axes | None = None, *, names: Sequence[object] | None = None, ylabel: str = ""
) -> Figure:
    """A line for each agent over an episode, such as its tilt or its KPI, in the colour of its Shapley values.

    :param values: (steps, agents); NaN leaves a gap
    :param names: the agents' names
    """
    values = _array("values", values, "steps", "agents", finite=False)
    labels = _names(names, values.shape[1])
    with _axes(ax, 6.5, 3.4) as ax:
        lines = [ax.plot(line, marker=".", **_line(index))[0] for index, line in enumerate(values.T)]
        ax.set(xlabel="step", ylabel=ylabel)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        bars.legend(ax, lines, labels)
    return _figure(ax)


def plot_shares(
    credit: ShapleyValues | ArrayLike,
    reference: ArrayLike,
    ax: Axes | None = None,
    *,
    names: Sequence[object] | None = None,
    reference_name: str = "reference",
) -> Figure:
    """Each player's share of the credit beside its share of something else, such as the catches.

    The title gives their cosine similarity, and what an equal split would score.

    :param credit: state or global Shapley values, or one number for each player
    :param reference: one count or share for each player
    :param names: the players' names; by default the result's
    """
    margins = None
    if isinstance(credit, ShapleyValues):
        names = credit.players if names is None else names
        margins, credit = known_margins(credit), credit.values
    values = _array("credit", credit, "players")
    reference, labels = _array("reference", reference, len(values)), _names(names, len(values))
    if not reference.any():
        raise ValueError("reference is all 0, so it has no shares.")
    total, places = np.abs(values).sum() or 1.0, np.arange(len(values))
    with _axes(ax, max(5.5, 2.5 + 0.9 * len(values)), 3.2) as ax:
        for place, value, share in zip(
            places.tolist(), values / total, reference / np.abs(reference).sum(), strict=True
        ):
            ax.bar(place - 0.2, value, 0.38, **style.fill(place))
            ax.bar(place + 0.2, share, 0.38, facecolor="white", edgecolor=style.colour(place), hatch="////")
        if margins is not None:
            ax.errorbar(places - 0.2, values / total, margins / total, fmt="none", color=style.INK, capsize=2)
            mark_unknown(ax, places - 0.2, values / total, margins)
        ax.axhline(0, color=style.FAINT, linewidth=0.8)
        bars.name_ticks(ax.xaxis, labels, width=12)
        ax.set_ylabel("share" if margins is None else f"share{about_intervals(margins)}")
        own, equal = cosine_similarity([values, np.ones_like(values)], reference)
        ax.set_title(f"cosine {own:.4f}; an equal split scores {equal:.4f}", loc="left", fontsize=9)
        hollow = Rectangle((0, 0), 1, 1, facecolor="white", edgecolor=style.FAINT, hatch="////")
        bars.legend(
            ax, [Rectangle((0, 0), 1, 1, color=style.FAINT), hollow], ["Shapley value", reference_name]
        )
    return _figure(ax)


@contextmanager
def _axes(ax: Axes | None, width: float, height: float) -> Iterator[Axes]:
    with bars.drawing_on(ax, (width, height)) as ax:
        bars.tidy(ax)
        yield ax


def _figure(ax: Axes) -> Any:
    return ax.figure.figure


def _line(index: int) -> dict[str, Any]:
    return {"color": style.colour(index), "linestyle": style.DASHES[style.pattern(index)]}


def _over_length(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(truth, axis=-1)
    return values / np.where(lengths > 0, lengths, np.nan)


def _array(name: str, values: ArrayLike, *shape: int | str, finite: bool = True) -> np.ndarray:
    """The values as floats. An axis that is given by name may have any length."""
    array = np.asarray(values, dtype=float)
    if array.ndim != len(shape) or any(
        not isinstance(wanted, str) and wanted != found
        for wanted, found in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}); got {array.shape}.")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array


def _names(names: Sequence[object] | None, count: int) -> list[object]:
    if names is not None and len(names) != count:
        raise ValueError(f"There are {count} agents to draw, but {len(names)} names.")
    return [f"agent {index}" for index in range(count)] if names is None else list(names)
