"""The PettingZoo shell of a team's world. A world writes its dynamics for a batch; one episode is a batch of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from sb3_xrl.envs.team_batches import Arrays, Batch, Vector
from sb3_xrl.rewards.contract import COMPONENTS_KEY
from sb3_xrl.utils.checks import whole_number


class Snapshot(NamedTuple):
    """What ``get_state`` gives.

    :param arrays: the world, as a batch of one
    :param is_over: whether the episode has ended
    :param generator: the state of ``np_random``
    """

    arrays: Arrays
    is_over: bool
    generator: Mapping[str, Any]


class TeamEnv(ParallelEnv, ABC):
    """Agents with equal spaces, who share one reward and all act until the episode ends."""

    reward_component_names: tuple[str, ...]
    action_names: tuple[str, ...]
    #: How many uniform numbers a step draws from ``np_random``.
    draws_per_step = 0
    #: The arrays that no step changes. Rows of a batch share them, and its array "scenes" says which is whose.
    scenery: tuple[str, ...] = ()

    def __init__(
        self, agents: list[str], observed: spaces.Box, max_cycles: int, render_mode: str | None
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None, 'rgb_array' or 'human'; got {render_mode!r}.")
        self.possible_agents = agents
        self.agents: list[str] = []
        self.max_cycles, self.render_mode = whole_number("max_cycles", max_cycles, 1), render_mode
        self.observation_spaces = {agent: spaces.Box(observed.low, observed.high) for agent in agents}
        self.action_spaces = {agent: spaces.Discrete(len(self.action_names)) for agent in agents}
        self.np_random = np.random.default_rng()
        self._absent = np.zeros((1, len(agents)), dtype=bool)
        self._arrays: Arrays | None = None

    @abstractmethod
    def _start(self, rng: np.random.Generator, options: Mapping[str, Any]) -> Arrays:
        """The first state of an episode, as a batch of one."""

    @abstractmethod
    def _advance(
        self, arrays: Arrays, actions: np.ndarray, absent: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Step in place. Return the reward's components, (rows, components), and which rows terminated."""

    @abstractmethod
    def _observe(self, arrays: Arrays) -> np.ndarray:
        """New float32 observations, (rows, agents, size)."""

    @abstractmethod
    def _describe(self, arrays: Arrays, row: int) -> list[dict[str, Any]]:
        """Each agent's info in one row."""

    @abstractmethod
    def _draw(self) -> np.ndarray:
        """A picture of the current state."""

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        rng = self.np_random if seed is None else np.random.default_rng(seed)
        self._arrays, self.np_random = self._first_state(rng, options or {}), rng
        self.agents = list(self.possible_agents)
        self._absent[:] = False
        if self.render_mode == "human":
            self.render()
        infos = self._describe(self._arrays, 0)
        return self._by_agent(self._observe(self._arrays)[0]), self._by_agent(infos)

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        arrays, agents = self._current(), self.agents
        if not agents:
            raise RuntimeError("The episode is over: call reset() before step().")
        chosen = np.array([[self._checked_action(actions, agent) for agent in agents]])
        noise = self.np_random.random((1, self.draws_per_step))
        parts, terminated, truncated = self._play(arrays, chosen, self._absent, noise)
        paid = parts[0].tolist()
        infos = self._describe(arrays, 0)
        for info in infos:
            info[COMPONENTS_KEY] = dict(zip(self.reward_component_names, paid, strict=True))
        if terminated[0] or truncated[0]:
            self.agents = []
        if self.render_mode == "human":
            self.render()
        return (
            self._by_agent(self._observe(arrays)[0]),
            dict.fromkeys(agents, sum(paid)),
            dict.fromkeys(agents, bool(terminated[0])),
            dict.fromkeys(agents, bool(truncated[0])),
            self._by_agent(infos),
        )

    def render(self) -> np.ndarray | None:
        """With "rgb_array", a picture of shape (480, 480, 3); with "human", show it in a window."""
        if self.render_mode is None:
            raise ValueError("To render, make the environment with render_mode='rgb_array' or 'human'.")
        if self.render_mode == "rgb_array":
            return self._draw()
        from sb3_xrl.envs.team_canvas import show

        show(self._draw(), self.metadata["name"], self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self.render_mode == "human":
            from sb3_xrl.envs.team_canvas import close_window

            close_window()

    def get_state(self) -> Snapshot:
        """A copy of everything that changes during an episode, the random generator included."""
        arrays = {name: array.copy() for name, array in self._current().items()}
        return Snapshot(arrays, not self.agents, self.np_random.bit_generator.state)

    def set_state(self, state: Snapshot) -> None:
        """Go to a state that ``get_state`` gave, here or in an environment of the same settings."""
        self._check_fits(state)
        self.np_random.bit_generator.state = state.generator
        self._arrays = {name: array.copy() for name, array in state.arrays.items()}
        self.agents = [] if state.is_over else list(self.possible_agents)
        self._absent[:] = False

    def make_batch(
        self, states: Sequence[Snapshot], rngs: Sequence[np.random.Generator], absent: np.ndarray
    ) -> Batch:
        """Episodes that go on from these states together, for :class:`~sb3_xrl.ShapleyExplainer`.

        :param states: one for each row, from ``get_state``
        :param rngs: each row's stand-in for ``np_random``
        :param absent: (rows, agents): who is switched off, in a world that has ``set_absent``
        """
        for state in {id(state): state for state in states}.values():
            self._check_fits(state)
        return Batch(self, [state.arrays for state in states], rngs, absent)

    def make_vector(self, n_envs: int) -> Vector:
        """Episodes that are stepped together and restarted one by one, for :class:`~sb3_xrl.SQDDPG`."""
        return Vector(self, n_envs)

    def _first_state(self, rng: np.random.Generator, options: Mapping[str, Any]) -> Arrays:
        return self._start(rng, options) | {"steps": np.zeros(1, dtype=np.int64)}

    def _play(
        self, arrays: Arrays, actions: np.ndarray, absent: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One step of every row: the reward's components, which rows terminated, and which ran out of time."""
        parts, terminated = self._advance(arrays, actions, absent, noise)
        steps = arrays["steps"]
        steps += 1
        return parts, terminated, (steps >= self.max_cycles) > terminated

    def _current(self) -> Arrays:
        if self._arrays is None:
            raise RuntimeError("There is no episode yet: call reset() first.")
        return self._arrays

    def _check_fits(self, state: Snapshot) -> None:
        # The compiled kernels trust the shapes that they are given.
        own = self._arrays or self._first_state(np.random.default_rng(0), {})
        if not isinstance(state, Snapshot) or _shapes(state.arrays) != _shapes(own):
            raise ValueError(f"This is not a state that get_state() gave in a {self} of the same settings.")

    def _checked_action(self, actions: Mapping[str, Any], agent: str) -> int:
        action = actions.get(agent)
        if isinstance(action, np.ndarray) and action.size == 1:
            action = action.item()
        if not isinstance(action, int | np.integer) or not 0 <= action < len(self.action_names):
            raise ValueError(
                f"{agent!r} needs one of the actions {dict(enumerate(self.action_names))}; got {action!r}."
            )
        return int(action)

    def _by_agent(self, items: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, items, strict=True))


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def points(name: str, value: Any, count: int | None = None) -> np.ndarray:
    """The setting as a new array of (x, y) pairs, or an error that names it."""
    try:
        array = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape[1:] != (2,) or not len(array) or count not in (None, len(array)):
        raise ValueError(f"{name} must be {count or 'one or more'} (x, y) pairs; got {value!r}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite; got {value!r}.")
    return array
