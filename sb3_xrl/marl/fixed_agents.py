"""One environment as a fixed number of a ``VecEnv``'s slots."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, create_empty_array, iterate
from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl.marl.steps import TeamStepper, is_finite
from sb3_xrl.rewind.simulation import find_mask

_MOST_RESETS = 1000


class FixedAgents:
    """Each trained agent keeps its seat to the episode's end: once it has left, it sees zeros and earns nothing."""

    def __init__(
        self,
        env: AECEnv | ParallelEnv,
        agents: Sequence[Hashable] | None,
        others: Callable[[Any, Any], Any] | None,
    ) -> None:
        if not isinstance(env, AECEnv | ParallelEnv):
            raise TypeError(f"Expected a PettingZoo environment; got {type(env).__name__}.")
        self.env, self._rng = env, np.random.default_rng()
        self.render_mode = None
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
        self._stepper = TeamStepper(env, self.agents, others)
        self.has_waiting_seats = self._stepper.simulation.is_turn_based and len(self.agents) > 1

    def reset(self, seed: int | None = None, options: dict | None = None) -> list[Any]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # not the stream that the environment itself draws
        for _ in range(_MOST_RESETS):
            # Without a seed some environments use their last again, as multiwalker's walkers do.
            self._stepper.reset(int(self._rng.integers(2**31)) if seed is None else seed, options)
            if not self._stepper.simulation.is_over:
                return self._observations()
            seed = None
        raise ValueError(f"{_MOST_RESETS} episodes in a row ended before any of {self.agents} had a turn.")

    def step(self, actions: Iterator[Any]) -> list[tuple[Any, float, bool, dict]]:
        """Take an action for each seat; its observation, reward, done and info. An episode's end starts the next."""
        stepper = self._stepper
        rewards, is_over = (
            stepper.step(dict(zip(self.agents, actions, strict=False))),
            stepper.simulation.is_over,
        )
        if broken := [agent for agent, reward in rewards.items() if not is_finite(reward)]:
            raise ValueError(f"The environment paid {broken} a reward of NaN or infinity.")
        dones, infos = [], []
        for agent in self.agents:
            last, info, is_cut_off = stepper.ends.get(agent) or (None, stepper.infos.get(agent, {}), False)
            dones.append(is_over or is_cut_off)
            infos.append({**info, "TimeLimit.truncated": is_cut_off})
            if dones[-1]:
                infos[-1]["terminal_observation"] = self._blank if last is None else last
        return list(
            zip(
                self.reset() if is_over else self._observations(), rewards.values(), dones, infos, strict=True
            )
        )

    def _observations(self) -> list[Any]:
        return [self._stepper.observations.get(agent, self._blank) for agent in self.agents]

    def action_masks(self) -> list[np.ndarray]:
        """Each seat's legal actions, for MaskablePPO."""
        masks = []
        for agent in self.agents:
            mask = self.reported_mask(agent) if agent in self._stepper.observations else None
            legal = None if mask is None else (np.hstack(mask) if np.ndim(mask[0]) else np.asarray(mask)) > 0
            if legal is None or not legal.any():  # an agent that waits for its turn has no legal action
                legal = np.ones(_mask_size(self.env.action_space(agent)), dtype=bool)
            masks.append(legal)
        return masks

    def reported_mask(self, agent: Hashable) -> Any:
        """The mask in the agent's latest observation or info, if any."""
        return find_mask(self._stepper.observations.get(agent), self._stepper.infos.get(agent))


def _mask_size(space: spaces.Space) -> int:
    """MaskablePPO takes two entries for each bit of a MultiBinary action."""
    return spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
