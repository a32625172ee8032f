"""Bars for an agent that is already trained: a decomposed critic of its fixed policy."""

from __future__ import annotations

import copy
import io
import json
import math
import zipfile
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Agent, Observations, load_to_act
from sb3_xrl.agents.episodes import open_runner
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.decomposition import targets
from sb3_xrl.decomposition.action_critic import ActionCritic
from sb3_xrl.decomposition.buffers import ComponentSamples
from sb3_xrl.decomposition.exploration import ExploringEnv, TerminalMasks, with_memory
from sb3_xrl.decomposition.fast_path import FastUpdate
from sb3_xrl.decomposition.rddqn import RDDQN
from sb3_xrl.results import Decomposition
from sb3_xrl.utils.batches import each
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import Progress, progress

_SETTINGS = ("gamma", "learning_rate", "policy_kwargs", "device")


class DecomposedCritic(RDDQN):
    """Each component's value under another model's policy. :func:`decompose` makes one.

    It holds its own copy of that model, ``explained_model``, so it predicts what the model predicted when
    the critic was fitted, and saves and loads as one file.
    """

    explained_model: BaseAlgorithm
    deterministic: bool
    _explained_zip: tuple[type[BaseAlgorithm], bytes]
    _followed: ExploringEnv | None = None
    _bootstraps_online = False

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The explained model's ``predict``."""
        return self.explained_model.predict(*args, **kwargs)

    def explain(
        self,
        observation: Observations,
        *,
        action_masks: np.ndarray | None = None,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
    ) -> Decomposition:
        """Split the value of each action into the reward components. ``action`` is the model's likeliest.

        :param observation: one observation or a batch, exactly as the model's ``predict`` takes it
        :param action_masks: for MaskablePPO, as for its ``predict``
        :param state: for RecurrentPPO, as for its ``predict``
        :param episode_start: for RecurrentPPO, as for its ``predict``
        """
        agent = self._agent
        if agent.uses_masks and action_masks is None:
            raise ValueError(
                "This model chooses among the legal actions: pass action_masks=env.action_masks()."
            )
        masks = (
            None
            if action_masks is None
            else np.asarray(action_masks, bool).reshape(-1, len(self.action_names))
        )
        memory = None
        if state is not None:
            memory = np.stack([*state, *state]).transpose(2, 0, 1, 3).astype(np.float32)
            if episode_start is not None:
                memory[np.asarray(episode_start, dtype=bool).reshape(-1)] = 0
        decision = agent.decide(observation, masks=masks if agent.uses_masks else None, state=memory)
        values = self.component_values(observation, decision.state)
        return self._decomposition(
            values, decision.actions, masks, agent.policy.is_vectorized_observation(observation)
        )

    def component_values(self, observations: Observations, memory: Any, actions: Any = None) -> np.ndarray:
        if memory is not None:
            batch = self._agent.policy.obs_to_tensor(observations)[0]
            observations = with_memory(each(lambda tensor: tensor.cpu().numpy(), batch), memory)
        return super().component_values(observations, None)

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Open the file of any critic that ``decompose`` made."""
        file: Any = open_path(path, "r", suffix="zip")
        with zipfile.ZipFile(file) as archive:
            has_moves = "dimension_names" in json.loads(archive.read("data"))
        file.seek(0) if file is path else file.close()
        return (ActionCritic.load if has_moves else super().load)(path, *args, **kwargs)

    def _adopt(self, explained_zip: tuple[type[BaseAlgorithm], bytes]) -> None:
        self._explained_zip = kind, content = explained_zip
        self.explained_model = load_to_act(kind, io.BytesIO(content), device=self.device)
        self._agent = Agent(self.explained_model)

    def _setup_model(self) -> None:
        super()._setup_model()
        # The critic learns from what the agent sees, and from rewards that are neither scaled nor clipped.
        self._vec_normalize_env = None
        if hasattr(self, "_explained_zip"):
            self._adopt(self._explained_zip)

    def _warn_of_a_plain_reward(self) -> None:
        """No training is lost for it."""

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        if self._followed is None:
            raise RuntimeError("A critic is fitted once. Call decompose() again with more total_timesteps.")
        return super()._setup_learn(*args, **kwargs)

    def _sample_action(self, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
        assert self._followed is not None
        actions = self._followed.exploratory_actions()
        return actions, actions

    def _set_value_scale(self) -> None:
        buffer = self.replay_buffer
        if self._n_updates == 0:
            # Learn values of about unit size, whatever the environment's units.
            typical = float(np.sqrt(np.square(buffer.component_rewards[: buffer.size()]).sum(axis=-1).mean()))
            self.q_net.value_scale.fill_((typical or 1.0) / np.sqrt(max(1 - self.gamma, 1e-3)))

    def _sample(self, batch_size: int) -> ComponentSamples:
        batch = super()._sample(batch_size)
        return batch._replace(rewards=batch.rewards / self.q_net.value_scale)

    def _next_values(self, batch: ComponentSamples, online: th.Tensor, target: th.Tensor) -> th.Tensor:
        assert batch.next_policy is not None
        return targets.policy_bootstrap(batch.next_policy, target)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "explained_model", "_agent", "_followed"]


class _CountingSteps(BaseCallback):
    def __init__(self, bar: Progress) -> None:
        super().__init__()
        self._bar = bar

    def beside(self, other: MaybeCallback) -> list[BaseCallback]:
        if other is None or isinstance(other, list):
            return [*(other or ()), self]
        return [other if isinstance(other, BaseCallback) else ConvertCallback(other), self]

    def _on_step(self) -> bool:
        self._bar.update(min(self.num_timesteps, self._bar.total) - self._bar.n)
        return True


@with_preset_components
def decompose(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv,
    total_timesteps: int = 50_000,
    *,
    deterministic: bool = True,
    seed: int = 0,
    progress_bar: bool | None = None,
    callback: MaybeCallback = None,
    **dqn_arguments: Any,
) -> Any:
    """Fit a decomposed critic to a trained model's policy. Neither the model nor the environment changes.

    :param model: any SB3 or sb3-contrib model; a recurrent or masked one only with a ``Discrete`` action space
    :param env: plain or vectorised. A reward without components counts as one
    :param total_timesteps: how many steps to learn from
    :param deterministic: value the model's likeliest actions, as ``evaluate_policy`` does, or its sampled ones
    :param seed: seeds the environment, the exploration and the critic
    :param progress_bar: show progress; by default once the call has taken a few seconds
    :param callback: an SB3 callback for the critic's training; only with a ``Discrete`` action space
    :param dqn_arguments: the critic's settings, such as ``gamma`` (the model's by default) or ``policy_kwargs``.
        For other than ``Discrete`` actions, only those two, ``learning_rate`` and ``device``
    :return: a ``DecomposedCritic`` for ``Discrete`` actions, and else an ``ActionCritic``
    """
    agent = Agent(model)
    require_count(100, total_timesteps=total_timesteps)
    if not isinstance(agent.action_space, spaces.Discrete):
        if unknown := sorted(dqn_arguments.keys() - _SETTINGS) + ["callback"] * (callback is not None):
            raise TypeError(
                f"Unless actions are Discrete, a critic takes only {_SETTINGS}. Leave out {unknown}."
            )
        with open_runner(model, env) as runner, th.enable_grad():
            return ActionCritic.fitted(
                runner, total_timesteps, deterministic, seed, progress_bar, **dqn_arguments
            )
    agent.model.save(saved := io.BytesIO())
    with open_runner(model, env) as runner, th.enable_grad():
        runner.rewind(TerminalMasks if agent.uses_masks else None)
        followed = ExploringEnv(runner, deterministic, np.random.default_rng(seed), total_timesteps)
        gamma = dqn_arguments.get("gamma", getattr(agent.model, "gamma", 0.99))
        arguments = _default_arguments(agent, gamma, followed.num_envs, total_timesteps) | dqn_arguments
        arguments["policy_kwargs"] = _policy_arguments(agent) | dqn_arguments.get("policy_kwargs", {})
        is_dict = isinstance(followed.observation_space, spaces.Dict)
        critic = DecomposedCritic(
            "RDMultiInputPolicy" if is_dict else "RDMlpPolicy", followed, seed=seed, **arguments
        )
        critic._adopt((type(agent.model), saved.getvalue()))
        critic.deterministic, critic._followed = deterministic, followed
        with progress(progress_bar, "Fitting", total_timesteps, "lower total_timesteps", unit="step") as bar:
            critic.learn(total_timesteps, _CountingSteps(bar).beside(callback), tb_log_name="decompose")
        critic.observation_pipeline = copy.deepcopy(runner.inputs.pipeline)
    # Let go of the environment and of the experience.
    critic.env, critic._followed, critic.buffer_size = None, None, 1
    critic.replay_buffer = critic._make_buffer(critic.components)
    critic._fast_update, critic._batches_ahead = FastUpdate(), None
    critic.policy.set_training_mode(False)
    return critic


def _default_arguments(agent: Agent, gamma: float, n_envs: int, total_timesteps: int) -> dict[str, Any]:
    steps_per_update = 4
    return {
        "gamma": gamma,
        # Half the horizon. A bias in the bootstrapped values compounds once per return.
        "n_steps": math.ceil(0.5 / max(1 - gamma, 0.025)),
        # The rate falls to nothing, so that the last updates' noise does not stay in the bars.
        "learning_rate": LinearSchedule(1e-3, 0.0, 1.0),
        "buffer_size": min(total_timesteps + n_envs, 1_000_000),
        "learning_starts": min(2_000, total_timesteps // 10),
        "batch_size": 128,
        "train_freq": max(steps_per_update // n_envs, 1),
        "gradient_steps": max(n_envs // steps_per_update, 1),
        # Values travel one step back in time per copy; a long horizon needs many copies.
        "target_update_interval": max(n_envs, min(100, total_timesteps // 1_000)),
        "replay_buffer_kwargs": {"keep_next_policy": True},
        "device": agent.model.device,
    }


def _policy_arguments(agent: Agent) -> dict[str, Any]:
    arguments = {
        "net_arch": [128, 128],
        "standardize": True,
        "normalize_images": agent.policy.normalize_images,
    }
    if not agent.is_recurrent:
        arguments["features_extractor_class"] = agent.policy.features_extractor_class
        arguments["features_extractor_kwargs"] = dict(agent.policy.features_extractor_kwargs)
    return arguments
