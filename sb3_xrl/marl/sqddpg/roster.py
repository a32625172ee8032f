"""A team's agents and spaces, and how their observations fit into one array."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Roster:
    """Each agent has a row of a joint observation: its own, flattened and padded with zeros."""

    def __init__(self, env: ParallelEnv) -> None:
        self.agents: tuple[Hashable, ...] = tuple(env.possible_agents)
        self.shapes: list[tuple[int, ...]] = []
        self.n_actions: list[int] = []
        for agent in self.agents:
            observed, actions = env.observation_space(agent), env.action_space(agent)
            if (
                not isinstance(observed, spaces.Box)
                or not isinstance(actions, spaces.Discrete)
                or actions.start
            ):
                raise ValueError(
                    f"SQDDPG needs Box observations and Discrete actions that start at 0, but {agent!r} observes "
                    f"{observed} and acts in {actions}. Wrap the environment, or use train_team."
                )
            self.shapes.append(observed.shape)
            self.n_actions.append(int(actions.n))
        self.width = max(math.prod(shape) for shape in self.shapes)
        self._indices = {agent: index for index, agent in enumerate(self.agents)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roster) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"agents {list(self.agents)} with observations {self.shapes} and {self.n_actions} actions"

    def index(self, agent: Hashable) -> int:
        if agent not in self._indices:
            raise ValueError(f"{agent!r} is not among this model's agents, {list(self.agents)}.")
        return self._indices[agent]

    def flatten(self, index: int, observations: Any) -> np.ndarray:
        """One agent's observation as (size,), or a batch of them as (rows, size)."""
        array, shape = np.asarray(observations, dtype=np.float32), self.shapes[index]
        if array.shape == shape:
            return array.reshape(-1)
        if array.shape[1:] == shape:
            return array.reshape(len(array), math.prod(shape))
        raise ValueError(
            f"{self.agents[index]!r} was trained on observations of shape {shape}; got {array.shape}. "
            "Make the environment with the same settings and wrappers as in training."
        )

    def join(self, observations: Mapping[Hashable, Any]) -> np.ndarray:
        """(agents, width), or (rows, agents, width) for batches. An agent that is left out observes zeros."""
        indices = map(self.index, observations)
        flat = {
            index: self.flatten(index, seen)
            for index, seen in zip(indices, observations.values(), strict=True)
        }
        batches = {each.shape[:-1] for each in flat.values()} or {()}
        if len(batches) > 1:
            raise ValueError(f"Each agent needs the same number of observations; got batches of {batches}.")
        joint = np.zeros((*batches.pop(), len(self.agents), self.width), dtype=np.float32)
        for index, each in flat.items():
            joint[..., index, : each.shape[-1]] = each
        return joint

    def join_actions(self, actions: Any, n_rows: int) -> np.ndarray:
        """(rows, agents), from a dict by agent or an array."""
        is_complete = isinstance(actions, Mapping) and set(actions) == set(self.agents)
        joint = np.atleast_2d(np.array([actions[a] for a in self.agents]).T if is_complete else actions)
        fits = joint.shape == (n_rows, len(self.agents)) and joint.dtype.kind in "iu"
        if not fits or ((joint < 0) | (joint >= self.n_actions)).any():
            raise ValueError(f"Give one action for each agent and observation, of {self}; got {actions!r}.")
        return joint.astype(np.int64)
