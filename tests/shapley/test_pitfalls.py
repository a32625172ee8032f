"""What the libraries around us really do, each of which could give a wrong value without an error."""

import copy
import random
import threading

import numpy as np
import pytest
import supersuit
import torch as th
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo.butterfly import knights_archers_zombies_v11, pistonball_v6
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import PPO

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.rewind.capture import Capture
from tests.shapley.brute_force import advance, brute_force, hashing_policy
from tests.shapley.games import GLOVE_VALUES, Lottery, Workshop, work
from tests.shapley.test_conformance import CASES, PREDATORS, chase, defend, pursuit, spread, zombies

policy = hashing_policy(5)


def test_a_capture_is_the_real_state_where_deepcopy_is_another_world():
    env = spread()
    advance(env, policy, 3)
    assert not np.array_equal(copy.deepcopy(env).unwrapped.state(), env.state())
    np.testing.assert_array_equal(Capture(env).restore()[0].state(), env.state())


def test_changes_made_after_the_constructor_count():
    def slowed():
        env = simple_tag_v4.parallel_env()
        env.unwrapped.world.agents[0].max_speed = 0.1
        return env

    result = ShapleyExplainer(slowed(), chase, players=PREDATORS).explain_global(1, states="initial")
    (seed,) = result.settings["episode_seeds"]
    np.testing.assert_allclose(result.values, brute_force(slowed, chase, 0, 0, PREDATORS, seed=seed))
    assert not np.allclose(
        result.values, brute_force(simple_tag_v4.parallel_env, chase, 0, 0, PREDATORS, seed=seed)
    )


def test_state_held_in_c_is_replayed_even_in_a_later_unseeded_episode():
    make, act, *_ = CASES["pistonball"]
    team, plain = ShapleyExplainer(make(), act, players=["piston_4"]), make()
    for env in (team, plain):
        advance(env, act, 2)
    rest = advance(plain, act, seed=None)[3:]
    advance(team, act, 3, seed=None)
    result = team.explain()
    assert result.restore == "replay"
    assert result.total == pytest.approx(sum(step["piston_4"] for step in rest))


class Uncopyable(BaseParallelWrapper):
    """Forces replay."""

    def reset(self, seed=None, options=None):
        self.local = threading.local()
        return self.env.reset(seed=seed, options=options)


def test_replay_begins_with_what_the_live_environments_reset_does_not_clear():
    def make():
        return knights_archers_zombies_v11.parallel_env(max_cycles=5, spawn_delay=3, num_knights=0)

    used, fresh = make(), make()
    advance(used, defend)
    for env in (used, fresh):
        advance(env, defend, 2)
    assert not np.array_equal(used.state(), fresh.state())

    team = ShapleyExplainer(lambda: Uncopyable(make()), defend)
    assert team.explain_episode(budget=8, steps=[3]).restore == "replay"
    advance(team, defend, 2)
    assert team.explain(budget=12).restore == "replay"
    advance(team, defend)
    advance(plain := make(), defend, 2)
    advance(plain, defend)
    advance(plain, defend, 1)
    advance(team, defend, 1)
    assert team.explain(budget=12).restore == "replay"
    states = team.explain_episode(budget=8, steps=[3]).states
    advance(plain, defend, 4)
    advance(fresh := make(), defend, 4)
    assert np.array_equal(states[4], plain.state())
    assert not np.array_equal(states[4], fresh.state())


def test_a_new_episode_begins_as_the_live_environments_next_would():
    team, plain = (ShapleyExplainer(zombies(max_cycles=5, spawn_delay=3), defend) for _ in range(2))
    for env in (team, plain.env):
        advance(env, defend, 2)
    states = team.explain_episode(budget=16, steps=[3]).states
    advance(plain.env, defend, 3)
    np.testing.assert_array_equal(states[3], plain.env.state())


MODULE_GENERATOR = np.random.default_rng(0)
DRAWS = {
    "numpy": lambda env: np.random.exponential(),
    "python": lambda env: random.expovariate(1),
    "torch": lambda env: th.empty(1).exponential_().item(),
    "module": lambda env: MODULE_GENERATOR.exponential(),
    "inner": lambda env: env.inner["deep"][0].exponential(),
    "legacy": lambda env: env.legacy.exponential(),
    "own python": lambda env: env.python.expovariate(1),
    "space": lambda env: 2.0 * env.coin.sample(),
}


def global_states():
    return repr(
        (random.getstate(), np.random.get_state(), MODULE_GENERATOR.bit_generator.state)
    ), th.get_rng_state().tolist()


class AnyLottery(Lottery):
    def __init__(self, source):
        super().__init__(ids="abcd", steps=2)
        self.source, self.inner = DRAWS[source], {"deep": [np.random.default_rng(1)]}
        self.legacy, self.python, self.coin = (
            np.random.RandomState(2),
            random.Random(3),
            copy.deepcopy(self.action_space("a")),
        )

    def draw(self):
        return self.source(self)


@pytest.mark.parametrize("source", DRAWS)
def test_every_generator_is_reseeded_shared_between_coalitions_and_left_as_it_was(source):
    team = ShapleyExplainer(AnyLottery(source), work, absent=0)
    advance(team, work, 1)
    before = global_states()
    result, small = team.explain(budget=96, method="exact"), team.explain(budget=32)
    assert global_states() == before
    assert not result.exact
    assert (np.abs(result.values[:3] - GLOVE_VALUES) < 4 * result.stderr[:3]).all()
    assert result.values[3] == 0
    assert result.values[1] == pytest.approx(result.values[2])
    np.testing.assert_array_equal(team.explain(budget=32).values, small.values)


def test_an_unrelated_global_does_not_change_the_values(monkeypatch):
    team = ShapleyExplainer(AnyLottery("module"), work, absent=0)
    advance(team, work, 1)
    before = team.explain(budget=32).values
    monkeypatch.setitem(globals(), "source", np.random.default_rng(0))  # the name of an attribute
    np.testing.assert_array_equal(team.explain(budget=32).values, before)


def test_action_arrays_are_passed_as_copies():
    constants = {f"agent_{i}": np.array(i + 1) for i in range(3)}
    team = ShapleyExplainer(spread(), lambda agent, observation: constants[agent], absent=np.array(4))
    team.reset(seed=0)
    for _ in range(3):
        team.step(constants)
    truth = brute_force(spread, lambda agent, observation: int(agent[-1]) + 1, 4, 3)
    np.testing.assert_allclose(team.explain().values, truth)
    assert list(constants.values()) == [1, 2, 3]


def test_observations_that_the_user_overwrites_are_kept():
    def spoiling(agent, observation):
        action = policy(agent, observation)
        observation[:] = 0
        return action

    team = ShapleyExplainer(spread(), policy)
    team.reset(seed=0)[0]["agent_0"][:] = 0
    np.testing.assert_allclose(team.explain().values, brute_force(spread, policy, 0, 0))
    advance(team, spoiling, 2)
    np.testing.assert_allclose(team.explain().values, brute_force(spread, policy, 0, 2))


def test_continuous_pistonball_does_nothing_at_zero():
    env = pistonball_v6.parallel_env(n_pistons=5, max_cycles=10)
    team = ShapleyExplainer(env, lambda agent, observation: np.zeros(1, np.float32), players=["piston_4"])
    team.reset(seed=0)
    assert team.explain().values[0] == 0


@pytest.mark.parametrize(
    "make",
    [
        Workshop,
        lambda: supersuit.action_lambda_v1(pursuit(), lambda action, space: 4 - action, lambda space: space),
    ],
)
def test_an_unknown_no_op_is_never_guessed(make):
    with pytest.raises(ValueError, match="will not guess"):
        ShapleyExplainer(make(), work)


def test_a_shared_reward_counts_once_and_values_sum_to_the_gain_over_nobody_acting():
    team = ShapleyExplainer(simple_spread_v4.parallel_env(), policy)
    team.reset(seed=0)
    result = team.explain()
    idle = advance(simple_spread_v4.parallel_env(), lambda agent, observation: 0)
    assert result.baseline == pytest.approx(sum(np.mean(list(step.values())) for step in idle))
    assert result.baseline < -5
    assert result.values.sum() == pytest.approx(result.total - result.baseline)


def test_agents_that_are_not_players_keep_their_policy():
    def flee(agent, observation):
        return 2 if agent == "agent_0" else chase(agent, observation)

    team = ShapleyExplainer(simple_tag_v4.parallel_env(), flee, players=PREDATORS)
    team.reset(seed=1)
    truth = brute_force(simple_tag_v4.parallel_env, flee, 0, 0, PREDATORS, seed=1)
    assert not np.allclose(truth, brute_force(simple_tag_v4.parallel_env, chase, 0, 0, PREDATORS, seed=1))
    np.testing.assert_allclose(team.explain().values, truth)


def test_black_death_adds_no_step_and_the_dead_are_not_asked():
    def make():
        return zombies(max_cycles=7, num_archers=1)

    def only_the_living(agent, observation):
        assert observation.any()
        return defend(agent, observation)

    real = advance(make(), defend)
    assert "knight_0" not in real[-1]
    assert len(advance(supersuit.black_death_v3(make()), defend)) == len(real) + 1
    result = ShapleyExplainer(supersuit.black_death_v3(make()), only_the_living).explain_episode(budget=8)
    assert len(result.values) == len(real)


def test_loading_a_seeded_model_does_not_fix_the_rollouts(tmp_path):
    train_team(spread(), 0, seed=0, n_envs=1).save(tmp_path / "model")

    def explain(seed):
        team = ShapleyExplainer(spread(max_cycles=3), PPO.load(tmp_path / "model"), deterministic=False)
        team.reset(seed=0)
        return team.explain(budget=32, seed=seed).values

    np.testing.assert_array_equal(explain(0), explain(0))
    assert not np.array_equal(explain(0), explain(1))


@pytest.mark.parametrize("as_factory", [False, True])
def test_the_users_environment_still_renders(as_factory):
    def make():
        return simple_speaker_listener_v4.parallel_env(max_cycles=3, render_mode="rgb_array")

    team = ShapleyExplainer(make if as_factory else make(), hashing_policy(3))
    advance(team, hashing_policy(3), 1)
    before = team.render()
    result = team.explain_episode(frames=True)
    team.explain()
    np.testing.assert_array_equal(team.render(), before)
    np.testing.assert_array_equal(result.frames[1], before)
    assert (len(result.frames), result.fps) == (4, 10)
