import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from sb3_xrl import ShapleyValues
from sb3_xrl.report import style
from sb3_xrl.report.team_plots import (
    cosine_similarity,
    plot_accuracy,
    plot_paths,
    plot_series,
    plot_shares,
    relative_error,
)

NAMES = [r"$\notmath$", "_hidden"]


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=30)  # a name read as mathematics fails only here


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_metrics_on_known_vectors():
    truth, estimates = [[3, 4], [1, 0], [1, 0], [0, 0]], [[6, 8], [1, 1], [0, 0], [1, 1]]
    np.testing.assert_allclose(cosine_similarity(estimates, truth), [1, 0.5**0.5, 0, np.nan])
    np.testing.assert_allclose(relative_error(estimates, truth), [1, 1, 1, np.nan])


@pytest.mark.parametrize(
    ("metric", "expected"), [("cosine", [0.5, 1]), ("relative_error", [(1 + 2**0.5) / 2, 0])]
)
def test_accuracy_leaves_out_states_without_values(ax, metric, expected):
    truth = np.array([[1, 0], [0, 1], [0, 0]])
    estimates = {NAMES[0]: {4: truth, 1: [[2, 0], [1, 0], [5, 5]]}, NAMES[1]: {2: truth}}
    assert plot_accuracy(estimates, truth, ax, metric=metric) is ax.figure
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[1, 4], expected])
    assert legend_of(ax) == NAMES


def test_paths_are_drawn_in_the_agents_colours(ax):
    places = np.random.default_rng(0).normal(size=(6, 4, 2))
    plot_paths(places[:, :2], ax, names=NAMES, prey=places[:, 2:], obstacles=[(0, 9)])
    paths = [line for line in ax.lines if len(line.get_xdata()) == 6]
    np.testing.assert_array_equal([line.get_xydata() for line in paths], places.swapaxes(0, 1))
    assert tuple(to_hex(line.get_color()) for line in paths[:2]) == style.COLOURS[:2]
    assert (legend_of(ax), ax.get_ylim()[1] > 9) == ([*NAMES, "prey"], True)


def test_a_series_may_have_gaps(ax):
    values = np.array([[1, 2], [np.nan, 3]])
    plot_series(values, ax, ylabel=NAMES[0])
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], values.T)
    assert legend_of(ax) == ["agent 0", "agent 1"]


def test_shares_stand_beside_the_reference_with_both_cosines(ax):
    credit = ShapleyValues(
        players=NAMES,
        scope="global",
        values=[3, -1],
        stderr=[0.1, 0.1],
        baseline=0,
        total=2,
        n_rollouts=8,
        exact=False,
    )
    plot_shares(credit, [40, 30], ax, reference_name=NAMES[0])
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.75, 4 / 7, -0.25, 3 / 7])
    assert ax.get_title("left") == "cosine 0.5692; an equal split scores 0.9899"
    assert [label.get_text() for label in ax.get_xticklabels()] == NAMES


def test_without_axes_a_new_figure_is_made():
    from matplotlib import pyplot

    figure = plot_shares([1, 2], [1, 2])
    assert pyplot.gcf() is figure
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: plot_paths(np.zeros((5, 2))), r"\(steps, agents, 2\)"),
        (lambda: plot_series(np.zeros((5, 2)), names=["one"]), "2 agents"),
        (lambda: plot_shares([1, 2], [1, 2, 3]), r"reference must have shape \(2\)"),
        (lambda: plot_shares([1, 2], [0, 0]), "all 0"),
        (lambda: plot_shares([1, np.nan], [1, 1]), "finite"),
        (lambda: plot_accuracy({"a": {1: np.ones((2, 2))}}, np.ones((3, 2))), r"estimates\['a'\]\[1\]"),
        (lambda: plot_accuracy({}, np.ones((3, 2))), "nothing to score"),
        (lambda: plot_accuracy({}, np.ones((3, 2)), metric="mse"), "metric"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
