"""Environments to be stepped side by side, as in training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.record import Mismatch, follow
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.source import SAME_TWICE, USE_A_FUNCTION, EnvSource

_TRIAL_STEPS = 2


def separate_envs(env: Any) -> Iterator[Any]:
    """Environments like ``env`` that share no state, without end. The argument is as in ``EnvSource.of``."""
    source, cores = EnvSource.of(env), {}
    while True:
        new = source.new()
        if id(core := getattr(new, "unwrapped", new)) in cores:
            raise ValueError(SAME_TWICE)
        cores[id(core)] = core
        if len(cores) == 2 and source.build is None and _share_state(EnvPool(source, code_of(new))):
            raise ValueError(
                f"Copies of {env} share state, as they do through a module or a handle: stepping one changed "
                f"another. {USE_A_FUNCTION}"
            )
        yield new


def _share_state(pool: EnvPool) -> bool:
    """Whether a few steps that one copy repeats alone go otherwise once another copy has taken them."""

    def repeat(n_copies: int) -> bool:
        copies = [
            recording.start.replay(pool.source, pool.global_rngs, pool.slots[n]) for n in range(n_copies)
        ]
        try:
            for each in copies:
                follow(each, recording.transitions, pool.global_rngs)
        except Mismatch:
            return False
        return True

    with pool.isolated():
        recording = Recording.begin(pool, 0)
        simulation = recording.simulation
        for _ in range(_TRIAL_STEPS * len(simulation.ids)):
            if not simulation.is_over:
                recording.step({agent: simulation.any_action(agent) for agent in simulation.due})
        try:
            # Chance that no seed decides shows in a lone copy too, and is no fault in training.
            return not any(repeat(2) for _ in range(4)) and all(repeat(1) for _ in range(16))
        except Mismatch:
            return False
