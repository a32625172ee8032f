"""Double DQN with one head per reward component."""

from __future__ import annotations

import inspect
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Observations, one_thread, reward_scale
from sb3_xrl.agents.perception import Pipeline, pipeline_of_env
from sb3_xrl.agents.saving import SavesWhole
from sb3_xrl.agents.stepping import lean
from sb3_xrl.decomposition import targets
from sb3_xrl.decomposition.buffers import ComponentReplayBuffer, ComponentSamples, DictComponentReplayBuffer
from sb3_xrl.decomposition.descent import Descent
from sb3_xrl.decomposition.policies import RDCnnPolicy, RDMlpPolicy, RDMultiInputPolicy, RDQNetwork
from sb3_xrl.results import Decomposition
from sb3_xrl.rewards import names
from sb3_xrl.rewards.tracking import ComponentLog, EpisodeReturns

_POLICIES = {"MlpPolicy": RDMlpPolicy, "CnnPolicy": RDCnnPolicy, "MultiInputPolicy": RDMultiInputPolicy}
_BOOTSTRAPS = {"shared": targets.shared_bootstrap, "per_head": targets.per_head_bootstrap}
# Below this many multiplications in a forward pass, waking other threads takes longer than they save.
_LEAST_PARALLEL_WORK = 4e6
_STANDARDIZING_SAMPLE = 2_000
_TARGET_COPIES, _LEAST_INTERVAL, _LONGEST_INTERVAL = 500, 100, 10_000


class RDDQN(SavesWhole, DQN):
    """Reward-decomposed Double DQN. It takes all of DQN's arguments, and acts on the sum of its heads.

    Gradients are clipped only if you pass ``max_grad_norm``. Unless you pass ``target_update_interval``, it is
    a 500th of the run, at least 100 steps of each environment and at most DQN's 10,000.

    :param policy: "RDMlpPolicy", "RDCnnPolicy" or "RDMultiInputPolicy"; the "RD" may be left out
    :param env: an environment with reward components; see ``RewardComponents``
    :param bootstrap: "shared": all heads bootstrap from the action that the agent would take, so they
        describe its behaviour. "per_head": each from its own best action (HRA), so they do not
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        prefix + name: policy for name, policy in _POLICIES.items() for prefix in ("RD", "")
    }
    policy: RDMlpPolicy
    q_net: RDQNetwork
    q_net_target: RDQNetwork
    replay_buffer: ComponentReplayBuffer

    def __init__(
        self,
        policy: str | type[RDMlpPolicy],
        env: GymEnv | str,
        *args: Any,
        bootstrap: Literal["shared", "per_head"] = "shared",
        **kwargs: Any,
    ) -> None:
        if bootstrap not in _BOOTSTRAPS:
            raise ValueError(f"bootstrap must be one of {tuple(_BOOTSTRAPS)}; got {bootstrap!r}.")
        self.bootstrap = bootstrap
        # Saved with the model, so that it is never explained on observations it was not trained on.
        self.observation_pipeline: Pipeline = []
        self.objective_weights: dict[str, float] | None = None
        given = inspect.signature(DQN).bind_partial(policy, env, *args, **kwargs).arguments
        # Clipping hits exactly the batches that hold a rare, large reward, and would erase it from the bars.
        if "max_grad_norm" not in given:
            kwargs["max_grad_norm"] = math.inf
        # A loaded model is paced only if its file says so.
        is_fixed = "target_update_interval" in given or not given.get("_init_setup_model", True)
        self._paced_interval = None if is_fixed else _LONGEST_INTERVAL
        super().__init__(policy, env, *args, **kwargs)

    @property
    def components(self) -> tuple[str, ...]:
        """The reward components, in the order of the heads."""
        return self.policy.components

    @property
    def action_names(self) -> tuple[str, ...]:
        """The actions' names."""
        return self.policy.action_names

    def explain(self, observation: Observations) -> Decomposition:
        """Split the value of each action into the reward components.

        :param observation: one observation or a batch, exactly as ``predict`` takes it
        """
        heads, is_batch = self.policy.heads_of(observation)
        has_own_rule = type(self).predict is not DQN.predict
        actions = (
            np.ravel(self.predict(observation, deterministic=True)[0]) if has_own_rule else _greedy(heads)
        )
        return self._decomposition(self._in_env_units(heads), actions, None, is_batch)

    def component_values(self, observations: Observations, memory: np.ndarray | None) -> np.ndarray:
        """The (batch, actions, components) values in the environment's units, for sb3_xrl's own loops."""
        return self._in_env_units(self.policy.heads_of(observations)[0])

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        self._set_value_scale()
        if self._n_updates == 0 and self.q_net.standardize:
            sample = self._sample(_STANDARDIZING_SAMPLE).observations
            for network in (self.q_net, self.q_net_target):
                network.fit_inputs(sample)
        total: Any = 0
        with self._threads_for(batch_size):
            for _ in range(gradient_steps):
                errors = self._update(batch_size).numpy(force=True)
                total += np.add.reduce(errors * errors, axis=(0, 2))
        self._n_updates += gradient_steps
        losses = (total / (gradient_steps * batch_size)).tolist()
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", sum(losses))
        self._loss_log.record(self.logger, losses)

    def _update(self, batch_size: int) -> th.Tensor:
        """One step down the sum of the heads' mean squared errors. Returns the errors."""
        batch = self._sample(batch_size)
        with th.set_grad_enabled(False):
            wanted = targets.td_targets(
                rewards=batch.rewards, discounts=batch.discounts, next_values=self._next_values(batch)
            )
        taken = targets.of_actions(self.q_net.heads(batch.observations), batch.actions)
        errors = targets.td_errors(taken, wanted)
        self._descend(self.policy.optimizer, taken, errors, 2 / batch_size, self.max_grad_norm)
        return errors

    def _threads_for(self, rows: int) -> AbstractContextManager[None]:
        is_small = self.q_net.is_plain and rows * self._n_weights < _LEAST_PARALLEL_WORK
        return one_thread() if is_small and th.get_num_threads() > 1 else nullcontext()

    def _set_value_scale(self) -> None:
        if (scale := reward_scale(self._vec_normalize_env)) != self.q_net.value_scale.item():
            self.q_net.value_scale.fill_(scale)

    def _sample(self, batch_size: int) -> ComponentSamples:
        return self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)  # type: ignore[return-value]

    def _next_values(self, batch: ComponentSamples) -> th.Tensor:
        following = batch.next_observations
        return _BOOTSTRAPS[self.bootstrap](self.q_net.heads(following), self.q_net_target.heads(following))

    def _sample_action(
        self, learning_starts: int, *args: Any, **kwargs: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts or type(self).predict is not DQN.predict:
            return super()._sample_action(learning_starts, *args, **kwargs)
        # DQN's epsilon-greedy, without the checks that predict() makes on a user's input.
        if np.random.rand() < self.exploration_rate:
            return super()._sample_action(self.num_timesteps + 1, *args, **kwargs)
        with self._threads_for(self.n_envs):
            actions = _greedy(self.policy.heads_of(self._last_obs)[0])  # type: ignore[arg-type]
        return actions, actions

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> RolloutReturn:
        return super().collect_rollouts(lean(env), *args, **kwargs)

    def _in_env_units(self, heads: th.Tensor) -> np.ndarray:
        values, scale = heads.cpu().numpy().transpose(0, 2, 1), self.q_net.value_scale.item()
        return values if scale == 1 else values * scale

    def _decomposition(
        self, values: np.ndarray, actions: np.ndarray, available: np.ndarray | None, is_batch: bool
    ) -> Decomposition:
        rows: Any = slice(None) if is_batch else 0
        return Decomposition(
            q_values=values[rows],
            action=actions[rows],
            available=None if available is None else available[rows],
            components=self.components,
            action_names=self.action_names,
            settings={"gamma": self.gamma},
        )

    def _setup_model(self) -> None:
        self._check_arguments()
        if "components" not in self.policy_kwargs:
            self.policy_kwargs = {
                "action_names": names.action_names(self.env) or names.numbered_actions(self.action_space.n),  # type: ignore[attr-defined]
                "components": names.component_names(self.env),
                **self.policy_kwargs,
            }
        components = self.policy_kwargs["components"]
        if self.env is not None:
            names.same_components(self.env, components)
        self.replay_buffer = self._make_buffer(components)
        # Our buffer does the n steps; SB3 would warn of, or refuse, a setting that it cannot serve itself.
        n_steps, self.n_steps = self.n_steps, 1
        super()._setup_model()
        self.n_steps = n_steps
        self.policy.allow_training()
        self._descend = Descent()
        self._n_weights = sum(parameter.numel() for parameter in self.q_net.parameters())
        self._loss_log = ComponentLog("component_loss", components)
        self._returns = EpisodeReturns(components, self.n_envs, self._stats_window_size)

    def _check_arguments(self) -> None:
        if not issubclass(self.policy_class, RDMlpPolicy):
            raise ValueError(
                f"{self.policy_class.__name__} has no head per component. Train with policy='RDMlpPolicy' or "
                "a subclass; to explain a model that is already trained, use sb3_xrl.decompose()."
            )
        if getattr(self.action_space, "start", 0) != 0:
            raise ValueError(f"SB3 numbers actions from 0, but the environment takes {self.action_space}.")
        if isinstance(self.observation_space, spaces.Dict):
            if (
                self.policy_class in (RDMlpPolicy, RDCnnPolicy)
                and "features_extractor_class" not in self.policy_kwargs
            ):
                raise ValueError("Dict observations need policy='RDMultiInputPolicy'.")
            if self.optimize_memory_usage:
                raise ValueError(
                    "SB3 cannot save memory on Dict observations: leave out optimize_memory_usage."
                )
        if self.n_steps < 1:
            raise ValueError(f"n_steps must be at least 1; got {self.n_steps}.")

    def _make_buffer(self, components: tuple[str, ...]) -> ComponentReplayBuffer:
        kind: Any = self.replay_buffer_class
        if kind in (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            is_dict = isinstance(self.observation_space, spaces.Dict)
            kind = DictComponentReplayBuffer if is_dict else ComponentReplayBuffer
        if not issubclass(kind, ComponentReplayBuffer):
            raise ValueError(
                f"{kind.__name__} keeps no reward components. Leave out replay_buffer_class, or derive it "
                "from sb3_xrl.decomposition.ComponentReplayBuffer."
            )
        return kind(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            components=components,
            **{"gamma": self.gamma, "n_steps": self.n_steps, **self.replay_buffer_kwargs},
        )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        self.observation_pipeline = pipeline_of_env(self.env)
        self.objective_weights = names.objective_weights(self.env)
        if self.target_update_interval == self._paced_interval:
            # Values see one step further with each copy. DQN's interval would leave a short run's bars near 0.
            steps = total_timesteps + (0 if reset_num_timesteps else self.num_timesteps)
            interval = max(int(steps) // _TARGET_COPIES, _LEAST_INTERVAL * self.n_envs)
            self.target_update_interval = self._paced_interval = min(interval, _LONGEST_INTERVAL)
        if reset_num_timesteps or self._last_obs is None:
            self.replay_buffer.cut_episodes()
            self._returns = EpisodeReturns(self.components, self.n_envs, self._stats_window_size)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._returns.add(replay_buffer.component_rewards[replay_buffer.pos - 1], dones)

    def dump_logs(self) -> None:
        self._returns.record(self.logger)
        super().dump_logs()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "RDDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        names.same_components(env, self.components)
        super().set_env(env, force_reset)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        current = self.replay_buffer
        super().load_replay_buffer(path, truncate_last_traj)
        loaded, self.replay_buffer = self.replay_buffer, current
        if not isinstance(loaded, ComponentReplayBuffer) or loaded.n_envs != self.n_envs:
            raise ValueError(
                f"{path} is not the replay buffer of an RDDQN with {self.n_envs} environment(s)."
            )
        loaded.reorder(self.components)
        loaded.gamma, loaded.n_steps = current.gamma, current.n_steps
        self.replay_buffer = loaded

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_descend", "_n_weights", "_loss_log", "_returns"]


def _greedy(heads: th.Tensor) -> np.ndarray:
    return heads.sum(dim=1).numpy(force=True).argmax(axis=1)
