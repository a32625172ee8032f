"""Double DQN with one head per reward component."""

from __future__ import annotations

import inspect
import math
import warnings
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

from sb3_xrl.agents.agent import Observations, evaluating, one_thread, reward_scale
from sb3_xrl.agents.critics import settings_of
from sb3_xrl.agents.preprocessing import Pipeline, pipeline_of_env
from sb3_xrl.agents.saving import SavesWhole, without_compilation
from sb3_xrl.agents.stepping import lean
from sb3_xrl.decomposition import targets
from sb3_xrl.decomposition.buffers import ComponentReplayBuffer, ComponentSamples, DictComponentReplayBuffer
from sb3_xrl.decomposition.fast_path import FastUpdate
from sb3_xrl.decomposition.policies import (
    RDCnnPolicy,
    RDMlpPolicy,
    RDMultiInputPolicy,
    RDQNetwork,
    greedy_actions,
)
from sb3_xrl.decomposition.warm_start import parameters_by_name
from sb3_xrl.results import Decomposition
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewards.tracking import ComponentLog, EpisodeReturns
from sb3_xrl.utils.attributes import has_attribute

_POLICIES = {"MlpPolicy": RDMlpPolicy, "CnnPolicy": RDCnnPolicy, "MultiInputPolicy": RDMultiInputPolicy}
_BOOTSTRAPS = {"shared": targets.shared_bootstrap, "per_head": targets.per_head_bootstrap}
_STOCK_CHOOSING = [DQN.predict, RDMlpPolicy.predict, RDMlpPolicy._predict, RDQNetwork._predict]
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
    # Whether the rule needs the online network's values of the next states.
    _bootstraps_online: ClassVar[bool] = True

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
        if (given.get("replay_buffer_kwargs") or {}).get("gamma", gamma := given.get("gamma", 0.99)) != gamma:
            raise ValueError("The bars have one discount: pass gamma= to RDDQN, not in replay_buffer_kwargs.")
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
        policy = self.policy
        heads, totals, is_batch = policy.heads_of(observation)
        choosing = self.predict, policy.predict, policy._predict, policy.q_net._predict
        if [getattr(method, "__func__", None) for method in choosing] == _STOCK_CHOOSING:
            actions = greedy_actions(heads) if totals is None else totals.argmax(axis=1)
        else:
            with evaluating(policy):
                actions = np.ravel(self.predict(observation, deterministic=True)[0])
        return self._decomposition(self._in_env_units(heads), actions, None, is_batch)

    def decomposition_of(self, values: np.ndarray, actions: np.ndarray, available: Any) -> Decomposition:
        return self._decomposition(values, actions, available, True)

    def values_of(self, observations: Observations, memory: Any, actions: np.ndarray) -> np.ndarray:
        values = self.component_values(observations, memory)
        return np.take_along_axis(values, np.reshape(actions, (len(values), -1, 1)).astype(int), axis=1)

    def component_values(self, observations: Observations, memory: Any, actions: Any = None) -> np.ndarray:
        """The (batch, actions, components) values in the environment's units, for sb3_xrl's own loops."""
        return self._in_env_units(self.policy.heads_of(observations)[0])

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._update_learning_rate(self.policy.optimizer)
        self._set_value_scale()
        if self._n_updates == 0 and self.q_net.standardize:
            sample = self._sample(_STANDARDIZING_SAMPLE).observations
            for network in (self.q_net, self.q_net_target):
                network.fit_inputs(sample)
        total: Any = 0
        rows = 0
        is_fast = self._fast_update.serves(self)
        with self._threads_for(batch_size):
            for left in range(gradient_steps, 0, -1):
                update = self._fast_update(self, batch_size, left) if is_fast else self._update(batch_size)
                errors = update.numpy(force=True)
                total += np.add.reduce(errors * errors, axis=(0, 2))
                rows += len(errors)
                self._n_updates += 1
        losses = (total / rows).tolist()
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", sum(losses))
        self._loss_log.record(self.logger, losses)

    def _update(self, batch_size: int) -> th.Tensor:
        """One step down the sum of the heads' mean squared errors. Returns the errors."""
        batch, online = self._sample(batch_size), None
        with th.no_grad():
            target = self.q_net_target.heads_and_totals(batch.next_observations)[0]
            if self._bootstraps_online:
                # The next action is the one that the agent would play: no dropout, and no batch statistics.
                self.policy.set_training_mode(False)
                heads, totals = self.q_net.heads_and_totals(batch.next_observations)
                # What a hook or another forward() does to the sum, such as masking, steers the choice.
                online = heads + (totals - heads.sum(dim=1))[:, None] / heads.shape[1]
        self.policy.set_training_mode(True)
        taken = targets.of_actions(self.q_net.heads_and_totals(batch.observations)[0], batch.actions)
        errors = self._errors(batch, taken, online, target)
        self.policy.optimizer.zero_grad()
        taken.backward(errors * (2 / len(errors)))
        targets.finite_norm(th.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm).item())
        self.policy.optimizer.step()
        return errors

    def _errors(self, batch: ComponentSamples, taken: th.Tensor, online: Any, target: th.Tensor) -> th.Tensor:
        """The TD errors, given both networks' values of the next states."""
        next_values = self._next_values(batch, online, target)
        wanted = targets.td_targets(rewards=batch.rewards, discounts=batch.discounts, next_values=next_values)
        return targets.td_errors(taken, wanted)

    def _threads_for(self, rows: int) -> AbstractContextManager[None]:
        if th.get_num_threads() > 1 and (network := self.policy.fast_network).watch is not None:
            return one_thread() if rows * network.size < _LEAST_PARALLEL_WORK else nullcontext()
        return nullcontext()

    def _set_value_scale(self) -> None:
        if (scale := reward_scale(self._vec_normalize_env)) != self.q_net.value_scale.item():
            self.q_net.value_scale.fill_(scale)

    def _sample(self, batch_size: int) -> ComponentSamples:
        self.replay_buffer.gamma = self.gamma
        return self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)  # type: ignore[return-value]

    def _next_values(self, batch: ComponentSamples, online: th.Tensor, target: th.Tensor) -> th.Tensor:
        return _BOOTSTRAPS[self.bootstrap](online, target)

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.policy.fast_network.takes_numpy(self.n_envs):
            return super()._sample_action(*args, **kwargs)
        with self._threads_for(self.n_envs):
            return super()._sample_action(*args, **kwargs)

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> RolloutReturn:
        return super().collect_rollouts(lean(env), *args, **kwargs)

    def _in_env_units(self, heads: np.ndarray) -> np.ndarray:
        values, scale = heads.transpose(0, 2, 1), self.q_net.value_scale.item()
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
            settings=settings_of(self),
        )

    def _setup_model(self) -> None:
        self._check_arguments()
        if "components" not in self.policy_kwargs:
            self._warn_of_a_plain_reward()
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
        self._fast_update = FastUpdate()
        self._batches_ahead: Any = None
        self._loss_log = ComponentLog("component_loss", components)
        self._returns = EpisodeReturns(components, self.n_envs, self._stats_window_size)

    def _warn_of_a_plain_reward(self) -> None:
        if not has_attribute(self.env, NAMES_ATTRIBUTE):
            warnings.warn(
                "This environment reports no reward components, so each action gets one bar for the whole reward. "
                f"For more, train on RewardComponents(env), or use {names.VEC_ENV_ADVICE}.",
                stacklevel=2,
            )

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
        self._batches_ahead = None
        if self.target_update_interval == self._paced_interval:
            # Values see one step further with each copy. DQN's interval would leave a short run's bars near 0.
            steps = total_timesteps + (0 if reset_num_timesteps else self.num_timesteps)
            interval = max(int(steps) // _TARGET_COPIES, _LEAST_INTERVAL * self.n_envs)
            self.target_update_interval = self._paced_interval = min(interval, _LONGEST_INTERVAL)
        if reset_num_timesteps or self._last_obs is None:
            self.replay_buffer.cut_episodes()
            self._returns = EpisodeReturns(self.components, self.n_envs, self._stats_window_size)
            self._returns.begin_episodes(0 if reset_num_timesteps else self.num_timesteps)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        if self._vec_normalize_env is None and not np.count_nonzero(dones):
            # All that SB3's own does in this case, less a deep copy.
            replay_buffer.add(self._last_obs, new_obs, buffer_action, reward, dones, infos)
            self._last_original_obs, self._last_obs = self._last_obs, new_obs
        else:
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._returns.add(replay_buffer.component_rewards[replay_buffer.pos - 1], dones, self.num_timesteps)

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

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """As DQN's, but each head takes the weights and the optimizer's moments of the component of its name."""
        parameters = parameters_by_name(self.policy, load_path_or_dict, device)
        with without_compilation(self):
            super().set_parameters(parameters, exact_match, device)

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        """As DQN's. ``policy_kwargs`` need not hold the names that the model read from its environment."""
        given = kwargs.pop("policy_kwargs", None)
        model = super().load(path, *args, **kwargs)
        if given is not None:
            read = {key: tuple(getattr(model, key)) for key in ("components", "action_names")}
            own = {key: tuple(given[key]) for key in read if key in given}
            if given | read | own != model.policy_kwargs | read:
                raise ValueError(
                    f"The model was saved with policy_kwargs={model.policy_kwargs}, not {given}."
                )
        return model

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
        return [*super()._excluded_save_params(), "_fast_update", "_batches_ahead", "_loss_log", "_returns"]
