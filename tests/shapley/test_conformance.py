"""Third-party environments, against brute force."""

import functools

import numpy as np
import pytest
import supersuit
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo.butterfly import knights_archers_zombies_v11, pistonball_v6
from pettingzoo.classic import connect_four_v3
from pettingzoo.sisl import pursuit_v6
from pettingzoo.test import api_test, parallel_api_test

from sb3_xrl import ShapleyExplainer
from sb3_xrl.rewind import rng as generators
from tests.shapley.brute_force import advance, brute_force, hashing_policy

PREDATORS = ["adversary_0", "adversary_1", "adversary_2"]
spread = functools.partial(simple_spread_v4.parallel_env, max_cycles=8)
pursuit = functools.partial(
    pursuit_v6.parallel_env, max_cycles=6, n_pursuers=2, n_evaders=6, x_size=8, y_size=8, obs_range=3
)
zombies = functools.partial(
    knights_archers_zombies_v11.parallel_env,
    max_cycles=45,
    spawn_delay=2,
    num_knights=1,
    line_death=True,
    max_arrows=4,
)


def first_legal(agent, observation):
    return int(observation["action_mask"].argmax())


def push(agent, observation):
    return (np.abs(np.sin(37 * observation[2:7]))).astype(np.float32)


def chase(agent, observation):
    """Predators head for the prey, which stands still."""
    x, y = observation[12:14]
    return 0 if agent == "agent_0" else (1 + int(x > 0) if abs(x) > abs(y) else 3 + int(y > 0))


def defend(agent, observation):
    """The knight backs into the wall, and dies there; the archers turn and shoot."""
    return 1 if agent == "knight_0" else [4, 4, 4, 2, 3][hashing_policy(5)(agent, observation)]


def stacked_spread():
    return supersuit.frame_stack_v1(supersuit.dtype_v0(spread(), np.float64), 3)


def padded_speakers():
    env = simple_speaker_listener_v4.parallel_env(max_cycles=8)
    return supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env))


# name: (environment, policy, the no-op, step, the explainer's arguments, the way back to the state)
CASES = {
    "simple_spread": (spread, hashing_policy(5), 0, 3, {}, "batch"),
    "simple_spread, stepped by mpe2": (spread, hashing_policy(5), 0, 3, {"restore": "capture"}, "capture"),
    "simple_spread, AEC, in mid-cycle": (
        functools.partial(simple_spread_v4.env, max_cycles=6),
        hashing_policy(5),
        0,
        7,
        {},
        "capture",
    ),
    "simple_spread, continuous": (
        functools.partial(spread, continuous_actions=True),
        push,
        lambda agent, observation: np.zeros(5, dtype=np.float32),
        3,
        {},
        "batch",
    ),
    "simple_spread, SuperSuit": (stacked_spread, hashing_policy(5), 0, 3, {}, "capture"),
    "simple_tag": (simple_tag_v4.parallel_env, chase, 0, 4, {"players": PREDATORS}, "batch"),
    "simple_tag, stepped by mpe2": (
        simple_tag_v4.parallel_env,
        chase,
        0,
        4,
        {"players": PREDATORS, "restore": "capture"},
        "capture",
    ),
    "simple_speaker_listener": (
        functools.partial(simple_speaker_listener_v4.parallel_env, max_cycles=8),
        hashing_policy({"speaker_0": 3, "listener_0": 5}),
        0,
        2,
        {"absent": 0},
        "capture",
    ),
    "simple_speaker_listener, padded": (padded_speakers, hashing_policy(5), 0, 2, {"absent": 0}, "capture"),
    "pursuit": (pursuit, hashing_policy(4), 4, 2, {}, "capture"),
    "knights_archers_zombies": (zombies, defend, 5, 2, {}, "capture"),
    "pistonball": (
        functools.partial(
            pistonball_v6.parallel_env, n_pistons=5, max_cycles=12, continuous=False, render_mode="rgb_array"
        ),
        hashing_policy(3),
        1,
        4,
        {"players": ["piston_3", "piston_4"]},
        "replay",
    ),
    "connect_four": (
        connect_four_v3.env,
        hashing_policy(7),
        first_legal,
        4,
        {"absent": first_legal, "reward": "player_0"},
        "capture",
    ),
}


@pytest.fixture
def one_future(monkeypatch):
    """Make every seed give the same future, so that random environments can be compared digit for digit."""
    future = np.random.PCG64(123).state
    monkeypatch.setattr(
        generators,
        "_seeded_state",
        lambda kind, seed: future if kind is np.random.PCG64 else kind(seed).state,
    )

    def enter_it(env):
        core = env.unwrapped
        core = core.env if "pursuit" in str(core) else core
        if hasattr(core, "np_random"):
            core.np_random.bit_generator.state = future

    return enter_it


@pytest.mark.parametrize("name", CASES)
def test_equals_brute_force_in_mid_episode(name, one_future):
    make, policy, no_op, step, arguments, way = CASES[name]
    team = ShapleyExplainer(make(), policy, **arguments)
    advance(team, policy, step, seed=1)
    result = team.explain(method="exact", budget=2 * 2 ** len(team.players))
    paid = [arguments["reward"]] if "reward" in arguments else None
    truth = brute_force(make, policy, no_op, step, arguments.get("players"), paid, 1, one_future)
    assert np.abs(truth).max() > 1e-3
    np.testing.assert_allclose(result.values, truth, atol=1e-9)
    assert result.restore == way
    assert result.exact == (name not in ("pursuit", "knights_archers_zombies") and way != "replay")


@pytest.mark.parametrize("name", ["simple_spread", "simple_spread, SuperSuit", "pistonball", "connect_four"])
def test_an_episode_equals_brute_force(name):
    make, policy, no_op, _, arguments, way = CASES[name]
    stride = 6 if way == "replay" else None
    result = ShapleyExplainer(make, policy, **arguments).explain_episode(seed=1, stride=stride)
    paid = [arguments["reward"]] if "reward" in arguments else None
    for row in (0, -3):
        truth = brute_force(make, policy, no_op, result.steps[row], arguments.get("players"), paid, seed=1)
        np.testing.assert_allclose(result.values[row], truth, atol=1e-9)
    np.testing.assert_allclose(result.total, result.rewards[::-1].cumsum()[::-1][result.steps], atol=1e-9)
    assert (result.restore, result.exact) == (way, way != "replay")


def test_pursuit_averages_over_futures():
    """Assigning a new np_random would leave the evaders with the old one: many seeds, one future."""
    policy = hashing_policy(4)
    team = ShapleyExplainer(pursuit(), policy)
    advance(team, policy, 4)
    result = team.explain(budget=240)

    def in_future(seed):
        def enter(env):
            env.unwrapped.env.np_random.bit_generator.state = np.random.PCG64(seed).state

        return brute_force(pursuit, policy, 4, 4, on_arrival=enter)

    futures = np.array([in_future(seed) for seed in range(30)])
    np.testing.assert_allclose(result.stderr, futures.std(axis=0) / np.sqrt(60), rtol=0.5)
    assert (np.abs(result.values - futures.mean(axis=0)) < 3 * np.sqrt(3) * result.stderr).all()


@pytest.mark.parametrize(
    "name", ["pursuit", "knights_archers_zombies", "pistonball", "simple_spread, AEC, in mid-cycle"]
)
def test_the_live_episode_goes_as_it_would_have(name):
    make, policy, _, _, arguments, _ = CASES[name]
    team = ShapleyExplainer(make(), policy, **arguments)
    plain, seen = make(), []

    def watching(agent, observation):
        seen.append(observation.tobytes())
        if len(seen) == 9 and env is team:
            team.explain(method="paired", budget=2 * len(team.players))
        return policy(agent, observation)

    runs = []
    for env in (plain, team):
        runs.append((advance(env, watching), seen[:]))
        seen.clear()
    assert runs[0] == runs[1]


@pytest.mark.filterwarnings("ignore")
def test_the_wrapper_passes_pettingzoos_api_tests():
    parallel_api_test(ShapleyExplainer(spread(), hashing_policy(5)), num_cycles=30)
    parallel_api_test(ShapleyExplainer(zombies(), defend), num_cycles=60)
    api_test(ShapleyExplainer(simple_spread_v4.env(), hashing_policy(5)), num_cycles=30)
    api_test(ShapleyExplainer(connect_four_v3.env(), hashing_policy(7), "random"), num_cycles=30)
