import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_xrl.estimators import Payoffs, Plan, estimate
from sb3_xrl.estimators.exact import designs, shapley_values
from sb3_xrl.utils.noise import mix, uniform
from tests.shapley.games import by_permutations

sizes, seeds = st.integers(1, 6), st.integers(0, 10**6)


def table_game(table, sampled=False):
    def game(request):
        rows = request.coalitions @ (1 << np.arange(request.coalitions.shape[1]))
        return Payoffs(table[rows].reshape(len(rows), -1), np.full(len(rows), sampled))

    return game


def random_table(n_players, seed):
    return np.random.default_rng(seed).normal(size=2**n_players)


def solve(table, method, budget=512):
    return estimate(table_game(table), Plan.choose(len(table).bit_length() - 1, method, budget))


def shooting_game(n_players):
    """Each player hits with its own chance and any hit pays 1; there is noise both shared and not.

    The expected payoff is 1 - prod(1 - p), whose Shapley values are integrals of a polynomial.
    """
    chances = np.linspace(0.2, 2.0, n_players) / n_players

    def game(request):
        luck = uniform(request.seeds, n_players + 1)
        own = uniform(mix(request.seeds, request.coalitions @ np.arange(1, n_players + 1) ** 3), 1)
        hit = (request.coalitions & (luck[:, 1:] < chances)).any(axis=1, keepdims=True)
        return Payoffs(hit + 5 * luck[:, :1] + 0.5 * own, np.ones(len(hit), dtype=bool))

    points, weights = np.polynomial.legendre.leggauss(n_players)
    misses = 1 - chances * (points[:, None] + 1) / 2
    return game, chances * (weights / 2 @ (misses.prod(axis=1, keepdims=True) / misses))


@pytest.mark.parametrize("method", ["exact", "regression", "auto"])
@settings(max_examples=20)
@given(n_players=sizes, seed=seeds)
def test_a_game_without_chance_is_solved_exactly_in_one_rollout_per_coalition(method, n_players, seed):
    table = random_table(n_players, seed)
    result = solve(table, method)
    truth = by_permutations(lambda coalition: table[sum(1 << player for player in coalition)], n_players)
    np.testing.assert_allclose(result.values[:, 0], truth, atol=1e-10)
    assert (result.exact, result.n_rollouts, result.stderr.max()) == (True, 2**n_players, 0)
    assert (result.baseline, result.total) == pytest.approx((table[0], table[-1]))


@pytest.mark.parametrize("method", ["exact", "regression"])
@settings(max_examples=20)
@given(n_players=st.integers(3, 6), seed=seeds, factor=st.floats(-5, 5))
def test_symmetry_null_players_and_linearity(method, n_players, seed, factor):
    table, other = random_table(n_players, seed), random_table(n_players, seed + 1)
    rows = np.arange(len(table))
    swapped = rows & ~3 | rows >> 1 & 1 | (rows & 1) << 1
    symmetric = solve(table + table[swapped], method).values
    assert symmetric[0] == pytest.approx(symmetric[1])
    assert solve(table[rows & ~4], method).values[2] == 0
    combined = solve(table, method).values + factor * solve(other, method).values
    np.testing.assert_allclose(solve(table + factor * other, method).values, combined, atol=1e-9)


@pytest.mark.parametrize("method", ["exact", "regression", "paired"])
def test_sampled_estimates_are_linear_in_their_columns(method):
    parts = np.column_stack([random_table(5, 0), random_table(5, 1)])
    game = table_game(np.column_stack([parts.sum(axis=1), parts]), sampled=True)
    values = estimate(game, Plan.choose(5, method, 200)).values
    np.testing.assert_allclose(values[:, 0], values[:, 1:].sum(axis=1), atol=1e-10)


def test_agrees_with_shapiq():
    from shapiq import ExactComputer

    table = random_table(7, 0)
    theirs = ExactComputer(game=lambda rows: table[rows @ (1 << np.arange(7))], n_players=7)("SV")
    for method in ("exact", "regression"):
        np.testing.assert_allclose(solve(table, method).values[:, 0], [theirs[(i,)] for i in range(7)])


@settings(max_examples=40)
@given(n_players=st.integers(1, 60), extra=st.integers(0, 300), sampled=st.booleans(), seed=seeds)
def test_regression_keeps_its_budget_and_finds_an_additive_game(n_players, extra, sampled, seed):
    worth = np.random.default_rng(seed).normal(size=(n_players, 1))
    played = []

    def game(request):
        played.append(len(request.seeds))
        luck = 100 * uniform(request.seeds, 1) * sampled
        return Payoffs(request.coalitions @ worth + luck, np.full(len(request.seeds), sampled))

    result = estimate(game, Plan.choose(n_players, "regression", 8 * n_players + extra), seed)
    np.testing.assert_allclose(result.values, worth, atol=1e-7)
    assert result.n_rollouts == sum(played) <= 8 * n_players + extra


@pytest.mark.parametrize(
    ("method", "n_players", "budget"),
    [
        ("exact", 3, 512),
        ("exact", 4, 256),
        ("paired", 3, 256),
        ("regression", 3, 128),
        ("regression", 6, 512),
        ("regression", 10, 512),
        ("regression", 30, 512),
    ],
)
def test_intervals_cover_the_truth_and_there_is_no_bias(method, n_players, budget):
    game, truth = shooting_game(n_players)
    results = [estimate(game, Plan.choose(n_players, method, budget), seed) for seed in range(120)]
    errors = np.array([result.values[:, 0] - truth for result in results])
    assert 0.90 <= np.mean(np.abs(errors) <= [result.margin for result in results]) <= 0.99
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(len(errors))).all()
    for result in results:
        assert not result.exact
        assert result.n_rollouts <= budget
        if method != "paired":
            assert result.values[:, 0].sum() == pytest.approx(result.total - result.baseline)


def rare_game(n_players, chance):
    """Each player scores 10 with a small chance, which is also its value over 10."""

    def game(request):
        scores = request.coalitions & (uniform(request.seeds, n_players) < chance)
        return Payoffs(10.0 * scores.sum(axis=1, keepdims=True), np.ones(len(scores), dtype=bool))

    return game


@pytest.mark.parametrize(("method", "n_players"), [("exact", 3), ("paired", 3), ("regression", 6)])
def test_rare_rewards_leave_the_intervals_honest(method, n_players):
    results = [
        estimate(rare_game(n_players, 0.03), Plan.choose(n_players, method), seed) for seed in range(150)
    ]
    errors, margins = np.array([(each.values[:, 0] - 0.3, each.margin) for each in results]).transpose(
        1, 0, 2
    )
    assert np.mean(np.abs(errors) <= margins) >= 0.93
    assert np.nanmedian(margins) < 3.5 * errors.std()


@pytest.mark.parametrize("n_players", [3, 6])
def test_sending_rollouts_where_rewards_were_seen_does_not_bias_the_values(n_players):
    plan = Plan.choose(n_players, "auto", 200)
    sums = [estimate(rare_game(n_players, 0.02), plan, seed).values.sum() for seed in range(700)]
    assert abs(np.mean(sums) - 0.2 * n_players) < 3 * np.std(sums) / np.sqrt(len(sums))


@pytest.mark.parametrize("method", ["exact", "regression", "paired"])
def test_errors_are_unknown_if_chance_was_met_and_no_reward(method):
    result = estimate(rare_game(3, 1e-9), Plan.choose(3, method))
    assert not result.values.any()
    assert np.isnan(result.margin).all()


@pytest.mark.parametrize("n_players", [1, 2, 3, 4, 5])
def test_every_design_adds_up_to_shapleys_formula(n_players):
    table = random_table(n_players, 0)
    truth = [*shapley_values(table[None, :, None])[0, :, 0], table[0], table[-1]]
    for design in designs(n_players):
        np.testing.assert_allclose(design.sum(axis=0) @ table, truth, atol=1e-12)


@settings(max_examples=60)
@given(n_players=st.integers(2, 4), extra=st.integers(0, 600), seed=seeds, share=st.sampled_from([0.3, 1]))
def test_enumeration_with_chance_keeps_its_budget_its_sum_and_exact_zeros(n_players, extra, seed, share):
    is_chancy = np.random.default_rng(seed).random(2 ** (n_players - 1)) < share

    def game(request):
        rows = request.coalitions[:, 1:] @ (1 << np.arange(n_players - 1))
        luck = uniform(mix(request.seeds, rows % 3), 1) * is_chancy[rows, None]
        return Payoffs(100 + np.sin(rows)[:, None] + luck, is_chancy[rows])

    budget = 2 * 2**n_players + extra
    result = estimate(game, Plan.choose(n_players, "exact", budget), seed)
    assert result.values[0] == 0
    assert result.values.sum() == pytest.approx(result.total - result.baseline)
    assert result.n_rollouts <= budget
    assert result.exact != is_chancy.any()


def test_players_who_are_alike_under_every_seed_get_equal_values():
    def game(request):
        counts = request.coalitions[:, :2].sum(axis=1, keepdims=True)
        luck = uniform(request.seeds, 2)
        return Payoffs(
            counts * luck[:, :1] + request.coalitions[:, 2:] * luck[:, 1:], np.ones(len(luck), bool)
        )

    for seed in range(10):
        values = estimate(game, Plan.choose(3), seed).values
        assert values[0] == pytest.approx(values[1], abs=1e-12)


def test_three_players_beat_the_papers_estimator_even_in_an_additive_game():
    def squared_error(method):
        results = [estimate(rare_game(3, 0.5), Plan.choose(3, method), seed) for seed in range(300)]
        return np.mean([np.square(result.values - 5) for result in results])

    assert squared_error("auto") < squared_error("paired")


def test_intervals_cover_the_truth_when_only_coalitions_are_sampled():
    table = random_table(11, 0)
    truth = solve(table, "exact", 2048).values[:, 0]
    results = [estimate(table_game(table), Plan.choose(11, "auto", 400), seed) for seed in range(60)]
    assert not any(result.exact for result in results)
    assert (
        0.90 <= np.mean([np.abs(result.values[:, 0] - truth) <= result.margin for result in results]) <= 0.99
    )


def test_regression_has_less_than_half_the_squared_error_of_the_papers_estimator():
    game, truth = shooting_game(10)

    def squared_error(method):
        results = [estimate(game, Plan.choose(10, method, 500), seed) for seed in range(60)]
        return np.mean([np.square(result.values[:, 0] - truth) for result in results])

    assert squared_error("regression") < squared_error("paired") / 2


def test_paired_is_algorithm_1():
    requests = []

    def game(request):
        requests.append(request)
        return table_game(random_table(4, 0), sampled=True)(request)

    result = estimate(game, Plan.choose(4, "paired", 4000))
    ((coalitions, seeds),) = requests
    without, with_it = coalitions[::2].reshape(500, 4, 4), coalitions[1::2].reshape(500, 4, 4)
    assert (with_it.astype(int) - without == np.eye(4)).all()
    assert (seeds[::2] == seeds[1::2]).all()
    assert len(set(seeds)) == 500
    np.testing.assert_allclose(np.bincount(without.sum(axis=2).ravel()) / 2000, 0.25, atol=0.03)
    payoffs = game(requests[0]).values
    np.testing.assert_allclose(
        result.values[:, 0], (payoffs[1::2] - payoffs[::2]).reshape(500, 4).mean(axis=0)
    )


@pytest.mark.parametrize("method", ["exact", "regression", "paired"])
def test_tolerance_stops_early(method):
    game, _ = shooting_game(4)
    loose, tight = (estimate(game, Plan.choose(4, method, tolerance=each)) for each in (0.05, 0.02))
    assert loose.stderr.max() <= 0.05
    assert tight.stderr.max() <= 0.02
    assert loose.n_rollouts < tight.n_rollouts < 10_000


@pytest.mark.parametrize("method", ["exact", "regression", "paired"])
def test_equal_samples_neither_stop_sampling_nor_count_as_exact(method):
    result = estimate(table_game(np.ones(8), sampled=True), Plan.choose(3, method, 1200, tolerance=0.1))
    assert not result.exact
    assert result.n_rollouts > 1190
    assert not result.values.any()


def test_chance_that_only_some_coalitions_meet_is_still_sampled():
    def game(request):
        lucky = request.coalitions.sum(axis=1) == 2
        payoffs = lucky * request.coalitions[:, 0] * 20 * uniform(request.seeds, 1)[:, 0]
        return Payoffs(payoffs[:, None], lucky)

    truth = by_permutations(lambda coalition: 10 * (len(coalition) == 2 and 0 in coalition), 6)
    result = estimate(game, Plan.choose(6, "auto", 2000))
    assert not result.exact
    assert (np.abs(result.values[:, 0] - truth) <= 2 * result.margin).all()
    assert result.margin.max() < 0.2


def test_memory_does_not_grow_with_the_budget():
    game, _ = shooting_game(50)
    peaks = []
    for budget in (16_000, 64_000):
        tracemalloc.start()
        estimate(game, Plan.choose(50, "auto", budget))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((17, "exact"), "at most 16 players"),
        ((5, "exact", 31), "at least 32"),
        ((20, "auto", 100), "at least 160"),
        ((3, "paired", 5), "at least 6"),
        ((3, "fast"), "method must be"),
        ((3, "auto", None, 0), "tolerance"),
        ((3, "auto", None, float("nan")), "tolerance"),
    ],
)
def test_impossible_plans_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Plan.choose(*arguments)


def test_one_seed_of_a_random_game_is_not_passed_off_as_its_value():
    with pytest.raises(ValueError, match="budget of at least 16"):
        estimate(shooting_game(3)[0], Plan.choose(3, "exact", 8))


def test_the_regression_gives_an_idle_player_nothing_on_average():
    def anyone_but_the_last(request):
        return Payoffs(
            request.coalitions[:, :-1].any(axis=1, keepdims=True) * 1.0, np.ones(len(request.seeds), bool)
        )

    idle = [estimate(anyone_but_the_last, Plan.choose(8), seed).values[-1, 0] for seed in range(100)]
    assert abs(np.mean(idle)) < 3 * np.std(idle) / 10
