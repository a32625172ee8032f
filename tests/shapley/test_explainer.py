import enum

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic import connect_four_v3
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec, turn_based_aec_to_parallel

from sb3_xrl import ShapleyExplainer, ShapleyValues, load
from tests.shapley.brute_force import advance, hashing_policy
from tests.shapley.games import GLOVE_VALUES, BatchMine, Lottery, Mine, Workshop, work


def started(env, policy=work, absent=0, **arguments):
    team = ShapleyExplainer(env, policy, absent, **arguments)
    team.reset(seed=0)
    return team


def test_the_glove_game_locally_over_an_episode_and_globally():
    team = ShapleyExplainer(Workshop(), work, absent=0)
    advance(team, work, 1)
    here = team.explain()
    np.testing.assert_allclose(here.values, 2 * GLOVE_VALUES)
    np.testing.assert_allclose(here.normalized, GLOVE_VALUES / 6)
    assert (here.players, here.baseline, here.total) == (("a", "b", "c"), 0, 12)
    assert (here.exact, here.n_rollouts, here.method, here.stderr.max()) == (True, 8, "exact", 0)
    np.testing.assert_allclose(team.explain_episode().values, np.outer([3, 2, 1], GLOVE_VALUES))
    np.testing.assert_allclose(team.explain_global(2).values, 2 * GLOVE_VALUES)
    first = team.explain_global(2, states="initial")
    np.testing.assert_allclose(first.values, 3 * GLOVE_VALUES)
    assert not first.exact


def test_the_live_state_and_the_same_step_of_an_episode_agree():
    team = ShapleyExplainer(Lottery(), work, absent=0)
    advance(team, work, 2, seed=5)
    np.testing.assert_array_equal(
        team.explain(seed=5, budget=64).values, team.explain_episode(seed=5, budget=64).values[2]
    )


def test_normalised_values_are_zero_when_all_values_are():
    for n_players in (3, 6):
        team = started(Workshop(lambda working: 0.1, ids=range(n_players)))
        assert not team.explain().normalized.any()


def test_a_rare_event_is_not_mistaken_for_determinism():
    class Rare(Lottery):
        def draw(self):
            return float(self.np_random.random() < 1e-9)

    result = started(Rare(steps=1)).explain(budget=64)
    assert not result.exact
    assert result.n_rollouts == 64
    assert np.isnan(result.stderr).all()
    assert np.isnan(started(Rare(steps=1)).explain_global(3, budget=16).stderr).all()


def test_a_state_whose_rollouts_met_no_reward_takes_its_errors_from_the_others():
    class Fading(Lottery):
        def draw(self):
            return float(self.np_random.random() < (1e-9 if self.time else 0.5))

    result = ShapleyExplainer(Fading(steps=2), work, 0).explain_episode()
    assert not result.values[1].any()
    assert ((result.margin[1] > 0) & (result.margin[1] < 0.2)).all()


def test_tolerance_stops_early_or_says_that_it_could_not():
    team = started(Lottery(steps=1))
    assert team.explain(tolerance=0.5).n_rollouts < 1500
    with pytest.warns(UserWarning, match="Raise budget"):
        team.explain(tolerance=0.01, budget=64)


class Weather(Workshop):
    """Each episode has its own length and rate of pay, so its steps are far from independent."""

    def reset(self, seed=None, options=None):
        outcome = super().reset(seed)
        self.rate, self.steps = self.np_random.uniform(0, 2), self.np_random.integers(1, 4)
        return outcome

    def earn(self, working):
        return self.rate * working[0]


def test_global_values_weigh_steps_and_their_errors_count_episodes():
    team = ShapleyExplainer(Weather(ids="a"), work, absent=0)
    result = team.explain_global(12)
    episodes = [team.explain_episode(seed=seed).values for seed in result.settings["episode_seeds"]]
    np.testing.assert_allclose(result.values, np.concatenate(episodes).mean(axis=0))
    results = [team.explain_global(12, seed=seed, budget=8) for seed in range(50)]
    # Episodes of 1, 2 and 3 steps have 1, 2 + 1 and 3 + 2 + 1 steps to go, over 6 states.
    assert 0.88 <= np.mean([abs(each.values[0] - 10 / 6) <= each.margin[0] for each in results]) < 1
    spread = np.std([each.values[0] for each in results])
    assert np.mean([each.stderr[0] for each in results]) == pytest.approx(spread, rel=0.25)
    assert np.isnan(team.explain_global(1).stderr).all()
    assert len(team.explain_global(1000, tolerance=0.25).settings["episode_seeds"]) < 100


class Colour(enum.Enum):
    RED = 1


class Token:
    """An id that is equal only to itself."""


def test_ids_of_any_hashable_type_are_explained_and_saved(tmp_path):
    for ids in ([0, 1, 2], [("x", 1), ("x", 2), 2.5], [Colour.RED, frozenset([1]), Token()]):
        team = started(
            Workshop(ids=ids), dict.fromkeys(ids, work), dict.fromkeys(ids, 0), players=ids, reward=ids[0]
        )
        result = team.explain()
        np.testing.assert_allclose(result.values, 3 * GLOVE_VALUES)
        assert result.players == tuple(ids)
        assert list(map(str, load(result.save(tmp_path / "values.npz")).players)) == list(map(str, ids))


def test_a_result_survives_its_file(tmp_path):
    result = ShapleyExplainer(Mine(is_random=True), work).explain_episode(budget=32, seed=None)
    loaded = load(result.save(tmp_path / "values.npz"))
    assert isinstance(loaded, ShapleyValues)
    np.testing.assert_equal(vars(loaded), vars(result))


@pytest.mark.parametrize(
    ("arguments", "players", "values"),
    [
        ({"players": ["b", "c"]}, ("b", "c"), [3, 3]),
        ({"players": ["a", ["b", "c"]]}, ("a", "b + c"), [3, 3]),
        ({"players": {"right": ("b", "c"), "left": "a"}}, ("right", "left"), [3, 3]),
        ({"reward": "sum"}, ("a", "b", "c"), 3 * GLOVE_VALUES),
        ({"reward": "b"}, ("a", "b", "c"), GLOVE_VALUES),
        ({"reward": lambda rewards: -rewards["a"] * rewards["b"]}, ("a", "b", "c"), -6 * GLOVE_VALUES),
        ({"absent": {"a": 1, "b": 0, "c": lambda agent, observation: 0}}, ("a", "b", "c"), [0, 3, 3]),
    ],
)
def test_players_rewards_and_absences(arguments, players, values):
    result = started(Workshop(steps=1), **arguments).explain()
    assert result.players == players
    np.testing.assert_allclose(result.values, values)


def additive(working):
    return float(working @ [1, 2, 4])


def test_random_and_teammate_stand_ins():
    random = started(Workshop(additive, steps=1), absent="random").explain()
    assert (np.abs(random.values - [0.5, 1, 2]) < 4 * random.stderr).all()
    # Any present teammate makes all work, which pays 7; with none, all act at random, for 3.5.
    teammate = started(Workshop(additive, steps=1), absent="teammate").explain()
    assert (teammate.total, teammate.exact) == (7, False)
    assert (np.abs(teammate.values - 3.5 / 3) < 4 * teammate.stderr).all()


@pytest.mark.parametrize("absent", ["random", "teammate"])
def test_stand_ins_obey_action_masks(absent):
    class Referee(connect_four_v3.raw_env):
        """Without the wrappers, an illegal move fails an assertion."""

    def first_legal(agent, observation):
        return int(observation["action_mask"].argmax())

    team = ShapleyExplainer(Referee(), first_legal, absent, reward="player_0")
    advance(team, first_legal, 14)
    assert team.explain(budget=40).stderr.max() > 0


def test_a_turn_based_game_in_parallel_form():
    def first_legal(agent, observation):
        return int(observation["action_mask"].argmax())

    parallel = started(
        turn_based_aec_to_parallel(connect_four_v3.env()), first_legal, "random", reward="player_0"
    )
    turns = started(connect_four_v3.env(), first_legal, "random", reward="player_0")
    np.testing.assert_array_equal(parallel.explain(budget=64).values, turns.explain(budget=64).values)


def test_an_illegal_no_op_is_refused():
    team = started(connect_four_v3.env(), hashing_policy(7), reward="player_0")
    with pytest.raises(ValueError, match="illegal"):
        team.explain()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (2,)),
        spaces.MultiDiscrete([2, 2]),
        spaces.MultiBinary(2),
        spaces.Discrete(2, start=0),
    ],
)
def test_stand_ins_in_other_action_spaces(space):
    class Summing(Workshop):
        def action_space(self, agent):
            return space

        def step(self, actions):
            assert all(space.contains(action) for action in actions.values())
            self.pay = lambda working: float(np.mean(actions["a"]))
            return super().step(dict.fromkeys(actions, 0))

    def full(agent, observation):
        return np.ones(space.shape, space.dtype)[()]

    assert started(Summing(ids="a", steps=1), full).explain().values[0] == 1
    result = started(Summing(ids="a", steps=1), full, "random").explain(budget=100)
    assert abs(result.values[0] - 0.5) < 4 * result.stderr[0]


@pytest.mark.parametrize("make", [Mine, BatchMine, lambda: parallel_to_aec(Mine())])
def test_credit_by_component_with_the_environments_own_switch(make):
    result = started(make(), absent=None).explain()
    assert result.components == ("gloves", "wages")
    np.testing.assert_allclose(result.component_values, 3 * np.column_stack([GLOVE_VALUES, Mine.WAGES]))
    np.testing.assert_allclose(result.values, 3 * (GLOVE_VALUES + Mine.WAGES))
    assert result.exact


def test_components_that_cancel_are_counted_once_in_a_turn_based_environment():
    class Balanced(Workshop):
        def info(self, working):
            return {"reward_components": {"up": additive(working), "down": -additive(working)}}

    result = started(parallel_to_aec(Balanced(lambda working: 0.0))).explain()
    np.testing.assert_allclose(result.component_values, 3 * np.array([[1, -1], [2, -2], [4, -4]]))


def test_components_that_do_not_sum_to_the_reward_are_refused():
    class Doubling(BaseParallelWrapper):
        def step(self, actions):
            observations, rewards, *rest = self.env.step(actions)
            return observations, {agent: 2 * reward for agent, reward in rewards.items()}, *rest

    with pytest.raises(ValueError, match="components=False"):
        started(Doubling(BatchMine())).explain()
    result = started(Doubling(BatchMine()), components=False).explain()
    np.testing.assert_allclose(result.values, 6 * (GLOVE_VALUES + Mine.WAGES))
    assert (result.restore, result.component_values) == ("snapshot", None)


def test_fifty_agents():
    worth = np.arange(50.0)
    result = started(Lottery(lambda working: working @ worth, ids=range(50), steps=1)).explain(budget=600)
    assert np.mean(np.abs(result.values - worth) <= result.margin) > 0.85
    assert result.method == "regression"


def test_an_endless_episode_is_refused_even_if_only_a_rollout_meets_it():
    class Unfinished(Workshop):
        def earn(self, working):
            self.steps += not working.any()
            return 1.0

    with pytest.raises(ValueError, match="max_steps=20"):
        started(Unfinished(), max_steps=20).explain()
    with pytest.raises(ValueError, match="max_steps=20"):
        ShapleyExplainer(Workshop(steps=21), work, 0, max_steps=20).explain_episode()
    assert started(Workshop(steps=20), max_steps=20).explain().total == 120


def test_a_reward_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="not finite"):
        started(Workshop(lambda working: 1.0 if working.any() else np.nan)).explain()


def test_progress_is_shown_to_its_end(capsys):
    started(Workshop()).explain_global(2, progress_bar=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "simple_spread"}, "PettingZoo environment"),
        ({"policy": "model.zip"}, "policy must be"),
        ({"policy": {"a": work}}, "no entry for"),
        ({"absent": 2}, "not in the action space"),
        ({"absent": 0.5}, "not in the action space"),
        ({"absent": "idle"}, "not in the action space"),
        ({"absent": {"a": 0}}, "no entry for"),
        ({"players": ["a", "z"]}, "the agents are"),
        ({"players": ["a", ["a", "b"]]}, "none twice"),
        ({"players": []}, "at least one"),
        ({"players": "a"}, "list of agents"),
        ({"reward": "median"}, "reward must be"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ShapleyExplainer(**{"env": Workshop(), "policy": work, "absent": 0} | arguments)


def test_calls_out_of_order_are_named():
    team = ShapleyExplainer(Workshop(), work, absent=0)
    with pytest.raises(RuntimeError, match="reset"):
        team.explain()
    advance(team, work)
    with pytest.raises(RuntimeError, match="is over"):
        team.explain()
    with pytest.raises(ValueError, match="render_mode"):
        team.explain_episode(frames=True)
