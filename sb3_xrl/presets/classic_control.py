"""Gymnasium's classic control tasks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sb3_xrl.presets.preset import (
    Preset,
    RewardSplit,
    has_not_terminated,
    has_terminated,
    inner_action,
    steps_as,
)
from sb3_xrl.utils.attributes import has_attribute

_PACKAGE = "gymnasium.envs.classic_control"


def _cart_pole(step: Any) -> dict[str, float]:
    if step.env.unwrapped._sutton_barto_reward:
        return {"fall": -float(step.terminated)}
    return {"balance": 1.0}


def _pendulum_state(env: Any) -> tuple[float, ...]:
    return tuple(map(float, env.state))


def _pendulum(step: Any) -> dict[str, float]:
    angle, speed = step.obs  # it is the state before the step that is charged for
    return {
        "angle": -(((angle + math.pi) % math.tau - math.pi) ** 2),
        "speed": -0.1 * speed**2,
        "torque": -0.001 * float(step.env.unwrapped.last_u) ** 2,
    }


def _mountain_car(_: Any) -> dict[str, float]:
    return {"time": -1.0}


def _continuous_mountain_car(step: Any) -> dict[str, float]:
    return {"goal": 100.0 * bool(step.terminated), "effort": -0.1 * float(inner_action(step)[0]) ** 2}


def _acrobot(step: Any) -> dict[str, float]:
    return {"time": float(step.terminated) - 1}


def _task(
    module: str,
    marks: str,
    split: Callable[[Any], RewardSplit],
    actions: str,
    features: str,
    failure: Any,
) -> dict[str, Preset]:
    """:param marks: attributes that only this task has together"""
    module = f"{_PACKAGE}.{module}"
    preset = Preset(
        matches=lambda env: all(has_attribute(env, name) for name in marks.split()),
        components=lambda env: split(env) if steps_as(env) == module else None,
        action_names=lambda env: actions.split(", "),
        feature_names=lambda env: features.split(", "),
        failure=lambda env: failure,
    )
    return {module: preset}


PRESETS = {
    **_task(
        "cartpole",
        "polemass_length kinematics_integrator _sutton_barto_reward",
        lambda env: RewardSplit(("fall" if env._sutton_barto_reward else "balance",), _cart_pole),
        "push left, push right",
        "cart position, cart velocity, pole angle, pole angular velocity",
        has_terminated,
    ),
    **_task(
        "pendulum",
        "max_torque max_speed g m l",
        lambda env: RewardSplit(("angle", "speed", "torque"), _pendulum, _pendulum_state),
        "torque",
        "cos(angle), sin(angle), angular velocity",
        None,
    ),
    **_task(
        "continuous_mountain_car",
        "goal_velocity goal_position power",
        lambda env: RewardSplit(("goal", "effort"), _continuous_mountain_car),
        "push",
        "position, velocity",
        has_not_terminated,
    ),
    **_task(
        "mountain_car",
        "goal_velocity goal_position force",
        lambda env: RewardSplit(("time",), _mountain_car),
        "push left, do nothing, push right",
        "position, velocity",
        has_not_terminated,
    ),
    **_task(
        "acrobot",
        "book_or_nips AVAIL_TORQUE",
        lambda env: RewardSplit(("time",), _acrobot),
        "torque -1, no torque, torque +1",
        "cos(angle 1), sin(angle 1), cos(angle 2), sin(angle 2), angular velocity 1, angular velocity 2",
        has_not_terminated,
    ),
}
