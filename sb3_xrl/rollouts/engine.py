"""Playing rollouts in step, with one call of each policy for all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.agent import evaluating, one_thread
from sb3_xrl.rewind.pool import EnvPool, State
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import Seeded
from sb3_xrl.rewind.simulation import GymSimulation
from sb3_xrl.rewind.snapshots import BatchState
from sb3_xrl.rewind.verify import Check, find_fault
from sb3_xrl.rollouts.actors import Memory, Turn
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.rollouts.lanes import BatchLanes, GymLanes, Lanes, SeparateLanes, actions_by_lane
from sb3_xrl.utils import noise


class Unit(NamedTuple):
    """Rollouts that are stepped together. Those with equal seeds have equal luck.

    :param components: the reward components to keep apart
    :param horizon: the step at which to cut them short; by default they are played to the episode's end
    :param budget: the simulator steps, replays included, that they must not pass together; they stop short of it
    """

    states: list[State]
    variants: np.ndarray
    seeds: np.ndarray
    components: tuple[str, ...] = ()
    horizon: int | None = None
    budget: float = math.inf

    @property
    def replay_steps(self) -> int:
        """The simulator steps that it takes to return to the states."""
        return sum(state.replay_steps for state in self.states)


class Returns(NamedTuple):
    """What rollouts earned.

    :param values: (rollouts, the intervention's columns)
    :param sampled: false only where no random number was drawn, so that every seed gives the same
    :param n_steps: the simulator steps that they took together, those of replays included
    """

    values: np.ndarray
    sampled: np.ndarray
    n_steps: int


@dataclass
class RolloutEngine:
    """Plays one intervention. It is all that a worker needs.

    :param max_steps: a longer episode is refused
    :param turns_per_step: how many of a simulation's steps count as one towards that
    :param on_steps: is told of the steps of rollouts as they are taken, in this process alone
    """

    pool: EnvPool
    intervention: Intervention
    max_steps: int
    turns_per_step: int = 1
    on_steps: Callable[[int], object] = int

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"on_steps": int}

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Leave models, generators and torch as they were. One thread, so that sums round alike in any worker."""
        with ExitStack() as stack:
            stack.enter_context(self.pool.isolated())
            for model in self.intervention.models:
                stack.enter_context(evaluating(model.policy))
            stack.enter_context(one_thread())
            yield

    def steps(self) -> Iterator[int]:
        """Count an episode's steps, and refuse one that goes on too long."""
        # In a turn-based game, each agent takes one more turn to leave.
        yield from range(
            self.max_steps * self.turns_per_step + 1 + self.turns_per_step * (self.turns_per_step > 1)
        )
        raise ValueError(
            f"An episode was still running after max_steps={self.max_steps} steps, and a return that is cut off "
            "would be wrong. Give the environment a time limit, or pass a larger max_steps where the call takes one."
        )

    def play(
        self, recording: Recording, memory: Memory, seed: int, n_steps: int | None = None
    ) -> Iterator[int]:
        """Let the policies play a recording to its end, and pause before each step.

        :param memory: the policies', which is updated in place
        """
        simulation, global_rngs = recording.simulation, self.pool.global_rngs
        lanes: Lanes = SeparateLanes([simulation], global_rngs, [None])
        for step in self.steps():
            if simulation.is_over or step == n_steps:
                return
            yield step
            if isinstance(simulation, GymSimulation):
                lanes = GymLanes([simulation], global_rngs)
            turn = Turn(
                lanes, step, noise.mix(np.array([seed]), step), memory, np.zeros(1, dtype=bool), global_rngs
            )
            recording.step(actions_by_lane(self.intervention.ask_policies(turn, lanes.due()), 1)[0])

    def find_fault(self, check: Check) -> str | None:
        """Verify states, as a job for a worker."""
        return find_fault(self.pool, check)

    def roll_out(self, unit: Unit, log: list[tuple[np.ndarray, np.ndarray]] | None = None) -> Returns:
        """:param log: is given each step's lanes, and their (lanes, agents, columns) rewards"""
        global_rngs = self.pool.global_rngs
        try:
            # Each failure finds one more shared generator in use.
            while (returns := self._try(unit, log)) is None:
                if log:
                    log.clear()
        finally:
            global_rngs.in_use = []
        if not np.isfinite(returns.values).all():
            raise ValueError(
                "A rollout's return was not finite: the environment paid a reward of NaN or infinity."
            )
        return returns

    def _try(self, unit: Unit, log: list[Any] | None) -> Returns | None:
        intervention, global_rngs, n_lanes = self.intervention, self.pool.global_rngs, len(unit.seeds)
        sampled = np.full(n_lanes, bool(global_rngs.in_use))
        lanes, has_drawn = self._open(unit)
        global_rngs.reseed(int(unit.seeds[0]))
        idle = {
            index: state for index, state in global_rngs.states().items() if index not in global_rngs.in_use
        }
        own = None
        if isinstance(lanes, BatchLanes) and not global_rngs.in_use and log is None and unit.horizon is None:
            own = intervention.play_batch(lanes.batch, unit.variants, self.steps(), len(unit.components))
        values, n_steps = own or self._step_all(unit, lanes, sampled, idle, log)
        if drawn := global_rngs.moved_from(idle):
            global_rngs.in_use += drawn
            return None
        sampled[~sampled] = [has_drawn(lane) for lane in np.flatnonzero(~sampled).tolist()]
        return Returns(values, sampled, n_steps + unit.replay_steps)

    def _step_all(
        self, unit: Unit, lanes: Lanes, sampled: np.ndarray, idle: dict[int, bytes], log: list[Any] | None
    ) -> tuple[np.ndarray, int]:
        intervention, global_rngs = self.intervention, self.pool.global_rngs
        act = intervention.begin(unit.variants, getattr(lanes, "simulations", ()))
        memory = {
            a: np.concatenate([state.memory[a] for state in unit.states]) for a in unit.states[0].memory or ()
        }
        values: Any = None
        n_steps, most = 0, unit.budget - unit.replay_steps
        for step in self.steps():
            # A generator in use nearly always shows itself at once, which saves playing on in vain.
            if lanes.is_over or step == unit.horizon or (step == 1 and global_rngs.moved_from(idle)):
                break
            if n_steps + len(sampled) > most and n_steps + lanes.due().any(axis=1).sum() > most:
                break
            turn = Turn(lanes, step, noise.mix(unit.seeds, step), memory, sampled, global_rngs)
            stepped, rewards = lanes.step(act(turn), turn.seeds)
            if log is not None:
                log.append((stepped, rewards))
            scores = intervention.score(rewards, step)
            values = np.zeros((len(sampled), scores.shape[1])) if values is None else values
            values[stepped] += scores
            n_steps += len(stepped)
            self.on_steps(len(stepped))
        return intervention.finish(values, lanes, step == unit.horizon), n_steps

    def _open(self, unit: Unit) -> tuple[Lanes, Callable[[int], bool]]:
        """The lanes, and a function that says whether one has drawn from its own generators."""
        pool, intervention, seeds = self.pool, self.intervention, unit.seeds.tolist()
        if isinstance(unit.states[0].snapshot, BatchState):
            rngs = Seeded(seeds)
            batch = pool.make_batch(unit.states, rngs, intervention.switched_off(unit.variants))
            return BatchLanes(
                batch, len(seeds), pool.batch_maker.possible_agents, len(unit.components)
            ), rngs.has_drawn
        worlds = []
        for lane, state in enumerate(unit.states):
            worlds.append(pool.restore(state, lane))
            self.on_steps(state.replay_steps)
        for world, seed in zip(worlds, seeds, strict=True):
            world.reseed(seed)
        simulations, watched = [world.simulation for world in worlds], intervention.watched(unit.variants)
        lanes: Lanes = (
            GymLanes(simulations, pool.global_rngs, unit.components, intervention.failure)
            if isinstance(simulations[0], GymSimulation)
            else SeparateLanes(simulations, pool.global_rngs, watched, unit.components, intervention.paid)
        )
        return lanes, lambda lane: worlds[lane].has_drawn()
