import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpe2 import simple_tag_v4

from sb3_xrl.envs.predator_prey import Chasers, PredatorPreyEnv

STOP, LEFT, RIGHT, DOWN, UP = range(5)
DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], dtype=float)


def step(env, *actions):
    return env.step(dict(zip(env.agents, actions, strict=True)))


def lone_predator(prey_at=(50, 0), **settings):
    env = PredatorPreyEnv(n_predators=1, n_obstacles=0, **settings)
    env.reset(seed=0, options={"positions": [(0, 0), prey_at]})
    return env


def mpe_twin(env):
    twin = simple_tag_v4.parallel_env(
        num_good=env.n_prey, num_adversaries=env.n_predators, num_obstacles=env.n_obstacles, max_cycles=1000
    )
    twin.reset(seed=0)
    for body, state in zip(twin.unwrapped.world.entities, env.state(), strict=True):
        body.state.p_pos = state[:2].copy()
    return twin


def mpe_state(twin):
    return np.array([[*body.state.p_pos, *body.state.p_vel] for body in twin.unwrapped.world.entities])


@pytest.mark.parametrize(("counts", "speeds"), [((3, 1, 2), (1, 1, 1)), ((4, 2, 5), (0.2, 0.8, 2, 1))])
def test_physics_and_observations_equal_mpe2s(counts, speeds):
    env, rng = PredatorPreyEnv(*counts, max_speeds=speeds, deterministic=False), np.random.default_rng(0)
    contacts = 0
    for seed in range(12):
        env.reset(seed=seed)
        twin = mpe_twin(env)
        movers = twin.unwrapped.world.agents
        for predator, speed in zip(movers, speeds, strict=False):
            predator.max_speed = speed
        for _ in range(25):
            moves = (copy.deepcopy(env.np_random).random(env.n_prey) * 5).astype(int).tolist()
            actions = rng.integers(1, 5, env.n_predators).tolist()
            for prey, move in zip(movers[env.n_predators :], moves, strict=True):
                prey.accel = 4.0
                if move == STOP:  # mpe2 coasts, so hand it the braking force
                    speed = np.linalg.norm(prey.state.p_vel)
                    prey.accel = -prey.state.p_vel * min(4 / max(speed, 1e-30), 7.5)
            pushes = iter([*actions, *moves])
            for mover in movers:
                move = next(pushes)
                mover.action.u = mover.accel * (DIRECTIONS[move] if move else 1)
            twin.unwrapped.world.step()
            observations, *_, infos = step(env, *actions)
            if any(info["catches"] for info in infos.values()):
                break
            np.testing.assert_allclose(env.state(), mpe_state(twin), atol=1e-9)
            for agent, name in zip(env.agents, twin.agents, strict=False):
                np.testing.assert_allclose(observations[agent], twin.unwrapped.observe(name), atol=1e-6)
            places = env.state()[:, :2]
            gaps = np.linalg.norm(places[:, None] - places, axis=2) - env.radii[:, None] - env.radii
            contacts += np.triu(gaps < 0, 1)[: len(movers)].sum()
    assert contacts > 10


@pytest.mark.parametrize("action", [LEFT, RIGHT, DOWN, UP])
def test_actions_and_starts_are_mpe2s(action):
    env, twin = PredatorPreyEnv(), simple_tag_v4.parallel_env()
    env.reset(seed=3)
    twin.reset(seed=3)
    np.testing.assert_array_equal(env.state(), mpe_state(twin))
    twin.step(dict.fromkeys(twin.agents, action))
    step(env, action, action, action)
    np.testing.assert_allclose(env.state()[:3], mpe_state(twin)[:3], atol=1e-12)


def test_stop_brakes_against_the_velocity_and_never_reverses():
    env = lone_predator()
    for _ in range(10):
        step(env, RIGHT)
    speeds = []
    for _ in range(4):
        step(env, env.noop_action)
        speeds.append(env.state()[0, 2])
    np.testing.assert_allclose(speeds, [0.45, 0.0375, 0, 0], atol=1e-12)  # 0.75 v - 0.3, from 1
    step(env, UP)
    step(env, LEFT)
    step(env, LEFT)
    before = env.state()[0, 2:]
    step(env, STOP)
    np.testing.assert_allclose(env.state()[0, 2:], before * (0.75 - 0.3 / np.linalg.norm(before)))


def test_each_predator_has_its_own_top_speed():
    env = PredatorPreyEnv(n_obstacles=0, max_speeds=(0.2, 0.8, 2.0))
    env.reset(options={"positions": [(0, 0), (0, 1), (0, 2), (0, -90)]})
    for _ in range(80):
        step(env, RIGHT, RIGHT, RIGHT)
    np.testing.assert_allclose(env.state()[:3, 2], [0.2, 0.8, 1.2])  # damping alone stops at 0.3 / 0.25


def test_reward_is_the_nearest_distance_and_one_catch():
    env = PredatorPreyEnv(n_obstacles=0)
    env.reset(options={"positions": [(3, 4), (0.6, 0.8), (-2, 0), (0, 0)]})
    _, rewards, terminated, _, infos = step(env, STOP, STOP, STOP)
    assert list(rewards.values()) == pytest.approx([-0.1] * 3)
    assert infos["predator_2"]["reward_components"] == pytest.approx({"distance": -0.1, "catch": 0})
    assert not any(terminated.values())
    env.reset(options={"positions": [(3, 4), (0.12, 0), (-0.1, 0), (0, 0)]})
    _, rewards, terminated, truncated, infos = step(env, STOP, STOP, STOP)
    assert list(rewards.values()) == pytest.approx([9.99] * 3)
    assert [info["catches"] for info in infos.values()] == [0, 0, 1]
    assert (all(terminated.values()), any(truncated.values()), env.agents) == (True, False, [])


def test_the_time_limit_truncates_but_a_catch_on_the_last_step_terminates():
    env, steps = lone_predator(), 0
    while env.agents:
        _, _, terminated, truncated, infos = step(env, STOP)
        steps += 1
    assert (steps, terminated["predator_0"], truncated["predator_0"]) == (200, False, True)
    assert not infos["predator_0"]["is_success"]
    _, _, terminated, truncated, _ = step(lone_predator(prey_at=(0.1, 0), max_cycles=1), STOP)
    assert (terminated["predator_0"], truncated["predator_0"]) == (True, False)


def test_a_caught_prey_leaves_and_pays_once():
    env = PredatorPreyEnv(n_predators=1, n_prey=2, n_obstacles=0)
    observations, _ = env.reset(options={"positions": [(0, 0), (0.1, 0), (2, 0)]})
    rewards = []
    while env.agents:
        observations, _, _, _, infos = step(env, Chasers(n_prey=2)("predator_0", observations["predator_0"]))
        rewards.append(infos["predator_0"]["reward_components"]["catch"])
        np.testing.assert_array_equal(env.state()[1, :2], (0.1, 0))
        if env.agents:
            assert not observations["predator_0"][[4, 5, 8, 9]].any()
    assert (rewards[0], rewards[-1], sum(rewards), infos["predator_0"]["catches"]) == (10, 10, 20, 2)


def prey_path(env, seed, action=STOP, prey_at=(50, 0)):
    env.reset(seed=seed, options={"positions": [(0, 0), prey_at]})
    return np.array([step(env, action) and env.state()[1] for _ in range(20)])


def test_only_the_initial_state_decides_a_deterministic_prey():
    env = lone_predator()
    np.testing.assert_array_equal(prey_path(env, 0), prey_path(env, 1, action=LEFT))
    assert not np.allclose(prey_path(env, 0)[:, 2:], prey_path(env, 0, prey_at=(51, 0))[:, 2:])
    env = lone_predator(deterministic=False)
    np.testing.assert_array_equal(prey_path(env, 0), prey_path(env, 0))
    assert not np.allclose(prey_path(env, 0), prey_path(env, 1))


@pytest.mark.parametrize("deterministic", [True, False])
def test_prey_picks_its_five_actions_uniformly_and_independently(deterministic):
    env, moves = lone_predator(prey_at=(900, 0), deterministic=deterministic, max_cycles=5000), []
    while env.agents:
        before = env.state()[1, 2:]
        step(env, STOP)
        pushed = 0.75 * before + 0.4 * DIRECTIONS
        pushed /= np.maximum(1, np.linalg.norm(pushed, axis=1, keepdims=True) / 1.3)
        matches = np.flatnonzero(np.abs(pushed[1:] - env.state()[1, 2:]).max(axis=1) < 1e-13)
        moves.append(matches[0] + 1 if len(matches) else STOP)
    pairs = np.bincount(5 * np.array(moves[1:]) + moves[:-1], minlength=25)
    assert 140 < pairs.min() <= pairs.max() < 260  # 200 expected, with a deviation of 14


def test_no_episode_starts_with_a_catch():
    env = PredatorPreyEnv(n_predators=12)
    for seed in range(60):
        env.reset(seed=seed)
        assert np.linalg.norm(env.state()[:12, :2] - env.state()[12, :2], axis=1).min() >= 0.125


@given(st.lists(st.sampled_from([0.0, 0.01, 0.2]), min_size=12, max_size=12), st.integers(0, 4))
def test_piled_up_bodies_stay_finite_and_within_their_speeds(coordinates, action):
    env = PredatorPreyEnv()
    env.reset(options={"positions": np.reshape(coordinates, (6, 2))})
    observations, *_ = step(env, action, action, action)
    assert np.isfinite(list(observations.values())).all()
    assert (np.linalg.norm(env.state()[:4, 2:], axis=1) <= np.array([1, 1, 1, 1.3]) + 1e-12).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_predators": 0},
        {"n_prey": 1.5},
        {"n_obstacles": -1},
        {"max_speeds": (1, 2)},
        {"max_speeds": np.nan},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PredatorPreyEnv(**settings)


def test_bad_positions_are_refused():
    with pytest.raises(ValueError, match=r"6 \(x, y\) pairs"):
        PredatorPreyEnv().reset(options={"positions": [(0, 0)]})
