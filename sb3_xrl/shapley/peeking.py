"""Catching a policy that reads an environment of its own. Rollouts run on copies, which it would not see."""

from __future__ import annotations

import types
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl.rewind.record import is_same
from sb3_xrl.rewind.rng import names_in, walk

_READERS = {"state", "observe", "last"}


class Peeks:
    """The attributes of an environment that some code names or holds. Constants are fine; state is not."""

    def __init__(self, user_code: list[Any], live: Any) -> None:
        reached = {id(obj): obj for obj in walk(user_code, in_code=True)}
        held = [obj.unwrapped for obj in reached.values() if isinstance(obj, AECEnv | ParallelEnv)]
        names = {
            name
            for obj in reached.values()
            if isinstance(obj, types.FunctionType)
            for name in names_in(obj)[1]
        }
        self._attributes = [
            (core, name)
            for core in held
            for name in sorted(names & (set(vars(core)) | _READERS))
            if hasattr(core, name)
        ]
        core = live.unwrapped
        self._attributes += [(core, name) for name, value in vars(core).items() if id(value) in reached]

    def check(self, scratch: Any) -> None:
        for core, name in self._attributes:
            if "space" not in name and not is_same(
                getattr(core, name), getattr(scratch.unwrapped, name, None)
            ):
                raise ValueError(
                    f"A policy, absent or reward function reads the environment's {name!r}. Rollouts run on "
                    "copies, so it would see another state than theirs. It must act on its arguments alone: "
                    "put what it needs into the observations, for example with a wrapper."
                )
