"""A single agent's model, fitted to copies of its environment."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.agents.action_masks import action_mask_reader
from sb3_xrl.agents.agent import evaluating
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import STEP_LIMIT, fitted_inputs
from sb3_xrl.agents.preprocessing import find_stage
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.agents.training_inputs import TrainingInputs
from sb3_xrl.presets import preset_for
from sb3_xrl.rendering.recorders import FrameRecorder
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.rng import code_of, kept_global_random_state
from sb3_xrl.rewind.scratch import ScratchSettings
from sb3_xrl.rewind.source import EnvSource
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.input_check import check_inputs
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.utils.wrappers import layers


class ModelCopies:
    """Raises ``ValueError`` if the model does not fit, or the environment cannot be copied.

    ``env`` is a copy to look at, and ``pool`` gives those to play in.

    :param model: a model, or a critic that stands for one
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param inputs: how the model sees it, if that was checked already
    """

    def __init__(
        self, model: Any, env: Any, *, deterministic: bool, inputs: TrainingInputs | None = None
    ) -> None:
        self.actor, self.deterministic = ModelActor(model, deterministic), deterministic
        self.critic: Any = critic_in(model)
        self._given, self._sources = env, {0: EnvSource.of(env)}
        with kept_global_random_state():
            self.env = sample = self.source.new()
        if not isinstance(sample, gym.Env):
            raise TypeError(
                f"env must be a Gymnasium environment, an SB3 VecEnv or a function that makes one; got {sample}."
            )
        venv, self._is_input_checked = vectorized(sample), inputs is not None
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
        self.pool = EnvPool(self.scratch.applied_to(self.source), [*code_of(sample), self.source.build])
        # The environments of a VecEnv may differ from each other.
        is_several = isinstance(env, VecEnv) and isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv)
        self.n_kinds = env.num_envs if is_several else 1

    @property
    def source(self) -> EnvSource:
        return self._sources[0]

    def source_of(self, episode: int) -> EnvSource:
        """Of the environment that plays this episode."""
        if (lane := episode % self.n_kinds) not in self._sources:
            self._sources[lane] = EnvSource.of(self._given, lane)
        return self._sources[lane]

    @contextmanager
    def to_draw(self, source: EnvSource | None, observing: bool) -> Iterator[FrameRecorder]:
        """A new environment that does the work which frames need. The user's can draw afterwards as before."""
        env = (
            self.scratch._replace(is_drawn=True)
            .applied_to(source or self.source)
            .new(self.pool.slots["drawing"])
        )
        try:
            yield FrameRecorder(env, observing)
        finally:
            (preset := preset_for(env)).release(env.unwrapped)
            for layer in layers(self._given):
                if isinstance(layer, gym.Env) and layer is layer.unwrapped:
                    preset.focus(layer)

    def draw_once(self) -> None:
        """Raises if the environment cannot draw."""
        with self.to_draw(None, False) as env:
            env.reset(seed=0)
            env.draw()

    def check_inputs(self) -> None:
        """Raise if the model is not shown what it was trained to see."""
        if not self._is_input_checked:
            check_inputs(self._engine(), None)
            self._is_input_checked = True

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Leave the model and the global generators as they were."""
        self.check_inputs()
        with self._engine().isolated(), evaluating((self.critic or self.actor.agent).policy):
            yield

    def _engine(self) -> RolloutEngine:
        return RolloutEngine(self.pool, Intervention([self.actor]), STEP_LIMIT)
