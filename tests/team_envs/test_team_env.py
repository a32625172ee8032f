"""What both worlds promise."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import parallel_api_test, parallel_seed_test
from PIL import ImageColor

import sb3_xrl.envs  # noqa: F401
from sb3_xrl import ShapleyExplainer
from sb3_xrl.envs.antenna_tilt import FixedTilts
from sb3_xrl.envs.predator_prey import Chasers
from sb3_xrl.report import style

WORLDS = {
    "chase": ("predator_prey_v0", {}),
    "random chase": ("predator_prey_v0", {"deterministic": False, "n_predators": 4, "n_prey": 2}),
    "uniform": ("antenna_tilt_v0", {"n_users": 80}),
    "two stations": ("antenna_tilt_v0", {"layout": "unbalanced", "stations": 2}),
}
each_world = pytest.mark.parametrize("world", WORLDS)


def make(world, **more):
    name, settings = WORLDS[world]
    return pettingzoo.make("parallel", f"sb3_xrl/{name}", **settings | more)


def random_actions(env, rng):
    return {agent: rng.integers(env.action_space(agent).n) for agent in env.possible_agents}


def play(env, n_steps, seed=0):
    rng = np.random.default_rng(seed)
    return [env.step(random_actions(env, rng)) for _ in range(n_steps) if env.agents]


@each_world
@pytest.mark.filterwarnings("error::UserWarning")
def test_pettingzoos_own_tests_pass(world):
    parallel_api_test(make(world), num_cycles=60)
    parallel_seed_test(lambda: make(world), num_cycles=30)


@each_world
def test_spaces_hold_and_components_sum_to_the_reward(world):
    env = make(world)
    env.reset(seed=0)
    for observations, rewards, _, _, infos in play(env, 200):
        for agent, seen in observations.items():
            assert env.observation_space(agent).contains(seen)
            assert tuple(infos[agent]["reward_components"]) == env.reward_component_names
            assert sum(infos[agent]["reward_components"].values()) == rewards[agent]
    assert env.state_space.contains(env.state())


@each_world
def test_a_snapshot_repeats_the_future_on_another_instance(world):
    env, other = make(world), make(world)
    env.reset(seed=0)
    play(env, 3)
    snapshot = env.get_state()
    future = play(env, 200)
    for twin in (env, other, other):
        twin.set_state(pickle.loads(pickle.dumps(snapshot)))
        assert data_equivalence(play(twin, 200), future, exact=True)
    finished = env.get_state()
    env.reset()
    env.set_state(finished)
    assert env.agents == []


@each_world
def test_rows_of_a_batch_play_what_single_environments_do(world):
    singles, rng = [make(world) for _ in range(5)], np.random.default_rng(0)
    can_switch_off = hasattr(singles[0], "set_absent")
    absent = (rng.random((5, len(singles[0].possible_agents))) < 0.4) & can_switch_off
    for row, env in enumerate(singles):
        env.reset(seed=row)
        play(env, 2 * row)
        env.np_random = np.random.default_rng(row)
    states = [env.get_state() for env in singles]
    untouched = pickle.dumps(states)
    batch = make(world).make_batch(states, [np.random.default_rng(row) for row in range(5)], absent)
    for env, off in zip(singles, absent, strict=True):
        if can_switch_off:
            env.set_absent(list(itertools.compress(env.agents, off)))
    while singles:
        actions = [random_actions(env, rng) for env in singles]
        parts, done = batch.step({agent: np.array([each[agent] for each in actions]) for agent in actions[0]})
        seen = batch.observe()
        for row, env in enumerate(singles):
            observations, *_, infos = env.step(actions[row])
            assert done[row] == (not env.agents)
            for index, agent in enumerate(env.possible_agents):
                assert seen[agent][row].tolist() == observations[agent].tolist()
                assert parts[row, index].tolist() == list(infos[agent]["reward_components"].values())
        batch.keep(np.flatnonzero(~done))
        singles = [env for env in singles if env.agents]
    assert pickle.dumps(states) == untouched


def brute_force(env, policy, snapshot, observations):
    """Shapley values by their definition, on the plain PettingZoo interface."""

    def payoff(coalition):
        env.set_state(snapshot)
        seen, total = observations, 0.0
        if hasattr(env, "set_absent"):
            env.set_absent([agent for agent in env.agents if agent not in coalition])
        while env.agents:
            seen, rewards, *_ = env.step({a: policy(a, seen[a]) if a in coalition else 0 for a in env.agents})
            total += rewards[env.possible_agents[0]]
        return total

    values = dict.fromkeys(env.possible_agents, 0.0)
    for order in itertools.permutations(values):
        for place, agent in enumerate(order):
            values[agent] += (payoff(order[: place + 1]) - payoff(order[:place])) / 6
    return list(values.values())


@pytest.mark.parametrize(("world", "policy"), [("chase", Chasers()), ("uniform", FixedTilts())])
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_explainer_uses_the_batch_and_is_exact(world, policy):
    env = make(world)
    credit = ShapleyExplainer(env, policy).explain_episode(seed=1)
    assert (credit.restore, credit.exact, credit.n_rollouts) == ("batch", True, 8 * len(credit.values))
    assert credit.components == env.reward_component_names
    observations, _ = env.reset(seed=1)
    for step in range(3):
        snapshot = env.get_state()
        np.testing.assert_array_equal(credit.states[step], env.state())
        np.testing.assert_allclose(credit.values[step], brute_force(env, policy, snapshot, observations))
        env.set_state(snapshot)
        observations, *_ = env.step({agent: policy(agent, seen) for agent, seen in observations.items()})


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_stochastic_chase_is_sampled_in_batches():
    team = ShapleyExplainer(make("chase", deterministic=False), Chasers())
    team.reset(seed=1)
    credit = team.explain(budget=128)
    assert (credit.restore, credit.exact) == ("batch", False)
    assert (credit.stderr > 0).all()


@each_world
def test_frames_show_each_agent_in_its_plot_colour_and_change_nothing(world):
    env, plain = make(world, render_mode="rgb_array"), make(world)
    env.reset(seed=0)
    plain.reset(seed=0)
    first = env.render()
    assert (first.shape, first.dtype) == ((480, 480, 3), np.uint8)
    for colour in style.COLOURS[: len(env.agents)]:
        assert (first == ImageColor.getrgb(colour)).all(axis=2).sum() > 10
    assert data_equivalence(play(env, 5), play(plain, 5), exact=True)
    assert (env.render() != first).any()


def test_the_window_shows_the_frame(monkeypatch):
    import pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown, drawn = make("chase", render_mode="human"), make("chase", render_mode="rgb_array")
    shown.reset(seed=0)
    drawn.reset(seed=0)
    np.testing.assert_array_equal(
        pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), drawn.render()
    )
    shown.close()
    assert pygame.display.get_surface() is None


@pytest.mark.parametrize("action", [None, -1, 5, 1.0, "up", np.array([1, 2])])
def test_a_bad_action_is_refused_before_anything_moves(action):
    env = make("chase")
    env.reset(seed=0)
    before = env.state()
    with pytest.raises(ValueError, match="'predator_2' needs one of the actions"):
        env.step({"predator_0": 1, "predator_1": np.array(2), "predator_2": action})
    np.testing.assert_array_equal(env.state(), before)


def test_misuse_is_named():
    env, other = make("chase", max_cycles=1), make("random chase")
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})
    env.reset(seed=0)
    state, rngs, nobody = env.get_state(), [np.random.default_rng(0)], np.zeros((1, 3), dtype=bool)
    with pytest.raises(ValueError, match="same settings"):
        other.set_state(state)
    with pytest.raises(ValueError, match="same settings"):
        other.make_batch([state], rngs, nobody)
    with pytest.raises(ValueError, match="noop_action"):
        env.make_batch([state], rngs, ~nobody)
    with pytest.raises(ValueError, match="from 0 to 4"):
        env.make_batch([state], rngs, nobody).step({agent: np.array([-1]) for agent in env.agents})
    with pytest.raises(ValueError, match="render_mode"):
        env.render()
    play(env, 1)
    with pytest.raises(RuntimeError, match="over"):
        env.step({})


def test_registering_loads_neither_torch_nor_numba():
    code = "import sys, sb3_xrl.envs; assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
