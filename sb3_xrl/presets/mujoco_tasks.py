"""The rewards of Gymnasium's MuJoCo v5 tasks, and the names of their actions and observations."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from sb3_xrl.presets.preset import RewardSplit, steps_as

_RUNNING = {"forward": "reward_forward", "control": "reward_ctrl"}
_UPRIGHT = _RUNNING | {"survival": "reward_survive"}
_REACHING = {"distance": "reward_dist", "control": "reward_ctrl"}
# By task, each component's key of info. The values there are weighted and signed. None is a constant 1.
_TERMS: dict[str, Mapping[str, str | None]] = {
    "ant": _UPRIGHT | {"contact": "reward_contact"},
    "half_cheetah": _RUNNING,
    "hopper": _UPRIGHT,
    "humanoid": _UPRIGHT | {"contact": "reward_contact"},
    "humanoidstandup": {
        "height": "reward_linup",
        "control": "reward_quadctrl",
        "impact": "reward_impact",
        "constant": None,
    },
    "inverted_double_pendulum": {
        "survival": "reward_survive",
        "distance": "distance_penalty",
        "speed": "velocity_penalty",
    },
    "inverted_pendulum": {"survival": "reward_survive"},
    "pusher": _REACHING | {"reach": "reward_near"},
    "reacher": _REACHING,
    "swimmer": _RUNNING,
    "walker2d": _UPRIGHT,
}
_FREE_JOINT = 0
_FREE_POSITION, _FREE_VELOCITY = (
    ("x", "y", "z", "qw", "qx", "qy", "qz"),
    ("x", "y", "z", "roll", "pitch", "yaw"),
)
_OWN_FEATURES = {
    "reacher": "cos(joint0), cos(joint1), sin(joint0), sin(joint1), target x, target y, joint0 velocity, "
    "joint1 velocity, x from target, y from target",
    "inverted_double_pendulum": "slider, sin(hinge), sin(hinge2), cos(hinge), cos(hinge2), slider velocity, "
    "hinge velocity, hinge2 velocity, constraint force",
}


def _task_of(env: Any) -> str | None:
    package, _, module = steps_as(env).rpartition(".")
    return (
        module.removesuffix("_v5") if package == "gymnasium.envs.mujoco" and module.endswith("_v5") else None
    )


def _split(terms: Mapping[str, str | None], step: Any) -> dict[str, float]:
    return {name: 1.0 if key is None else float(step.info.get(key, 0.0)) for name, key in terms.items()}


def components(env: Any) -> RewardSplit | None:
    terms = _TERMS.get(_task_of(env) or "")
    return None if terms is None else RewardSplit(tuple(terms), partial(_split, terms))


def action_names(env: Any) -> list[str] | None:
    """Each motor's name, or else that of the joint which it turns."""
    if _task_of(env) is None:
        return None
    motors = [env.model.actuator(index) for index in range(env.model.nu)]
    return [motor.name or env.model.joint(motor.trnid[0]).name for motor in motors]


def feature_names(env: Any) -> list[str] | None:
    if (task := _task_of(env)) is None or type(env)._get_obs.__module__ != steps_as(env):
        return None
    if task in _OWN_FEATURES:
        return _OWN_FEATURES[task].split(", ")
    positions, velocities = [], []
    for joint in map(env.model.joint, range(env.model.njnt)):
        is_free = joint.type[0] == _FREE_JOINT
        positions += [f"{joint.name} {axis}" for axis in _FREE_POSITION] if is_free else [joint.name]
        moving = [f"{joint.name} {axis}" for axis in _FREE_VELOCITY] if is_free else [joint.name]
        velocities += [f"{name} velocity" for name in moving]
    if task == "pusher":
        places = [f"{body} {axis}" for body in ("fingertip", "object", "goal") for axis in "xyz"]
        return [*positions[:7], *velocities[:7], *places]
    sizes = dict(env.observation_structure)
    skipped = sizes.pop("skipped_qpos", 0)
    further = [
        f"{key}[{index}]" for key in sizes if key not in ("qpos", "qvel") for index in range(sizes[key])
    ]
    return [*positions[skipped:], *velocities, *further]
