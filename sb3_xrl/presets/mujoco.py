"""MuJoCo, under Gymnasium's tasks and any other ``MujocoEnv``."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from sb3_xrl.presets.preset import Native, Preset


def _load_data(data: Any, saved: Any) -> None:
    import mujoco

    # mj_setState would leave out what the next step's reward is computed from, such as contact forces.
    mujoco.mj_copyData(data, data.model, saved)


def _save_model(model: Any) -> dict[str, np.ndarray]:
    """What an episode may write into, as domain randomisation does. Meshes and textures are too large to count."""
    parts = {"": model, "opt.": model.opt}
    return {
        prefix + name: value.copy()
        for prefix, part in parts.items()
        for name in dir(part)
        if not name.startswith(("_", "mesh", "tex", "bvh"))
        and isinstance(value := getattr(part, name), np.ndarray)
        and value.flags.writeable
    }


def _load_model(model: Any, saved: dict[str, np.ndarray]) -> None:
    for name, value in saved.items():
        getattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt."))[...] = value


PRESETS: dict[str, Preset] = {}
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
