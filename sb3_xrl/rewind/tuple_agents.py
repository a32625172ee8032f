"""Gymnasium environments whose actions and observations are a tuple by agent, as PettingZoo ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl.presets import preset_for
from sb3_xrl.presets.preset import COMPONENTS_KEY

TeamEnv = AECEnv | ParallelEnv | gym.Env


def as_team(env: Any) -> Any:
    """A Gymnasium environment as a PettingZoo one, and likewise a function that makes one; all else as it is."""
    if isinstance(env, gym.Env):
        return TupleAgents(env)
    return functools.partial(_make_team, env) if callable(env) and not isinstance(env, TeamEnv) else env


def _make_team(make: Callable[[], Any]) -> Any:
    return TupleAgents(env) if isinstance(env := make(), gym.Env) else env


def _sum_to_each(parts: dict, rewards: Any) -> bool:
    return all(map(np.isscalar, parts.values())) and np.allclose(sum(parts.values()), rewards)


class TupleAgents(ParallelEnv):
    """The agents are ``agent_0``, ``agent_1`` and so on. All of them play until all are done.

    A reward or an ending is one for each agent, or else one that all share.
    """

    def __init__(self, env: gym.Env) -> None:
        seen, actions = env.observation_space, env.action_space
        if not (
            isinstance(seen, spaces.Tuple) and isinstance(actions, spaces.Tuple) and len(seen) == len(actions)
        ):
            raise TypeError(
                f"{env} is no team. A team is a PettingZoo environment, or a Gymnasium one whose observation and "
                "action spaces are each a Tuple with one entry for each agent. In highway-env, configure "
                "MultiAgentObservation and MultiAgentAction."
            )
        self.env: Any = env
        self.metadata = env.metadata
        self.possible_agents = [f"agent_{number}" for number in range(len(actions))]
        self.agents: list[str] = []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    @property
    def render_mode(self) -> str | None:
        return self.env.render_mode

    def observation_space(self, agent: str) -> spaces.Space:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> spaces.Space:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = self.possible_agents[:]
        return self._by_agent(observations), self._infos(info, None)

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, reward, terminated, truncated, info = self.env.step(
            tuple(actions[agent] for agent in self.possible_agents)
        )
        count = len(self.possible_agents)
        terminated, truncated = (
            np.broadcast_to(each, count).astype(bool) for each in (terminated, truncated)
        )
        is_over = (terminated | truncated).all()
        self.agents = [] if is_over else self.agents
        return (
            self._by_agent(observations),
            self._by_agent(reward if np.iterable(reward) else [reward] * count),
            self._by_agent((terminated & is_over).tolist()),
            self._by_agent((truncated & is_over).tolist()),
            self._infos(info, reward),
        )

    def _by_agent(self, values: Any) -> dict:
        if len(values) != len(self.possible_agents):
            raise ValueError(
                f"{self.env} has {len(self.possible_agents)} agents, but gave {len(values)}: {values}."
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: dict, reward: Any) -> dict:
        """Each agent gets the whole info, but its own entry of masks and components that are given by agent."""
        infos = {agent: dict(info) for agent in self.possible_agents}
        for key in info.keys() & {"action_mask", COMPONENTS_KEY}:
            if isinstance(info[key], dict):
                # The parts of one reward are those of each only if all are paid it.
                if key == COMPONENTS_KEY and np.iterable(reward) and not _sum_to_each(info[key], reward):
                    for own in infos.values():
                        del own[key]
            elif not np.isscalar(info[key][0]):  # else all share one mask
                for agent, own in self._by_agent(info[key]).items():
                    infos[agent][key] = own
        return infos

    def render(self) -> Any:
        render = preset_for(self).render
        return self.env.render() if render is None else render(self.env)

    def close(self) -> None:
        self.env.close()

    def __str__(self) -> str:
        return str(getattr(self.env.spec, "id", None) or type(self.unwrapped).__name__)
