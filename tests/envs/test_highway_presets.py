"""RewardComponents on highway-env's tasks, against values worked out from their default weights."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from highway_env.envs.highway_env import HighwayEnv
from highway_env.vehicle.behavior import IDMVehicle

import sb3_xrl.envs  # noqa: F401
from sb3_xrl.presets import preset_for
from sb3_xrl.rewards import COMPONENTS_KEY, RewardComponents

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

HIGHWAYS = ["highway-v0", "highway-fast-v0", "sb3_xrl/Highway-v0"]
LAST_OF_THREE_LANES = {"vehicles_count": 0, "lanes_count": 3, "initial_lane_id": 2}
NO_TRAFFIC = {"initial_vehicle_count": 0, "spawn_probability": 0}


@pytest.fixture(autouse=True)
def _restore_traffic_constants(monkeypatch):
    """An intersection changes these for the whole process. Setting them here has pytest put them back."""
    for name, value in list(vars(IDMVehicle).items()):
        if name.isupper():
            monkeypatch.setattr(IDMVehicle, name, value)


def start(name, **config):
    env = RewardComponents(gym.make(name, config=config))
    env.reset(seed=0)
    return env


def parts(env, action=1):
    _, reward, _, _, info = env.step(action)
    assert sum(info[COMPONENTS_KEY].values()) == pytest.approx(reward, abs=1e-12)
    return info[COMPONENTS_KEY]


@pytest.mark.parametrize("name", HIGHWAYS)
def test_highway_follows_its_config(name):
    env = start(name, **LAST_OF_THREE_LANES)
    # The weights span -1 to 0.5, and 25 m/s is halfway up the speed range.
    expected = {"speed": 0.2 / 1.5, "right_lane": 0.1 / 1.5, "crash": 0, "survival": 1 / 1.5}
    assert parts(env) == pytest.approx(expected)
    env = copy.deepcopy(env)
    env.reset(options={"config": {"normalize_reward": False, "high_speed_reward": 3}})
    assert parts(env) == pytest.approx({"speed": 1.5, "right_lane": 0.1, "crash": 0, "survival": 0})
    env.unwrapped.config.update(normalize_reward=True, collision_reward=-6.9)
    assert parts(env) == pytest.approx({"speed": 0.15, "right_lane": 0.01, "crash": 0, "survival": 0.69})


@pytest.mark.parametrize("name", HIGHWAYS)
def test_a_highway_crash_is_a_penalty(name):
    env = start(name, lanes_count=1, vehicles_count=2, vehicles_density=4)
    crashes = [parts(env, 3)["crash"] for _ in range(5)]
    assert crashes[-1] == pytest.approx(-1 / 1.5)


def test_off_the_highway_nothing_is_paid():
    env = start("highway-v0", vehicles_count=0, on_road_reward=0.3, action={"type": "ContinuousAction"})
    straight = np.zeros(2, np.float32)
    assert parts(env, straight)["survival"] == pytest.approx(1.3 / 1.5)
    env.unwrapped.vehicle.position[1] = 100
    assert not any(parts(env, straight).values())


def test_merge():
    env = start("merge-v1")
    road = env.unwrapped.road
    # One vehicle, stopped on the ramp, is as slow as merging traffic can be.
    stopped = IDMVehicle.make_on_lane(road, ("b", "c", 2), 10, speed=0)
    stopped.target_speed, stopped.crashed = 30, True
    road.vehicles = [env.unwrapped.vehicle, stopped]
    # The weights span -1.5 to 0.3. The driver starts at 30 m/s in the right lane, so LANE_RIGHT does nothing.
    expected = {"speed": 0.2, "right_lane": 0.1, "lane_change_request": -0.05, "slow_merging_traffic": -0.5}
    expected |= {"crash": 0, "survival": 1.5}
    assert parts(env, 2) == pytest.approx({name: value / 1.8 for name, value in expected.items()})


@pytest.mark.parametrize(("normalize", "span", "survival"), [(True, 1.2, 1), (False, 1, 0)])
def test_roundabout(normalize, span, survival):
    env = start("roundabout-v1", normalize_reward=normalize)
    env.unwrapped.vehicle.crashed = True
    expected = {"target_speed": 0.1, "lane_change_request": -0.05, "crash": -1, "survival": survival}
    assert parts(env, 0) == pytest.approx({name: value / span for name, value in expected.items()})


@pytest.mark.parametrize(("normalize", "span", "survival"), [(True, 7, 5), (False, 1, 0)])
def test_at_an_intersection_arrival_replaces_the_rest(normalize, span, survival):
    env = start("intersection-v2", normalize_reward=normalize, arrived_reward=2, **NO_TRAFFIC)
    env.unwrapped.road.vehicles = [env.unwrapped.vehicle]
    before = {"speed": 1 / span, "arrival": 0, "crash": 0, "survival": survival / span}
    assert parts(env) == pytest.approx(before)
    while not (last := parts(env))["arrival"]:
        assert env.unwrapped.time < 13
    assert last == pytest.approx(before | {"speed": 0, "arrival": 2 / span})


def test_an_intersection_crash_off_the_road_keeps_only_the_offset():
    env = start("intersection-v2", normalize_reward=True, **NO_TRAFFIC)
    env.unwrapped.vehicle.crashed = True
    assert parts(env)["crash"] == pytest.approx(-5 / 6)
    env.unwrapped.vehicle.position += 500
    assert parts(env) == pytest.approx({"speed": 0, "arrival": 0, "crash": 0, "survival": 5 / 6})


@pytest.mark.parametrize(
    "name",
    [name for name in gym.registry if name.startswith(("merge-", "roundabout-", "intersection-v"))],
)
def test_every_registered_version_sums_to_its_reward(name):
    env = start(name, simulation_frequency=5)
    env.action_space.seed(0)
    for _ in range(3):
        assert tuple(parts(env, env.action_space.sample())) == env.reward_component_names


class Wider(HighwayEnv):
    def _create_road(self):
        self.config["lanes_count"] = 6
        super()._create_road()


class Doubled(HighwayEnv):
    def _reward(self, action):
        return 2 * super()._reward(action)


def known_split(env):
    return preset_for(env).components(env.unwrapped)


def test_a_subclass_is_known_unless_it_changes_the_reward():
    assert known_split(Wider({"vehicles_count": 0})).names == ("speed", "right_lane", "crash", "survival")
    assert known_split(Doubled({"vehicles_count": 0})) is None


@pytest.mark.parametrize("name", ["intersection-multi-agent-v0", "Taxi-v4", "Hopper-v4"])
def test_other_rewards_are_not_claimed(name):
    assert known_split(gym.make(name)) is None
