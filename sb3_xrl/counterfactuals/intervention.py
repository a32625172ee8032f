"""Other actions as an intervention for the rollout engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.alternatives import Alternative
from sb3_xrl.rollouts.actors import ModelActor, Turn
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.rollouts.lanes import ENDINGS, Move
from sb3_xrl.utils import noise

# The columns that follow a rollout's discounted returns: its undiscounted one, and then its ENDINGS.
EARNED, LENGTH, TERMINATED, FAILED = range(-1 - len(ENDINGS), 0)
# The key of the rival's memory, beside the agent's own under 0.
RIVAL = 1


def variant(own: np.ndarray, alternative: Alternative | None, action_noise: float) -> np.ndarray:
    """One rollout's row: the hold, the noise, who acts, the action really taken in the state, and how it is changed."""
    own = np.ravel(own)
    _, keep, offset, hold, by_rival = alternative or ("", np.ones(len(own)), np.zeros(len(own)), 1, False)
    return np.concatenate([[hold, action_noise, by_rival], own, keep, offset])


def shaken(space: ActionSpace, rows: np.ndarray, action_noise: Any, uniform: Any) -> np.ndarray:
    """Continuous actions with noise whose standard deviation is this share of half their range."""
    rows = rows + action_noise * (space.high - space.low) * 3**0.5 * (uniform - 0.5)
    return np.minimum(np.maximum(rows, space.low), space.high)


class OtherActions(Intervention):
    """The agent's first actions are changed, and then it goes on. A rollout that the budget stopped has length 0.

    :param rival: another agent, which alternatives may hand the steps to
    """

    def __init__(
        self, actor: ModelActor, space: ActionSpace, gamma: float, failure: Any, rival: ModelActor | None
    ) -> None:
        super().__init__([actor])
        self._space, self._gamma, self.failure, self._rival = space, gamma, failure, rival

    @property
    def models(self) -> list[Any]:
        return super().models + ([] if self._rival is None else [self._rival.agent.model])

    def begin(self, variants: np.ndarray, simulations: Sequence[Any]) -> Callable[[Turn], list[Move]]:
        space, (holds, noises, by_rival) = self._space, variants[:, :3].T
        taken, keep, offset = np.split(variants[:, 3:], 3, axis=1)
        longest, is_shaken = holds.max(), bool(noises.any())

        def act(turn: Turn) -> list[Move]:
            # The policy is asked at the first step too, as its memory must take in that state.
            (move,) = moves = self.ask_policies(turn, turn.lanes.due())
            if turn.step >= longest and not is_shaken:
                return moves
            lanes = move.lanes
            rows = move.actions.reshape(len(lanes), -1) if turn.step else taken[lanes]
            if (is_held := turn.step < holds[lanes]).any():
                changed = space.steer(rows, keep[lanes], offset[lanes], turn.lanes.masks(0, lanes))
                if self._rival is not None and (asked := is_held & (by_rival[lanes] > 0)).any():
                    memory = {0: turn.memory[RIVAL]} if RIVAL in turn.memory else {}
                    (theirs,) = self._rival.act(turn._replace(memory=memory), {0: lanes[asked]})
                    changed[asked] = (
                        theirs.actions.reshape(-1, space.size) if turn.step else offset[lanes[asked]]
                    )
                rows = np.where(is_held[:, None], changed, rows)
            if is_shaken:
                uniform = noise.uniform(noise.mix(turn.seeds[lanes], 1), space.size)
                rows = shaken(space, rows, noises[lanes, None], uniform)
            return [Move(0, lanes, space.as_actions(rows, move.actions))]

        return act

    def score(self, rewards: np.ndarray, step: int) -> np.ndarray:
        return np.concatenate([rewards[:, 0] * self._gamma**step, rewards[:, 0, :1]], axis=1)

    def finish(self, returns: np.ndarray, lanes: Any, is_at_horizon: bool) -> np.ndarray:
        endings = lanes.endings
        endings[endings[:, 0] == 0, 0] = lanes.n_steps * is_at_horizon
        return np.hstack([returns, endings])
