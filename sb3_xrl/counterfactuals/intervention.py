"""Another action as an intervention for the rollout engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_xrl.counterfactuals.alternatives import ActionSpace, Alternative
from sb3_xrl.rollouts.actors import ModelActor, Turn
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.rollouts.lanes import Move
from sb3_xrl.utils import noise


def variant(own: np.ndarray, alternative: Alternative | None, action_noise: float) -> np.ndarray:
    """One rollout's row: the hold, the noise, the action really taken in the state, and how it is changed."""
    own = np.ravel(own)
    _, keep, offset, hold = alternative or ("", np.ones(len(own)), np.zeros(len(own)), 1)
    return np.concatenate([[hold, action_noise], own, keep, offset])


class OtherActions(Intervention):
    """The agent's first actions are changed, and then it goes on. A rollout's values are its discounted return,
    that of each component, and then its ``ENDINGS``. Its length is 0 if the budget stopped it.
    """

    def __init__(self, actor: ModelActor, space: ActionSpace, gamma: float, failure: Any = None) -> None:
        super().__init__([actor])
        self._space, self._gamma, self.failure = space, gamma, failure

    def begin(self, variants: np.ndarray, simulations: Sequence[Any]) -> Callable[[Turn], list[Move]]:
        space, holds, longest = self._space, variants[:, 0], variants[:, 0].max()
        taken, keep, offset = np.split(variants[:, 2:], 3, axis=1)
        # Uniform noise of this width has the standard deviation that is asked for.
        widths = variants[:, 1:2] * (space.high - space.low) * 3**0.5
        is_shaken = bool(widths.any())

        def act(turn: Turn) -> list[Move]:
            # The policy is asked at the first step too, as its memory must take in that state.
            (move,) = moves = self.ask_policies(turn, turn.lanes.due())
            if turn.step >= longest and not is_shaken:
                return moves
            lanes = move.lanes
            rows = move.actions.reshape(len(lanes), -1) if turn.step else taken[lanes]
            if turn.step < longest:
                changed = space.steer(rows, keep[lanes], offset[lanes], turn.lanes.masks(0, lanes))
                rows = np.where(turn.step < holds[lanes, None], changed, rows)
            if is_shaken:
                shake = noise.uniform(noise.mix(turn.seeds[lanes], 1), space.size) - 0.5
                rows = np.minimum(np.maximum(rows + widths[lanes] * shake, space.low), space.high)
            return [Move(0, lanes, space.as_actions(rows, move.actions))]

        return act

    def score(self, rewards: np.ndarray, step: int) -> np.ndarray:
        return rewards[:, 0] * self._gamma**step

    def finish(self, returns: np.ndarray, lanes: Any, is_at_horizon: bool) -> np.ndarray:
        endings = lanes.endings
        endings[endings[:, 0] == 0, 0] = lanes.n_steps * is_at_horizon
        return np.hstack([returns, endings])
