"""highway-env and the fast road. Rewards are known for highway, merge, roundabout and intersection.

These environments report raw features in ``info["rewards"]``: a collision is +1, and being on the road is a
multiplier. The functions here weight and normalise them as each environment does, so the parts sum to the
reward. Normalising adds a constant to every step, which only an agent that is still driving collects: it
is the ``survival`` component, and it is zero while ``normalize_reward`` is off.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.presets.preset import Preset, RewardSplit
from sb3_xrl.utils.attributes import attribute, has_attribute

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


def _split(components: Callable[[Features, Config], dict[str, float]], step: Any) -> dict[str, float]:
    # The configuration is read at each step, as the environment reads it.
    parts = components(step.info["rewards"], step.env.unwrapped.config)
    return {name: float(value) for name, value in parts.items()}


HIGHWAY_COMPONENT_NAMES = ("speed", "right_lane", "crash", "survival")

_HIGHWAY = RewardSplit(HIGHWAY_COMPONENT_NAMES, partial(_split, highway_components))
_INTERSECTION = RewardSplit(
    ("speed", "arrival", "crash", "survival"), partial(_split, _intersection_components)
)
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
}
_REWARD_METHODS = frozenset({"_reward", "_rewards", "_agent_reward", "_agent_rewards"})


def _components(env: Any) -> RewardSplit | None:
    for cls in type(env).__mro__:
        if reward := _REWARDS.get(f"{cls.__module__}.{cls.__qualname__}"):
            # With several drivers, intersection averages their features, which hides who has arrived.
            return None if reward is _INTERSECTION and env.config["controlled_vehicles"] != 1 else reward
        # A subclass with a reward of its own, such as exit-v0, is not what its parent's formula describes.
        if not _REWARD_METHODS.isdisjoint(vars(cls)):
            return None
    return None


def is_highway(env: gym.Env) -> bool:
    """Whether ``env`` is the straight highway, stock or fast, with its reward features unchanged."""
    return _components(env.unwrapped) is _HIGHWAY


def _matches(env: Any) -> bool:
    config = attribute(env, "config") if has_attribute(env, "get_available_actions") else None
    return isinstance(config, dict) and "policy_frequency" in config


def _action_names(env: Any) -> list[str] | None:
    actions = getattr(getattr(env, "action_type", None), "actions", None)
    return [actions[index] for index in sorted(actions)] if isinstance(actions, dict) else None


def _mask_reader(venv: Any) -> Callable[[], np.ndarray] | None:
    def read() -> np.ndarray:
        available = np.zeros((venv.num_envs, venv.action_space.n), dtype=bool)
        for row, actions in zip(available, venv.env_method("get_available_actions"), strict=True):
            row[actions] = True
        return available

    return read if attribute(venv, "config").get("action", {}).get("type") == "DiscreteMetaAction" else None


def _render(env: Any) -> Any:
    frame, viewer = env.render(), getattr(env.unwrapped, "viewer", None)
    if viewer is not None and not viewer.enabled:
        viewer.enabled = True  # highway-env switches it off under SDL_VIDEODRIVER=dummy, where it works
        frame = env.render()
    return frame


def _frame_hooks(env: Any, capture: Callable[[], None]) -> dict[str, Any]:
    users_recorder = env._record_video_wrapper

    def capture_for_both() -> None:
        capture()
        if users_recorder is not None:
            users_recorder._capture_frame()

    return {
        "_record_video_wrapper": SimpleNamespace(_capture_frame=capture_for_both),
        "enable_auto_render": True,
    }


def _has_crashed(step: Any) -> bool:
    return bool(step.info.get("crashed"))


def _skip_frames(env: Any) -> None:
    if getattr(env, "enable_auto_render", False):
        env.enable_auto_render = False


PRESETS = {
    "highway_env": Preset(
        matches=_matches,
        registers_ids=True,
        components=_components,
        batches=lambda env: getattr(env.unwrapped, "batches_of", lambda _: None)(env),
        failure=lambda env: _has_crashed,
        action_names=_action_names,
        mask_reader=_mask_reader,
        step_rate=lambda venv: attribute(venv, "config")["policy_frequency"],  # render_fps is twice that
        render=_render,
        frame_hooks=_frame_hooks,
        skip_frames=_skip_frames,
        stop_drawing=lambda env: _skip_frames(env.unwrapped),
    )
}
