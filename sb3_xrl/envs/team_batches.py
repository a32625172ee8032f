"""Many episodes of a team's world as arrays, one row each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sb3_xrl.envs.team_env import TeamEnv

#: A world's state: contiguous arrays with the rows first.
Arrays = dict[str, np.ndarray]
_STEPS_DRAWN_AHEAD = 64


def _joined(rows: Sequence[Arrays], names: Iterable[str]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in names}


def _checked(env: TeamEnv, actions: np.ndarray, n_rows: int) -> np.ndarray:
    shape, count = (n_rows, len(env.possible_agents)), len(env.action_names)
    if actions.shape == shape and actions.dtype.kind in "iu":
        actions = np.ascontiguousarray(actions, dtype=np.int64)
        if actions.view(np.uint64).max(initial=0) < count:  # a negative number reads as a huge one
            return actions
    raise ValueError(
        f"Actions must be whole numbers from 0 to {count - 1}, {shape} of them; got {actions!r}."
    )


class Batch:
    """Rows that run to their ends. See ``TeamEnv.make_batch``."""

    def __init__(
        self, env: TeamEnv, rows: Sequence[Arrays], rngs: Sequence[np.random.Generator], absent: np.ndarray
    ) -> None:
        self._env, self._rngs = env, list(rngs) if env.draws_per_step else []
        self._arrays = _joined(rows, [name for name in rows[0] if name not in env.scenery])
        if env.scenery:
            # Hundreds of rows start from each state, and scenery is most of a state.
            distinct = {id(row): row for row in rows}
            scenes = {key: index for index, key in enumerate(distinct)}
            self._arrays |= _joined(list(distinct.values()), env.scenery)
            self._arrays["scenes"] = np.array([scenes[id(row)] for row in rows])
        self._absent = np.array(absent, dtype=bool, order="C")
        if len(rngs) != len(rows) or self._absent.shape != (len(rows), len(env.possible_agents)):
            raise ValueError("make_batch needs one generator, and one row of absent, for each state.")
        if self._absent.any() and not hasattr(env, "set_absent"):
            raise ValueError(f"{env} switches nobody off: give absent agents its noop_action instead.")
        self._noise = np.empty((len(rows), 0, env.draws_per_step))

    def observe(self) -> dict[str, np.ndarray]:
        """Each agent's observations, (rows, size)."""
        observations = self._env._observe(self._arrays)
        return {agent: observations[:, index] for index, agent in enumerate(self._env.possible_agents)}

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The rewards, (rows, agents, components), and which rows are done."""
        env = self._env
        chosen = _checked(
            env, np.array([actions[agent] for agent in env.possible_agents]).T, len(self._absent)
        )
        parts, terminated, truncated = env._play(self._arrays, chosen, self._absent, self._next_noise())
        return parts[:, None].repeat(chosen.shape[1], axis=1), terminated | truncated

    def keep(self, rows: np.ndarray) -> None:
        """Drop all but the rows with these indices."""
        for name in self._arrays.keys() - self._env.scenery:
            self._arrays[name] = self._arrays[name].take(rows, axis=0)
        self._absent, self._noise = self._absent.take(rows, axis=0), self._noise.take(rows, axis=0)
        self._rngs = self._rngs and [self._rngs[row] for row in rows]

    def _next_noise(self) -> np.ndarray:
        if not self._rngs:
            return np.empty((len(self._absent), 0))
        if not self._noise.shape[1]:
            # One long draw gives the same numbers as many short ones.
            shape = (_STEPS_DRAWN_AHEAD, self._env.draws_per_step)
            self._noise = np.array([rng.random(shape) for rng in self._rngs])
        noise, self._noise = self._noise[:, 0].copy(), self._noise[:, 1:]
        return noise


class Vector:
    """A fixed number of rows, each of which plays what a single environment would. See ``TeamEnv.make_vector``."""

    def __init__(self, env: TeamEnv, n_envs: int) -> None:
        self._env = env
        self._rngs = [np.random.default_rng() for _ in range(n_envs)]
        first = env._first_state(self._rngs[0], {})
        self._arrays = _joined([first] * n_envs, first)
        self._absent = np.zeros((n_envs, len(env.possible_agents)), dtype=bool)

    def reset(
        self, row: int, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """Start a new episode in one row, and return its observations, (agents, size)."""
        if seed is not None:
            self._rngs[row] = np.random.default_rng(seed)
        first = self._env._first_state(self._rngs[row], options or {})
        for name, array in first.items():
            self._arrays[name][row] = array[0]
        return self._env._observe(first)[0]

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From actions (rows, agents): observations, the team's rewards, terminations and truncations."""
        env, n_rows = self._env, len(self._rngs)
        actions, noise = _checked(env, np.asarray(actions), n_rows), np.empty((n_rows, 0))
        if env.draws_per_step:
            noise = np.array([rng.random(env.draws_per_step) for rng in self._rngs])
        parts, terminated, truncated = env._play(self._arrays, actions, self._absent, noise)
        return env._observe(self._arrays), parts.sum(axis=1), terminated, truncated

    def info(self, row: int) -> dict[str, Any]:
        """The first agent's info in one row."""
        return self._env._describe(self._arrays, row)[0]
