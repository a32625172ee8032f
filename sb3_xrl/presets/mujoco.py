"""MuJoCo, under Gymnasium's tasks and any other ``MujocoEnv``."""

from __future__ import annotations

import copy
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from sb3_xrl.presets import mujoco_tasks
from sb3_xrl.presets.preset import Native, Preset, has_terminated
from sb3_xrl.utils.attributes import attribute, has_attribute


def _load_data(data: Any, saved: Any) -> None:
    import mujoco

    # mj_setState would leave out what the next step's reward is computed from, such as contact forces.
    mujoco.mj_copyData(data, data.model, saved)


def _save_model(model: Any) -> dict[str, Any]:
    """What an episode may write into, as domain randomisation does. Meshes and textures are too large to count."""
    parts = {"": model, "opt.": model.opt}
    options = {name: getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")}
    return {f"opt.{name}": each for name, each in options.items() if isinstance(each, int | float)} | {
        prefix + name: value.copy()
        for prefix, part in parts.items()
        for name in dir(part)
        if not name.startswith(("_", "mesh", "tex", "bvh"))
        and isinstance(value := getattr(part, name), np.ndarray)
        and value.flags.writeable
    }


def _load_model(model: Any, saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        holder, name = model.opt if name.startswith("opt.") else model, name.removeprefix("opt.")
        if isinstance(value, np.ndarray):
            getattr(holder, name)[...] = value
        else:
            setattr(holder, name, value)


def _has_default_camera(env: Any) -> bool:
    """Whether it draws with the free camera, and neither the arguments nor a configuration ask for that."""
    modules = (sys.modules.get(cls.__module__) for cls in type(env).__mro__)
    defaults = [repr(getattr(module, "DEFAULT_CAMERA_CONFIG", None)) for module in modules]
    return (
        getattr(env.mujoco_renderer, "camera_id", None) == -1
        and all(getattr(env, name, None) is None for name in ("camera_id", "camera_name"))
        and repr(env.mujoco_renderer.default_cam_config) in defaults
    )


def _focus(env: Any) -> None:
    """Gymnasium draws in whichever OpenGL context was made last, and so gives black frames once that is gone."""
    if (viewer := env.mujoco_renderer.viewer) is not None:
        viewer.make_context_current()


def _release(env: Any) -> None:
    """Left to the garbage collector, its textures would be deleted from another environment's context."""
    renderer = env.mujoco_renderer
    for viewer in renderer._viewers.values():
        viewer.make_context_current()
        viewer.con.free()
        viewer.free()
    renderer.viewer, renderer._viewers = None, {}


def _render(env: Any) -> Any:
    """Gymnasium 1.4's default camera stands still, and a walker leaves the picture within seconds."""
    _focus(world := env.unwrapped)
    if not _has_default_camera(world):
        return env.render()
    with suppress(KeyError):
        world.mujoco_renderer.camera_id = world.model.camera("track").id
    try:
        return env.render()
    finally:
        world.mujoco_renderer.camera_id = -1


def _failure(env: Any) -> Any:
    """Gymnasium's tasks terminate only when a body has fallen. Another's may do so on success."""
    is_pendulum = "gymnasium.envs.mujoco.inverted" in str(getattr(attribute(env, "spec"), "entry_point", ""))
    return has_terminated if is_pendulum or attribute(env, "_terminate_when_unhealthy") else None


PRESETS = {
    "gymnasium.envs.mujoco": Preset(
        matches=lambda env: has_attribute(env, "mujoco_renderer"),
        components=mujoco_tasks.components,
        action_names=mujoco_tasks.action_names,
        feature_names=mujoco_tasks.feature_names,
        failure=_failure,
        render=_render,
        focus=_focus,
        release=_release,
    )
}
NATIVES = {
    "mujoco._structs.MjData": Native(copy.copy, _load_data),
    "mujoco._structs.MjModel": Native(_save_model, _load_model, is_setting=True),
    # Its OpenGL contexts stay with it; a copy opens its own when it first draws.
    "gymnasium.envs.mujoco.mujoco_rendering.MujocoRenderer": Native(
        lambda renderer: None,
        lambda renderer, saved: None,
        is_setting=True,
        blank={"viewer": None, "_viewers": {}},
    ),
}
