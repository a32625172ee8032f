import io
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot

from sb3_xrl import Decomposition, plot
from tests import samples
from tests.samples import EVERY_KIND, MARKUP

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _closed_figures():
    mpl.use("agg")
    yield
    pyplot.close("all")


def texts(figure):
    content = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(content, format="svg")
    return "\n".join(ElementTree.fromstring(content.getvalue()).itertext())


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_result_draws_into_the_users_axes_with_its_names_as_typed(kind):
    settings = dict(mpl.rcParams)
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(24, 8))
    assert plot(EVERY_KIND[kind](), right) is figure
    assert MARKUP in texts(figure)
    assert "_hidden" in texts(figure)
    assert not left.has_data()
    assert dict(mpl.rcParams) == settings


def test_names_stay_text_in_the_title_and_labels_of_the_users_axes():
    why = Decomposition(q_values=[[1.0], [0.0]], components=["a"], action_names=[MARKUP, "b"], action=0)
    drawn = texts(plot(why.why_not("b"), pyplot.subplots()[1]))
    assert f"favours {MARKUP}" in drawn
    assert f"prefers {MARKUP}" in drawn


def spans(figure):
    return [[(bar.get_y(), bar.get_height()) for bar in bars] for bars in figure.axes[0].containers]


def test_bars_stand_for_the_values_and_losses_stack_below_zero():
    why = Decomposition(
        q_values=[[2.0, -1, 3, -2], [0, 1, 1, 0]], components="abcd", action_names="xy", action=0
    )
    assert [bars[0] for bars in spans(plot(why))] == [(0, 2), (0, -1), (0, 3), (0, -2)]
    assert [bars[0] for bars in spans(plot(why, stacked=True))] == [(0, 2), (0, -1), (2, 3), (-1, -2)]
    assert [bars[0] for bars in spans(plot(why, relative=True))] == [(0, 1), (0, -1), (0, 1), (0, -1)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: plot(samples.decomposition(18, 20)),
        lambda: plot(samples.credit(n_players=50, n_components=20), by_component=True),
        lambda: plot(samples.credit("episode", 50), normalized=True),
    ],
)
def test_large_results_fit_their_figure(make):
    figure = make()
    figure.canvas.draw()
    assert np.all(figure.get_tightbbox().size <= figure.get_size_inches() + 0.05)
    assert figure.axes[0].get_position().width > 0.3


def test_a_batch_asks_for_one_state():
    with pytest.raises(ValueError, match=r"why\[0\]"):
        plot(samples.decomposition(batch=(2,)))
