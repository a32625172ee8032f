import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_xrl import Decomposition


def decomposition(difference, **extras):
    values = np.array([difference, np.zeros(len(difference))])
    return Decomposition(
        q_values=values,
        components="abcdefg"[: len(difference)],
        action_names=("go", "stay"),
        action=0,
        **extras,
    )


def fewest(amounts, threshold):
    subsets = (s for size in range(len(amounts) + 1) for s in itertools.combinations(amounts, size))
    return next((len(subset) for subset in subsets if sum(subset) > threshold), len(amounts))


def test_a_contrast_worked_out_on_paper():
    # D = 5, so 4 + 3 are needed; v = 4, so 3 + 1.5 are needed.
    contrast = decomposition([4, -3, 3, -1.5, 1, -0.5]).why_not("stay")
    assert (contrast.msx_plus, contrast.msx_minus) == (("a", "c"), ("b", "d"))
    assert str(contrast) == (
        "The agent prefers go to stay: it expects to do better on a (+4) and c (+3), "
        "which would outweigh all its losses, chiefly on b (-3) and d (-1.5). "
        "These are learned values, unmeasured here."
    )


@given(st.lists(st.integers(-6, 6), min_size=1, max_size=7))
def test_the_sets_are_as_small_as_brute_force_finds(difference):
    contrast = decomposition(difference).why_not(1)
    gains, losses = [d for d in difference if d > 0], [-d for d in difference if d < 0]
    plus = [contrast.difference[name] for name in contrast.msx_plus]
    minus = [-contrast.difference[name] for name in contrast.msx_minus]
    if sum(difference) > 0:
        assert sum(plus) > sum(losses)
        assert len(plus) == fewest(gains, sum(losses))
        assert len(minus) == fewest(losses, sum(plus) - min(plus))
    elif sum(difference) < 0:
        assert sum(minus) > sum(gains)
        assert (plus, len(minus)) == ([], fewest(losses, sum(gains)))
    else:
        assert plus == minus == []


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=7))
def test_learned_values_are_said_to_be_expected_and_unmeasured(difference):
    sentence = str(decomposition(difference).why_not(1))
    assert "expects" in sentence
    assert "unmeasured" in sentence
    assert "because" not in sentence


def test_braces_in_names_stay_text():
    why = Decomposition(q_values=[[1.0], [0.0]], components=["{x}"], action_names=["{0}", "{"], action=0)
    assert "prefers {0} to {: it expects to do better on {x} (+1)" in str(why.why_not(1))


@pytest.mark.parametrize(
    ("why", "other", "sentence"),
    [
        (decomposition([0.1, 0.2, -0.3]), 1, "expects the same from stay"),
        (decomposition([1, -3]), 1, "expects 2 more from stay, with go losing on b (-3)"),
        (decomposition([1, 0]), 1, "better on a (+1) and to lose on nothing"),
        (decomposition([1, 0]), "go", "go is the action that the agent takes"),
        (decomposition([-1, 0], available=[True, False]), 1, "stay is not available"),
    ],
)
def test_special_cases_are_said_plainly(why, other, sentence):
    assert sentence in str(why.why_not(other))


@pytest.mark.parametrize("action", ["jump", 2, -1])
def test_an_unknown_action_lists_the_known_ones(action):
    with pytest.raises(ValueError, match="'go', 'stay'"):
        decomposition([1]).why_not(action)
