"""Catching a function that keeps a memory. Rollouts share it, so they would mix each other up."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.rewind.in_place import package_of
from sb3_xrl.rewind.record import digest
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rollouts.actors import BatchActor, FunctionActor
from sb3_xrl.shapley.team import Team

# The first steps, and then one in this many, since their observations are kept.
_STEPS_ASKED = 32


class Question(NamedTuple):
    owner: Any
    function: Callable[..., Any]
    argument: Any


class Recall:
    """Asks the user's functions during an episode, and the same again after it, backwards."""

    def __init__(self, team: Team, global_rngs: GlobalRngs) -> None:
        self._team, self._global_rngs = team, global_rngs
        self._asked: list[tuple[list[Question], list[bytes]]] = []

    def note(self, simulation: Simulation, step: int) -> None:
        if step > _STEPS_ASKED and step % _STEPS_ASKED:
            return
        team, questions = self._team, []
        for agent in simulation.due:
            name, seen = team.ids[agent], simulation.observations[agent]
            for actor in (team.policies[agent], team.absences.get(agent)):
                if isinstance(actor, FunctionActor):
                    questions.append(
                        Question(actor.function, partial(actor.function, name), copy.deepcopy(seen))
                    )
                elif isinstance(actor, BatchActor) and package_of(type(actor.policy)) != "sb3_xrl":
                    questions.append(Question(actor.policy, partial(actor.answer, name), copy.deepcopy(seen)))
        if step and not team.paid:
            rewards = [[[simulation.rewards.get(agent, 0.0)] for agent in range(len(team.ids))]]
            questions.append(Question(team.reward, team.earn, np.array(rewards)))
        if questions:
            self._asked.append((questions, self._ask(questions)))

    def check(self) -> None:
        for questions, answers in reversed(self._asked):
            for question, first, second in zip(questions, answers, self._ask(questions), strict=True):
                if first != second:
                    raise ValueError(
                        f"{question.owner!r} gave two different answers for the same arguments and seed. It must "
                        "keep no memory (pass a recurrent SB3 model, or stack frames in a wrapper), and must "
                        "draw random numbers from a generator that outlives the call."
                    )

    def _ask(self, questions: list[Question]) -> list[bytes]:
        with self._global_rngs.kept():
            self._global_rngs.reseed_all(0)
            return [digest(each.function(copy.deepcopy(each.argument))) for each in questions]
