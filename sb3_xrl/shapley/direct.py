"""A short cut through a batch's rollouts for the commonest game, in which choosing actions needs no bookkeeping.

A few long rollouts keep a batch going for hundreds of steps, so the cost of a step matters more than that of a row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_xrl.rollouts.actors import BatchActor, ModelActor
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.shapley.hooks import Batch

Chooser = Callable[[Mapping[Any, np.ndarray], np.ndarray], None]


def play_directly(
    team: Intervention,
    ids: Sequence[Any],
    idle: np.ndarray,
    batch: Batch,
    present: np.ndarray,
    steps: Iterable[int],
) -> tuple[np.ndarray, int]:
    """Each agent's return in each lane, (lanes, agents, components or 1), and the number of steps.

    :param idle: each agent's action when it is absent
    """
    lanes, choosers = np.arange(len(present)), _choosers(team, ids, present)
    actions = idle[:, None].repeat(len(lanes), axis=1)
    earned: Any = 0.0
    finished, returns, n_steps = [], [], 0
    for _ in steps:
        if choosers:
            seen = batch.observe()
            for choose in choosers:
                choose(seen, actions)
        paid, done = batch.step(dict(zip(ids, actions.copy(), strict=True)))
        n_steps += len(lanes)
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
            choosers = _choosers(team, ids, present.take(lanes, axis=0))
    in_order = np.concatenate(returns)[np.concatenate(finished).argsort()]
    return in_order.reshape(len(in_order), len(ids), -1), n_steps


def _choosers(team: Intervention, ids: Sequence[Any], present: np.ndarray) -> list[Chooser]:
    """Functions that write the present agents' actions into an array of (agents, rows)."""
    choosers = []
    for actor, wanted in team.by_actor(present).items():
        if isinstance(actor, BatchActor):
            choosers += [_asking_policy(actor, ids[agent], agent, rows) for agent, rows in wanted.items()]
        elif isinstance(actor, ModelActor):
            places = np.concatenate([agent * len(present) + rows for agent, rows in wanted.items()])
            choosers.append(_asking_model(actor, [(ids[a], rows) for a, rows in wanted.items()], places))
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
