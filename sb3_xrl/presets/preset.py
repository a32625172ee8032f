"""The record of what is known about an environment."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What is known about an environment. The defaults mean that nothing is. Functions get the unwrapped one.

    :param no_op: the discrete action that does nothing. With continuous actions, 0 then does nothing.
    :param team: the agents whose reward is explained by default: one side if there are opposed sides, else all
    :param speakers: the agents all of whose actions, the no-op too, send a message
    :param set_silent: ``set_silent(env, speaker, is_silent)`` stops or restores a speaker's messages
    :param batches: given the whole wrapped environment, an object with the methods of ``HasBatches`` for it, or None
    """

    no_op: int | None = None
    team: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    speakers: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    set_silent: Callable[[Any, Hashable, bool], None] | None = None
    batches: Callable[[Any], Any] = lambda env: None


class Native(NamedTuple):
    """How to keep the state of a simulator's compiled object. Each family lists these in ``NATIVES``, by class.

    :param save: gives the object's state, in a form that can be pickled
    :param load: ``load(obj, saved)`` writes it into that object, or into another environment's
    :param is_setting: whether steps leave it alone, so that a snapshot within an episode need not hold it
    :param blank: the attributes that a copy gets in place of those that cannot be copied
    """

    save: Callable[[Any], Any]
    load: Callable[[Any, Any], None]
    is_setting: bool = False
    blank: dict[str, Any] | None = None


def all_agents(env: Any) -> Sequence[Hashable]:
    return env.possible_agents


def first_agent(env: Any) -> Sequence[Hashable]:
    return env.possible_agents[:1]
