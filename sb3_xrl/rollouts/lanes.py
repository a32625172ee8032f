"""Rollouts in lockstep: separate environments, or the rows of an environment's own batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from sb3_xrl.rewards.contract import COMPONENTS_KEY, NAMES_ATTRIBUTE, Step, SumHistory, check_sum
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation, as_number, find_mask
from sb3_xrl.rewind.snapshots import with_totals
from sb3_xrl.utils import batches

# What a single agent's lanes note in ``endings``. All are 0 in a lane that has not ended.
ENDINGS = ("length", "terminated", "failed")
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_REMEDY = "A wrapper that changes rewards does this. Remove it, or pass components=False to ShapleyExplainer."


class Move(NamedTuple):
    """One agent's actions in some lanes."""

    agent: int
    lanes: np.ndarray
    actions: Any


class Lanes(Protocol):
    def due(self) -> np.ndarray:
        """(lanes, agents): who chooses an action now. Nobody does in a lane that is over."""

    def observations(self, agent: int, lanes: np.ndarray) -> Any:
        """A list of observations, or a batch of them."""

    def masks(self, agent: int, lanes: np.ndarray) -> np.ndarray | None:
        """(lanes, actions), true where legal; None if the environment gives no masks."""

    def step(self, moves: list[Move], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step the lanes that are not over: their indices, and (those lanes, agents, reward and components)."""

    @property
    def is_over(self) -> bool:
        """Whether every lane is."""


def actions_by_lane(moves: list[Move], n_lanes: int) -> list[dict[int, Any]]:
    actions: list[dict[int, Any]] = [{} for _ in range(n_lanes)]
    for agent, lanes, chosen in moves:
        is_discrete = isinstance(chosen, np.ndarray) and chosen.ndim == 1
        for lane, action in zip(lanes.tolist(), chosen.tolist() if is_discrete else chosen, strict=True):
            actions[lane][agent] = action
    return actions


class SeparateLanes:
    """One environment in each lane.

    :param watched: for each lane, the agents whose observations are needed; None for all
    :param paid: the agents whose reward components count
    """

    def __init__(
        self,
        simulations: list[Simulation],
        global_rngs: GlobalRngs,
        watched: Sequence[set[int] | None],
        components: tuple[str, ...] = (),
        paid: Sequence[int] = (),
    ) -> None:
        self.simulations, self._global_rngs, self._watched = simulations, global_rngs, watched
        self._columns = {name: column for column, name in enumerate(components, start=1)}
        self._sums = SumHistory()
        self._paid = paid if components else ()
        self._n_agents = len(simulations[0].ids)
        self._running = [lane for lane, simulation in enumerate(simulations) if not simulation.is_over]

    @property
    def is_over(self) -> bool:
        return not self._running

    def due(self) -> np.ndarray:
        due = np.zeros((len(self.simulations), self._n_agents), dtype=bool)
        due.flat[
            [lane * self._n_agents + a for lane in self._running for a in self.simulations[lane].due]
        ] = True
        return due

    def observations(self, agent: int, lanes: np.ndarray) -> list[Any]:
        return [self.simulations[lane].observations[agent] for lane in lanes.tolist()]

    def masks(self, agent: int, lanes: np.ndarray) -> np.ndarray | None:
        masks = [self.simulations[lane].masks.get(agent) for lane in lanes.tolist()]
        if all(mask is None for mask in masks):
            return None
        flat = [np.concatenate(mask) if isinstance(mask, tuple) else mask for mask in masks]
        everything = np.ones_like(next(mask for mask in flat if mask is not None))
        legal = np.array([everything if mask is None else mask for mask in flat], dtype=bool)
        # A turn-based game in parallel form gives an empty mask to those whose action it will ignore.
        return legal | ~legal.any(axis=1, keepdims=True)

    def step(self, moves: list[Move], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions, stepped = actions_by_lane(moves, len(self.simulations)), self._running
        rewards = np.zeros((len(stepped), self._n_agents, 1 + len(self._columns)))
        for row, lane in enumerate(stepped):
            simulation = self.simulations[lane]
            if self._global_rngs.in_use:
                self._global_rngs.reseed(int(seeds[lane]))
            simulation.step(actions[lane], self._watched[lane])
            for agent, reward in simulation.rewards.items():
                rewards[row, agent, 0] = reward
            for agent in self._paid:
                self._read_components(simulation, agent, rewards[row, agent])
        self._running = [lane for lane in stepped if not self.simulations[lane].is_over]
        return np.array(stepped), rewards

    def _read_components(self, simulation: Simulation, agent: int, into: np.ndarray) -> None:
        parts = simulation.components.get(agent, {})
        check_sum(parts, simulation.rewards.get(agent, 0.0), _REMEDY, self._sums)
        for name, value in parts.items():
            if name not in self._columns:
                raise ValueError(
                    f"A rollout paid the reward component {name!r}, which is not among {tuple(self._columns)}. "
                    f"List all the names in the environment's {NAMES_ATTRIBUTE}, or pass components=False."
                )
            into[self._columns[name]] = value


class GymLanes:
    """One Gymnasium environment in each lane. A fast one's step leaves no time for a team's bookkeeping.

    :param failure: says of an episode's last ``Step`` whether it failed
    """

    def __init__(
        self,
        simulations: list[Simulation],
        global_rngs: GlobalRngs,
        components: tuple[str, ...] = (),
        failure: Callable[[Step], Any] | None = None,
    ) -> None:
        self.simulations, self._global_rngs = simulations, global_rngs
        self._components, self._failure = components, failure
        self._envs = [simulation.env for simulation in simulations]
        self._space, self._has_masks = self._envs[0].observation_space, bool(simulations[0].masks)
        self._masks = [simulation.masks.get(0) for simulation in simulations]
        self._due = np.array([[not simulation.is_over] for simulation in simulations])
        self._running = np.flatnonzero(self._due)
        self._observed = [simulation.observations[0] for simulation in simulations if not simulation.is_over]
        self.endings, self.n_steps = np.zeros((len(simulations), len(ENDINGS))), 0

    @property
    def is_over(self) -> bool:
        return not len(self._running)

    def due(self) -> np.ndarray:
        return self._due

    def observations(self, agent: int, lanes: np.ndarray) -> Any:
        batch = as_batch(self._observed, self._space)
        is_all = len(lanes) == len(self._running)
        return batch if is_all else batches.take(batch, np.searchsorted(self._running, lanes))

    def masks(self, agent: int, lanes: np.ndarray) -> np.ndarray | None:
        if not self._has_masks:
            return None
        return np.array([self._masks[lane] for lane in lanes.tolist()], dtype=bool).reshape(len(lanes), -1)

    def step(self, moves: list[Move], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stepped, envs, names, global_rngs = self._running, self._envs, self._components, self._global_rngs
        actions = np.concatenate([np.asarray(move.actions) for move in moves])
        if len(moves) > 1:
            actions = actions[np.concatenate([move.lanes for move in moves]).argsort()]
        earlier = None if self._failure is None else as_batch(self._observed, self._space)
        self._observed, self.n_steps, paid = [], self.n_steps + 1, []
        for row, (lane, action) in enumerate(zip(stepped.tolist(), actions, strict=True)):
            if global_rngs.in_use:
                global_rngs.reseed(int(seeds[lane]))
            observation, reward, terminated, truncated, info = outcome = envs[lane].step(action)
            paid.append(reward if type(reward) in _NUMBERS else as_number(reward))
            if names:
                parts = info.get(COMPONENTS_KEY, {})
                paid += [parts.get(name, 0.0) for name in names]
            if terminated or truncated:
                last = Step.of(batches.take(earlier, row), action, outcome, envs[lane])
                has_failed = self._failure is not None and bool(self._failure(last))
                self.endings[lane], self._due[lane] = (self.n_steps, bool(terminated), has_failed), False
            else:
                self._observed.append(observation)
                if self._has_masks:
                    self._masks[lane] = np.array(envs[lane].get_wrapper_attr("action_masks")())
        if len(self._observed) < len(stepped):
            self._running = np.flatnonzero(self._due)
        return stepped, np.array(paid, dtype=float).reshape(len(stepped), 1, -1)


def as_batch(observations: list[Any], space: Any) -> Any:
    """A Gymnasium environment's observations as a VecEnv would give them, in their space's type."""
    if isinstance(space, spaces.Dict):
        return {key: as_batch([each[key] for each in observations], part) for key, part in space.items()}
    return np.array(observations, dtype=space.dtype).reshape(len(observations), *space.shape)


class BatchLanes:
    """The rows of an environment's own batch."""

    def __init__(self, batch: Any, n_lanes: int, ids: Sequence[Hashable], n_components: int) -> None:
        self.batch, self._ids, self._n_components = batch, ids, n_components
        self._running = np.arange(n_lanes)
        self._rows = np.arange(n_lanes)
        self.endings, self.n_steps = np.zeros((n_lanes, len(ENDINGS))), 0

    @functools.cached_property
    def _observations(self) -> Any:
        return self.batch.observe()

    @property
    def is_over(self) -> bool:
        return not len(self._running)

    def due(self) -> np.ndarray:
        due = np.zeros((len(self._rows), len(self._ids)), dtype=bool)
        due[self._running] = True
        return due

    def observations(self, agent: int, lanes: np.ndarray) -> Any:
        take = functools.partial(np.take, indices=self._rows[lanes], axis=0)
        return batches.each(take, self._observations[self._ids[agent]])

    def masks(self, agent: int, lanes: np.ndarray) -> np.ndarray | None:
        masks = find_mask(self._observations[self._ids[agent]], None)
        return None if masks is None else masks[self._rows[lanes]].astype(bool)

    def step(self, moves: list[Move], seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stepped, actions = self._running, {}
        for agent, name in enumerate(self._ids):
            own = [move for move in moves if move.agent == agent]
            chosen = np.concatenate([np.asarray(move.actions) for move in own])
            actions[name] = np.empty_like(chosen)
            actions[name][self._rows[np.concatenate([move.lanes for move in own])]] = chosen
        paid, done = self.batch.step(actions)
        parts = np.asarray(paid, dtype=float).reshape(len(stepped), len(self._ids), -1)
        rewards = with_totals(parts, self._n_components)
        self.n_steps += 1
        if done.any():
            self.endings[stepped[done], 0] = self.n_steps
            self.endings[stepped, 1] = getattr(self.batch, "terminated", done)
            self.endings[stepped, 2] = getattr(self.batch, "failed", False)
            staying = np.flatnonzero(~done)
            self._running = stepped[staying]
            self._rows[self._running] = np.arange(len(staying))
            self.batch.keep(staying)
        if len(self._running):
            self._observations = self.batch.observe()
        return stepped, rewards
