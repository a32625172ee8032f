"""Reward components of highway-env's highway, merge, roundabout and intersection, and of the fast road.

These environments report raw features in ``info["rewards"]``: a collision is +1, and being on the road is a
multiplier. The functions here weight and normalise them as each environment does, so the parts sum to the
reward. Normalising adds a constant to every step, which only an agent that is still driving collects: it
is the ``survival`` component, and it is zero while ``normalize_reward`` is off.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from sb3_xrl.rewards.contract import Preset, Step

Features = Mapping[str, float]
Config = Mapping[str, Any]


def _scale_and_offset(worst: float, best: float, normalize: bool) -> tuple[float, float]:
    """The linear map that takes ``[worst, best]`` to ``[0, 1]``, or the identity."""
    return (1.0 / (best - worst), -worst / (best - worst)) if normalize else (1.0, 0.0)


def highway_components(features: Features, config: Config) -> dict[str, float]:
    """Split the reward of ``highway-v0``. Off the road, every part is zero.

    :param features: the step's ``info["rewards"]``
    :param config: the environment's configuration
    """
    speed, right_lane = config["high_speed_reward"], config["right_lane_reward"]
    crash = config["collision_reward"]
    scale, offset = _scale_and_offset(crash, speed + right_lane, config["normalize_reward"])
    on_road = features["on_road_reward"]
    scale *= on_road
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


class _Reward(NamedTuple):
    names: tuple[str, ...]
    components: Callable[[Features, Config], dict[str, float]]


HIGHWAY_COMPONENT_NAMES = ("speed", "right_lane", "crash", "survival")

_HIGHWAY = _Reward(HIGHWAY_COMPONENT_NAMES, highway_components)
_INTERSECTION = _Reward(("speed", "arrival", "crash", "survival"), _intersection_components)
_REWARDS = {
    "sb3_xrl.envs.highway.env.FastHighwayEnv": _HIGHWAY,
    "highway_env.envs.highway_env.HighwayEnv": _HIGHWAY,
    "highway_env.envs.intersection_env.IntersectionEnv": _INTERSECTION,
    "highway_env.envs.merge_env.MergeEnv": _Reward(
        ("speed", "right_lane", "lane_change_request", "slow_merging_traffic", "crash", "survival"),
        _merge_components,
    ),
    "highway_env.envs.roundabout_env.RoundaboutEnv": _Reward(
        ("target_speed", "lane_change_request", "crash", "survival"), _roundabout_components
    ),
}
_REWARD_METHODS = frozenset({"_reward", "_rewards", "_agent_reward", "_agent_rewards"})


def _known_reward(env: gym.Env) -> _Reward | None:
    for cls in type(env.unwrapped).__mro__:
        if reward := _REWARDS.get(f"{cls.__module__}.{cls.__qualname__}"):
            return reward
        # A subclass with a reward of its own, such as exit-v0, is not what its parent's formula describes.
        if not _REWARD_METHODS.isdisjoint(vars(cls)):
            return None
    return None


def is_highway(env: gym.Env) -> bool:
    """Whether ``env`` is the straight highway, stock or fast, with its reward features unchanged.

    :param env: any environment, wrapped or not
    """
    return _known_reward(env) is _HIGHWAY


def _split(components: Callable[[Features, Config], dict[str, float]], step: Step) -> dict[str, float]:
    # The configuration is read at each step, as the environment reads it.
    road: Any = step.env.unwrapped
    return {name: float(value) for name, value in components(step.info["rewards"], road.config).items()}


def highway_preset(env: gym.Env) -> Preset | None:
    """The components of a highway-env task or of the fast road, or ``None`` for any other environment.

    :param env: any environment, wrapped or not
    """
    reward = _known_reward(env)
    road: Any = env.unwrapped
    # With several drivers, intersection averages their features, which hides who has arrived.
    if reward is None or (reward is _INTERSECTION and road.config["controlled_vehicles"] != 1):
        return None
    return Preset(reward.names, partial(_split, reward.components))
