import dataclasses
import io
from pathlib import Path

import imageio_ffmpeg
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from sb3_xrl import load, plot, write_clips
from tests import samples
from tests.results.test_files import contents

STORED = Path(__file__).with_name("format_3")


@pytest.mark.parametrize("kind", samples.TEAM_KINDS)
def test_they_survive_saving_and_stored_ones_open_whole(kind, tmp_path):
    result = samples.TEAM_KINDS[kind]()
    np.testing.assert_equal(contents(load(result.save(tmp_path / "result.npz"))), contents(result))
    path = STORED / kind.replace(" ", "_")
    written = pd.read_csv(io.StringIO(load(path.with_suffix(".npz")).to_pandas().to_csv(index=False)))
    table = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(written[table.columns], table)


def test_chosen_steps_keep_their_numbers_in_tables_and_plots():
    credit = samples.credit_at_chosen_steps()
    row = credit.to_pandas().set_index(["step", "player"]).loc[5, credit.players[0]]
    assert (row["value"], row[f"with:{credit.players[1]}"]) == (credit.values[4, 0], 1.5)
    figure = plot(credit)
    assert figure.axes[0].lines[0].get_xdata().tolist() == [0, 1, 2, 3, 5, 7]
    plt.close(figure)
    assert load(STORED.with_name("format_1") / "episode.npz").steps.tolist() == list(range(6))
    with pytest.raises(ValueError, match="must rise"):
        dataclasses.replace(credit, steps=[0, 1, 2, 3, 5, 8])


def test_only_clear_pairs_are_named_or_coloured():
    credit = dataclasses.replace(samples.paired_credit(), players=tuple("abc"))
    assert credit.pairs() == [("a", "b", 1.5, 0.2), ("a", "c", -0.8, 0.2)]
    assert str(credit).endswith(
        "Pairs that earn more together than apart: a with b (+1.5 ± 0.2). "
        "Pairs that can partly stand in for each other: a with c (-0.8 ± 0.2)."
    )
    figure = plot(credit, interactions=True)
    assert figure.axes[0].images[0].get_array()[1].tolist() == [1.5, None, 0]
    with pytest.raises(ValueError, match="Raise the budget"):
        plot(samples.credit(), figure.axes[0], interactions=True)
    plt.close(figure)


def test_a_clip_claims_a_stake_only_if_it_is_clear_of_0(tmp_path):
    summary = samples.team_summary()
    clear, unclear = summary.clips
    assert clear.finding.startswith("By acting in steps 4 to 6 of the episode with seed 11, the team earns")
    assert "not shown to matter" in unclear.finding
    assert "not shown to matter" in dataclasses.replace(clear, stake_margin=np.nan).finding
    assert not dataclasses.replace(clear, strictness=30).is_clear
    at_random = dataclasses.replace(clear.credit, settings={"absent": "random"})
    assert "all players acting at random" in dataclasses.replace(clear, credit=at_random).finding
    figure = plot(summary)
    labels = [panel.child_axes[1].get_yticklabels()[0].get_text() for panel in figure.axes]
    assert ["%" in label for label in labels] == [True, False]
    plt.close(figure)
    first, _ = write_clips(summary, tmp_path)
    assert imageio_ffmpeg.count_frames_and_secs(first)[0] == 7 + 8 + 3  # with two pauses
