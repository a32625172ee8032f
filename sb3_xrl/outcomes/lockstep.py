"""Episodes on copies of an environment, in step, with one call of the policy for all of them.

A lane that ends takes the next episode at once. That is right only if its seed alone decides an episode, which is
tried out.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_xrl.agents.episodes import STEP_LIMIT, endless, longest_episode, sampling_rng
from sb3_xrl.agents.visited import States, VisitedStates
from sb3_xrl.outcomes.tally import Tally
from sb3_xrl.presets import preset_for
from sb3_xrl.rewards.contract import Step
from sb3_xrl.rewind import rng
from sb3_xrl.rewind.record import digest
from sb3_xrl.rewind.simulation import GymSimulation, as_number
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.rollouts.lanes import as_batch
from sb3_xrl.utils import batches
from sb3_xrl.utils.noise import mix
from sb3_xrl.utils.progress import Progress

_LANES, _STEPS_TO_REPEAT, _STEPS_BETWEEN_UPDATES = 16, 100, 16
# Given a batch's actions, its masks if the agent has any, and a seed for each row: the actions to take instead.
Steer = Callable[[np.ndarray, np.ndarray | None, np.ndarray], np.ndarray]


def luck_of(seed: int, episodes: Any, steps: Any) -> np.ndarray:
    """A seed for each step of each episode."""
    return mix(seed + np.array(episodes), 5, steps)


class NotIndependent(Exception):
    """More than its seed decides an episode."""


@dataclass
class _Lane:
    """:param waiting: the episodes of its kind of environment that no lane has begun"""

    env: Any
    waiting: deque[int]
    episode: int = 0
    step: int = 0
    observation: Any = None
    rng: Any = None
    # The first lane's first steps: each action, and a digest of what followed.
    trace: list[tuple[Any, bytes]] | None = None


class Lockstep:
    """Plays into a tally. Use it inside ``copies.isolated()``."""

    def __init__(
        self,
        copies: ModelCopies,
        tally: Tally,
        seed: int,
        max_steps: int | None,
        bar: Progress,
        visited: VisitedStates | None,
        steer: Steer | None,
    ) -> None:
        self._copies, self._tally, self._seed, self._max_steps = copies, tally, seed, max_steps
        self._bar, self._visited, self._steer = bar, visited, steer
        self._forget = preset_for(copies.env).forget_episodes

    def play(self, n_episodes: int) -> None:
        """Raises ``NotIndependent``."""
        copies, tally, actor, space = (
            self._copies,
            self._tally,
            self._copies.actor,
            self._copies.env.observation_space,
        )
        lanes, shared = self._lanes(n_episodes), copies.pool.global_rngs
        before = shared.states()
        for lane in lanes:
            self._begin(lane)
        lanes[0].trace, first_generators = [], rng.states_of(rng.world_generators(lanes[0].env))
        memory = None if (one := actor.initial_memory()) is None else one.repeat(len(lanes))
        limit, size = self._max_steps or STEP_LIMIT, actor.agent.noise_size
        longest = longest_episode(copies.env, self._max_steps)
        while lanes:
            observations = as_batch([lane.observation for lane in lanes], space)
            masks = np.array([_mask(lane.env) for lane in lanes]) if actor.obeys_masks else None
            noise = None if copies.deterministic else np.array([lane.rng.random(size) for lane in lanes])
            remembered = memory["state"].copy() if memory is not None and actor.agent.is_recurrent else None
            seen, (actions, *_) = actor.decide(observations, masks, memory, noise)
            places = [lane.episode for lane in lanes], [lane.step for lane in lanes]
            if self._visited is not None:
                self._visited.add(*places, States(seen, remembered, masks))
            if self._steer is not None:
                actions = self._steer(actions, masks, luck_of(self._seed, *places))
            tally.add_actions(actions)
            ended = []
            for row, (lane, action) in enumerate(zip(lanes, actions.copy(), strict=True)):
                outcome = lane.observation, reward, terminated, truncated, info = lane.env.step(action)
                tally.add_step(lane.episode, actions[row], as_number(reward), info)
                lane.step += 1
                if lane.trace is not None and lane.step <= _STEPS_TO_REPEAT:
                    lane.trace.append((actions[row], digest(outcome[:4])))
                if terminated or truncated:
                    last = Step.of(batches.take(observations, row), actions[row], outcome, lane.env)
                    tally.end(lane.episode, terminated, tally.rules.judge(last))
                elif lane.step == limit and self._max_steps is None:
                    raise endless()
                if terminated or truncated or lane.step == limit:
                    ended.append(row)
            if (ended or lanes[0].step == 1) and shared.moved_from(before):
                raise NotIndependent
            if ended or not lanes[0].step % _STEPS_BETWEEN_UPDATES:
                running = sum(lane.step for row, lane in enumerate(lanes) if row not in ended)
                self._bar.under_way = running / longest
                self._bar.update(len(ended))
            for row in reversed(ended):
                if lanes[row].trace is not None:
                    self._repeat(lanes[row], first_generators)
                if lanes[row].waiting:
                    self._begin(lanes[row])
                    if memory is not None:
                        memory[row : row + 1] = one
                else:
                    del lanes[row]
                    memory = None if memory is None else np.delete(memory, row)

    def _lanes(self, n_episodes: int) -> list[_Lane]:
        """In a VecEnv, episode ``e`` is played in a copy of the environment that would play it."""
        copies, lanes = self._copies, list[_Lane]()
        for kind in range(min(copies.n_kinds, n_episodes)):
            waiting = deque(range(kind, n_episodes, copies.n_kinds))
            source = copies.scratch.applied_to(copies.source_of(kind))
            for _ in range(min(math.ceil(_LANES / copies.n_kinds), len(waiting))):
                lanes.append(_Lane(source.new(copies.pool.slots["lockstep", len(lanes)]), waiting))
        if len({id(lane.env.unwrapped) for lane in lanes}) < len(lanes):
            raise NotIndependent
        return lanes

    def _begin(self, lane: _Lane) -> None:
        lane.episode, lane.step = lane.waiting.popleft(), 0
        lane.observation = self._reset(lane)
        lane.rng = None if self._copies.deterministic else sampling_rng(self._seed + lane.episode)

    def _reset(self, lane: _Lane) -> Any:
        if self._forget is not None:
            self._forget(lane.env.unwrapped)
        return GymSimulation(lane.env).reset(self._seed + lane.episode, None)[0]

    def _repeat(self, lane: _Lane, first_generators: tuple[bytes, ...]) -> None:
        """Play the start of a lane's first episode again, alone, now that its environment has been used."""
        trace, lane.trace = lane.trace or [], None
        self._reset(lane)
        if rng.states_of(rng.world_generators(lane.env)) != first_generators:
            raise NotIndependent
        if any(digest(lane.env.step(action.copy())[:4]) != then for action, then in trace):
            raise NotIndependent


def _mask(env: Any) -> np.ndarray:
    return np.array(env.get_wrapper_attr("action_masks")(), dtype=bool).ravel()
