"""Returning to the states of a model's episodes, and playing on from them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.action_masks import action_mask_reader
from sb3_xrl.agents.agent import evaluating
from sb3_xrl.agents.episodes import STEP_LIMIT, fitted_inputs
from sb3_xrl.agents.preprocessing import find_stage
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.agents.training_inputs import TrainingInputs
from sb3_xrl.counterfactuals.alternatives import ActionSpace
from sb3_xrl.counterfactuals.episodes import Episode, Player, masks_of
from sb3_xrl.counterfactuals.intervention import OtherActions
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
from sb3_xrl.rewind.pool import EnvPool, State
from sb3_xrl.rewind.record import row_checksums
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import code_of, kept_global_random_state
from sb3_xrl.rewind.scratch import ScratchSettings
from sb3_xrl.rewind.simulation import Simulation, simulate
from sb3_xrl.rewind.snapshots import RestoreFallback, RestoreMethod
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.engine import RolloutEngine, Unit
from sb3_xrl.rollouts.input_check import check_inputs
from sb3_xrl.rollouts.lanes import ENDINGS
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
    :param bars: (actions, components), if the agent has bars
    """

    episode: Episode
    state: State
    action: np.ndarray
    masks: np.ndarray | None
    available: np.ndarray | None
    bars: np.ndarray | None

    @property
    def replay_steps(self) -> int:
        """The simulator steps that it takes to return to it."""
        return getattr(self.state.snapshot, "length", 0)


class Brancher:
    """A model with copies of its environment. Use it inside :meth:`opened`; ``n_steps`` counts what it plays.

    :param model: a model, or a critic that stands for one
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param inputs: how the model sees it, if that was checked already
    :param max_steps: where episodes are cut
    :param limit: the most simulator steps that rollouts may bring ``n_steps`` to
    """

    def __init__(
        self,
        model: Any,
        env: Any,
        *,
        deterministic: bool,
        gamma: float | None = None,
        inputs: TrainingInputs | None = None,
        max_steps: int | None = None,
        failure: Callable[[Any], Any] | None = None,
        n_jobs: int | None = None,
        limit: float = math.inf,
    ) -> None:
        self.actor, self.deterministic = ModelActor(model, deterministic), deterministic
        self.critic: Any = model if hasattr(model, "component_values") else None
        self.gamma = number_within("gamma", getattr(model, "gamma", 1.0) if gamma is None else gamma, 0, 1)
        self.max_steps, self.limit, self.failure = max_steps, limit, failure
        self.source = EnvSource.of(env)
        with kept_global_random_state():
            self.env = sample = self.source.new()
        if not isinstance(sample, gym.Env):
            raise TypeError(
                f"env must be a Gymnasium environment, an SB3 VecEnv or a function that makes one; got {sample}."
            )
        venv = vectorized(sample)
        self._is_input_checked = inputs is not None
        inputs = inputs or fitted_inputs(model, env if isinstance(env, VecEnv) else venv)
        if other := find_stage(inputs.pipeline, "other"):
            raise ValueError(
                f"The environment is wrapped in {other}, which cannot be returned to a state. Do its work in a "
                "Gymnasium wrapper instead."
            )
        self.actor.see(inputs, sample.observation_space)
        self.actor.obeys_masks = self.actor.agent.uses_masks
        action_mask_reader(self.actor.agent, venv)  # raises if the model needs masks that are not there
        self.scratch = ScratchSettings((find_stage(inputs.pipeline, "gymnasium") or {}).get("obs_rms"))
        self._reported = names.component_names(sample) if sample.has_wrapper_attr(NAMES_ATTRIBUTE) else ()
        self.components, self.is_split = self._reported or (PLAIN_REWARD,), bool(self._reported)
        self.space = ActionSpace(sample.action_space, names.names_for_actions(venv, self.critic))
        self.steps_per_second = step_rate(venv)
        self.pool = EnvPool(self.scratch.applied_to(self.source), [*code_of(sample), self.source.build])
        intervention = OtherActions(self.actor, self.space, self.gamma, failure)
        self._engine = RolloutEngine(self.pool, intervention, max(max_steps or 0, STEP_LIMIT))
        self._runner = RolloutRunner(self._engine, n_jobs)
        # A batch cannot show an episode's last step to the function that judges it.
        self._fallback = RestoreFallback(simulate(sample), "batch" if failure is None else "snapshot")
        self._other_steps, self._verified = 0, list[tuple[Any, RestoreMethod]]()
        self._draws_shared = self.is_chaotic = False
        self.negligible = _NEGLIGIBLE
        self.advance: Callable[[int], object] = lambda n_steps: None

    @contextmanager
    def opened(self) -> Iterator[Brancher]:
        """Leave the model and the global generators as they were."""
        if not self._is_input_checked:
            check_inputs(self._engine, None)
        with self._engine.isolated(), evaluating((self.critic or self.actor.agent).policy):
            self._first_rng_states = self.pool.global_rngs.states()
            yield self

    @property
    def n_steps(self) -> int:
        return self._runner.n_steps + self._other_steps

    def horizon(self, step: int) -> int | None:
        """How many steps from this one matter; None for all."""
        ends = [] if self.max_steps is None else [self.max_steps - step]
        if self.gamma < 1 and self.failure is None:
            ends.append(math.ceil(math.log(self.negligible, self.gamma)) if self.gamma else 1)
        return min(ends, default=None)

    @contextmanager
    def roughly(self) -> Iterator[None]:
        """Stop rollouts sooner, where they only serve to choose what to measure."""
        self.negligible = _ROUGHLY_NEGLIGIBLE
        try:
            yield
        finally:
            self.negligible = _NEGLIGIBLE

    def reset_shared_generators(self) -> None:
        """Put them as they were at first, so that an episode which draws from them can be repeated."""
        self.pool.global_rngs.set_states(self._first_rng_states)

    def begin(self, episode: Episode, is_for_batch: bool = False) -> Recording:
        """Start an episode on a scratch environment."""
        self.reset_shared_generators()
        source = episode.source and self.scratch.applied_to(episode.source)
        return Recording.as_user(self.pool, episode.seed, source, is_for_batch)

    def forks(self, episode: Episode, steps: Sequence[int]) -> list[Fork]:
        """These states of an episode, by the fastest way that reproduces it."""
        is_first = not self._verified
        forks = self._fallback.first_that_works(
            lambda method: self._record(episode, sorted(set(steps)), method)
        )
        if is_first and self.method != "batch":  # a batch is handed its generators
            refuse_hidden_generators(
                self.pool, self.env, None, self._fallback.is_partly_outside, self._play_out
            )
        return [forks[step] for step in steps]

    @property
    def method(self) -> str:
        """How states are returned to."""
        return self._fallback.methods[0].name

    def play(
        self, forks: list[Fork], variants: np.ndarray, seeds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each rollout's discounted return by component, followed by its ``ENDINGS``; and whether chance had a part.

        One that the limit has stopped has the length 0.
        """
        values, sampled = (
            np.empty((len(forks), len(self.components) + len(ENDINGS))),
            np.empty(len(forks), bool),
        )
        groups: dict[Any, list[int]] = {}
        for row, fork in enumerate(forks):
            groups.setdefault((self.horizon(fork.state.step), type(fork.state.snapshot)), []).append(row)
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
        totals, parts = values[:, 0], values[:, 1 : -len(ENDINGS)]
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
        player, simulation = Player(self.actor, episode, self.deterministic), recording.simulation
        read_available = action_mask_reader(self.actor.agent, vectorized(simulation.env))
        for step in range(max(steps[-1] + min(further, _STEPS_TO_VERIFY), steps[0] + further, steps[-1] + 1)):
            if simulation.is_over or step == self.max_steps:
                break
            if step in steps:
                state = recording.state(method, {} if player.memory is None else {0: player.memory})
            action = player.choose(simulation, must_ask=step in steps)
            if step in steps:
                bars = self.critic and self.critic.component_values(player.seen, player.decision.state)[0]
                forks[step] = Fork(
                    episode, state, np.array(action), masks_of(simulation), read_available(), bars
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
            rewards = np.float32([each.rewards[0] for each in recording.transitions[: len(episode.rewards)]])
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
