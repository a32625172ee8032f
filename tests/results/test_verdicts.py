"""What a check's verdicts and sentences may promise, on returns that are known."""

import dataclasses

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sb3_xrl import Faithfulness, load
from sb3_xrl.results.bar_errors import compare
from tests import samples


def checked(predicted, realised, steps=1):
    predicted = np.broadcast_to(predicted, np.shape(realised)).astype(float)
    episode = np.arange(len(predicted)) // steps
    return Faithfulness(
        components=[f"c{index}" for index in range(predicted.shape[1])],
        predicted=predicted,
        realised=realised,
        episode=episode,
        tail_weight=0.0,
        **compare(predicted, realised, episode, 0.0, 0.1),
    )


def steady(returns, factors, episodes=50):
    return checked(np.multiply(returns, factors), np.tile(np.array(returns, float), (episodes, 1)))


@given(
    st.integers(1, 60),
    st.sampled_from([5, 50]),
    st.sampled_from([0.7, 1.3]),
    st.sampled_from([-1e-6, 1, 1e6]),
)
@example(20, 50, 0.7, 1)
def test_equal_components_that_are_all_30_percent_off_are_all_unfaithful(count, episodes, factor, unit):
    assert len(steady([unit] * count, factor, episodes).flagged) == count
    assert set(steady([unit] * count, 1, episodes).verdicts.values()) == {"faithful"}


def test_a_third_of_the_net_return_is_not_small_beside_terms_that_cancel():
    assert steady([100, -98, 1], [1, 1, 0.7]).flagged == ("c2",)


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, 1]), st.floats(-3, 2), st.sampled_from([0, 0.7, 1, 1.02, 3])),
        min_size=1,
        max_size=30,
    )
)
def test_all_that_is_too_small_is_together_a_small_part_of_the_net_return(terms):
    signs, powers, factors = np.array(terms).T
    returns = signs * 10**powers
    verdicts = np.array(list(steady(returns, factors).verdicts.values()))
    errors, small = np.abs(returns * (factors - 1)), verdicts == "too small"
    assert errors[small].sum() <= 0.0301 * abs(returns.sum())
    assert np.abs(returns[small]).sum() <= 0.301 * abs(returns.sum())
    assert (np.abs(factors - 1)[verdicts == "faithful"] <= 0.1).all()
    assert (np.abs(factors - 1)[verdicts == "unfaithful"] > 0.1).all()


def with_crashes(factor, episodes):
    """A large steady component, and one that costs 15 in every hundredth episode."""
    realised = np.column_stack([np.ones(episodes), -15.0 * (np.arange(episodes) % 100 == 0)])
    return checked([1.02, -0.15 * factor], realised)


def test_chance_does_not_excuse_a_rare_components_bar():
    assert with_crashes(0.65, 30_000).flagged == ("c1",)


@pytest.mark.parametrize(
    ("episodes", "opening"), [(500, "The bar of c1 could not"), (30_000, "Do not trust")]
)
def test_the_worst_bar_leads_with_its_own_number(episodes, opening):
    trust = with_crashes(1.35, episodes)
    assert trust.verdict.startswith(opening)
    assert "expects -0.203 on average, where -0.15 followed (35% off)" in trust.verdict
    assert str(trust).splitlines()[1].startswith("  c1")


def test_the_worst_of_several_wrong_bars_leads():
    assert steady([1, 1, 1], [0.7, 1, 0.2]).verdict.startswith(
        "Do not trust the bars of c2 and c0. The worst, c2, expects 0.2 on average, where 1 followed (80% off)"
    )


def test_a_component_that_never_paid_is_in_doubt_until_its_bar_is_absurd():
    verdicts = [checked([1, bar], np.tile([1.0, 0], (50, 1))).verdicts["c1"] for bar in (0, -0.2, -2)]
    assert verdicts == ["uncertain", "uncertain", "unfaithful"]


@pytest.mark.parametrize("interval", [None, (0.0, 0.7), (0.6, 2.5)])
def test_differences_that_are_not_shown_to_be_right_are_not_faithful(interval):
    right = samples.faithfulness()
    doubtful = dataclasses.replace(right, contrast_interval=interval)
    assert (right.faithful, doubtful.bars_confirmed, doubtful.faithful) == (True, True, False)


def test_right_differences_promise_an_average_and_no_single_state():
    sentences = samples.faithfulness().about_contrasts
    assert "only on average" in sentences
    assert "unmeasured" in sentences


def test_a_check_stored_under_the_lenient_rule_gets_todays_verdicts(tmp_path):
    stored = steady([1] * 20, 0.7)
    # As formats 1 and 2 held it: each bar was allowed a tenth of a fifth of all returns.
    vars(stored).update(return_size=None, allowed_error=np.full(20, 0.4), own_allowed_error=np.full(20, 0.1))
    assert set(stored.verdicts.values()) == {"too small"}
    opened = load(stored.save(tmp_path / "trust.npz"))
    assert len(opened.flagged) == 20
    assert opened.bias == pytest.approx([-0.3] * 20)
    assert opened.predicted.tolist() == stored.predicted.tolist()
