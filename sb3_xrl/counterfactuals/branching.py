"""Returning to the states of a model's episodes, and playing on from them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.agents.action_masks import action_mask_reader
from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.episodes import STEP_LIMIT
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.counterfactuals.episodes import Episode, Player, masks_of
from sb3_xrl.counterfactuals.intervention import EARNED, OtherActions
from sb3_xrl.presets import preset_for
from sb3_xrl.rendering.recorders import step_rate
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import (
    COMPONENTS_KEY,
    NAMES_ATTRIBUTE,
    OUTER_WRAPPER,
    PLAIN_REWARD,
    SumHistory,
    read_components,
)
from sb3_xrl.rewind.hidden_rng_check import refuse_hidden_generators
from sb3_xrl.rewind.pool import State
from sb3_xrl.rewind.record import row_checksums
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.simulation import Simulation, simulate
from sb3_xrl.rewind.snapshots import RestoreFallback, RestoreMethod
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.rollouts.engine import RolloutEngine, Unit
from sb3_xrl.rollouts.runner import RolloutRunner
from sb3_xrl.utils.checks import number_within

# A rollout stops where the discount has fallen to this.
_NEGLIGIBLE, _ROUGHLY_NEGLIGIBLE = 1e-4, 0.1
# A way of restoring is first verified for a whole rollout; each later state, for this many steps.
_STEPS_TO_VERIFY = 2
REPLAY_REMEDY = (
    "Let reset(seed) and the actions decide the whole episode, with all chance drawn from self.np_random."
)


class OutOfBudget(Exception):
    """The rollouts did not end within the steps that were left."""


class AnotherEpisode(ValueError):
    """A copy of the environment did not repeat the episode that was watched."""

    def __str__(self) -> str:
        return f"A copy of the environment did not repeat the episode that was watched. {REPLAY_REMEDY}"


class Fork(NamedTuple):
    """A verified state of an episode.

    :param action: the one really taken in it
    :param masks: the legal actions, as a batch of one, if the environment has ``action_masks()``
    :param available: likewise, those that the environment knows to do something
    :param memory: a recurrent agent's, once it has seen the state
    :param seen: the policy's input, as a batch of one
    :param rival_action: what the rival would do, if there is one
    """

    episode: Episode
    state: State
    action: np.ndarray
    masks: np.ndarray | None
    available: np.ndarray | None
    memory: Any
    seen: Any
    rival_action: Any

    @property
    def replay_steps(self) -> int:
        """The simulator steps that it takes to return to it."""
        return getattr(self.state.snapshot, "length", 0)


class Brancher:
    """Use it inside :meth:`opened`; ``n_steps`` counts what it plays.

    :param gamma: the model's by default
    :param max_steps: where episodes are cut
    :param failure: says of an episode's last step whether it failed
    :param rival: another agent, to which an alternative may hand some steps
    :param limit: the most simulator steps that rollouts may bring ``n_steps`` to
    :param intervention: what the variants of rollouts mean, if not other actions
    """

    def __init__(
        self,
        copies: ModelCopies,
        *,
        gamma: float | None = None,
        max_steps: int | None = None,
        failure: Callable[[Any], Any] | None = None,
        rival: ModelActor | None = None,
        n_jobs: int | None = None,
        limit: float = math.inf,
        intervention: OtherActions | None = None,
    ) -> None:
        self.copies, self.pool, self.critic, env = copies, copies.pool, copies.critic, copies.env
        self._actors, venv = [copies.actor, *filter(None, [rival])], vectorized(env)
        own_gamma = getattr(self.critic or copies.actor.agent.model, "gamma", 1.0)
        self.gamma = number_within("gamma", own_gamma if gamma is None else gamma, 0, 1)
        self.deterministic, self.max_steps, self.limit, self.failure = (
            copies.deterministic,
            max_steps,
            limit,
            failure,
        )
        self._reported = names.component_names(env) if env.has_wrapper_attr(NAMES_ATTRIBUTE) else ()
        self.components, self.is_split = self._reported or (PLAIN_REWARD,), bool(self._reported)
        self.space = ActionSpace(env.action_space, names.names_for_actions(venv, self.critic))
        self.steps_per_second = step_rate(venv)
        intervention = intervention or OtherActions(copies.actor, self.space, self.gamma, failure, rival)
        self._engine = RolloutEngine(self.pool, intervention, max(max_steps or 0, STEP_LIMIT))
        self._runner = RolloutRunner(self._engine, n_jobs)
        # A batch knows its preset's rule, but cannot show an episode's last step to any other.
        is_usual = failure in (None, preset_for(env).failure(env))
        self._fallback = RestoreFallback(simulate(env), "batch" if is_usual else "snapshot")
        self._other_steps, self._verified = 0, list[tuple[Any, RestoreMethod]]()
        self._draws_shared = self.is_chaotic = False
        self._negligible = _NEGLIGIBLE
        self.advance: Callable[[int], object] = lambda n_steps: None

    @contextmanager
    def opened(self) -> Iterator[Brancher]:
        """Leave the models and the global generators as they were."""
        with self.copies.isolated(), self._engine.isolated():
            self._first_rng_states = self.pool.global_rngs.states()
            yield self

    @property
    def n_steps(self) -> int:
        return self._runner.n_steps + self._other_steps

    def horizon(self, step: int) -> int | None:
        """How many steps from this one matter; None for all."""
        ends = [] if self.max_steps is None else [self.max_steps - step]
        if self.gamma < 1:
            ends.append(math.ceil(math.log(self._negligible, self.gamma)) if self.gamma else 1)
        return min(ends, default=None)

    @contextmanager
    def roughly(self) -> Iterator[None]:
        """Stop rollouts sooner, where they only serve to choose what to measure."""
        self._negligible = _ROUGHLY_NEGLIGIBLE
        try:
            yield
        finally:
            self._negligible = _NEGLIGIBLE

    def reset_shared_generators(self) -> None:
        """Put them as they were at first, so that an episode which draws from them can be repeated."""
        self.pool.global_rngs.set_states(self._first_rng_states)

    def episode(self, seed: int, number: int) -> Episode:
        """The episode from this seed, in the environment that plays the episode with this number."""
        source = self.copies.source_of(number)
        return Episode(seed, source=None if source is self.copies.source else source)

    def player(self, episode: Episode) -> Player:
        return Player(self._actors, episode, self.deterministic)

    def begin(self, episode: Episode, is_for_batch: bool = False) -> Recording:
        """Start an episode on a scratch environment."""
        self.reset_shared_generators()
        source = episode.source and self.copies.scratch.applied_to(episode.source)
        return Recording.as_user(self.pool, episode.seed, source, is_for_batch)

    def watch(self, episode: Episode) -> Iterator[tuple[Player, Simulation, Any]]:
        """Play an episode, and pause before each step with its action."""
        player, simulation = self.player(episode), self.begin(episode).simulation
        for step in self._engine.steps():
            if simulation.is_over or step == self.max_steps:
                return
            yield player, simulation, (action := player.choose(simulation))
            simulation.step({0: action})
            self._other_steps += 1

    def forks(self, episode: Episode, steps: Sequence[int]) -> list[Fork]:
        """These states of an episode, by the fastest way that reproduces it."""
        is_first = not self._verified
        forks = self._fallback.first_that_works(
            lambda method: self._record(episode, sorted(set(steps)), method)
        )
        if is_first and self.method != "batch":  # a batch is handed its generators
            refuse_hidden_generators(
                self.pool, self.copies.env, None, self._fallback.is_partly_outside, self._play_out
            )
        return [forks[step] for step in steps]

    @property
    def method(self) -> str:
        """How states are returned to."""
        return self._fallback.methods[0].name

    def play(
        self, forks: list[Fork], variants: np.ndarray, seeds: np.ndarray, horizons: Sequence[int | None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each rollout's discounted return by component and its further columns; and whether chance had a part."""
        values, sampled = (
            np.empty((len(forks), len(self.components) - EARNED)),
            np.empty(len(forks), bool),
        )
        groups: dict[Any, list[int]] = {}
        for row, fork in enumerate(forks):
            groups.setdefault((horizons[row], type(fork.state.snapshot)), []).append(row)
        for (horizon, _), rows in groups.items():
            # The first rollouts that seem free of chance are played twice.
            is_once = self._runner.is_confirmed or self._runner.n_steps or self.method == "batch"
            left = (self.limit - self.n_steps) / (1 if is_once else 2)
            unit = Unit(
                [forks[row].state for row in rows], variants[rows], seeds[rows], self._reported, horizon, left
            )
            if left < unit.replay_steps + 2 * len(rows):
                raise OutOfBudget
            returns = self._runner.play(unit, lambda _, part: self.advance(part.n_steps))
            values[rows], sampled[rows] = self._by_component(returns.values), returns.sampled
        return values, sampled

    def likely_steps(self, fork: Fork) -> int:
        """What a rollout from a state of a watched episode will take, going by that episode."""
        rest = len(fork.episode.actions) - fork.state.step
        return fork.replay_steps + max(min(rest, self.horizon(fork.state.step) or rest), 1)

    def _by_component(self, values: np.ndarray) -> np.ndarray:
        if not self._reported:
            return values
        totals, parts = values[:, 0], values[:, 1:EARNED]
        gaps = np.abs(parts.sum(axis=1) - totals)
        if gaps.max() > 1e-4 * (np.abs(parts).sum(axis=1).max() + 1e-3):
            row = gaps.argmax()
            raise ValueError(
                f"In a rollout, the components {self._reported} sum to {parts[row].sum():.6g}, but the reward to "
                f"{totals[row]:.6g}. {OUTER_WRAPPER}"
            )
        return values[:, 1:]

    def _record(self, episode: Episode, steps: list[int], method: RestoreMethod) -> dict[int, Fork]:
        is_new, is_replay = (episode.source, method) not in self._verified, method.name == "replay"
        further = (self.horizon(steps[0]) or STEP_LIMIT) if is_new else 0 if is_replay else _STEPS_TO_VERIFY
        recording = self.begin(episode, is_for_batch=method.name == "batch")
        # Watching the shared generators takes longer than most steps, so first see whether it is needed.
        recording.watches_shared &= self._draws_shared
        before, forks = self.pool.global_rngs.states(), {}
        sums = SumHistory()
        player, simulation = self.player(episode), recording.simulation
        read_available = action_mask_reader(self.copies.actor.agent, vectorized(simulation.env))
        for step in range(max(steps[-1] + min(further, _STEPS_TO_VERIFY), steps[0] + further, steps[-1] + 1)):
            if simulation.is_over or step == self.max_steps:
                break
            if step in steps:
                state = recording.state(method, player.memory)
            action = player.choose(simulation, must_ask=step in steps)
            if step in steps:
                memory = None if player.decision.state is None else player.decision.state.copy()
                masks = masks_of(simulation), read_available()
                forks[step] = Fork(
                    episode, state, np.array(action), *masks, memory, player.seen, player.rival_action
                )
                if episode.checksums is not None and row_checksums(player.seen) != [episode.checksums[step]]:
                    raise AnotherEpisode
            recording.step({0: action})
            if self.is_split and not self._verified:
                self._check_components(simulation, sums)
        length = len(recording.transitions)
        self._other_steps += length
        if method.name != "batch" and not self._draws_shared and self.pool.global_rngs.moved_from(before):
            self._draws_shared = True
            return self._record(episode, steps, method)
        if episode.rewards is not None:
            rewards = np.array([each.rewards[0] for each in recording.transitions[: len(episode.rewards)]])
            if len(forks) < len(steps) or not np.allclose(rewards, episode.rewards[:length], 1e-6, 0):
                raise AnotherEpisode
        if len(forks) < len(steps):
            raise ValueError(
                f"The episode with seed {episode.seed} ends after {length:,} steps, so step must be at most "
                f"{length - 1:,}; got {steps[-1]:,}."
            )
        for place, fork in enumerate(forks.values()):
            if (is_whole := is_new and not place) or not is_replay:  # a replay verifies itself
                until = length if is_whole else min(fork.state.step + _STEPS_TO_VERIFY, length)
                self._other_steps += until - fork.state.step + 2 * fork.replay_steps + 2
                recording.verify([fork.state], self._reported, [0], until=until)
        self._verified += [(episode.source, method)] * is_new
        return forks

    def _check_components(self, simulation: Simulation, sums: SumHistory) -> None:
        """Components refine an explanation, and are never required."""
        try:
            read_components(
                {COMPONENTS_KEY: simulation.components.get(0, {})},
                self._reported,
                simulation.rewards[0],
                sums,
            )
        except ValueError as error:
            warnings.warn(f"The reward is measured as a whole. {error}", stacklevel=1)
            self._reported, self.components, self.is_split = (), (PLAIN_REWARD,), False

    def _play_out(self, recording: Recording) -> None:
        steps = self._engine.play(recording, self._engine.intervention.first_memory(), 0, self.horizon(0))
        self._other_steps += sum(1 for _ in steps)
