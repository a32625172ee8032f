import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_xrl.estimators.background import input_values


def estimate(function, state, background, n_pairs, seed=0, knows_baseline=True):
    def game(coalitions, rows):
        return function(np.where(coalitions, state, background[rows, None]))

    alone = function(background) if knows_baseline else None
    found = input_values(game, background, function(state), alone, n_pairs, 500, np.random.default_rng(seed))
    return found.values, np.sqrt(np.square(found.deviations).sum(axis=0)), found.exact


def by_definition(function, state, background):
    values, orders = np.zeros((len(state), 2)), list(itertools.permutations(range(len(state))))
    for order in orders:
        mixed = background.copy()
        for player in order:
            before = function(mixed).mean(axis=0)
            mixed[:, player] = state[player]
            values[player] += function(mixed).mean(axis=0) - before
    return values / len(orders)


def network(rng, size):
    """It never reads the last input."""
    first, second = rng.normal(size=(size, 6)), rng.normal(size=(6, 2))
    first[-1] = 0
    return lambda rows: np.tanh(rows @ first) @ second


@given(st.integers(0, 999), st.integers(1, 14), st.integers(1, 300), st.booleans())
def test_values_sum_to_the_whole_and_an_unread_copy_gets_nothing(seed, size, n_rows, knows_baseline):
    rng = np.random.default_rng(seed)
    function, rows = network(rng, size), rng.normal(size=(n_rows + 1, size))
    rows[:, -1] = rows[:, 0]
    values, stderr, _ = estimate(function, rows[0], rows[1:], 16, seed, knows_baseline)
    assert not values[-1].any()
    assert not stderr[-1].any()
    if knows_baseline:
        assert values.sum(axis=0) == pytest.approx(
            function(rows[0]) - function(rows[1:]).mean(axis=0), abs=1e-4
        )


@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 300))
def test_a_linear_function_gives_weight_times_distance_from_the_mean(seed, size, n_rows):
    rng = np.random.default_rng(seed)
    weights, rows = rng.normal(size=(size, 2)), rng.uniform(size=(n_rows + 1, size))
    values = estimate(lambda rows: rows @ weights, rows[0], rows[1:], 32, seed)[0]
    assert values == pytest.approx(weights * (rows[0] - rows[1:].mean(axis=0))[:, None], abs=1e-4)


def test_a_small_game_is_solved_exactly():
    rng = np.random.default_rng(0)
    function, rows = network(rng, 4), rng.normal(size=(41, 4))
    values, stderr, exact = estimate(function, rows[0], rows[1:], 64)
    assert exact
    assert not stderr.any()
    assert values == pytest.approx(by_definition(function, rows[0], rows[1:]))


@pytest.mark.parametrize(("n_rows", "knows_baseline"), [(32, True), (1500, True), (1500, False)])
def test_intervals_hold_the_truth(n_rows, knows_baseline, monkeypatch):
    monkeypatch.setattr("sb3_xrl.estimators.background._MOST_TO_ENUMERATE", 0)
    rng = np.random.default_rng(0)
    function, rows = network(rng, 5), rng.normal(size=(n_rows + 1, 5))
    truth = by_definition(function, rows[0], rows[1:])
    runs = [estimate(function, rows[0], rows[1:], 64, seed, knows_baseline) for seed in range(100)]
    assert (
        0.9 <= np.mean([(np.abs(values - truth) <= 1.96 * stderr)[:-1] for values, stderr, _ in runs]) <= 0.99
    )
