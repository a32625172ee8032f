"""Playing coalitions to the end of the episode, many at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.agent import evaluating, one_thread
from sb3_xrl.estimators import Payoffs
from sb3_xrl.rewind import rng as generators
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import CycleSimulation, Simulation, layer_with
from sb3_xrl.rewind.snapshots import BatchState, Bench, Slot, batch_source, make_scratch
from sb3_xrl.rollouts.actors import Memory, Turn
from sb3_xrl.rollouts.lanes import BatchLanes, Lanes, SeparateLanes, with_totals
from sb3_xrl.shapley.direct import play_directly
from sb3_xrl.shapley.hooks import Batch
from sb3_xrl.shapley.peeking import Peeks
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils import noise


class State(NamedTuple):
    """A state of interest.

    :param step: its place in the episode's record
    :param digest: of what the agents see in it
    :param is_lean: whether to step it as a :class:`CycleSimulation`
    """

    snapshot: Any
    memory: Memory
    step: int
    digest: bytes
    is_lean: bool


class Unit(NamedTuple):
    """Rollouts that are stepped together. Units are the same for any number of workers, and so are the results."""

    states: list[State]
    coalitions: np.ndarray
    seeds: np.ndarray
    components: tuple[str, ...]


class RolloutEngine:
    """Runs rollouts. It is all that a worker needs.

    :param code: the classes and functions of the environment, which may hold random generators
    :param turns_per_step: how many of a simulation's steps count as one towards ``max_steps``
    :param peeks: for the real episodes, which no worker plays
    """

    def __init__(
        self,
        make: Callable[..., Any],
        code: list[Any],
        team: Team,
        max_steps: int,
        turns_per_step: int,
        peeks: Peeks | None = None,
    ) -> None:
        self.team, self.max_steps, self.turns_per_step = team, max_steps, turns_per_step
        self._make, self._code = make, code
        self._slots: list[Slot] = []
        self.peeks = peeks

    @functools.cached_property
    def bench(self) -> Bench:
        # The environment's generators come first, so that records made with those alone still fit.
        return Bench(self._make, GlobalRngs([*self._code, *self.team.user_code]))

    @functools.cached_property
    def batch_maker(self) -> Any:
        env = make_scratch(self._make)
        env.reset(seed=0)
        return batch_source(env)

    def __reduce__(self) -> tuple[Any, ...]:
        return RolloutEngine, (self._make, self._code, self.team, self.max_steps, self.turns_per_step)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Leave models, generators and torch as they were. One thread, so that sums round alike in any worker."""
        with ExitStack() as stack:
            stack.enter_context(self.bench.global_rngs.kept())
            for model in self.team.models:
                stack.enter_context(evaluating(model.policy))
            stack.enter_context(one_thread())
            stack.callback(self._release_slots)
            yield

    def steps(self) -> Iterator[int]:
        """Count an episode's steps, and refuse one that goes on too long."""
        yield from range(self.max_steps * self.turns_per_step + 1)
        raise ValueError(
            f"An episode was still running after max_steps={self.max_steps} steps, and a return that is cut off "
            "would be wrong. Give the environment a time limit, or pass a larger max_steps to ShapleyExplainer."
        )

    def slot(self, lane: int) -> Slot:
        self._slots += [Slot() for _ in range(lane + 1 - len(self._slots))]
        return self._slots[lane]

    def restore(self, state: State, lane: int) -> tuple[Simulation, list[Any]]:
        """A scratch simulation in this state, good until the lane is used again, and its generators."""
        simulation, found = state.snapshot.restore(self.slot(lane), self.bench)
        for speaker in self.team.speakers:  # an environment's own set_state knows nothing of this
            speaker.set_silent(simulation.env, False)
        return CycleSimulation(simulation) if state.is_lean else simulation, found

    def make_batch(self, states: Sequence[State], rngs: Sequence[Any], present: np.ndarray) -> Batch:
        absent = self.team.switched_off & ~present
        return self.batch_maker.make_batch([state.snapshot.state for state in states], rngs, absent)

    def step_rewards(self, unit: Unit) -> list[np.ndarray]:
        """Each rollout's rewards, (steps, agents, columns), for at most ``max_steps``."""
        log: list[tuple[np.ndarray, np.ndarray]] = []
        self._play(unit, log)
        lanes, rewards = map(np.concatenate, zip(*log, strict=True))
        return [rewards[lanes == lane] for lane in range(len(unit.seeds))]

    def roll_out(self, unit: Unit) -> Payoffs:
        """The columns are the team's return, its components, and last the team's ``gap``."""
        return self._play(unit, None)

    def _play(self, unit: Unit, log: list[Any] | None) -> Payoffs:
        """:param log: is given each step's lanes and their rewards"""
        global_rngs = self.bench.global_rngs
        try:
            # Each failure finds one more shared generator in use.
            while (payoffs := self._try(unit, log)) is None:
                if log:
                    log.clear()
        finally:
            global_rngs.in_use = []
        if not np.isfinite(payoffs.values).all():
            raise ValueError(
                "A rollout's return was not finite: the environment paid a reward of NaN or infinity."
            )
        return payoffs

    def _try(self, unit: Unit, log: list[Any] | None) -> Payoffs | None:
        team, global_rngs, n_lanes = self.team, self.bench.global_rngs, len(unit.seeds)
        present = team.present(unit.coalitions)
        sampled = np.full(n_lanes, bool(global_rngs.in_use))
        is_batch = isinstance(unit.states[0].snapshot, BatchState)
        if is_batch and team.idle_actions is not None and not global_rngs.in_use and log is None:
            return self._try_directly(unit, present)
        lanes, has_drawn = (self._open_batch if is_batch else self._open_separate)(unit, present)
        global_rngs.reseed(int(unit.seeds[0]))
        idle = {
            index: state for index, state in global_rngs.states().items() if index not in global_rngs.in_use
        }
        memory = {
            a: np.concatenate([state.memory[a] for state in unit.states]) for a in unit.states[0].memory
        }
        returns = np.zeros((n_lanes, 1 + len(unit.components)))
        own = np.zeros((n_lanes, len(team.ids)))
        latest: list[dict[int, Any]] = [{} for _ in range(n_lanes)]
        for step in self.steps():
            # A generator in use nearly always shows itself at once, so later steps need not look.
            if (step == 1 or lanes.is_over) and (drawn := global_rngs.moved_from(idle)):
                global_rngs.in_use += drawn
                return None
            if lanes.is_over or (log and step == self.max_steps * self.turns_per_step):
                break
            turn = Turn(lanes, noise.mix(unit.seeds, step), memory, sampled, global_rngs)
            stepped, rewards = lanes.step(team.act(turn, present, latest), turn.seeds)
            if log is not None:
                log.append((stepped, rewards))
            returns[stepped] += team.earn(rewards)
            own[stepped] += rewards[..., 0]
            if team.has_imitators and self.turns_per_step == 1:  # agents that act together copy the same step
                latest = [{} for _ in range(n_lanes)]
        sampled[~sampled] = [has_drawn(lane) for lane in np.flatnonzero(~sampled).tolist()]
        return Payoffs(np.column_stack([returns, team.gap(own)]), sampled)

    def _try_directly(self, unit: Unit, present: np.ndarray) -> Payoffs | None:
        team, global_rngs, rngs = self.team, self.bench.global_rngs, generators.Seeded(unit.seeds.tolist())
        batch = self.make_batch(unit.states, rngs, present)
        idle = global_rngs.states()
        parts = play_directly(team, batch, present, self.steps())
        if drawn := global_rngs.moved_from(idle):
            global_rngs.in_use += drawn
            return None
        sampled = np.array([rngs.has_drawn(lane) for lane in range(len(present))])
        own = with_totals(parts, len(unit.components))
        return Payoffs(np.column_stack([team.earn(own), team.gap(own[..., 0])]), sampled)

    def _open_separate(self, unit: Unit, present: np.ndarray) -> tuple[Lanes, Callable[[int], bool]]:
        """The lanes, and a function that says whether one has drawn from its own generators."""
        simulations, own = [], []
        for lane, (state, seed) in enumerate(zip(unit.states, unit.seeds.tolist(), strict=True)):
            simulation, found = self.restore(state, lane)
            generators.reseed_all(found, seed)
            if (hidden := layer_with(simulation.env, "reseed")) is not None:
                hidden.reseed(seed % 2**31)
            if self.team.switched_off.any():
                absent = [
                    simulation.ids[agent] for agent in np.flatnonzero(self.team.switched_off & ~present[lane])
                ]
                layer_with(simulation.env, "set_absent").set_absent(absent)
            simulations.append(simulation)
            own.append([(generator, generators.get_state(generator)) for generator in found])

        def has_drawn(lane: int) -> bool:
            return hidden is not None or any(generators.get_state(each) != state for each, state in own[lane])

        watched = self.team.watched(present)
        return SeparateLanes(
            simulations, self.bench.global_rngs, watched, unit.components, self.team.paid
        ), has_drawn

    def _open_batch(self, unit: Unit, present: np.ndarray) -> tuple[Lanes, Callable[[int], bool]]:
        rngs = generators.Seeded(unit.seeds.tolist())
        batch = self.make_batch(unit.states, rngs, present)
        return BatchLanes(
            batch, len(present), self.batch_maker.possible_agents, len(unit.components)
        ), rngs.has_drawn

    def _release_slots(self) -> None:
        # An lru_cache on a method may hold these objects for ever, but it need not hold what was in them.
        for slot in self._slots:
            for shell in slot.shells.values():
                vars(shell).clear()
        self._slots = []
