"""Checking restored states against what the real episode did."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_xrl.rewind.pool import EnvPool, State
from sb3_xrl.rewind.record import Mismatch, Transition, digest_of, follow
from sb3_xrl.rewind.rng import Seeded
from sb3_xrl.rewind.snapshots import BatchState, with_totals
from sb3_xrl.utils import batches

_RELATIVE, _ABSOLUTE = 1e-5, 1e-6
_TWIN_STEPS = 2


class Check(NamedTuple):
    """Some states of one episode, its record, the reward components that count, and the agents for whom they do."""

    states: list[State]
    transitions: list[Transition]
    components: tuple[str, ...] = ()
    paid: Sequence[int] = ()

    @property
    def n_steps(self) -> int:
        """The simulator steps that it takes."""
        left = [len(self.transitions) - state.step for state in self.states]
        if isinstance(self.states[0].snapshot, BatchState):
            return sum(left)
        return sum(
            n + min(n, _TWIN_STEPS) + 2 * s.replay_steps for n, s in zip(left, self.states, strict=True)
        )


def find_fault(pool: EnvPool, check: Check) -> str | None:
    """Play each state to the record's end with the real actions, and say what went wrong, if anything did."""
    try:
        with Mismatch.for_any_error():
            if isinstance(check.states[0].snapshot, BatchState):
                _check_batch(pool, check)
            else:
                for state in check.states:
                    _check_state(pool, state, check.transitions[state.step :])
    except Mismatch as mismatch:
        return str(mismatch)
    return None


def _check_state(pool: EnvPool, state: State, future: list[Transition]) -> None:
    simulation, twin = (pool.restore(state, lane).simulation for lane in range(2))
    if digest_of(simulation) != state.digest:
        raise Mismatch("it gave other observations")
    # If copies share any state, as they would through a class attribute or a handle, this spoils the other.
    follow(twin, future[:_TWIN_STEPS], pool.global_rngs)
    follow(simulation, future, pool.global_rngs)


def _check_batch(pool: EnvPool, check: Check) -> None:
    """To within rounding, since arrays of another length may be summed in another order."""
    transitions, names, ids = check.transitions, check.components, pool.batch_maker.possible_agents
    agents, last = range(len(ids)), len(transitions) - 1
    actions = [np.array([step.actions[agent] for step in transitions]) for agent in agents]
    rewards = np.array([[_paid(step, agent, names) for agent in agents] for step in transitions])
    allowed = _ABSOLUTE + _RELATIVE * np.abs(rewards)
    allowed[:, [agent not in check.paid for agent in agents], 1:] = np.inf
    later = [step.observations or {} for step in transitions if not step.is_last]
    seen = (
        [batches.stack([observations[agent] for observations in later]) for agent in agents] if later else []
    )
    rngs = Seeded([state.snapshot.rng for state in check.states], pickle.loads)
    batch = pool.make_batch(check.states, rngs, np.zeros((len(rngs), len(ids)), dtype=bool))
    steps = np.array([state.step for state in check.states])
    while True:
        parts, done = batch.step({name: actions[agent][steps] for agent, name in enumerate(ids)})
        paid = with_totals(np.asarray(parts, dtype=float).reshape(len(steps), len(ids), -1), len(names))
        if paid.shape[2] != rewards.shape[2]:
            raise Mismatch(f"its rewards are not split into the components {names}")
        if not (np.abs(paid - rewards[steps]) <= allowed[steps]).all():
            raise Mismatch("its rewards left the real episode")
        if np.count_nonzero(done != ((steps == last) & transitions[last].is_last)):
            raise Mismatch("it ended at another step than the real episode")
        (staying,) = (steps < last).nonzero()
        if not len(staying):
            return
        if len(staying) < len(steps):
            batch.keep(staying)
        steps, found = steps[staying], batch.observe()
        for name, real in zip(ids, seen, strict=True):
            batches.each(functools.partial(_require_seen, steps), found[name], real)
        steps = steps + 1


def _paid(step: Transition, agent: int, names: tuple[str, ...]) -> list[float]:
    parts = step.components.get(agent, {})
    return [step.rewards.get(agent, 0.0), *(parts.get(name, 0.0) for name in names)]


def _require_seen(steps: np.ndarray, found: np.ndarray, seen: np.ndarray) -> None:
    real = seen[steps]
    is_close = found.tobytes() == real.tobytes() or np.allclose(found, real, _RELATIVE, _ABSOLUTE)
    if found.shape != real.shape or not is_close:
        raise Mismatch("its observations left the real episode")
