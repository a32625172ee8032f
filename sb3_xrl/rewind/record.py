"""The record of a real episode, against which every way of returning to its states is checked."""

from __future__ import annotations

import hashlib
import pickle
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation, copy_data


class Mismatch(Exception):
    """A restored environment did not do what the real one did."""


class Transition(NamedTuple):
    """One real step.

    :param global_rngs: the earlier state of each shared generator that the step drew from
    :param digest: of the rewards, and of what the agents saw next
    :param observations: what they saw next, kept only for checking a batch
    :param components: of each agent's reward; likewise
    """

    actions: dict[int, Any]
    global_rngs: dict[int, bytes]
    digest: bytes
    rewards: dict[int, float]
    observations: dict[int, Any] | None
    components: dict[int, dict[str, float]]


def digest(value: Any) -> bytes:
    """A fingerprint of nested arrays and numbers."""
    hasher = hashlib.sha1(usedforsecurity=False)
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            hasher.update(item.tobytes())
        elif item is None or isinstance(item, str | bytes | int | float | np.generic):
            hasher.update(repr(item).encode())
        elif isinstance(item, th.Tensor):
            stack.append(item.numpy(force=True))
        elif isinstance(item, Mapping):
            stack += item.values()
        elif isinstance(item, list | tuple | np.ndarray):
            stack += [len(item), *item]
        else:
            hasher.update(pickle.dumps(item))
    return hasher.digest()


def is_same(own: Any, copied: Any) -> bool:
    """Whether a part of one environment has the same value in a copy. A function counts as a constant."""
    if isinstance(own, types.MethodType):
        return False
    try:
        return own is copied or callable(own) or digest(own) == digest(copied)
    except Exception:  # it cannot be pickled, so it is no plain constant
        return False


def digest_of(simulation: Simulation) -> bytes:
    paid = sorted(item for item in simulation.rewards.items() if item[1])
    return digest(
        [repr((simulation.due, simulation.is_over, paid)), simulation.observations, simulation.masks]
    )


def global_state(simulation: Simulation) -> Any:
    """The environment's ``state()``, or None where it has none."""
    try:
        return simulation.env.unwrapped.state()
    except Exception:  # not implemented, not after the episode's end, or an attribute that holds data
        return None


def record_step(
    simulation: Simulation, actions: dict[int, Any], global_rngs: GlobalRngs | None
) -> tuple[Transition, Any]:
    """Take a real step; return its record and the environment's own answer.

    :param global_rngs: None to record for a batch, which is compared number by number and has no shared generators
    """
    actions, before = copy_data(actions), global_rngs.states() if global_rngs else {}
    outcome = simulation.step(actions)
    record = (
        actions,
        global_rngs.moved_from(before) if global_rngs else {},
        digest_of(simulation),
        simulation.rewards,
    )
    if global_rngs:
        return Transition(*record, None, {}), outcome
    parts = {agent: dict(each) for agent, each in simulation.components.items()}
    return Transition(*record, copy_data(simulation.observations), parts), outcome


def follow(simulation: Simulation, transitions: Iterable[Transition], global_rngs: GlobalRngs) -> None:
    """Play the real actions, and raise unless all goes as it really did."""
    for count, transition in enumerate(transitions, start=1):
        global_rngs.set_states(transition.global_rngs)
        simulation.step(transition.actions)
        if digest_of(simulation) != transition.digest:
            raise Mismatch(f"it left the real episode after {count} step{'s' * (count > 1)}")
