"""The record of a real episode, against which every way of returning to its states is checked."""

from __future__ import annotations

import copy
import hashlib
import pickle
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_xrl.rewind import rng
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation, copy_data, simulate
from sb3_xrl.rewind.source import EnvSource, Slot
from sb3_xrl.utils import batches


class Mismatch(Exception):
    """A restored environment did not do what the real one did."""

    @classmethod
    @contextmanager
    def for_any_error(cls) -> Iterator[None]:
        """A copy that lacks part of its state can fail in any way."""
        try:
            yield
        except cls:
            raise
        except Exception as error:
            raise cls(f"it raised {error!r}") from error


class Start(NamedTuple):
    """How an episode began.

    :param scramble: whether all the environment's generators were seeded too, in case ``reset`` ignores some
    :param last_seed: of the latest reset that had one, which an environment may keep for later resets
    :param own: for a reset without a seed, the earlier state of the environment's own generators
    :param global_rngs: the earlier state of each shared generator that the reset drew from
    """

    seed: int | None
    options: dict | None
    scramble: bool = False
    last_seed: int | None = None
    own: tuple[bytes, ...] = ()
    global_rngs: dict[int, bytes] = {}  # noqa: RUF012 (never changed)
    digest: bytes = b""

    def prepare(self, source: EnvSource, slot: Slot | None = None) -> Simulation:
        """A new simulation, ready for this reset."""
        simulation = simulate(source.new(slot))
        if self.scramble and self.seed is not None:
            rng.reseed_each(rng.own_generators(simulation.env), self.seed)
        if self.seed is None:
            if source.build is not None and self.last_seed is not None:
                simulation.reset(self.last_seed, copy.deepcopy(self.options))
            rng.set_states(rng.world_generators(simulation.env), self.own)
        return simulation

    def record(self, simulation: Simulation, global_rngs: GlobalRngs) -> tuple[Start, Any]:
        """Really reset; return the full record and the environment's own answer."""
        before, options = global_rngs.states(), copy.deepcopy(self.options)
        own = rng.states_of(rng.world_generators(simulation.env)) if self.seed is None else ()
        outcome = simulation.reset(self.seed, self.options)
        drawn = global_rngs.moved_from(before)
        return self._replace(
            options=options, own=own, global_rngs=drawn, digest=digest_of(simulation)
        ), outcome

    def replay(self, source: EnvSource, global_rngs: GlobalRngs, slot: Slot | None = None) -> Simulation:
        """A new simulation that has begun in the same way."""
        simulation = self.prepare(source, slot)
        global_rngs.set_states(self.global_rngs)
        simulation.reset(self.seed, copy.deepcopy(self.options))
        if digest_of(simulation) != self.digest:
            raise Mismatch(f"it began another episode{' (reset with a seed)' if self.seed is None else ''}")
        return simulation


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
    is_last: bool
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


def digest_of(simulation: Simulation) -> bytes:
    paid = sorted(item for item in simulation.rewards.items() if item[1])
    return digest(
        [repr((simulation.due, simulation.is_over, paid)), simulation.observations, simulation.masks]
    )


def row_checksums(*columns: Any) -> list[int]:
    """For a VecEnv's batches, which need not be kept whole: a checksum of each row, to verify a replay by."""
    columns = tuple(dict(sorted(each.items())) if isinstance(each, dict) else each for each in columns)
    rows = np.hstack([np.ascontiguousarray(batches.flatten(column)).view(np.uint8) for column in columns])
    return [zlib.crc32(row) for row in rows]


def global_state(simulation: Simulation) -> Any:
    """The environment's ``state()``, or None where it has none."""
    try:
        return simulation.env.unwrapped.state()
    except Exception:  # not implemented, not after the episode's end, or an attribute that holds data
        return None


def record_step(
    simulation: Simulation, actions: dict[int, Any], global_rngs: GlobalRngs | None, is_for_batch: bool
) -> tuple[Transition, Any]:
    """Take a real step; return its record and the environment's own answer.

    :param global_rngs: None if the step draws from none of them, which saves most of the time
    :param is_for_batch: keep the step's numbers too, as a batch is compared with those
    """
    actions, before = copy_data(actions), global_rngs.states() if global_rngs else {}
    outcome = simulation.step(actions)
    record = (
        actions,
        global_rngs.moved_from(before) if global_rngs else {},
        digest_of(simulation),
        simulation.rewards,
        simulation.is_over,
    )
    if not is_for_batch:
        return Transition(*record, None, {}), outcome
    parts = {agent: dict(each) for agent, each in simulation.components.items()}
    return Transition(*record, copy_data(simulation.observations), parts), outcome


def follow(
    simulation: Simulation, transitions: Sequence[Transition], global_rngs: GlobalRngs, stride: int = 1
) -> None:
    """Play the real actions, and raise unless all goes as it really did.

    :param stride: compare only the last step, and one in this many
    """
    for count, transition in enumerate(transitions, start=1):
        if transition.global_rngs:
            global_rngs.set_states(transition.global_rngs)
        if count % stride and count < len(transitions):
            simulation.skip(transition.actions)
            continue
        simulation.step(transition.actions)
        if digest_of(simulation) != transition.digest:
            raise Mismatch(f"it left the real episode after {count} step{'s' * (count > 1)}")
