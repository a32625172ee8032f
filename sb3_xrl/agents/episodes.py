"""Seeded episodes of a model in the user's environment."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.agents.action_masks import action_mask_reader
from sb3_xrl.agents.agent import Agent, evaluating
from sb3_xrl.agents.preprocessing import (
    GYMNASIUM_ATTRIBUTES,
    find_stage,
    is_wrapped,
    pipeline_of_env,
    rewrap,
    stage_of,
    unwrap,
)
from sb3_xrl.agents.render_state import RenderState
from sb3_xrl.agents.stepping import lean, vectorized
from sb3_xrl.agents.stuck import StuckDetector
from sb3_xrl.agents.training_inputs import SAMPLE_STEPS, TrainingInputs
from sb3_xrl.presets import preset_for
from sb3_xrl.rewind.in_place import seed_episodes, used_in_place
from sb3_xrl.rewind.rng import kept_global_random_state
from sb3_xrl.utils import batches
from sb3_xrl.utils.progress import Progress
from sb3_xrl.utils.subprocesses import call_in_worker

STEP_LIMIT = 30_000
_BATCH_ROWS = 256


class Steps(NamedTuple):
    """Transitions, one to a row. Observations are as the policy sees them, rewards as the environment pays."""

    episode: np.ndarray
    step: np.ndarray
    observation: Any
    available: np.ndarray | None
    action: np.ndarray
    q_values: np.ndarray | None
    probabilities: np.ndarray | None
    memory_before: np.ndarray | None
    memory: np.ndarray | None
    reward: np.ndarray
    next_observation: Any
    terminated: np.ndarray
    done: np.ndarray

    def take(self, rows: Any) -> Steps:
        """Some of the rows."""
        return Steps(*(batches.take(column, rows) for column in self))

    @staticmethod
    def join(parts: Iterable[Steps]) -> Steps:
        """The parts' rows, one after the other."""
        return Steps(*(batches.concatenate(column) for column in zip(*parts, strict=True)))


def in_batches(stream: Iterable[Steps]) -> Iterator[Steps]:
    """Join a stream of few rows at a time into batches large enough to be worth a network's call."""
    waiting, rows = [], 0
    for steps in stream:
        waiting.append(steps)
        rows += len(steps.episode)
        if rows >= _BATCH_ROWS:
            yield Steps.join(waiting)
            waiting, rows = [], 0
    if waiting:
        yield Steps.join(waiting)


def sampling_rng(seed: int) -> np.random.Generator:
    """The noise with which actions are sampled in the episode that starts from this seed."""
    return np.random.default_rng([seed, 1])


class Stepper(Protocol):
    """Resets and steps a VecEnv."""

    def reset(self) -> Any: ...

    def step(self, actions: np.ndarray) -> Any: ...


class EpisodeRunner:
    """A model and an environment, fitted to each other. Get one from :func:`open_runner`.

    ``stuck`` knows in which of the episodes played since the last ``rewind`` the agent was stuck.
    ``lent`` is the user's VecEnv, and ``venv`` the same as the model sees it.
    """

    def __init__(self, agent: Agent, inputs: TrainingInputs, env: VecEnv, undo: Callable[[], None]) -> None:
        self.agent, self.inputs, self.lent, self._undo = agent, inputs, env, undo
        self.finds_stuck = True
        self._preset = preset_for(lean(unwrap(env)[0]))
        self.rewind()

    @functools.cached_property
    def sample(self) -> Steps:
        """A few short episodes, acted about as in training."""
        parts: list[Steps] = []
        for episodes in self.rounds(SAMPLE_STEPS):
            parts += [
                steps for steps, _ in self.play(episodes, 0, self.agent.has_own_rule, SAMPLE_STEPS // 2)
            ]
            if sum(len(steps.step) for steps in parts) >= SAMPLE_STEPS:
                break
        self.rewind()
        return Steps.join(parts)

    def rewind(self, wrap: Callable[[gym.Env], gym.Env] | None = None) -> None:
        """Put the environment back as it was lent.

        :param wrap: applied to each environment that lives in this process, below the auto-reset
        """
        self._undo()
        base, wrappers = unwrap(self.lent)
        base = lean(base)
        if wrap is not None and isinstance(base, DummyVecEnv):
            base.envs = [wrap(env) for env in base.envs]
        if statistics := find_stage(self.inputs.pipeline, "gymnasium"):
            for name, value in zip(GYMNASIUM_ATTRIBUTES, (statistics["obs_rms"], False), strict=True):
                base.env_method("set_wrapper_attr", name, value)
        RenderState(base).pause(range(base.num_envs))
        self.venv = rewrap(base, self.inputs.pipeline, [w for w in wrappers if stage_of(w)[0] == "other"])
        self.ends_with_a_life = is_wrapped(base, EpisodicLifeEnv)
        self.read_available = action_mask_reader(self.agent, self.venv)
        self.stuck = StuckDetector()

    def single(self) -> EpisodeRunner | None:
        """A runner around one environment like the VecEnv's, if that can make one with ``single_env()``."""
        make = getattr(self.venv.unwrapped, "single_env", None)
        if make is None or find_stage(self.inputs.pipeline, "other"):
            return None
        return EpisodeRunner(self.agent, self.inputs, vectorized(make()), lambda: None)

    def rounds(self, n_episodes: int) -> list[range]:
        """The episodes that run side by side, one to an environment."""
        width = self.venv.num_envs
        return [range(first, min(first + width, n_episodes)) for first in range(0, n_episodes, width)]

    def reset(self, episodes: range, seed: int, via: Stepper | None = None) -> Any:
        """Start a round: episode ``e`` gets the seed ``seed + e``, however many environments there are."""
        seed_episodes(self.venv, seed + episodes.start)
        self._forget_episodes()
        if self.ends_with_a_life:  # SB3's Atari wrapper would go on with the game, and ignore the seed
            self.venv.env_method("set_wrapper_attr", "was_real_done", True)
        return batches.each(np.copy, (via or self.venv).reset())

    def _forget_episodes(self) -> None:
        base, forget = self.venv.unwrapped, self._preset.forget_episodes
        if forget is None:
            return
        for lane in range(base.num_envs):
            if isinstance(base, DummyVecEnv):
                forget(base.envs[lane].unwrapped)
            elif isinstance(base, SubprocVecEnv):
                call_in_worker(base, lane, lambda env: forget(env.unwrapped), lambda: None)

    def play(
        self,
        episodes: range,
        seed: int,
        deterministic: bool,
        max_steps: int | None,
        via: Stepper | None = None,
        steer: Callable[[range, int, np.ndarray, np.ndarray | None], None] | None = None,
        bar: Progress | None = None,
    ) -> Iterator[tuple[Steps, list[dict[str, Any]]]]:
        """Run one round, and yield each step's transitions and infos, for the episodes still running.

        :param max_steps: where to cut episodes short; if None, a stuck Atari game is cut short, and an episode
            that passes ``STEP_LIMIT`` is an error
        :param via: resets and steps ``self.venv``, for a caller that must act just before and after
        :param steer: given the episodes, the step, the actions and those available; may overwrite the actions
        :param bar: counts the episodes that end, and shows the step
        """
        agent, width = self.agent, self.venv.num_envs
        numbers = np.arange(width) + episodes.start
        live = numbers < episodes.stop
        generators = [] if deterministic else [sampling_rng(seed + number) for number in numbers.tolist()]
        observations, memory = self.reset(episodes, seed, via), agent.initial_state(width)
        longest = longest_episode(self.venv, max_steps)
        for step in itertools.count():
            if step == STEP_LIMIT and max_steps is None:
                raise endless(self.stuck.idle_since(int(numbers[live][0])))
            available = self.read_available()
            decision = agent.decide(
                observations,
                masks=available if agent.uses_masks else None,
                state=memory,
                noise=np.array([g.random(agent.noise_size) for g in generators]) if generators else None,
            )
            if steer is not None:
                steer(episodes, step, decision.actions, available)
            following, rewards, dones, infos = (via or self.venv).step(decision.actions.copy())
            following = batches.each(np.copy, following)
            ended = dones.any()
            steps = Steps(
                numbers,
                np.full(width, step),
                observations,
                available,
                decision.actions,
                decision.q_values,
                decision.probabilities,
                memory,
                decision.state,
                rewards,
                batches.with_terminal_observations(following, dones, infos) if ended else following,
                dones & [not info.get("TimeLimit.truncated") for info in infos] if ended else dones,
                np.ones(width, dtype=bool) if step + 1 == max_steps else dones,
            )
            if not live.all():
                steps, infos = steps.take(live), list(itertools.compress(infos, live))
            if self.finds_stuck:
                self.stuck.add(steps)
            if deterministic and max_steps is None:  # a sampled action may yet get out
                steps = self.stuck.give_up(steps, infos)
            if bar is not None:
                n_ended = int(np.count_nonzero(steps.done))
                bar.under_way = (len(steps.done) - n_ended) * (step + 1) / longest
                if not bar.disable:
                    stuck = f", {len(self.stuck.found)} stuck" if self.stuck.found else ""
                    bar.set_postfix_str(f"step {step + 1:,}{stuck}", refresh=False)
                bar.update(n_ended)
            yield steps, infos
            live[live] = ~steps.done
            if not live.any():
                return
            observations, memory = following, decision.state


def longest_episode(env: gym.Env | VecEnv, max_steps: int | None) -> float:
    """The most steps that an episode is known to last, for an estimate of the time left."""
    limit = None
    with suppress(AttributeError, NotImplementedError):  # a VecEnv of another kind need not have a spec
        spec = env.get_attr("spec", [0])[0] if isinstance(env, VecEnv) else env.spec
        limit = getattr(spec, "max_episode_steps", None)
    return min(max_steps or math.inf, limit or math.inf)


def endless(idle_since: int | None = None) -> ValueError:
    """The error for an episode that passes ``STEP_LIMIT``."""
    cause = (
        "" if idle_since is None else f": from step {idle_since:,} the agent is stuck, and sees nothing new"
    )
    return ValueError(
        f"An episode has run for {STEP_LIMIT:,} steps without ending{cause}. "
        "Pass max_steps= to cut episodes short, or wrap the environment in TimeLimit."
    )


def fitted_inputs(model: BaseAlgorithm, venv: VecEnv) -> TrainingInputs:
    """How the model is to see this environment, unchecked; an error if their spaces do not fit."""
    base, wrappers = unwrap(venv)
    others = [wrapper.observation_space for wrapper in wrappers if stage_of(wrapper)[0] == "other"]
    inputs = TrainingInputs(model, base.observation_space, pipeline_of_env(venv), others)
    if model.action_space != venv.action_space:
        raise ValueError(
            f"The model acts in {model.action_space}, but the environment takes {venv.action_space}. "
            "Pass the environment that the model was trained on, with the same wrappers."
        )
    return inputs


def checked_inputs(model: BaseAlgorithm, env: gym.Env | VecEnv) -> TrainingInputs:
    """The same, checked. The environment is played only if nothing on record settles it."""

    def play() -> None:
        with open_runner(model, env):  # which checks what it plays
            pass

    _require_env(env)
    inputs = fitted_inputs(model, vectorized(env))
    inputs.check(play)
    return inputs


def made(env: Any) -> Any:
    """An environment as it is, or the one that a function makes."""
    if isinstance(env, gym.Env) or not callable(env):
        return env
    with kept_global_random_state():
        return env()


@contextmanager
def open_runner(model: BaseAlgorithm, env: gym.Env | VecEnv) -> Iterator[EpisodeRunner]:
    """A runner that leaves the model, the environment and the global random state as they were."""
    _require_env(env)
    agent, venv = Agent(model), vectorized(env)
    with (
        kept_global_random_state(),
        used_in_place(venv) as undo,
        evaluating(agent.policy),
        evaluating(model.policy),
    ):
        try:
            inputs = fitted_inputs(model, venv)
            with RenderState(lean(unwrap(venv)[0])).paused():
                runner = EpisodeRunner(agent, inputs, venv, undo)
                inputs.check(lambda: runner.sample.observation)
                yield runner
        except (EOFError, ConnectionError) as error:
            if not isinstance(env.unwrapped, SubprocVecEnv):
                raise
            raise RuntimeError(
                "An environment's worker process died. Its own error is printed above."
            ) from error


def _require_env(env: Any) -> None:
    if not isinstance(env, gym.Env | VecEnv):
        raise TypeError(f"env must be a Gymnasium environment or an SB3 VecEnv; got {env!r}. Use gym.make().")
