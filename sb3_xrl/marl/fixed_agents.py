"""A parallel environment with a fixed set of agents, as SuperSuit's vector environments need."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, create_empty_array, iterate
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel, turn_based_aec_to_parallel

from sb3_xrl.marl.steps import is_finite, staying
from sb3_xrl.rewind.simulation import find_mask


class FixedAgentsWrapper(ParallelEnv):
    """Each trained agent keeps its seat to the episode's end: once it has left, it sees zeros and earns nothing."""

    def __init__(
        self,
        env: AECEnv | ParallelEnv,
        agents: Sequence[Hashable] | None,
        others: Callable[[Any, Any], Any] | None,
    ) -> None:
        self._takes_turns = isinstance(env, AECEnv) and not env.metadata.get("is_parallelizable")
        if isinstance(env, AECEnv):
            env = turn_based_aec_to_parallel(env) if self._takes_turns else aec_to_parallel(env)
        if not isinstance(env, ParallelEnv):
            raise TypeError(f"Expected a PettingZoo environment; got {type(env).__name__}.")
        self.env, self._others, self._rng = env, others, np.random.default_rng()
        self.metadata, self.render_mode = getattr(env, "metadata", {}), None
        self.possible_agents = self.agents = list(env.possible_agents if agents is None else agents)
        if not self.agents or not set(self.agents) <= set(env.possible_agents):
            raise ValueError(f"agents must be some of {list(env.possible_agents)}; got {self.agents}.")
        if others is None and len(self.agents) < len(env.possible_agents):
            raise ValueError("Some agents are not trained: pass others=lambda agent, observation: action.")
        first = self.agents[0]
        for agent in self.agents:
            for space in (env.observation_space, env.action_space):
                if space(agent) != space(first):
                    raise ValueError(
                        f"A shared policy needs equal spaces, but {first!r} has {space(first)} and {agent!r} has "
                        f"{space(agent)}. Pick one team with agents= and others=, or wrap the environment in "
                        "supersuit.pad_observations_v0 and pad_action_space_v0."
                    )
        space = env.observation_space(first)
        self._blank = next(iterate(batch_space(space), create_empty_array(space)))

    def observation_space(self, agent: Hashable) -> spaces.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Hashable) -> spaces.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        # Every episode gets a seed: without one, some environments use their last again, as multiwalker's walkers do.
        if seed is None:
            seed = int(self._rng.integers(2**31))
        else:
            self._rng = np.random.default_rng([seed, 1])  # not the stream that the environment itself draws
        self._observations, self._infos = self.env.reset(seed=seed, options=options)
        # SuperSuit merges these infos into the last step's, where they would hide that step's own.
        return {agent: self._observations.get(agent, self._blank) for agent in self.agents}, {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        acting = [self.env.aec_env.agent_selection] if self._takes_turns else self.env.agents
        if self._others is not None:
            rest = [agent for agent in acting if agent not in actions]
            actions = {**actions, **{agent: self._others(agent, self._observations[agent]) for agent in rest}}
        played = {agent: copy.copy(actions[agent]) for agent in acting}
        self._observations, rewards, terminated, truncated, self._infos = self.env.step(played)
        if broken := [agent for agent in self.agents if not is_finite(rewards.get(agent, 0))]:
            raise ValueError(f"The environment paid {broken} a reward of NaN or infinity.")
        playing = set(staying(self.env, terminated, truncated))
        is_over = not playing
        observations, cut_off, infos = {}, {}, {}
        for agent in self.agents:
            cut_off[agent] = bool(truncated.get(agent)) and not terminated.get(agent)
            last = self._observations.get(agent, self._blank)
            infos[agent] = {**self._infos.get(agent, {}), "TimeLimit.truncated": cut_off[agent]}
            if cut_off[agent] or is_over:
                # The reset that follows may write into the same array.
                last = infos[agent]["terminal_observation"] = copy.deepcopy(last)
            observations[agent] = last if agent in playing or is_over else self._blank
        ended = {agent: is_over and not cut_off[agent] for agent in self.agents}
        return observations, rewards, ended, cut_off, infos

    def action_masks(self) -> list[np.ndarray]:
        """Each seat's legal actions, for MaskablePPO."""
        masks = []
        for agent in self.agents:
            mask = self.reported_mask(agent) if agent in self.env.agents else None
            legal = None if mask is None else (np.hstack(mask) if np.ndim(mask[0]) else np.asarray(mask)) > 0
            if legal is None or not legal.any():  # an agent that waits for its turn has no legal action
                legal = np.ones(_mask_size(self.action_space(agent)), dtype=bool)
            masks.append(legal)
        return masks

    def reported_mask(self, agent: Hashable) -> Any:
        """The mask in the agent's latest observation or info, if any."""
        return find_mask(self._observations.get(agent), self._infos.get(agent))


def _mask_size(space: spaces.Space) -> int:
    """MaskablePPO takes two entries for each bit of a MultiBinary action."""
    return spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
