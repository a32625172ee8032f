"""One real episode, played step by step on a scratch environment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.agent import Decision
from sb3_xrl.agents.episodes import sampling_rng
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.actors import Memory, ModelActor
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
    """Chooses an episode's actions in order, and keeps the policies' memory.

    ``seen`` and ``decision``, which are batches of one, and ``rival_action`` are of the last step that was asked about.

    :param actors: the agent's, and perhaps that of a rival who looks on
    """

    seen: Any
    decision: Decision
    rival_action: Any = None

    def __init__(self, actors: Sequence[ModelActor], episode: Episode, deterministic: bool) -> None:
        self._actors, self._actions, self._step = actors, episode.actions, 0
        self._rng = None if deterministic else sampling_rng(episode.seed)
        self.memory: Memory = {
            key: first for key, actor in enumerate(actors) if (first := actor.initial_memory()) is not None
        }

    def choose(self, simulation: Simulation, must_ask: bool = False) -> Any:
        """The next action. A known one needs no call of the policy, unless that has a memory."""
        step, self._step = self._step, self._step + 1
        uniform = None if self._rng is None else self._rng.random((1, self._actors[0].agent.noise_size))
        is_known = step < len(self._actions)
        if must_ask or not is_known or self.memory:
            observations, masks = (
                as_batch([simulation.observations[0]], simulation.env.observation_space),
                masks_of(simulation),
            )
            (self.seen, self.decision), *rivals = [
                actor.decide(observations, masks, self.memory.get(key), uniform)
                for key, actor in enumerate(self._actors)
            ]
            self.rival_action = rivals[0][1].actions[0] if rivals else None
        return self._actions[step] if is_known else self.decision.actions[0]

    def reseed(self, seed: int) -> None:
        """Other luck for the actions that are sampled from here on."""
        self._rng = self._rng and sampling_rng(seed)


def masks_of(simulation: Simulation) -> np.ndarray | None:
    """The legal actions, as a batch of one."""
    return simulation.masks[0].reshape(1, -1) if simulation.masks else None
