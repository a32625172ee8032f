"""``highway-v0``'s configuration: its defaults, and a refusal of whatever the fast road does not do."""

import difflib
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from sb3_xrl.envs.highway.kernels import FEATURES

USE_STOCK = 'Use stock highway-v0 for that: gym.make("highway_env:highway-v0", config=...).'

OBSERVATION_DEFAULTS: dict[str, Any] = {
    "type": "Kinematics",
    "features": None,
    "vehicles_count": 5,
    "features_range": None,
    "absolute": False,
    "order": "sorted",
    "normalize": True,
    "clip": True,
    "see_behind": False,
    # This road has no destinations and no obstacles, so either value of these two gives the same.
    "observe_intentions": False,
    "include_obstacles": True,
}
ACTION_DEFAULTS: dict[str, Any] = {
    "type": "DiscreteMetaAction",
    "longitudinal": True,
    "lateral": True,
    "target_speeds": None,
}
_ONLY_AT_DEFAULT = ("other_vehicles_type", "controlled_vehicles", "manual_control", "show_trajectories")


def default_config() -> dict[str, Any]:
    """The defaults of ``highway-v0``."""
    return {
        "observation": {"type": "Kinematics"},
        "action": {"type": "DiscreteMetaAction"},
        "simulation_frequency": 15,
        "policy_frequency": 1,
        "duration": 40,
        "offroad_terminal": False,
        "lanes_count": 4,
        "vehicles_count": 50,
        "vehicles_density": 1,
        "ego_spacing": 2,
        "initial_lane_id": None,
        "controlled_vehicles": 1,
        "other_vehicles_type": "highway_env.vehicle.behavior.IDMVehicle",
        "neighbour_vehicles_connected_lanes": False,  # the road is one segment, so either value is the same
        "collision_reward": -1,
        "right_lane_reward": 0.1,
        "high_speed_reward": 0.4,
        "lane_change_reward": 0,
        "reward_speed_range": [20, 30],
        "normalize_reward": True,
        "screen_width": 600,
        "screen_height": 150,
        "centering_position": [0.3, 0.5],
        "scaling": 5.5,
        "render_agent": True,  # there is no agent panel, so either value is the same
        "offscreen_rendering": None,
        "real_time_rendering": False,
        "show_trajectories": False,
        "manual_control": False,
    }


def plain_copy(value: Any) -> Any:
    """A deep copy with lists in place of arrays, which ``==`` can compare."""
    if isinstance(value, Mapping):
        return {key: plain_copy(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [plain_copy(item) for item in value] if isinstance(value, list | tuple) else value


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and len(value) >= 2 and all(map(_is_number, value))


def _is_range(value: Any) -> bool:
    return _are_numbers(value) and len(value) == 2 and value[0] != value[1]


def _require(section: Mapping[str, Any], keys: str, is_valid: Callable[[Any], bool], expected: str) -> None:
    for key in keys.split():
        if not is_valid(section[key]):
            raise ValueError(f"The setting {key!r} must be {expected}, not {section[key]!r}.")


def _refuse_unknown(given: Collection[str], known: Collection[str], kind: str) -> None:
    for key in given:
        if key not in known:
            hint = "".join(
                f" Did you mean {near!r}?" for near in difflib.get_close_matches(str(key), known, 1)
            )
            raise ValueError(f"The fast road does not implement the {kind} {key!r}.{hint} {USE_STOCK}")


def _with_defaults(config: Mapping[str, Any], name: str, defaults: dict[str, Any]) -> dict[str, Any]:
    _require(
        config, name, lambda section: isinstance(section, dict) and "type" in section, "a dict with a 'type'"
    )
    _refuse_unknown([config[name]["type"]], [defaults["type"]], f"{name} type")
    _refuse_unknown(config[name], defaults, f"{name} setting")
    return defaults | config[name]


def _check_observation(config: Mapping[str, Any]) -> None:
    observation = _with_defaults(config, "observation", OBSERVATION_DEFAULTS)
    _require(observation, "vehicles_count", _is_count, "at least 1 in an observation")
    _require(observation, "features", lambda names: isinstance(names, list | None), "a list of names")
    _require(observation, "features_range", lambda ranges: isinstance(ranges, dict | None), "a dict")
    ranges = observation["features_range"] or {}
    _refuse_unknown([*(observation["features"] or ()), *ranges], FEATURES, "feature")
    _refuse_unknown([observation["order"]], ("sorted", "shuffled"), "observation order")
    _require(ranges, " ".join(ranges), _is_range, "two different numbers in 'features_range'")


def _check_action(config: Mapping[str, Any]) -> None:
    action = _with_defaults(config, "action", ACTION_DEFAULTS)
    _require(action, "lateral", lambda on: on or action["longitudinal"], "on when 'longitudinal' is off")
    _require(
        action,
        "target_speeds",
        lambda speeds: speeds is None or (_are_numbers(speeds) and speeds[0] != speeds[-1]),
        "at least two different speeds",
    )


def _check(config: Mapping[str, Any]) -> None:
    defaults = default_config()
    _refuse_unknown(config, defaults, "setting")
    if missing := sorted(defaults.keys() - config.keys()):
        raise ValueError(f"The configuration lacks {missing}. Update it with configure(); do not replace it.")
    for key in _ONLY_AT_DEFAULT:
        if config[key] != defaults[key]:
            raise ValueError(f"The fast road does not implement {key}={config[key]!r}. {USE_STOCK}")
    if config["lane_change_reward"] != 0:
        raise ValueError(
            "The fast road does not implement 'lane_change_reward', which stock highway-v0 accepts but never "
            "pays. Leave it out, or pay for lane changes with sb3_xrl.envs.highway.DriverReward."
        )
    _check_observation(config)
    _check_action(config)

    _require(config, "lanes_count screen_width screen_height", _is_count, "a whole number, at least 1")
    _require(config, "vehicles_count", lambda count: _is_count(count, 0), "a whole number, at least 0")
    positive = "simulation_frequency policy_frequency vehicles_density ego_spacing scaling"
    _require(config, positive, _is_positive, "a positive number")
    _require(config, "duration", lambda time: time == math.inf or _is_positive(time), "a positive number")
    _require(config, "collision_reward right_lane_reward high_speed_reward", _is_number, "a number")
    _require(config, "reward_speed_range", _is_range, "two different speeds")
    _require(config, "centering_position", _are_numbers, "two numbers")
    lanes, frequency = config["lanes_count"], config["simulation_frequency"]
    _require(
        config,
        "initial_lane_id",
        lambda lane: lane is None or (_is_count(lane, 0) and lane < lanes),
        f"None or a lane from 0 to {lanes - 1}",
    )
    _require(
        config, "policy_frequency", lambda rate: rate <= frequency, f"at most the simulation's {frequency}"
    )
    if config["normalize_reward"]:
        best = config["high_speed_reward"] + config["right_lane_reward"]
        _require(
            config,
            "collision_reward",
            lambda worst: worst != best,
            "other than the best reward, to normalise",
        )


def updated_config(config: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A checked copy. Raises ``ValueError`` for a setting that is invalid or not implemented.

    :param config: a whole configuration
    :param changes: settings to replace. As in highway-env, a nested dict is replaced whole.
    """
    if not isinstance(changes, Mapping | None):
        raise TypeError(f"config must be a dict of highway-v0's settings, not {changes!r}.")
    updated = plain_copy({**config, **(changes or {})})
    _check(updated)
    return updated
