import itertools

import numpy as np
import pytest
import shapiq
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_xrl import ShapleyExplainer
from sb3_xrl.estimators import Payoffs, Plan, estimate
from sb3_xrl.estimators.exact import all_coalitions, shapley_values
from sb3_xrl.estimators.game import Reach
from sb3_xrl.estimators.permutation import permutation
from sb3_xrl.utils.noise import uniform
from tests.shapley.games import Lottery, Workshop, work
from tests.shapley.test_estimators import random_table, table_game

GLOVE_PAIRS = np.array([[0, 3, 3], [3, 0, -3], [3, -3, 0]])


def by_shapiq(table):
    n_players = len(table).bit_length() - 1
    found = shapiq.ExactComputer(
        n_players=n_players, game=lambda rows: table[np.atleast_2d(rows) @ (1 << np.arange(n_players))]
    )("SII", order=2)
    return np.array(
        [[found[min(i, j), max(i, j)] * (i != j) for j in range(n_players)] for i in range(n_players)]
    )


@settings(max_examples=12)
@given(n_players=st.integers(2, 7), seed=st.integers(0, 999), method=st.sampled_from(["exact", "regression"]))
def test_exact_interactions_equal_shapiqs_and_cost_no_rollout(n_players, seed, method):
    table = random_table(n_players, seed)
    result = estimate(table_game(table), Plan.choose(n_players, method))
    np.testing.assert_allclose(result.interactions.values, by_shapiq(table), atol=1e-9)
    assert (result.n_rollouts, result.interactions.stderr.max()) == (len(table), 0)


@pytest.mark.parametrize(("pay", "expected"), [(all, 1), (any, -1), (sum, 0)])
def test_both_needed_is_1_and_either_will_do_is_minus_1(pay, expected):
    team = ShapleyExplainer(Workshop(lambda working: float(pay(working)), "ab", 2), work, 0)
    result = team.explain_episode()
    assert result.interactions.tolist() == [[[0, n * expected], [n * expected, 0]] for n in (2, 1)]
    assert result.pairs(1) == [("a", "b", expected, 0)] * abs(expected)
    assert team.explain_global(2).interactions[0, 1] == 1.5 * expected


def test_a_state_with_chance_has_intervals():
    team = ShapleyExplainer(Lottery(steps=1), work, 0)
    team.reset(seed=0)
    result = team.explain()
    assert (np.abs(result.interactions - GLOVE_PAIRS) <= result.interaction_margin).all()
    assert len(result.pairs()) == 3


def test_over_all_orders_a_sample_is_the_exact_answer():
    class Given:
        def __init__(self, order):
            self.permutation, self.integers = lambda _: np.array(order), lambda _, size: np.zeros(size, int)

    table, found = random_table(5, 0), []
    for order in itertools.permutations(range(5)):
        sample = permutation(5, 10, None, Reach(lambda: 0), Given(order))
        with pytest.raises(StopIteration) as stop:
            sample.send(table_game(table)(next(sample)))
        found.append(stop.value.value)
    np.testing.assert_allclose(
        np.mean([each.values for each in found], axis=0), shapley_values(table[None, :, None])[0]
    )
    np.testing.assert_allclose(
        np.mean([each.interactions.values for each in found], axis=0), by_shapiq(table), atol=1e-9
    )


def crew(coalitions):
    """The glove game, one who earns alone, and a prize for nearly everybody."""
    a, b, c, d = coalitions.T[:4]
    return 6.0 * a * (b | c) + d + 2 * (coalitions.sum(axis=1) >= coalitions.shape[1] - 2)


@pytest.mark.parametrize(("n_players", "method"), [(4, "auto"), (6, "paired"), (8, "auto")])
def test_intervals_hold_the_truth_under_chance(n_players, method):
    def game(request):
        payoffs = crew(request.coalitions)[:, None] * (0.5 + uniform(request.seeds, 1))
        return Payoffs(payoffs, np.ones(len(payoffs), dtype=bool))

    table = crew(all_coalitions(n_players))
    truth, results = (
        by_shapiq(table),
        [estimate(game, Plan.choose(n_players, method), seed) for seed in range(100)],
    )
    pairs = [each.interactions for each in results]
    assert np.mean([np.abs(each.values - truth) <= each.margin for each in pairs], axis=0).min() >= 0.9
    np.testing.assert_allclose(np.mean([each.values for each in pairs], axis=0), truth, atol=0.25)
    assert np.mean([each.is_clear[0, 1] for each in pairs]) > 0.5
    assert np.mean([abs(r.total - r.baseline - table[-1]) <= r.gain_margin for r in results]) >= 0.9


def test_a_sample_of_a_game_of_pairs_is_fitted_exactly_and_too_few_rollouts_give_none():
    pairs = np.triu(np.random.default_rng(0).normal(size=(12, 12)), 1)

    def game(request):
        payoffs = (request.coalitions @ pairs * request.coalitions).sum(axis=1, keepdims=True)
        return Payoffs(payoffs, np.zeros(len(payoffs), dtype=bool))

    result = estimate(game, Plan.choose(12, "auto", 1024))
    assert not result.exact
    np.testing.assert_allclose(result.interactions.values, pairs + pairs.T, atol=1e-5)
    assert estimate(game, Plan.choose(12, "auto", 128)).interactions is None
