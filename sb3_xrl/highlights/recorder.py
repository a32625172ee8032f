"""Summarise the episodes of the user's own loop."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.agents import batches
from sb3_xrl.agents.agent import Agent, evaluating, reward_scale
from sb3_xrl.agents.arena import Steps
from sb3_xrl.agents.availability import availability_reader
from sb3_xrl.agents.perception import as_seen_by, pipeline_of_model
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.highlights.clips import ClipBuilder, Method, Settings
from sb3_xrl.highlights.frames import FrameRecorder, why_no_frames
from sb3_xrl.highlights.importance import Importance, Scorer, find_critic
from sb3_xrl.highlights.online import OnlineSummary
from sb3_xrl.results import Summary


class HighlightsRecorder(gym.Wrapper):
    """Watches the steps taken through it, and keeps clips of the most important states.

    It draws every step, and keeps only the clips that may yet win. It applies the model's own ``VecNormalize`` and
    ``VecFrameStack`` to what it scores, so wrap the plain environment, inside those.

    :param env: one environment, made with ``render_mode="rgb_array"`` for real frames
    :param model: the model that scores the states

    The other arguments are those of ``summarize``.
    """

    def __init__(
        self,
        env: gym.Env,
        model: BaseAlgorithm,
        k: int = 8,
        before: int = 5,
        after: int = 5,
        gap: int = 5,
        seed: int = 0,
        *,
        method: Method = "highlights",
        importance: Importance = "max_minus_min",
        critic: BaseAlgorithm | None = None,
        frames: bool | None = None,
        steps_per_second: float | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"HighlightsRecorder wraps one Gymnasium environment, not a {type(env).__name__}. "
                "Put it inside the VecEnv, or use summarize()."
            )
        settings = Settings(k, before, after, gap, method, frames, steps_per_second, seed)
        cause = why_no_frames(env, frames)
        self._frames = FrameRecorder(env, observing=cause is not None)
        self._frames.recording = settings.has_video
        super().__init__(self._frames if settings.has_video else env)
        self._agent = agent = Agent(model)
        critic = find_critic(model, critic)
        self._echo = _Echo(env)
        self._perception = as_seen_by(
            critic or model, vectorized(self._echo), pipeline_of_model(critic or model)
        )
        venv = vectorized(env)
        self._read_available = availability_reader(agent, venv)
        scorer = Scorer(agent, critic, importance, reward_scale(agent.normalizer))
        self._builder = ClipBuilder(settings, scorer, venv)
        self._builder.why_no_frames = cause
        self._online = OnlineSummary(self._builder)
        self._seen: Any = None
        self._memory: np.ndarray | None = None
        self._episode = self._step = self._departures = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._echo.observation, info = self.env.reset(seed=seed, options=options)
        if not self._online.n_states and not self._frames.observing:
            self._builder.why_no_frames = why_no_frames(
                self, self._builder.settings.frames, self._frames.draw
            )
            self._frames.observing = self._builder.why_no_frames is not None
        self._online.end(self._episode)
        self._episode, self._step = self._online.n_episodes, 0
        self._seen = batches.each(np.copy, self._perception.reset())
        self._memory = self._agent.initial_state(1)
        return self._echo.observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._seen is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        agent, available = self._agent, self._read_available()
        taken = np.array(action).reshape(1, *self.action_space.shape)  # type: ignore[misc]
        self._echo.observation, reward, terminated, truncated, _ = result = self.env.step(action)
        following = batches.each(np.copy, self._perception.step(taken)[0])
        with evaluating(agent.policy):
            decision = agent.decide(
                self._seen, masks=available if agent.uses_masks else None, state=self._memory
            )
            steps = Steps(
                episode=np.array([self._episode]),
                step=np.array([self._step]),
                observation=self._seen,
                available=available,
                action=taken,
                q_values=decision.q_values,
                probabilities=decision.probabilities,
                memory_before=self._memory,
                memory=decision.state,
                reward=np.array([reward], dtype=float),
                next_observation=following,
                terminated=np.array([terminated], dtype=bool),
                done=np.array([terminated or truncated], dtype=bool),
            )
            self._online.add(steps, [self._frames.shot])
        self._departures += not np.allclose(taken, decision.actions, atol=1e-4)
        self._seen = None if terminated or truncated else following
        self._memory, self._step = decision.state, self._step + 1
        return result

    def summary(self) -> Summary:
        """The summary of all the steps so far. Recording can go on afterwards."""
        notes = []
        if self._departures:
            notes.append(
                f"In {self._departures:,} of {self._online.n_states:,} steps, the action taken was not the model's "
                "likeliest. If it was meant to be, the loop and the recorder see different observations."
            )
        return self._online.summary(notes)


class _Echo(gym.Env):
    """Repeats the observation it is given, so that SB3's own vector wrappers can process it."""

    def __init__(self, env: gym.Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.observation: Any = None

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, 0.0, False, False, {}
