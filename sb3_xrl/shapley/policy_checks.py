"""Catching a function of the user's that does not act on its arguments alone.

Rollouts run on copies and in turn. One that keeps a memory would mix them up, and one that reads the live
environment would see another state than theirs.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.rewind.compare import differences
from sb3_xrl.rewind.graph import attributes, kind_of, package_of, walk
from sb3_xrl.rewind.record import digest
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rollouts.actors import BatchActor, FunctionActor
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.caching import cached_by_class
from sb3_xrl.utils.wrappers import ENVIRONMENTS

# The first steps, and then one in this many, since their observations are kept.
_STEPS_ASKED = 32


class Question(NamedTuple):
    owner: Any
    function: Callable[..., Any]
    argument: Any


class PolicyChecks:
    """Asks the user's functions during an episode, and the same again after it, backwards."""

    def __init__(self, team: Team, global_rngs: GlobalRngs, live: Any) -> None:
        self._team, self._global_rngs = team, global_rngs
        self._asked: list[tuple[list[Question], list[bytes]]] = []
        reached = {id(obj): obj for obj in walk(team.user_code, in_code=True)}
        cores = [
            live.unwrapped,
            *(obj.unwrapped for obj in reached.values() if isinstance(obj, ENVIRONMENTS)),
        ]
        self._cores = list({id(core): core for core in cores}.values())
        # A part of the environment can be read without going through it.
        parts = attributes(live.unwrapped).items()
        self._held = {
            (0, name) for name, part in parts if id(part) in reached and kind_of(type(part)) != "value"
        }

    def note(self, simulation: Simulation, step: int) -> None:
        if step > _STEPS_ASKED and step % _STEPS_ASKED:
            return
        team, questions = self._team, []
        for agent in simulation.due:
            name, seen = team.ids[agent], simulation.observations[agent]
            for actor in (team.policies[agent], team.absences.get(agent)):
                if isinstance(actor, FunctionActor):
                    questions.append(
                        Question(actor.function, functools.partial(actor.function, name), copy.deepcopy(seen))
                    )
                elif isinstance(actor, BatchActor) and package_of(type(actor.policy)) != "sb3_xrl":
                    questions.append(
                        Question(actor.policy, functools.partial(actor.answer, name), copy.deepcopy(seen))
                    )
        if step and not team.paid:
            rewards = [[[simulation.rewards.get(agent, 0.0)] for agent in range(len(team.ids))]]
            questions.append(Question(team.reward, team.earn, np.array(rewards)))
        if questions:
            read = set(self._held)
            try:
                with _logging_reads(self._cores, read):
                    self._asked.append((questions, self._ask(questions)))
            finally:  # reading an environment that was never reset may have failed
                self._refuse_other_state(read, simulation.env.unwrapped)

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

    def _refuse_other_state(self, read: set[tuple[int, str]], scratch: Any) -> None:
        """Constants are fine to read; state is not."""
        for place, name in sorted(read):
            own, copied = (attributes(core).get(name) for core in (self._cores[place], scratch))
            if differences(own, copied):
                raise ValueError(
                    f"A policy, absent or reward function reads the environment's {name!r}. Rollouts run on "
                    "copies, so it would see another state than theirs. It must act on its arguments alone: "
                    "put what it needs into the observations, for example with a wrapper."
                )


@contextmanager
def _logging_reads(objects: list[Any], read: set[tuple[int, str]]) -> Iterator[None]:
    """Add the place of the object, and the name, of each attribute that is read within the block."""
    classes = [type(obj) for obj in objects]
    _LOGS.update({id(obj): (place, read) for place, obj in enumerate(objects)})
    try:
        for obj, cls in zip(objects, classes, strict=True):
            obj.__class__ = _logging_subclass(cls)
        yield
    finally:
        for obj, cls in zip(objects, classes, strict=True):
            obj.__class__ = cls
            del _LOGS[id(obj)]


_LOGS: dict[int, tuple[int, set[tuple[int, str]]]] = {}


@cached_by_class
def _logging_subclass(cls: Any) -> type:
    def __getattribute__(self: Any, name: str) -> Any:
        if id(self) in _LOGS:
            place, read = _LOGS[id(self)]
            read.add((place, name))
        return cls.__getattribute__(self, name)

    return type(cls)(cls.__name__, (cls,), {"__getattribute__": __getattribute__, "__slots__": ()})
