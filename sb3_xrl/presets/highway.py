"""highway-env and the fast road."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from sb3_xrl.presets.highway_rewards import components
from sb3_xrl.presets.preset import Preset
from sb3_xrl.utils.attributes import attribute, has_attribute


def _matches(env: Any) -> bool:
    config = attribute(env, "config") if has_attribute(env, "get_available_actions") else None
    return isinstance(config, dict) and "policy_frequency" in config


def _action_names(env: Any) -> list[str] | None:
    kind: Any = getattr(env, "action_type", None)
    if type(kind).__name__ == "ContinuousAction":
        return ["acceleration"] * bool(kind.longitudinal) + ["steering"] * bool(kind.lateral)
    actions = getattr(kind, "actions", None)
    return [actions[index] for index in sorted(actions)] if isinstance(actions, dict) else None


def _vehicles(env: Any) -> dict[str, range] | None:
    if env.config["observation"]["type"] != "Kinematics":
        return None
    count, width = env.observation_space.shape
    return {f"vehicle {row}" if row else "ego": range(row * width, (row + 1) * width) for row in range(count)}


def _feature_names(env: Any) -> list[str] | None:
    features = env.config["observation"].get("features") or ("presence", "x", "y", "vx", "vy")
    return [f"{vehicle} {feature}" for vehicle in _vehicles(env) or () for feature in features] or None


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


def _has_not_parked(step: Any) -> bool:
    return not step.info.get("parked")


def _failure(env: Any) -> Callable[[Any], bool] | None:
    if has_attribute(env, "vehicle_parked"):
        return _has_not_parked
    # lane-keeping-v0 has no other vehicles, and never ends early.
    return None if has_attribute(env, "lpv") else _has_crashed


def _skip_frames(env: Any) -> None:
    if getattr(env, "enable_auto_render", False):
        env.enable_auto_render = False


PRESETS = {
    "highway_env": Preset(
        matches=_matches,
        registers_ids=True,
        components=components,
        batches=lambda env: getattr(env.unwrapped, "batches_of", lambda _: None)(env),
        failure=_failure,
        action_names=_action_names,
        feature_names=_feature_names,
        feature_groups=_vehicles,
        mask_reader=_mask_reader,
        step_rate=lambda venv: attribute(venv, "config")["policy_frequency"],  # render_fps is twice that
        render=_render,
        frame_hooks=_frame_hooks,
        skip_frames=_skip_frames,
        stop_drawing=lambda env: _skip_frames(env.unwrapped),
    )
}
