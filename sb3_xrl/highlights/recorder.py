"""Summarise the episodes of the user's own loop."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.agents.action_masks import action_mask_reader
from sb3_xrl.agents.agent import Agent, evaluating
from sb3_xrl.agents.episodes import Steps, open_runner
from sb3_xrl.agents.preprocessing import Preprocessor, find_stage
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.highlights.clips import ClipBuilder, Method, Settings
from sb3_xrl.highlights.importance import MEASURED, Importance, Scorer, find_critic
from sb3_xrl.highlights.online import OnlineSummary
from sb3_xrl.rendering.recorders import FrameRecorder, why_no_frames
from sb3_xrl.results import Summary
from sb3_xrl.utils import batches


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
        if importance == MEASURED or method == "failures":
            needs = 'method="failures"' if method == "failures" else 'importance="measured"'
            raise ValueError(f"A recorder cannot return to a state. For {needs}, use summarize().")
        settings = Settings(k, before, after, gap, method, frames, steps_per_second, seed)
        cause = why_no_frames(env, frames)
        self._frames = FrameRecorder(env, observing=cause is not None)
        self._frames.recording = settings.has_video
        super().__init__(self._frames if settings.has_video else env)
        self._agent = agent = Agent(model)
        critic = find_critic(model, critic)
        with open_runner(critic or model, env) as runner:
            self._builder = ClipBuilder(settings, Scorer(runner.agent, critic, importance, runner), runner)
        _require_same_statistics(env, find_stage(runner.inputs.pipeline, "gymnasium"))
        self._preprocess = Preprocessor(runner.inputs.pipeline, env.observation_space)
        venv = vectorized(env)
        self._read_available = action_mask_reader(agent, venv)
        self._builder.why_no_frames = cause
        self._online = OnlineSummary(self._builder)
        self._seen: Any = None
        self._memory: np.ndarray | None = None
        self._episode = self._step = self._departures = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        if not self._online.n_states and not self._frames.observing:
            self._builder.why_no_frames = why_no_frames(
                self, self._builder.settings.frames, self._frames.draw
            )
            self._frames.observing = self._builder.why_no_frames is not None
        self._online.end(self._episode)
        self._episode, self._step = self._online.n_episodes, 0
        self._stack = self._preprocess.initial_frames(1)
        self._seen = self._see(observation)
        self._memory = self._agent.initial_state(1)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._seen is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        agent, available = self._agent, self._read_available()
        taken = np.array(action).reshape(1, *self.action_space.shape)  # type: ignore[misc]
        observation, reward, terminated, truncated, _ = result = self.env.step(action)
        following = self._see(observation)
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
        notes = [
            "The key states are unmeasured, as a recorder cannot return to them. summarize() measures them."
        ]
        if self._departures:
            notes.append(
                f"In {self._departures:,} of {self._online.n_states:,} steps, the action taken was not the model's "
                "likeliest. If it was meant to be, the loop and the recorder see different observations."
            )
        return self._online.summary(notes)

    def _see(self, observation: Any) -> Any:
        """One observation as the policy sees it, in a batch. A VecEnv would give it its space's type too."""
        space: Any = self.observation_space
        parts = dict(space) if isinstance(space, gym.spaces.Dict) else space
        batch = batches.each(lambda part, value: np.array([value], part.dtype), parts, observation)
        return self._preprocess(batch, self._stack)


def _require_same_statistics(env: gym.Env, trained: dict[str, Any] | None) -> None:
    """The user's loop acts on what their own ``NormalizeObservation`` gives, so it is not ours to change."""
    if trained is not None:
        own, needed = env.get_wrapper_attr("obs_rms"), trained["obs_rms"]
        if not (np.allclose(own.mean, needed.mean) and np.allclose(own.var, needed.var)):
            raise ValueError(
                "This NormalizeObservation lacks the statistics of training. Set its obs_rms to them."
            )
