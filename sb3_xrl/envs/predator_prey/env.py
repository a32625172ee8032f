"""The predator-prey task of Ruggeri et al., on the particle physics of mpe2's ``simple_tag``."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_xrl.envs.predator_prey import kernels
from sb3_xrl.envs.team_batches import Arrays
from sb3_xrl.envs.team_env import TeamEnv, points
from sb3_xrl.utils.checks import number_within, whole_number

_MOST_REDRAWS = 100


class PredatorPreyEnv(TeamEnv):
    """Predators share a reward for closing in on prey that moves at random, and for catching it.

    ``reset(options={"positions": ...})`` starts from given (x, y) pairs: the predators, the prey, the obstacles.

    :param n_predators: the agents, ``predator_0`` onwards
    :param n_prey: a caught prey leaves the world, and the episode ends when none is left
    :param n_obstacles: fixed discs
    :param max_speeds: the predators' top speed, or one for each
    :param deterministic: whether the starting positions fix all the prey's moves, as in the paper; if not, each
        move is drawn when it is made
    :param max_cycles: the time limit, in steps
    :param render_mode: None, "rgb_array" or "human"
    """

    metadata = {"name": "predator_prey_v0", "render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012
    reward_component_names = ("distance", "catch")
    action_names = ("stop", "left", "right", "down", "up")
    noop_action = kernels.STOP

    def __init__(
        self,
        n_predators: int = 3,
        n_prey: int = 1,
        n_obstacles: int = 2,
        max_speeds: float | Sequence[float] = 1.0,
        deterministic: bool = True,
        max_cycles: int = 200,
        render_mode: str | None = None,
    ) -> None:
        self.n_predators = whole_number("n_predators", n_predators, 1)
        self.n_prey = whole_number("n_prey", n_prey, 1)
        self.n_obstacles = whole_number("n_obstacles", n_obstacles, 0)
        speeds: Any = max_speeds if np.ndim(max_speeds) else [max_speeds] * n_predators
        if len(speeds) != n_predators:
            raise ValueError(f"max_speeds must be one number, or {n_predators} of them; got {max_speeds!r}.")
        speeds = [number_within("max_speeds", speed, 0) for speed in speeds]
        self._top_speeds = np.array(speeds + [kernels.PREY_TOP_SPEED] * n_prey)
        kinds = (kernels.PREDATOR_RADIUS, kernels.PREY_RADIUS, kernels.OBSTACLE_RADIUS)
        self.radii = np.repeat(kinds, (n_predators, n_prey, n_obstacles))
        self.draws_per_step = 0 if deterministic else self.n_prey
        self.state_space = spaces.Box(-np.inf, np.inf, (len(self.radii), 4), np.float64)
        observed = spaces.Box(-np.inf, np.inf, (2 * (1 + len(self.radii) + self.n_prey),))
        super().__init__(
            [f"predator_{index}" for index in range(n_predators)], observed, max_cycles, render_mode
        )

    def state(self) -> np.ndarray:
        """(bodies, 4): x, y and the velocity of each predator, then each prey, then each obstacle."""
        arrays, state = self._current(), np.zeros((len(self.radii), 4))
        state[:, :2], state[: len(self._top_speeds), 2:] = arrays["positions"][0], arrays["velocities"][0]
        return state

    def _start(self, rng: np.random.Generator, options: Mapping[str, Any]) -> Arrays:
        if "positions" in options:
            positions = points("positions", options["positions"], len(self.radii))
        else:
            positions = self._scatter(rng)
        key = hashlib.blake2b(positions.astype("<f8").tobytes(), digest_size=8).digest()
        return {
            "positions": positions[None],
            "velocities": np.zeros((1, len(self._top_speeds), 2)),
            "catchers": np.full((1, self.n_prey), kernels.FREE, dtype=np.int64),
            "keys": np.array([int.from_bytes(key, "little")], dtype=np.uint64),
        }

    def _scatter(self, rng: np.random.Generator) -> np.ndarray:
        movers = rng.uniform(-1, 1, (len(self._top_speeds), 2))
        obstacles = rng.uniform(-0.9, 0.9, (self.n_obstacles, 2))
        predators, prey = movers[: self.n_predators], movers[self.n_predators :]
        # A prey that starts within reach would be caught whatever anyone did.
        for _ in range(_MOST_REDRAWS):
            gaps = np.square(prey[:, None] - predators).sum(axis=2).min(axis=1)
            if not (is_doomed := gaps < kernels.CATCH_DISTANCE**2).any():
                break
            prey[is_doomed] = rng.uniform(-1, 1, (is_doomed.sum(), 2))
        return np.concatenate([movers, obstacles])

    def _advance(
        self, arrays: Arrays, actions: np.ndarray, absent: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return kernels.advance(
            arrays["positions"],
            arrays["velocities"],
            arrays["catchers"],
            arrays["keys"],
            arrays["steps"],
            actions,
            noise,
            self.radii,
            self._top_speeds,
        )

    def _observe(self, arrays: Arrays) -> np.ndarray:
        return kernels.observe(arrays["positions"], arrays["velocities"], arrays["catchers"])

    def _describe(self, arrays: Arrays, row: int) -> list[dict[str, Any]]:
        catchers = arrays["catchers"][row].tolist()
        is_success = kernels.FREE not in catchers
        return [
            {"catches": catchers.count(index), "is_success": is_success} for index in range(self.n_predators)
        ]

    def _draw(self) -> np.ndarray:
        from sb3_xrl.envs.predator_prey.drawing import draw_chase

        arrays = self._current()
        return draw_chase(self.state(), self.n_predators, arrays["catchers"][0], int(arrays["steps"][0]))
