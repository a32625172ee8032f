"""One real episode, played step by step on a scratch environment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.agent import Decision
from sb3_xrl.agents.episodes import sampling_rng
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.lanes import as_batch


class Episode(NamedTuple):
    """The episode that starts from a seed.

    :param actions: its first actions, if they are known; the policy gives the rest
    :param rewards: what its steps paid when it was watched, as float32
    :param checksums: of what the policy then saw at each step
    :param source: its environment just before the reset, if that is not the usual one
    """

    seed: int
    actions: Sequence[Any] | np.ndarray = ()
    rewards: np.ndarray | None = None
    checksums: np.ndarray | None = None
    source: EnvSource | None = None


class Player:
    """Chooses an episode's actions in order, and keeps the policy's memory.

    ``seen`` and ``decision`` are batches of one, from the last step at which the policy was asked.
    """

    seen: Any
    decision: Decision

    def __init__(self, actor: ModelActor, episode: Episode, deterministic: bool) -> None:
        self._actor, self._actions, self._step = actor, episode.actions, 0
        self._rng = None if deterministic else sampling_rng(episode.seed)
        self.memory = actor.initial_memory()

    def choose(self, simulation: Simulation, must_ask: bool = False) -> Any:
        """The next action. A known one needs no call of the policy, unless that has a memory."""
        step, self._step = self._step, self._step + 1
        uniform = None if self._rng is None else self._rng.random((1, self._actor.agent.noise_size))
        is_known = step < len(self._actions)
        if must_ask or not is_known or self.memory is not None:
            observations = as_batch([simulation.observations[0]], simulation.env.observation_space)
            self.seen, self.decision = self._actor.decide(
                observations, masks_of(simulation), self.memory, uniform
            )
        return self._actions[step] if is_known else self.decision.actions[0]


def masks_of(simulation: Simulation) -> np.ndarray | None:
    """The legal actions, as a batch of one."""
    return simulation.masks[0].reshape(1, -1) if simulation.masks else None
