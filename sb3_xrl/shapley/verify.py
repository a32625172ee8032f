"""Checking restored states against what the real episode did."""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from sb3_xrl.shapley.lanes import Move, as_batch, map_arrays
from sb3_xrl.shapley.record import Mismatch, Transition, digest_of, follow
from sb3_xrl.shapley.rollouts import Engine, State
from sb3_xrl.shapley.snapshots import BatchState


class Check(NamedTuple):
    """Some states of one episode, its record, and the reward components that will be explained."""

    states: list[State]
    transitions: list[Transition]
    components: tuple[str, ...]


def find_fault(engine: Engine, check: Check) -> str | None:
    """Play each state to the episode's end with the real actions, and say what went wrong, if anything did."""
    try:
        if isinstance(check.states[0].snapshot, BatchState):
            _check_batch(engine, check)
        else:
            for state in check.states:
                _check_state(engine, state, check.transitions[state.step :])
    except Mismatch as mismatch:
        return str(mismatch)
    except Exception as error:  # a copy that lacks part of its state can fail in any way
        return f"it raised {error!r}"
    return None


def _check_state(engine: Engine, state: State, future: list[Transition]) -> None:
    simulation, twin = engine.restore(state, 0)[0], engine.restore(state, 1)[0]
    if digest_of(simulation) != state.digest:
        raise Mismatch("it gave other observations")
    # If copies share any state, as they would through a class attribute or a handle, this spoils the other.
    follow(twin, future[:2], engine.bench.ambient)
    follow(simulation, future, engine.bench.ambient)


def _check_batch(engine: Engine, check: Check) -> None:
    """To within rounding, since arrays of another length may be summed in another order."""
    transitions, agents = check.transitions, range(len(engine.team.ids))
    actions = [np.array([step.actions[agent] for step in transitions]) for agent in agents]
    names = check.components
    rewards = np.array([[_paid(step, agent, names) for agent in agents] for step in transitions])
    paid_agents = engine.team.paid
    later = [step.observations or {} for step in transitions[:-1]]
    seen = [as_batch([observations[agent] for observations in later]) for agent in agents] if later else []
    rngs = [copy.deepcopy(state.snapshot.rng) or np.random.default_rng(0) for state in check.states]
    lanes = engine.batch_lanes(check.states, rngs, np.zeros((len(rngs), len(agents)), dtype=bool), len(names))
    steps, running = np.array([state.step for state in check.states]), np.arange(len(rngs))
    while len(running):
        _, paid = lanes.step([Move(agent, running, actions[agent][steps]) for agent in agents], steps)
        if paid.shape[2] != rewards.shape[2]:
            raise Mismatch(f"its rewards are not split into the components {names}")
        _require_close(paid[..., 0], rewards[steps, :, 0])
        _require_close(paid[:, paid_agents], rewards[steps][:, paid_agents])
        goes_on = steps + 1 < len(transitions)
        if not np.array_equal(lanes.due()[running, 0], goes_on):
            raise Mismatch("it ended at another step than the real episode")
        running, steps = running[goes_on], steps[goes_on]
        for agent in agents if len(running) else ():
            real = map_arrays(lambda array, rows=steps: array[rows], seen[agent])
            map_arrays(_require_close, lanes.observations(agent, running), real)
        steps = steps + 1


def _paid(step: Transition, agent: int, names: tuple[str, ...]) -> list[float]:
    parts = step.components.get(agent, {})
    return [step.rewards.get(agent, 0.0), *(parts.get(name, 0.0) for name in names)]


def _require_close(found: np.ndarray, real: np.ndarray) -> None:
    if not np.array_equal(found, real) and not np.allclose(found, real, rtol=1e-5, atol=1e-6):
        raise Mismatch("its rewards or observations left the real episode")
