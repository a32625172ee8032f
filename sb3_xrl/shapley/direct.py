"""A short cut through a batch's rollouts for the commonest game, in which choosing actions needs no bookkeeping.

A few long rollouts keep a batch going for hundreds of steps, so the cost of a step matters more than that of a row.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from sb3_xrl.shapley.hooks import Batch
from sb3_xrl.shapley.policies import Turn
from sb3_xrl.shapley.team import Team


class _Rows:
    """What actors ask of lanes, where a lane is a row of the batch as it now stands."""

    def __init__(self, team: Team) -> None:
        self._ids = team.ids
        self.seen: Any = None

    def observations(self, agent: int, lanes: np.ndarray) -> np.ndarray:
        return self.seen[self._ids[agent]].take(lanes, axis=0)

    def masks(self, agent: int, lanes: np.ndarray) -> None:
        return None


def play_directly(team: Team, batch: Batch, present: np.ndarray, steps: Iterable[int]) -> np.ndarray:
    """Each agent's return in each lane, (lanes, agents, components or 1), for a team with ``idle_actions``."""
    assert team.idle_actions is not None
    rows = _Rows(team)
    # These actors draw no noise and keep no memory.
    turn = Turn(rows, None, {}, None, None)  # type: ignore[arg-type]
    lanes, wanted = np.arange(len(present)), team.by_actor(present)
    idle = team.idle_actions[:, None].repeat(len(lanes), axis=1)
    earned: Any = 0.0
    finished, returns = [], []
    for _ in steps:
        actions = idle[:, : len(lanes)].copy()
        if wanted:
            rows.seen = batch.observe()
        for actor, own in wanted.items():
            for agent, acting, chosen in actor.act(turn, own):
                actions[agent][acting] = chosen
        paid, done = batch.step(dict(zip(team.ids, actions, strict=True)))
        earned = earned + np.asarray(paid, dtype=float)
        if np.count_nonzero(done):
            finished.append(lanes[done])
            returns.append(earned[done])
            (staying,) = (~done).nonzero()
            if not len(staying):
                break
            batch.keep(staying)
            lanes, earned, present = (
                lanes[staying],
                earned.take(staying, axis=0),
                present.take(staying, axis=0),
            )
            wanted = team.by_actor(present)
    in_order = np.concatenate(returns)[np.concatenate(finished).argsort()]
    return in_order.reshape(len(in_order), len(team.ids), -1)
