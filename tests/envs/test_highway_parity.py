"""The fast road against stock highway-v0, step for step."""

import gymnasium as gym
import numpy as np
import pytest
from highway_env.envs.highway_env import HighwayEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.highway_parity import FEATURES, SETTINGS, Tally, make_pair, random_actions

LANE_LEFT, IDLE, LANE_RIGHT, FASTER, SLOWER = range(5)


def compare(config, seed, actions):
    tally = Tally()
    tally.compare_episode(*make_pair(config), seed, actions)
    assert tally.agrees, tally
    return tally


def test_defaults_are_stock_defaults():
    assert gym.make("sb3_xrl/Highway-v0").unwrapped.config == HighwayEnv.default_config()


def test_a_stock_environments_whole_config_is_accepted():
    compare(gym.make("highway-v0", config={"vehicles_count": 3}).unwrapped.config, 0, [IDLE])


def test_the_comparison_notices_a_small_difference():
    fast, stock = make_pair({"vehicles_count": 3})
    fast.unwrapped.configure({"vehicles_density": 1.001})
    tally = Tally()
    tally.compare_episode(fast, stock, 0, [IDLE])
    assert not tally.agrees


@pytest.mark.parametrize("name", SETTINGS)
def test_each_benchmark_setting(name):
    steps = 2 if name == "default" else 5 * SETTINGS[name].get("policy_frequency", 1)
    compare(SETTINGS[name], 1, random_actions(1, "slow", steps))


@pytest.mark.parametrize("seed", range(4))
def test_crashes(seed):
    config = {"lanes_count": 2, "vehicles_count": 8, "vehicles_density": 2}
    assert compare(config, seed, random_actions(seed, "fast")).crashes == 1


def test_pile_ups_and_steps_after_the_end():
    fast, stock = make_pair({"lanes_count": 2, "vehicles_count": 10, "vehicles_density": 6})
    tally = Tally()
    tally.compare_episode(fast, stock, 0, [])
    for _ in range(6):
        tally.compare_step(fast, stock, FASTER)
    assert tally.agrees, tally
    assert fast.unwrapped.vehicles["crashed"].sum() > 3


@pytest.mark.parametrize(("frequency", "seconds"), [(2, 20), (15, 10)])
def test_where_rounding_is_amplified_each_frame_from_stocks_state_is_still_stocks(frequency, seconds):
    action = {"type": "DiscreteMetaAction", "target_speeds": [0, 25]}
    config = {"vehicles_count": 3, "simulation_frequency": frequency, "policy_frequency": frequency}
    fast, stock = make_pair(config | {"action": action, "initial_lane_id": 1})
    tally = Tally()
    tally.compare_episode(fast, stock, 0, [])
    for frame in range(seconds * frequency):
        for car, vehicle in zip(fast.unwrapped.roads.cars[0], stock.unwrapped.road.vehicles, strict=True):
            car["x"], car["y"] = vehicle.position
            car["speed"], car["heading"] = vehicle.speed, vehicle.heading
            car["cos"], car["sin"] = vehicle.direction
        tally.compare_step(fast, stock, {0: SLOWER, round(0.4 * frequency): LANE_RIGHT}.get(frame, IDLE))
    assert abs(stock.unwrapped.vehicle.speed) < 0.01
    assert tally.agrees, tally
    assert tally.position_error < 1e-10


@pytest.mark.parametrize(("lane", "action"), [(0, LANE_LEFT), (3, LANE_RIGHT)])
def test_lane_changes_at_the_edge(lane, action):
    assert compare({"vehicles_count": 2, "initial_lane_id": lane}, 0, [action] * 3).edge_requests == 3


def test_a_lane_out_of_reach_is_not_targeted():
    config = {"vehicles_count": 0, "lanes_count": 6, "initial_lane_id": 0, "policy_frequency": 15}
    compare(config, 0, [LANE_RIGHT] * 20)


@pytest.mark.parametrize("offroad_terminal", [False, True])
def test_the_end_of_the_road(offroad_terminal):
    config = {"vehicles_count": 3, "ego_spacing": 110.5, "offroad_terminal": offroad_terminal, "duration": 14}
    seed = next(s for s in range(200) if 9850 < start_position(config, s) < 9950)
    steps = compare(config, seed, random_actions(0, "slow")).steps
    assert (steps < 14) == offroad_terminal


def start_position(config, seed):
    env = gym.make("sb3_xrl/Highway-v0", config=config)
    env.reset(seed=seed)
    return env.unwrapped.vehicles["x"][0]


def test_the_clock_rounds_as_stock_does():
    # Ten tenths add up to just under 1.
    config = {"vehicles_count": 0, "simulation_frequency": 10, "policy_frequency": 10, "duration": 1}
    assert compare(config, 0, [IDLE] * 20).steps == 11


@pytest.mark.parametrize("off", ["lateral", "longitudinal"])
def test_reduced_action_sets(off):
    compare({"vehicles_count": 3, "action": {"type": "DiscreteMetaAction", off: False}}, 0, [0, 2, 2, 1, 0])


def test_unseeded_resets_continue_the_same_random_stream():
    fast, stock = make_pair({"vehicles_count": 4, "lanes_count": 3})
    tally = Tally()
    for seed in (5, None, None):
        tally.compare_episode(fast, stock, seed, [FASTER])
    assert tally.agrees, tally


def test_config_edits_apply_when_stocks_do():
    pair = make_pair({"vehicles_count": 4})
    tally = Tally()
    tally.compare_episode(*pair, 0, [IDLE])
    for env in pair:
        env.unwrapped.config.update(high_speed_reward=2, lanes_count=2, reward_speed_range=np.array([0, 50]))
    tally.compare_step(*pair, SLOWER)
    tally.compare_episode(*pair, 1, [FASTER])
    for env in pair:
        env.unwrapped.config["observation"]["vehicles_count"] = 2
    options = {"config": {"duration": 1}}
    tally.compare_states(*pair, *(env.reset(seed=2, options=options) for env in pair))
    assert tally.compare_step(*pair, IDLE)
    assert tally.agrees, tally
    assert pair[0].observation_space == pair[1].observation_space


observations = st.fixed_dictionaries(
    {"type": st.just("Kinematics")},
    optional={
        "vehicles_count": st.integers(1, 9),
        "features": st.lists(st.sampled_from([*FEATURES, "cos_d", "sin_d"]), min_size=1, unique=True),
        "features_range": st.just({"x": [-30, 60], "heading": [-0.1, 0.1]}),
        "order": st.sampled_from(["sorted", "shuffled"]),
        **dict.fromkeys(
            ["absolute", "normalize", "clip", "see_behind", "observe_intentions", "include_obstacles"],
            st.booleans(),
        ),
    },
)


@settings(max_examples=30)
@given(
    config=st.fixed_dictionaries(
        {
            "observation": observations,
            "lanes_count": st.integers(1, 5),
            "vehicles_count": st.integers(0, 7),
            "vehicles_density": st.floats(0.3, 3),
            "ego_spacing": st.floats(0.5, 3),
            "simulation_frequency": st.integers(4, 8),
            "policy_frequency": st.sampled_from([0.5, 1, 2]),
            "neighbour_vehicles_connected_lanes": st.booleans(),
        }
    ),
    seed=st.integers(0, 2**32),
    actions=st.lists(st.integers(0, 4), min_size=3, max_size=5),
)
def test_random_settings(config, seed, actions):
    compare(config, seed, actions)
