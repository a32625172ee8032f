"""The physics, compiled. Arrays have the rows first, then the bodies: predators, prey, obstacles."""

import math

import numpy as np
from numba import njit

PREDATOR_RADIUS, PREY_RADIUS, OBSTACLE_RADIUS = 0.075, 0.05, 0.2
PREDATOR_ACCELERATION, PREY_ACCELERATION, PREY_TOP_SPEED = 3.0, 4.0, 1.3
CATCH_DISTANCE = PREDATOR_RADIUS + PREY_RADIUS
TIME_STEP, DAMPING, CONTACT_FORCE, CONTACT_MARGIN = 0.1, 0.25, 100.0, 0.001
DISTANCE_WEIGHT, CATCH_REWARD = 0.1, 10.0
STOP, LEFT, RIGHT, DOWN, UP = range(5)
FREE = -1
# Across a wider gap the soft contact force is under 1e-18.
_CONTACT_RANGE = 40 * CONTACT_MARGIN


@njit(cache=True)
def advance(
    positions: np.ndarray,
    velocities: np.ndarray,
    catchers: np.ndarray,
    keys: np.ndarray,
    steps: np.ndarray,
    actions: np.ndarray,
    noise: np.ndarray,
    radii: np.ndarray,
    top_speeds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Step in place. Return the distance and catch rewards, (rows, 2), and where no prey is left.

    :param catchers: (rows, prey): the predator that caught each prey, or FREE
    :param keys: (rows,): with the step count, they decide the prey's moves where ``noise`` has no columns
    """
    n_rows, n_predators = actions.shape
    n_bodies, n_movers = len(radii), len(top_speeds)
    parts, terminated = np.zeros((n_rows, 2)), np.ones(n_rows, dtype=np.bool_)
    forces, in_play = np.empty((n_bodies, 2)), np.ones(n_bodies, dtype=np.bool_)
    for row in range(n_rows):
        position, velocity = positions[row], velocities[row]
        forces[:] = 0.0
        for body in range(n_predators):
            _steer(forces, velocity, body, actions[row, body], PREDATOR_ACCELERATION)
        for prey in range(n_movers - n_predators):
            in_play[n_predators + prey] = catchers[row, prey] == FREE
            chance = noise[row, prey] if noise.shape[1] else _fated(keys[row], steps[row], prey)
            _steer(forces, velocity, n_predators + prey, int(chance * 5), PREY_ACCELERATION)
        for body in range(n_movers):
            for other in range(body + 1, n_bodies):
                if in_play[body] and in_play[other]:
                    _collide(forces, position, body, other, radii[body] + radii[other])
        for body in range(n_movers):
            if in_play[body]:
                _move(position, velocity, forces, body, top_speeds[body])
        for body in range(n_predators, n_movers):
            if in_play[body]:
                predator, distance = _nearest(position, body, n_predators)
                parts[row, 0] -= DISTANCE_WEIGHT * distance
                if distance < CATCH_DISTANCE:
                    parts[row, 1] += CATCH_REWARD
                    catchers[row, body - n_predators] = predator
                else:
                    terminated[row] = False
    return parts, terminated


@njit(cache=True)
def observe(positions: np.ndarray, velocities: np.ndarray, catchers: np.ndarray) -> np.ndarray:
    """Own velocity and position; the offsets of obstacles, other predators and prey; the prey's velocities."""
    n_rows, n_bodies, n_movers, n_prey = (
        len(positions),
        positions.shape[1],
        velocities.shape[1],
        catchers.shape[1],
    )
    n_predators = n_movers - n_prey
    seen = np.zeros((n_rows, n_predators, 1 + n_bodies + n_prey, 2), dtype=np.float32)
    for row in range(n_rows):
        # Once all are caught the episode is over, and its last observation shows them where they are.
        any_free = False
        for prey in range(n_prey):
            any_free |= catchers[row, prey] == FREE
        for own in range(n_predators):
            for axis in range(2):
                here = positions[row, own, axis]
                seen[row, own, 0, axis], seen[row, own, 1, axis] = velocities[row, own, axis], here
                slot = 2
                for body in range(n_movers, n_bodies):
                    seen[row, own, slot, axis] = positions[row, body, axis] - here
                    slot += 1
                for body in range(n_predators):
                    if body != own:
                        seen[row, own, slot, axis] = positions[row, body, axis] - here
                        slot += 1
                for prey in range(n_prey):
                    if catchers[row, prey] == FREE or not any_free:
                        seen[row, own, slot + prey, axis] = positions[row, n_predators + prey, axis] - here
                        seen[row, own, slot + n_prey + prey, axis] = velocities[row, n_predators + prey, axis]
    return seen.reshape(n_rows, n_predators, 2 * seen.shape[2])


@njit
def _fated(key: int, step: int, prey: int) -> float:
    """A number in [0, 1) that depends on the arguments alone, by the SplitMix64 generator."""
    bits = np.uint64(key) + np.uint64((step << 24) + prey + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@njit
def _steer(forces: np.ndarray, velocity: np.ndarray, body: int, action: int, acceleration: float) -> None:
    speed = math.sqrt(velocity[body, 0] ** 2 + velocity[body, 1] ** 2)
    if action != STOP:
        forces[body, (action - 1) // 2] = -acceleration if action % 2 else acceleration
    elif speed > 0:
        # No harder than it takes to stand still: a full push would send a slow body backwards.
        braking = np.minimum(acceleration / speed, (1 - DAMPING) / TIME_STEP)
        forces[body, 0], forces[body, 1] = -braking * velocity[body, 0], -braking * velocity[body, 1]


@njit
def _collide(forces: np.ndarray, position: np.ndarray, body: int, other: int, touching: float) -> None:
    dx, dy = position[body, 0] - position[other, 0], position[body, 1] - position[other, 1]
    if 0 < dx * dx + dy * dy < (touching + _CONTACT_RANGE) ** 2:
        distance = math.sqrt(dx * dx + dy * dy)
        depth = np.logaddexp(0.0, (touching - distance) / CONTACT_MARGIN) * CONTACT_MARGIN
        push = CONTACT_FORCE * depth / distance
        forces[body, 0] += push * dx
        forces[body, 1] += push * dy
        forces[other, 0] -= push * dx
        forces[other, 1] -= push * dy


@njit
def _move(
    position: np.ndarray, velocity: np.ndarray, forces: np.ndarray, body: int, top_speed: float
) -> None:
    for axis in range(2):
        position[body, axis] += velocity[body, axis] * TIME_STEP
        velocity[body, axis] = velocity[body, axis] * (1 - DAMPING) + forces[body, axis] * TIME_STEP
    speed = math.sqrt(velocity[body, 0] ** 2 + velocity[body, 1] ** 2)
    if speed > top_speed or speed < 1e-12:  # the second is what rounding leaves of a full stop
        scale = top_speed / speed if speed > top_speed else 0.0
        velocity[body, 0] *= scale
        velocity[body, 1] *= scale


@njit
def _nearest(position: np.ndarray, body: int, n_predators: int) -> tuple[int, float]:
    nearest, least = 0, math.inf
    for predator in range(n_predators):
        square = (position[predator, 0] - position[body, 0]) ** 2 + (
            position[predator, 1] - position[body, 1]
        ) ** 2
        if square < least:
            nearest, least = predator, square
    return nearest, math.sqrt(least)
