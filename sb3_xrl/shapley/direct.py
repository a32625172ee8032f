"""A short cut through a batch's rollouts for the commonest game, in which choosing actions needs no bookkeeping.

A few long rollouts keep a batch going for hundreds of steps, so the cost of a step matters more than that of a row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from sb3_xrl.rollouts.actors import BatchActor, ModelActor
from sb3_xrl.shapley.hooks import Batch
from sb3_xrl.shapley.team import Team

Chooser = Callable[[Mapping[Any, np.ndarray], np.ndarray], None]


def play_directly(team: Team, batch: Batch, present: np.ndarray, steps: Iterable[int]) -> np.ndarray:
    """Each agent's return in each lane, (lanes, agents, components or 1), for a team with ``idle_actions``."""
    assert team.idle_actions is not None
    lanes, choosers = np.arange(len(present)), _choosers(team, present)
    actions = team.idle_actions[:, None].repeat(len(lanes), axis=1)
    earned: Any = 0.0
    finished, returns = [], []
    for _ in steps:
        if choosers:
            seen = batch.observe()
            for choose in choosers:
                choose(seen, actions)
        paid, done = batch.step(dict(zip(team.ids, actions.copy(), strict=True)))
        earned += np.asarray(paid, dtype=float)
        if np.count_nonzero(done):
            finished.append(lanes[done])
            returns.append(earned[done])
            (staying,) = (~done).nonzero()
            if not len(staying):
                break
            batch.keep(staying)
            lanes, earned, actions = (
                lanes[staying],
                earned.take(staying, axis=0),
                actions.take(staying, axis=1),
            )
            choosers = _choosers(team, present.take(lanes, axis=0))
    in_order = np.concatenate(returns)[np.concatenate(finished).argsort()]
    return in_order.reshape(len(in_order), len(team.ids), -1)


def _choosers(team: Team, present: np.ndarray) -> list[Chooser]:
    """Functions that write the present agents' actions into an array of (agents, rows)."""
    choosers = []
    for actor, wanted in team.by_actor(present).items():
        if isinstance(actor, BatchActor):
            choosers += [
                _asking_policy(actor, team.ids[agent], agent, rows) for agent, rows in wanted.items()
            ]
        elif isinstance(actor, ModelActor):
            places = np.concatenate([agent * len(present) + rows for agent, rows in wanted.items()])
            choosers.append(_asking_model(actor, [(team.ids[a], rows) for a, rows in wanted.items()], places))
    return choosers


def _asking_policy(actor: BatchActor, name: Any, agent: int, rows: np.ndarray) -> Chooser:
    def choose(seen: Mapping[Any, np.ndarray], actions: np.ndarray) -> None:
        actions[agent][rows] = actor.policy.act_batch(name, seen[name].take(rows, axis=0), None)

    return choose


def _asking_model(actor: ModelActor, wanted: list[tuple[Any, np.ndarray]], places: np.ndarray) -> Chooser:
    def choose(seen: Mapping[Any, np.ndarray], actions: np.ndarray) -> None:
        observations = np.concatenate([seen[name].take(rows, axis=0) for name, rows in wanted])
        actions.put(places, actor.agent.decide(actor.preprocess(observations)).actions)

    return choose
