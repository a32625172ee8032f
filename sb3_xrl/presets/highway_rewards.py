"""The rewards of highway-env's scenarios with one driver, and of the fast road.

Most report raw features in ``info["rewards"]``: a collision is +1, and being on the road is a
multiplier. The functions here weight and normalise them as each environment does, so the parts sum to the
reward. Normalising adds a constant to every step, which only an agent that is still driving collects: it
is the ``survival`` component, and it is zero while ``normalize_reward`` is off.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.presets.preset import RewardSplit

Features = Mapping[str, float]
Config = Mapping[str, Any]


def _scale_and_offset(worst: float, best: float, normalize: bool) -> tuple[float, float]:
    """The linear map that takes ``[worst, best]`` to ``[0, 1]``, or the identity."""
    return (1.0 / (best - worst), -worst / (best - worst)) if normalize else (1.0, 0.0)


def highway_components(features: Features, config: Config) -> dict[str, float]:
    """Split the reward of ``highway-v0``. Off the road, every part is zero. Features may be arrays.

    :param features: the step's ``info["rewards"]``
    :param config: the environment's configuration
    """
    speed, right_lane = config["high_speed_reward"], config["right_lane_reward"]
    crash = config["collision_reward"]
    scale, offset = _scale_and_offset(crash, speed + right_lane, config["normalize_reward"])
    on_road = features["on_road_reward"]
    scale = scale * on_road
    return {
        "speed": scale * speed * features["high_speed_reward"],
        "right_lane": scale * right_lane * features["right_lane_reward"],
        "crash": scale * crash * features["collision_reward"],
        "survival": on_road * offset + scale * config.get("on_road_reward", 0),
    }


def _merge_components(features: Features, config: Config) -> dict[str, float]:
    speed, right_lane = config["high_speed_reward"], config["right_lane_reward"]
    crash, blocking = config["collision_reward"], config["merging_speed_reward"]
    scale, offset = _scale_and_offset(crash + blocking, speed + right_lane, normalize=True)
    return {
        "speed": scale * speed * features["high_speed_reward"],
        "right_lane": scale * right_lane * features["right_lane_reward"],
        # Charged for the action, whether or not there is a lane to move to.
        "lane_change_request": scale * config["lane_change_reward"] * features["lane_change_reward"],
        "slow_merging_traffic": scale * blocking * features["merging_speed_reward"],
        "crash": scale * crash * features["collision_reward"],
        "survival": offset,
    }


def _roundabout_components(features: Features, config: Config) -> dict[str, float]:
    speed, crash = config["high_speed_reward"], config["collision_reward"]
    scale, offset = _scale_and_offset(crash, speed, config["normalize_reward"])
    on_road = features["on_road_reward"]
    scale *= on_road
    return {
        # Paid for the speed that the driver has selected, not the speed it has reached.
        "target_speed": scale * speed * features["high_speed_reward"],
        "lane_change_request": scale * config["lane_change_reward"] * features["lane_change_reward"],
        "crash": scale * crash * features["collision_reward"],
        "survival": on_road * offset + scale * config.get("on_road_reward", 0),
    }


def _intersection_components(features: Features, config: Config) -> dict[str, float]:
    crash, arrival = config["collision_reward"], config["arrived_reward"]
    scale, offset = _scale_and_offset(crash, arrival, config["normalize_reward"])
    # Unlike the others, this environment normalises last, so the offset is paid off the road too.
    scale *= features["on_road_reward"]
    # Arriving replaces the rest of the reward.
    underway = scale * (1.0 - features["arrived_reward"])
    return {
        "speed": underway * config["high_speed_reward"] * features["high_speed_reward"],
        "arrival": scale * arrival * features["arrived_reward"],
        "crash": underway * crash * features["collision_reward"],
        "survival": offset + underway * config.get("on_road_reward", 0),
    }


def _two_way_components(features: Features, config: Config) -> dict[str, float]:
    # Its configuration has a collision_reward, which is never paid.
    return {
        "target_speed": config["high_speed_reward"] * features["high_speed_reward"],
        "left_lane": config["left_lane_reward"] * features["left_lane_reward"],
    }


def _u_turn_components(features: Features, config: Config) -> dict[str, float]:
    speed, left_lane, crash = (config[f"{name}_reward"] for name in ("high_speed", "left_lane", "collision"))
    scale, offset = _scale_and_offset(crash, speed + left_lane, config["normalize_reward"])
    on_road = features["on_road_reward"]
    scale *= on_road
    return {
        "speed": scale * speed * features["high_speed_reward"],
        "left_lane": scale * left_lane * features["left_lane_reward"],
        "crash": scale * crash * features["collision_reward"],
        "survival": on_road * offset + scale * config.get("on_road_reward", 0),
    }


def _exit_components(features: Features, config: Config) -> dict[str, float]:
    goal, crash = config["goal_reward"], config["collision_reward"]
    scale, offset = _scale_and_offset(crash, goal, config["normalize_reward"])
    parts = {
        "goal": scale * goal * features["goal_reward"],
        "speed": scale * config["high_speed_reward"] * features["high_speed_reward"],
        "right_lane": scale * config["right_lane_reward"] * features["right_lane_reward"],
        "crash": scale * crash * features["collision_reward"],
        "survival": offset,
    }
    total = sum(parts.values())
    return parts | {"clipping": min(max(total, 0), 1) - total if config["normalize_reward"] else 0.0}


def _racetrack_components(features: Features, config: Config) -> dict[str, float]:
    scale, offset = _scale_and_offset(config["collision_reward"], 1, normalize=True)
    on_road = features["on_road_reward"]
    scale *= on_road
    return {
        "lane_centering": scale * config["lane_centering_reward"] * features["lane_centering_reward"],
        "control": scale * config["action_reward"] * features["action_reward"],
        "crash": scale * config["collision_reward"] * features["collision_reward"],
        "survival": on_road * offset + scale * config.get("on_road_reward", 0),
    }


def _lane_keeping(step: Any) -> dict[str, float]:
    env = step.env.unwrapped
    offset = env.lane.local_coordinates(env.vehicle.position)[1] / env.lane.width
    return {"lane_offset": -(float(offset) ** 2), "constant": 1.0}


def _parking(step: Any) -> dict[str, float]:
    env = step.env.unwrapped
    seen = env.observation_type_parking.observe()
    return {
        "distance": float(env.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})),
        "crash": float(env.config["collision_reward"] * env.vehicle.crashed),
    }


def _random_road(step: Any) -> dict[str, float]:
    env = step.env.unwrapped
    config, each_step = env.config, float(env.config["timestep_reward"])
    if env.vehicle.crashed:
        kind = "curb" if env.detect_object_lane_collision(env.vehicle) else "car"
        # A crash is charged for the steps that it saves.
        left = min((config["max_timesteps"] + 1 - env.time) * each_step, 0.0)
        return {"crash": float(config[f"{kind}_collision_reward"]), "time": float(left)}
    if env.compute_parking_score() < config["parking_score_threshold"]:
        return {"parking": float(config["parking_reward"])}
    if not (weight := config["route_following_reward_scalar"]):
        return {"time": each_step}
    observers = getattr(env.observation_type, "observation_types", {"": env.observation_type}).values()
    way = [each.waypoint for each in observers if hasattr(each, "waypoint")][-1] - env.vehicle.position
    return {"time": each_step, "route": float(weight * (way @ env.vehicle.velocity) / np.linalg.norm(way))}


def _split(parts_of: Callable[[Features, Config], dict[str, float]], step: Any) -> dict[str, float]:
    # The configuration is read at each step, as the environment reads it.
    parts = parts_of(step.info["rewards"], step.env.unwrapped.config)
    return {name: float(value) for name, value in parts.items()}


HIGHWAY_COMPONENT_NAMES = ("speed", "right_lane", "crash", "survival")

_HIGHWAY = RewardSplit(HIGHWAY_COMPONENT_NAMES, partial(_split, highway_components))
_INTERSECTION = RewardSplit(
    ("speed", "arrival", "crash", "survival"), partial(_split, _intersection_components)
)
_PARKING = RewardSplit(("distance", "crash"), _parking)
_REWARDS = {
    "sb3_xrl.envs.highway.env.FastHighwayEnv": _HIGHWAY,
    "highway_env.envs.highway_env.HighwayEnv": _HIGHWAY,
    "highway_env.envs.intersection_env.IntersectionEnv": _INTERSECTION,
    "highway_env.envs.merge_env.MergeEnv": RewardSplit(
        ("speed", "right_lane", "lane_change_request", "slow_merging_traffic", "crash", "survival"),
        partial(_split, _merge_components),
    ),
    "highway_env.envs.roundabout_env.RoundaboutEnv": RewardSplit(
        ("target_speed", "lane_change_request", "crash", "survival"), partial(_split, _roundabout_components)
    ),
    "highway_env.envs.two_way_env.TwoWayEnv": RewardSplit(
        ("target_speed", "left_lane"), partial(_split, _two_way_components)
    ),
    "highway_env.envs.u_turn_env.UTurnEnv": RewardSplit(
        ("speed", "left_lane", "crash", "survival"), partial(_split, _u_turn_components)
    ),
    "highway_env.envs.exit_env.ExitEnv": RewardSplit(
        ("goal", "speed", "right_lane", "crash", "survival", "clipping"), partial(_split, _exit_components)
    ),
    "highway_env.envs.racetrack_env.RacetrackEnv": RewardSplit(
        ("lane_centering", "control", "crash", "survival"), partial(_split, _racetrack_components)
    ),
    "highway_env.envs.lane_keeping_env.LaneKeepingEnv": RewardSplit(
        ("lane_offset", "constant"), _lane_keeping
    ),
    "highway_env.envs.parking_env.ParkingEnv": _PARKING,
    "highway_env.envs.random_road_env.RandomRoadEnv": RewardSplit(
        ("route", "time", "parking", "crash"), _random_road
    ),
}
_REWARD_METHODS = frozenset({"_reward", "_rewards", "_agent_reward", "_agent_rewards"})


def components(env: Any) -> RewardSplit | None:
    for cls in type(env).__mro__:
        if reward := _REWARDS.get(f"{cls.__module__}.{cls.__qualname__}"):
            # These two pool the rewards of several drivers.
            is_pooled = reward in (_INTERSECTION, _PARKING) and env.config["controlled_vehicles"] != 1
            return None if is_pooled else reward
        # A subclass with a reward of its own is not what its parent's formula describes.
        if not _REWARD_METHODS.isdisjoint(vars(cls)):
            return None
    return None


def is_highway(env: gym.Env) -> bool:
    """Whether ``env`` is the straight highway, stock or fast, with its reward features unchanged."""
    return components(env.unwrapped) is _HIGHWAY
