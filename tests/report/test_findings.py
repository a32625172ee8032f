import pytest

from sb3_xrl import Decomposition, ShapleyValues
from sb3_xrl.report.findings import findings
from tests import samples


def team(values, stderr):
    return ShapleyValues(
        players="abc",
        scope="global",
        values=values,
        stderr=[stderr] * 3,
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
            "a carries the team most, with 75% of the positive credit. c adds next to nothing.",
        ),
        ([3, 1, 0], 0.4, "a carries the team most, with 75% of the positive credit."),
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
    assert "a loss from fuel (75% of all parts). Its actions differ most in goal." in priorities.text
    assert caveat.warning


def test_unfaithful_bars_are_a_warning():
    assert [next(findings([samples.faithfulness(offset=offset)])).warning for offset in (0, 2)] == [
        False,
        True,
    ]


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
    assert finding.warning
    assert "unknown" in finding.text
