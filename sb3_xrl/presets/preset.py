"""The record of what is known about an environment."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What is known about an environment. The defaults mean that nothing is. Functions get the unwrapped one.

    :param no_op: the discrete action that does nothing. With continuous actions, 0 then does nothing.
    :param team: the agents whose reward is explained by default: one side if there are opposed sides, else all
    :param speakers: the agents all of whose actions, the no-op too, send a message
    :param set_silent: ``set_silent(env, speaker, is_silent)`` stops or restores a speaker's messages
    """

    no_op: int | None = None
    team: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    speakers: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    set_silent: Callable[[Any, Hashable, bool], None] | None = None


def all_agents(env: Any) -> Sequence[Hashable]:
    return env.possible_agents


def first_agent(env: Any) -> Sequence[Hashable]:
    return env.possible_agents[:1]
