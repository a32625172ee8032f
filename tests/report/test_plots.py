import dataclasses
import io
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot

from sb3_xrl import Decomposition, plot
from sb3_xrl.report.team_plots import plot_shares
from tests import samples
from tests.samples import EVERY_KIND, INPUT_KINDS, MARKUP

PLOTTED = EVERY_KIND | INPUT_KINDS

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


@pytest.mark.parametrize("kind", PLOTTED)
def test_every_result_draws_into_the_users_axes_with_its_names_as_typed(kind):
    settings = dict(mpl.rcParams)
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(24, 8))
    assert plot(PLOTTED[kind](), right) is figure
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


def test_a_batch_asks_for_one_state_and_leaves_no_figure():
    with pytest.raises(ValueError, match=r"why\[0\]"):
        plot(samples.decomposition(batch=(2,)))
    assert pyplot.get_fignums() == []


@pytest.mark.parametrize("kind", ["decomposition", "contrast", "clip"])
def test_learned_values_are_drawn_as_expected_and_unmeasured(kind):
    drawn = texts(plot(EVERY_KIND[kind]()))
    assert "expect" in drawn
    assert "unmeasured" in drawn


@pytest.mark.parametrize("margin", [np.nan, np.inf, 0.0])
@pytest.mark.parametrize(
    ("scope", "draw"), [("global", plot), ("episode", plot), ("global", lambda c: plot_shares(c, [1, 1, 1]))]
)
def test_a_value_of_unknown_error_is_marked(scope, draw, margin):
    credit = samples.credit(scope)
    margins = credit.margin.copy()
    margins.flat[1] = margin
    ax = draw(dataclasses.replace(credit, margin=margins)).axes[0]
    assert [text.get_text() for text in ax.texts] == ["?"]
    assert "unknown" in ax.get_xlabel() + ax.get_ylabel()


NOTEBOOK = """if True:
    import sys
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    class Shell(InteractiveShell):
        def enable_gui(self, gui=None):  # as a kernel's, for the inline backend
            pass

    shell = Shell.instance(ipython_dir=sys.argv[1])

    def pictures(cell):
        with capture_output() as captured:
            shell.run_cell(cell).raise_error()
        return sum("image/png" in output.data for output in captured.outputs)

    pictures("import matplotlib as mpl, matplotlib.pyplot as plt, sb3_xrl; from tests import samples")
    pictures("before = dict(mpl.rcParams.copy())")
    assert pictures(f"sb3_xrl.write_clips(samples.summary(), {sys.argv[1]!r}); sb3_xrl.show(samples.credit())") == 0
    pictures("assert dict(mpl.rcParams.copy()) == before and not plt.get_fignums()")
    assert pictures("figure = sb3_xrl.plot(samples.decomposition())") == 1
    assert pictures("lines = plt.plot([1, 2])") == 1
    # All that changed is what the inline backend sets at anyone's first figure.
    pictures("from matplotlib_inline.config import InlineBackend")
    pictures("assert dict(mpl.rcParams) == before | InlineBackend.instance().rc | {'interactive': True}")
"""


def test_a_notebook_still_shows_the_users_own_plots(tmp_path):
    notebook = subprocess.run(
        [sys.executable, "-c", NOTEBOOK, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"},
        capture_output=True,
        text=True,
    )
    assert notebook.returncode == 0, notebook.stderr
