"""What the rollouts from a state do differently: a coalition, another action, a masked input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rollouts.actors import Actor, Memory, ModelActor, Turn
from sb3_xrl.rollouts.lanes import Move


class Intervention:
    """Each rollout has a variant, which is a row of an array. This base class lets the policies act in all of them.

    A subclass overrides what its variants change. It must be picklable, as workers get it.

    :param policies: each agent's actor
    """

    # For a single agent: says of an episode's last ``Step`` whether it failed.
    failure: Callable[[Any], Any] | None = None

    def __init__(self, policies: list[Actor]) -> None:
        self.policies = policies
        # The agents whose reward components count.
        self.paid: Sequence[int] = range(len(policies))

    def begin(self, variants: np.ndarray, simulations: Sequence[Simulation]) -> Callable[[Turn], list[Move]]:
        """Prepare one rollout of each variant, and return what chooses every due agent's action in them.

        :param simulations: one for each rollout; none in a batch
        """
        return lambda turn: self.ask_policies(turn, turn.lanes.due())

    def score(self, rewards: np.ndarray, step: int) -> np.ndarray:
        """What a step adds to the returns, (lanes, columns), from (lanes, agents, the reward and its components)."""
        return rewards.sum(axis=1)

    def finish(self, returns: np.ndarray, lanes: Any, is_at_horizon: bool) -> np.ndarray:
        """The rollouts' values, from their summed scores and the lanes as they were left."""
        return returns

    def watched(self, variants: np.ndarray) -> list[set[int] | None]:
        """For each rollout, the agents whose observations are needed; None for all."""
        return [None] * len(variants)

    def switched_off(self, variants: np.ndarray) -> np.ndarray:
        """(rollouts, agents): whom a batch is to switch off."""
        return np.zeros((len(variants), len(self.policies)), dtype=bool)

    def play_batch(self, batch: Any, variants: np.ndarray, steps: Iterable[int], n_components: int) -> Any:
        """The returns of a whole batch, by a loop of its own; None, before any step, if there is no such loop."""

    @property
    def models(self) -> list[Any]:
        """The SB3 models, once each."""
        return [actor.agent.model for actor in dict.fromkeys(self.policies) if isinstance(actor, ModelActor)]

    def first_memory(self) -> Memory:
        """What each agent that has a memory holds at the start of an episode, as a batch of one."""
        return {
            agent: state
            for agent, actor in enumerate(self.policies)
            if isinstance(actor, ModelActor) and (state := actor.initial_memory()) is not None
        }

    def ask_policies(self, turn: Turn, acting: np.ndarray) -> list[Move]:
        """The moves of the agents that are marked in (lanes, agents), with one call of each policy."""
        return [move for actor, lanes in self.by_actor(acting).items() for move in actor.act(turn, lanes)]

    def by_actor(self, acting: np.ndarray) -> dict[Actor, dict[int, np.ndarray]]:
        """For each policy, the lanes in which each of its agents acts."""
        wanted: dict[Actor, dict[int, np.ndarray]] = {}
        for agent, column in enumerate(acting.T):
            if len(lanes := column.nonzero()[0]):
                wanted.setdefault(self.policies[agent], {})[agent] = lanes
        return wanted
