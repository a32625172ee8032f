import dataclasses

import numpy as np
import pytest

from sb3_xrl import Decomposition, ShapleyValues, check_decomposition, summarize, write_report
from sb3_xrl.findings import findings_of as findings
from tests import samples
from tests.worlds import Painted, set_heads, stakes_model


def team(values, stderr):
    return ShapleyValues(
        players="abc",
        scope="global",
        values=values,
        stderr=np.broadcast_to(stderr, 3),
        baseline=0,
        total=0,
        n_rollouts=8,
        exact=False,
    )


@pytest.mark.parametrize(
    ("values", "stderr", "text"),
    [
        (
            [3, 1, 0],
            0.01,
            "a carries the team most, with an estimated 75% of the positive credit. c adds next to nothing.",
        ),
        ([3, 1, 0], 0.4, "a carries the team most, with an estimated 75% of the positive credit."),
        (
            [3, 2.9, -1],
            0.1,
            "a and b cannot be told apart. On average, the return is lower when c acts.",
        ),
        ([2, 2, 2], 0.0, "a, b and c cannot be told apart."),
        ([0.1, 0, 0], 1.0, "No player is shown to add to the team's return."),
    ],
)
def test_a_team_finding_claims_only_what_the_intervals_show(values, stderr, text):
    (finding,) = findings([team(values, stderr)])
    assert finding.text.endswith(text)


def test_priorities_tell_what_is_largest_from_what_decides():
    why = Decomposition(
        q_values=[[-6.0, 2], [-6, -1]], components=("fuel", "goal"), action_names="xy", action=0
    )
    priorities, caveat = findings([why])
    assert (
        "a loss from fuel (75% of all parts). It expects its actions to differ most in goal."
        in priorities.text
    )
    assert "unmeasured" in priorities.text
    assert caveat.is_caveat


def test_unfaithful_bars_are_a_warning():
    assert [findings([samples.faithfulness(offset=offset)])[0].is_caveat for offset in (0, 2)] == [
        False,
        True,
    ]


def test_unconfirmed_differences_are_a_warning_beside_right_bars():
    trust = dataclasses.replace(samples.faithfulness(), contrast_slope=0.4, contrast_interval=(0.0, 0.8))
    assert [finding.is_caveat for finding in findings([trust])] == [False, True]


@pytest.mark.parametrize(
    ("values", "stderr"),
    [
        ([0, 0, 0], 0),
        ([3, 1, 0], [0.1, 0.1, 0]),
        ([3, 1, 0], [0.1, 0.1, np.nan]),
        ([3, 1, 0], [0.1, 0.1, np.inf]),
        ([3, 1, 0], [0.1, 0.1, 1]),
        ([100, 1, 1], [60, 0.1, 0.1]),
    ],
)
def test_an_unknown_or_wide_error_is_never_next_to_nothing(values, stderr):
    (finding,) = findings([team(values, stderr)])
    assert "next to nothing" not in finding.text


def test_only_an_exact_zero_is_certain(tmp_path):
    sampled = team([3, 1, 0], [0.1, 0.1, 0])
    exact = dataclasses.replace(team([3, 1, 0], 0), exact=True)
    pages = [write_report(each, tmp_path / "report.html").read_text("utf-8") for each in (sampled, exact)]
    assert ["The error is unknown for c:" in page for page in pages] == [True, False]
    assert ["c adds next to nothing" in page for page in pages] == [False, True]


def test_no_page_says_because_of_learned_values(tmp_path):
    page = write_report([make() for make in samples.FORMAT_1_KINDS.values()], tmp_path / "report.html")
    assert "because" not in page.read_text("utf-8").partition("<script>")[0]


def test_values_of_unknown_error_rank_no_one():
    unknown = ShapleyValues(
        players="ab",
        scope="global",
        values=[9, 1],
        stderr=[float("nan")] * 2,
        baseline=0,
        total=10,
        n_rollouts=4,
        exact=False,
    )
    (finding,) = findings([unknown])
    assert finding.is_caveat
    assert "unknown" in finding.text


def test_a_component_that_gains_here_and_loses_there_does_not_cancel():
    values = [[[10.0, 1], [9, 1]], [[-10.0, 1], [-11, 1]]]
    why = Decomposition(q_values=values, components=("goal", "alive"), action_names="xy", action=[0, 0])
    assert "a gain or a loss from goal (91% of all parts)" in findings([why])[0].text


def test_a_check_covers_only_its_own_network():
    one, other = stakes_model(), set_heads(stakes_model(), np.ones((1, 2, 2)))
    shown = [summarize(one, Painted(), 2, 1, frames=False, budget=0), one.explain(np.ones(1))]
    for result in shown:
        kinds = [
            [each.kind for each in findings([result, check_decomposition(model, Painted(), 5)])]
            for model in (one, other)
        ]
        assert ["unchecked" in each for each in kinds] == [False, True]


def test_no_rule_trips_over_nan_or_an_empty_summary():
    why = Decomposition(q_values=[[np.nan], [1]], components="a", action_names="xy", action=1)
    empty = dataclasses.replace(samples.summary(), clips=(), method="frequency")
    assert findings([why, empty])[0].text == "No state was chosen."


def test_an_action_that_costs_is_never_said_to_pay():
    paid = np.array([[-100.0, 0, 0], [70, 0, 0], [31, 0, 1]])
    outcomes = dataclasses.replace(
        samples.outcomes(), component_returns=np.tile([1.0, 0, 0.5], (12, 1)), action_rewards=paid
    )
    (text,) = (each.text for each in findings([outcomes]) if each.kind == "reward_terms")
    assert text.endswith(f"most on steps with {outcomes.action_names[1]} (+70).")
