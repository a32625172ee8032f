"""The rewards of LunarLander and BipedalWalker. Both pay for the change of a potential, which no info reports."""

from __future__ import annotations

import math
from typing import Any

from sb3_xrl.presets.preset import RewardSplit, inner_action

# LunarLander's world is 20 by 13.3 metres, at 50 steps a second, and its legs reach 0.6 metres down.
_HALF_WIDTH, _HALF_HEIGHT, _RATE, _LEG = 10.0, 20 / 3, 50, 0.6


def _lander_potentials(env: Any) -> tuple[float, ...]:
    body, (left, right) = env.lander, env.legs
    place, velocity = body.position, body.linearVelocity
    return (
        -100 * math.hypot(place.x / _HALF_WIDTH - 1, (place.y - env.helipad_y - _LEG) / _HALF_HEIGHT),
        -100 / _RATE * math.hypot(velocity.x * _HALF_WIDTH, velocity.y * _HALF_HEIGHT),
        -100 * abs(body.angle),
        10.0 * (left.ground_contact + right.ground_contact),
    )


def _lander(step: Any) -> dict[str, float]:
    env, action = step.env.unwrapped, inner_action(step)
    if step.terminated and (not env.lander.awake or env.game_over or abs(env.lander.position.x - 10) >= 10):
        return {"crash": -100.0} if env.lander.awake else {"landing": 100.0}  # in place of all the rest
    if env.continuous:
        main, side = min(float(action[0]), 1.0), min(abs(float(action[1])), 1.0)
        main, side = (main + 1) / 2 * (main > 0), side * (side > 0.5)
    else:
        action = int(action)
        main, side = action == 2, action in (1, 3)
    before, after = step.obs, step.next_obs
    return {
        "distance": after[0] - before[0],
        "speed": after[1] - before[1],
        "tilt": after[2] - before[2],
        "leg_contact": after[3] - before[3],
        "main_engine": -0.3 * main,
        "side_engines": -0.03 * side,
    }


def _walker_potentials(env: Any) -> tuple[float, ...]:
    return 130 / 30 * env.hull.position.x, -5 * abs(env.hull.angle)


def _walker(step: Any) -> dict[str, float]:
    if step.env.unwrapped.game_over or step.next_obs[0] < 0:
        return {"fall": -100.0}  # in place of all the rest
    return {
        "forward": step.next_obs[0] - step.obs[0],
        "tilt": step.next_obs[1] - step.obs[1],
        "torque": -0.028 * sum(min(abs(float(torque)), 1.0) for torque in inner_action(step)),
    }


LANDER = RewardSplit(
    ("distance", "speed", "tilt", "leg_contact", "main_engine", "side_engines", "crash", "landing"),
    _lander,
    _lander_potentials,
)
WALKER = RewardSplit(("forward", "tilt", "torque", "fall"), _walker, _walker_potentials)
