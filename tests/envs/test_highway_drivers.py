"""The paper's reward, against values worked out from its tables."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_xrl.envs.highway import DRIVERS, Driver, DriverReward, make_paper_env
from sb3_xrl.rewards import COMPONENTS_KEY, RewardComponents

LANE_LEFT, IDLE, LANE_RIGHT, FASTER, SLOWER = range(5)
EMPTY_ROAD = {"vehicles_count": 0, "initial_lane_id": 2}
JAM = {"lanes_count": 1, "vehicles_count": 3, "vehicles_density": 3}
TABLE_1 = Driver(lane_change=5, speed=5, right_lane=5, crash=0)


def drive(env, actions, seed=0):
    """The components of each step, up to the end of the episode."""
    env.reset(seed=seed)
    steps = []
    for action in actions:
        _, reward, terminated, truncated, info = env.step(action)
        steps.append(info[COMPONENTS_KEY])
        assert tuple(steps[-1]) == env.get_wrapper_attr("reward_component_names")
        assert sum(steps[-1].values()) == pytest.approx(reward)
        if terminated or truncated:
            break
    return steps


@pytest.mark.parametrize(
    ("name", "lane_change", "speed", "right_lane"),
    [
        ("Good Citizen", 3, 1, 8),
        ("fast-and-furious", 5, 8, 1),
        ("dazed_and_confused", 8, 1, 5),
        ("basic", 0, 0, 15),
    ],
)
def test_table_2(name, lane_change, speed, right_lane):
    straight, turn = drive(make_paper_env(name, config=EMPTY_ROAD), [IDLE, LANE_RIGHT])
    # 25 m/s is halfway up the speed range, and lane 2 is two thirds of the way to the right.
    expected = {"lane_change": 0, "speed": speed / 2, "right_lane": right_lane * 2 / 3, "crash": 0}
    assert straight == pytest.approx(expected)
    assert (turn["lane_change"], turn["right_lane"]) == (lane_change, right_lane)
    assert drive(make_paper_env(name, config=JAM), [FASTER] * 80)[-1]["crash"] == -3


@pytest.mark.parametrize("stock", [False, True])
def test_only_real_lane_changes_are_paid(stock):
    env = make_paper_env({"lane_change": 1}, config=EMPTY_ROAD, stock=stock)
    for _ in range(2):  # the second episode starts in another lane than the first ended in
        steps = drive(env, [IDLE, LANE_RIGHT, LANE_RIGHT, FASTER, *[LANE_LEFT] * 4])
        assert [step["lane_change"] for step in steps] == [0, 1, 0, 0, 1, 1, 1, 0]


def test_stock_and_fast_roads_pay_the_same():
    config = {"vehicles_count": 6, "lanes_count": 2, "vehicles_density": 2}
    actions = [LANE_LEFT, FASTER, LANE_RIGHT, FASTER] * 10
    fast, stock = (
        drive(make_paper_env("Fast and Furious", normalize=True, config=config, stock=stock), actions)
        for stock in (False, True)
    )
    assert fast[-1]["crash"] < 0
    assert fast == [pytest.approx(step) for step in stock]


def test_table_1_gives_each_head_a_third():
    env = make_paper_env(TABLE_1, normalize=True, config=EMPTY_ROAD | {"reward_speed_range": [10, 20]})
    best = drive(env, [LANE_RIGHT])[0]
    assert best == pytest.approx({"lane_change": 1 / 3, "speed": 1 / 3, "right_lane": 1 / 3, "crash": 0})


def test_a_normalised_crash_stays_a_penalty_and_the_worst_step_is_zero():
    env = make_paper_env("Good Citizen", normalize=True, config=JAM | {"reward_speed_range": [40, 50]})
    worst = drive(env, [FASTER] * 80)[-1]
    assert worst == pytest.approx(
        {"lane_change": 0, "speed": 0, "right_lane": 0, "crash": -0.2, "survival": 0.2}
    )


@settings(max_examples=25)
@given(weights=st.lists(st.integers(-9, 9), min_size=4, max_size=4).filter(any), seed=st.integers(0, 1000))
def test_any_weights_normalise_into_the_unit_range(weights, seed):
    driver = dict(zip(("lane_change", "speed", "right_lane", "crash"), weights, strict=True))
    actions = np.random.default_rng(seed).integers(5, size=30)
    raw, scaled = (
        np.array([sum(step.values()) for step in drive(make_paper_env(driver, normalize=on), actions, seed)])
        for on in (False, True)
    )
    worst, best = np.minimum(weights, 0).sum(), np.maximum(weights, 0).sum()
    assert scaled == pytest.approx((raw - worst) / (best - worst))
    assert np.all((scaled > -1e-12) & (scaled < 1 + 1e-12))


@pytest.mark.parametrize(("steps", "frequency"), [(40, 1), (80, 1), (80, 15), (40, 10)])
def test_a_full_episode_has_the_steps_asked_for(steps, frequency):
    env = make_paper_env("Basic", steps=steps, config=EMPTY_ROAD | {"policy_frequency": frequency})
    assert len(drive(env, [IDLE] * 200)) == steps


def test_reward_components_keeps_the_drivers_components():
    env = make_paper_env("Good Citizen")
    assert drive(RewardComponents(env), [LANE_LEFT, IDLE]) == drive(env, [LANE_LEFT, IDLE])
    assert (len(env.unwrapped.vehicles), env.unwrapped.config["lanes_count"]) == (31, 4)


def test_the_spec_rebuilds_the_wrapper():
    env = make_paper_env(DRIVERS["Basic"], normalize=True)
    assert drive(gym.make(env.spec), [LANE_LEFT]) == drive(env, [LANE_LEFT])


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ("Reckless", "Good Citizen"),
        ({"sped": 1}, "right_lane"),
        ({"speed": float("nan")}, "finite"),
        ({"crash": 0}, "all zero"),
    ],
)
def test_bad_drivers_are_refused(driver, message):
    with pytest.raises(ValueError, match=message):
        make_paper_env(driver, normalize=True)


def test_other_roads_are_refused():
    with pytest.raises(ValueError, match="highway-v0"):
        DriverReward(gym.make("highway_env:merge-v1"), "Basic")
