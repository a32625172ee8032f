"""Every player's interval holds the truth, or there is none."""

import numpy as np
import pettingzoo
import pytest

import sb3_xrl.envs  # noqa: F401
from sb3_xrl import ShapleyExplainer
from sb3_xrl.estimators import Estimate, Payoffs, Plan, estimate
from sb3_xrl.shapley.summaries import GlobalMean
from sb3_xrl.utils.noise import uniform
from tests.shapley.games import GLOVE_VALUES, Lottery, Workshop, work

METHODS = ["exact", "regression", "paired"]


def worst_coverage(game, truth, plan, n_trials, **known):
    results = [estimate(game, plan, seed, **known) for seed in range(n_trials)]
    return np.mean([np.abs(each.values[:, 0] - truth) <= each.margin for each in results], axis=0).min()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chance", [0.003, 0.03])
def test_a_rare_catch_among_small_steady_rewards(method, chance):
    def game(request):
        luck = uniform(request.seeds, 4)
        steady = (request.coalitions * luck[:, :3]).sum(axis=1) / 50
        payoffs = steady + 10 * request.coalitions[:, 2] * (luck[:, 3] < chance)
        return Payoffs(payoffs[:, None], np.ones(len(luck), dtype=bool))

    truth = np.array([0.01, 0.01, 0.01 + 10 * chance])
    assert worst_coverage(game, truth, Plan.choose(3, method), 100, known_jump=10) >= 0.9


@pytest.mark.parametrize("method", ["regression", "paired"])
def test_a_player_that_only_one_coalition_tells_apart(method):
    def anyone_but_the_last(request):
        payoffs = request.coalitions[:, :-1].any(axis=1, keepdims=True) * 1.0
        return Payoffs(payoffs, np.ones(len(payoffs), dtype=bool))

    assert worst_coverage(anyone_but_the_last, [*[1 / 11] * 11, 0], Plan.choose(12, method), 80) >= 0.9


@pytest.mark.parametrize("method", METHODS)
def test_a_known_jump_does_not_widen_the_interval_of_a_game_that_often_shows_it(method):
    def game(request):
        scores = request.coalitions & (uniform(request.seeds, 3) < 0.4)
        return Payoffs(10.0 * scores.sum(axis=1, keepdims=True), np.ones(len(scores), dtype=bool))

    told, untold = (estimate(game, Plan.choose(3, method), known_jump=jump) for jump in (10, 0))
    np.testing.assert_array_equal(told.values, untold.values)
    np.testing.assert_array_equal(told.margin, untold.margin)


class RandomMoves:
    def act_batch(self, agent, observations, noise):
        return (noise[:, 0] * 5).astype(int)


def test_predator_preys_catch_counts_though_no_rollout_met_it():
    env = pettingzoo.make("parallel", "sb3_xrl/predator_prey_v0", deterministic=False, max_cycles=10)
    team = ShapleyExplainer(env, RandomMoves(), deterministic=False)
    team.reset(seed=7)
    truth = team.explain(budget=16_000, seed=999)
    results = [team.explain(seed=seed) for seed in range(10)]
    assert truth.component_values[2, 1] > 0.01
    assert any(not result.component_values[:, 1].any() for result in results)
    for result in results:
        assert (np.abs(result.values - truth.values) <= result.margin).all()
        assert (np.abs(result.component_values - truth.component_values) <= 3 * result.component_stderr).all()
        assert result.component_stderr[:, 0].max() < 0.05


class Windfall(Workshop):
    """a earns a little in every episode. In one episode of 20, b earns 10."""

    def __init__(self, wage):
        super().__init__(ids="ab", steps=1)
        self.wage = wage

    def reset(self, seed=None, options=None):
        outcome = super().reset(seed)
        self.rates = np.array([self.wage * self.np_random.random(), 10 * (self.np_random.random() < 0.05)])
        return outcome

    def earn(self, working):
        return working @ self.rates


@pytest.mark.parametrize("stop", [{}, {"n_episodes": 200, "tolerance": 0.3}])
def test_a_global_value_of_0_beside_others_allows_for_a_rare_episode(stop):
    team = ShapleyExplainer(Windfall(wage=0.02), work, 0)
    results = [team.explain_global(seed=seed, **stop) for seed in range(2 if stop else 6)]
    assert stop or any(result.values[1] == 0 for result in results)
    for result in results:
        assert (np.abs(result.values - [0.01, 0.5]) <= result.margin).all()
        assert not stop or len(result.settings["episode_seeds"]) > 20


def test_episodes_that_all_agree_give_no_interval_and_do_not_stop_a_run():
    team = ShapleyExplainer(Windfall(wage=0), work, 0)
    results = [team.explain_global(seed=seed) for seed in range(6)]
    assert {np.isnan(result.margin).all() for result in results} == {True, False}
    assert all(np.isnan(result.margin).all() != result.values.any() for result in results)
    with pytest.warns(UserWarning, match="Raise n_episodes"):
        result = ShapleyExplainer(Workshop(steps=1), work, 0).explain_global(12, tolerance=1)
    assert len(result.settings["episode_seeds"]) == 12


def test_a_component_that_no_episode_paid_has_no_global_error_of_0():
    mean = GlobalMean()
    for value in (1.0, 2.0, 4.0):
        mean.add_episode([Estimate(np.array([[value, value, 0]]), 0, 1, 0, value, 2, True, "exact")], [1], 1)
    stderr = mean.fields(lambda: np.zeros(3))["component_stderr"]
    assert stderr[0, 0] > 0
    assert np.isnan(stderr[0, 1])


def test_noise_that_is_scaled_by_0_leaves_only_an_allowance_that_shrinks_with_the_budget():
    class Muted(Lottery):
        def draw(self):
            return 1 + 0 * self.np_random.normal()

    team = ShapleyExplainer(Muted(steps=1), work, 0)
    few, many = (team.explain_episode(budget=budget) for budget in (128, 1024))
    np.testing.assert_allclose(many.values, [GLOVE_VALUES])
    np.testing.assert_allclose(few.stderr / many.stderr, 8, rtol=0.1)
