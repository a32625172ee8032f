"""The algorithm."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, Schedule
from stable_baselines3.common.utils import FloatSchedule, polyak_update, update_learning_rate

from sb3_xrl.agents.sampling import choose, masked_softmax
from sb3_xrl.agents.saving import SavesWhole
from sb3_xrl.marl.sqddpg import learning
from sb3_xrl.marl.sqddpg.episode_limit import EpisodeLimit
from sb3_xrl.marl.sqddpg.joint_env import JointVecEnv
from sb3_xrl.marl.sqddpg.policies import SQDDPGPolicy
from sb3_xrl.marl.sqddpg.roster import Roster
from sb3_xrl.marl.steps import is_finite
from sb3_xrl.utils.checks import require_count

_PAPER_EPISODES = 5000
_NO_STEP_LIMIT = 2**62


class SQDDPG(SavesWhole):
    """Shapley Q-value DDPG (Wang et al., 2020), for a team that shares a reward.

    Critic i learns agent i's marginal contribution to those before it in a random order. Its mean over orders
    is the learned Shapley value phi_i; the critics are fitted so that these add up to the team's Q-value, and
    actor i climbs phi_i. The defaults are Table I of Ruggeri et al. A timestep is one step of the whole team.

    :param policy: "MlpPolicy"
    :param env: a PettingZoo parallel environment, which is copied and left as it is, or a function that makes one
    :param learning_rate: the critics'; a number, or a function of the progress remaining, from 1 to 0
    :param actor_learning_rate: the actors'; likewise
    :param buffer_size: how many transitions to keep
    :param learning_starts: how many random steps to take before learning
    :param batch_size: transitions in each update
    :param tau: how far the target networks move in each of their updates
    :param gamma: the discount
    :param update_interval: timesteps between rounds of updates
    :param gradient_steps: the critics' updates in each round
    :param actor_gradient_steps: the actors' updates in each round
    :param target_update_interval: timesteps between updates of the target networks
    :param ent_coef: the weight of the actors' entropy bonus
    :param n_orders: the random orders that each transition is averaged over, M in the paper
    :param n_envs: how many episodes to play together. It does not change the number of updates for each timestep.
    :param policy_kwargs: ``net_arch``: the hidden layers' sizes, [128] by default
    :param stats_window_size: how many episodes the logged means cover
    :param tensorboard_log: a folder for TensorBoard's logs
    :param verbose: 1 prints the logs
    :param seed: seeds the model and the environments
    :param device: as in SB3; the CPU by default, since the networks are small
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": SQDDPGPolicy}
    policy: SQDDPGPolicy
    replay_buffer: ReplayBuffer
    roster: Roster

    def __init__(
        self,
        policy: str | type[SQDDPGPolicy] = "MlpPolicy",
        env: Any = None,
        learning_rate: float | Schedule = 5e-4,
        actor_learning_rate: float | Schedule = 1e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 128,
        batch_size: int = 128,
        tau: float = 0.1,
        gamma: float = 0.99,
        update_interval: int = 100,
        gradient_steps: int = 10,
        actor_gradient_steps: int = 1,
        target_update_interval: int = 200,
        ent_coef: float = 1e-3,
        n_orders: int = 1,
        n_envs: int = 20,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "cpu",
        _init_setup_model: bool = True,
    ) -> None:
        if not isinstance(policy, str | type) or (env is None and _init_setup_model):
            raise TypeError('As in SB3, give the policy and then the environment: SQDDPG("MlpPolicy", env).')
        require_count(
            1,
            buffer_size=buffer_size,
            batch_size=batch_size,
            update_interval=update_interval,
            gradient_steps=gradient_steps,
            actor_gradient_steps=actor_gradient_steps,
            target_update_interval=target_update_interval,
            n_orders=n_orders,
        )
        if not (0 <= gamma <= 1 and 0 < tau <= 1):
            raise ValueError(f"gamma must be in [0, 1] and tau in (0, 1]; got {gamma} and {tau}.")
        if env is not None:
            env = _joint(env, n_envs)
            self.roster, n_envs = env.roster, env.num_envs
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            gradient_steps=gradient_steps,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            sde_support=False,
        )
        self.actor_learning_rate, self.actor_gradient_steps = actor_learning_rate, actor_gradient_steps
        self.update_interval, self.target_update_interval = update_interval, target_update_interval
        self.ent_coef, self.n_orders = ent_coef, n_orders
        self._steps_since_update = self._steps_since_target = 0
        self._episode_span: range | None = None
        # Training draws from this alone, so that it is saved with the model and nothing else disturbs it.
        self._rng: Any = None
        self._bookmark: dict[str, np.ndarray] | None = None
        if _init_setup_model:
            self._setup_model()

    @property
    def num_episodes(self) -> int:
        """How many episodes of training have ended."""
        return self._episode_num

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the training that follows."""
        super().set_random_seed(seed)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def _setup_model(self) -> None:
        loaded = self._rng
        super()._setup_model()
        self._rng = loaded or np.random.default_rng(self.seed)

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int = 100,
        tb_log_name: str = "SQDDPG",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        n_episodes: int | None = None,
    ) -> Self:
        """Train for ``total_timesteps`` or for ``n_episodes``; with neither, for the paper's 5,000 episodes.

        The other arguments are SB3's. ``log_interval`` counts episodes.
        """
        if self.env is None:
            raise ValueError(
                "This model has no environment: use SQDDPG.load(path, env), or call set_env(env)."
            )
        if total_timesteps is not None and n_episodes is not None:
            raise ValueError("Give total_timesteps or n_episodes, not both.")
        self._episode_span = None
        if total_timesteps is None:
            n_episodes = _PAPER_EPISODES if n_episodes is None else n_episodes
            require_count(1, n_episodes=n_episodes)
            first = 0 if reset_num_timesteps else self._episode_num
            self._episode_span = range(first, first + n_episodes)
            callback = CallbackList([self._init_callback(callback), EpisodeLimit(n_episodes, progress_bar)])
            total_timesteps, progress_bar = _NO_STEP_LIMIT, False
        if reset_num_timesteps or not self.replay_buffer.size():
            self._steps_since_update = 0
        try:
            if not reset_num_timesteps:
                self._return_to_bookmark()
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
            )
        except BaseException:
            self._last_obs = None  # the environments may be part of a step ahead of it
            raise
        finally:
            self._bookmark = None

    def _return_to_bookmark(self) -> None:
        """Go on with the episodes that were under way at ``save``, if this environment repeats them."""
        if self._last_obs is None and self._bookmark and len(self._bookmark["seeds"]) == self.n_envs:
            assert isinstance(self.env, JointVecEnv)
            self._last_obs = self.env.replay(self._bookmark)

    def collect_rollouts(  # type: ignore[override]
        self, env: JointVecEnv, callback: BaseCallback, log_interval: int | None = None, **_: Any
    ) -> RolloutReturn:
        """Play until a round of updates is due.

        SB3 calls the callback before it stores a step, so a checkpoint or a stop would fall in the middle of one.
        """
        first_step, first_episode, goes_on = self.num_timesteps, self._episode_num, True
        callback.on_rollout_start()
        while goes_on and self.num_timesteps < self._total_timesteps and not self._is_round_due():
            actions = buffer_actions = self._explore()
            new_obs: Any
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += self.n_envs
            self._steps_since_update += self.n_envs * (self.num_timesteps > self.learning_starts)
            self._store_transition(self.replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            if ended := int(dones.sum()):
                self._update_info_buffer(infos, dones)
                self._episode_num += ended
                if log_interval and self._episode_num % log_interval < ended:
                    self.dump_logs()
            span = self._episode_span
            done, total = (
                (self._episode_num, span.stop) if span else (self.num_timesteps, self._total_timesteps)
            )
            self._update_current_progress_remaining(min(done, total), total)
            callback.update_locals(locals())
            goes_on = callback.on_step()
        if goes_on:
            callback.on_rollout_end()
        return RolloutReturn(self.num_timesteps - first_step, self._episode_num - first_episode, goes_on)

    def _is_round_due(self) -> bool:
        return self._steps_since_update >= self.update_interval and self.num_timesteps > self.learning_starts

    def _explore(self) -> np.ndarray:
        if self.num_timesteps < self.learning_starts:
            return self._rng.integers(self.roster.n_actions, size=(self.n_envs, len(self.roster.agents)))
        with th.no_grad():
            return self.policy(th.as_tensor(self._last_obs, device=self.device), rng=self._rng).cpu().numpy()

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Run a round of updates for each ``update_interval`` timesteps that have passed."""
        policy, progress, rng = self.policy, self._current_progress_remaining, self._rng
        update_learning_rate(policy.actor_optimizer, FloatSchedule(self.actor_learning_rate)(progress))
        self._update_learning_rate(policy.critic_optimizer)
        rounds, self._steps_since_update = divmod(self._steps_since_update, self.update_interval)
        for _ in range(rounds):
            batch = learning.sample(self.replay_buffer, gradient_steps * batch_size, rng)
            critic_loss = learning.update_critics(
                policy, batch, gradient_steps, self.gamma, self.n_orders, rng
            )
            self.logger.record("train/critic_loss", critic_loss)
            for _ in range(self.actor_gradient_steps):
                seen = learning.sample(self.replay_buffer, batch_size, rng).observations
                actor_loss, entropy = learning.update_actors(policy, seen, self.ent_coef, self.n_orders, rng)
                self.logger.record("train/actor_loss", actor_loss)
                self.logger.record("train/entropy", entropy)
            self._steps_since_target += self.update_interval
            copies, self._steps_since_target = divmod(self._steps_since_target, self.target_update_interval)
            for _ in range(copies):
                polyak_update(policy.actor.parameters(), policy.actor_target.parameters(), self.tau)
                polyak_update(policy.critic.parameters(), policy.critic_target.parameters(), self.tau)
        self._n_updates += rounds * gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, None]:
        """The team's actions, and None for the state, as in SB3.

        :param observation: a dict by agent, of one observation each or a batch each, for a dict of actions; or
            joint observations, (agents, width) or (rows, agents, width), for an array
        :param deterministic: take each agent's likeliest action instead of sampling
        """
        joint, is_single = self._joint_observations(observation)
        with th.no_grad():
            actions = self.policy(joint, deterministic).cpu().numpy()
        if not isinstance(observation, Mapping):
            return actions[0] if is_single else actions, None
        by_index = actions[0].tolist() if is_single else actions.T
        return {agent: by_index[self.roster.index(agent)] for agent in observation}, None

    def act_batch(
        self, agent: Hashable, observations: np.ndarray, noise: np.ndarray | None = None
    ) -> np.ndarray:
        """One agent's actions for a batch of its observations. This is how ``ShapleyExplainer`` asks.

        :param noise: (rows, 1) numbers in [0, 1) to sample with; None for the likeliest actions
        """
        index = self.roster.index(agent)
        values = self.roster.flatten(index, observations)
        # At these sizes torch spends longer on dispatch than NumPy does on the arithmetic.
        for depth, layer in enumerate(self.policy.actor.layers):
            weight, bias = layer.weight.numpy(force=True)[index], layer.bias.numpy(force=True)[index]
            values = (np.maximum(values, 0) if depth else values) @ weight[: values.shape[-1]] + bias
        logits = values[:, : self.roster.n_actions[index]]
        return logits.argmax(axis=1) if noise is None else choose(masked_softmax(logits, None), noise[:, 0])

    def learned_shapley_values(
        self, observation: Any, actions: Any = None, n_orders: int | None = None, seed: int = 0
    ) -> np.ndarray:
        """The critics' phi: (agents,), or (rows, agents) for a batch.

        Training fixes only their sum, the team's discounted Q-value. For credit that you can act on, use
        ``ShapleyExplainer``.

        :param observation: as in :meth:`predict`
        :param actions: in the form that :meth:`predict` gives; by default the likeliest ones
        :param n_orders: how many random orders to average in each row; by default all orders, up to 10 agents
        :param seed: for those orders
        """
        joint, is_single = self._joint_observations(observation)
        if isinstance(observation, Mapping) and len(observation) < len(self.roster.agents):
            raise ValueError("The critics need every agent's observation. Give zeros for one that has left.")
        if n_orders is not None:
            require_count(1, n_orders=n_orders)
        with th.no_grad():
            if actions is None:
                chosen = self.policy(joint, deterministic=True)
            else:
                chosen = th.tensor(self.roster.join_actions(actions, len(joint)), device=self.device)
            phi = learning.learned_values(self.policy, joint, chosen, n_orders, seed).double().numpy()
        return phi[0] if is_single else phi

    def _joint_observations(self, observation: Any) -> tuple[th.Tensor, bool]:
        is_named, shape = isinstance(observation, Mapping), self.observation_space.shape
        joint = self.roster.join(observation) if is_named else np.array(observation, dtype=np.float32)
        if shape not in (joint.shape, joint.shape[1:]):
            raise ValueError(
                f"Give a dict of observations by agent, or joint observations of shape {shape}; got {joint.shape}."
            )
        if not is_finite(joint):
            raise ValueError("The observations hold NaN or infinity.")
        is_single = joint.ndim == 2
        return th.as_tensor(joint[None] if is_single else joint, device=self.device), is_single

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on another parallel environment with the same agents and spaces."""
        joint = _joint(env, self.n_envs)
        if joint.roster != self.roster:
            raise ValueError(f"This model is for {self.roster}, but the environment has {joint.roster}.")
        super().set_env(joint, force_reset or joint is not self.env)
        if self.seed is not None:
            # Not the seed alone, or training would go on with the episodes that it began with.
            joint.seed(self.seed + self.num_timesteps)

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """As SB3's, with all that resuming needs but the buffer. An interruption leaves the earlier file whole."""
        if isinstance(self.env, JointVecEnv) and self._last_obs is not None:
            self._bookmark = self.env.bookmark()
        super().save(path, *args, **kwargs)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """As SB3's, for the buffer of a model with the same spaces and ``n_envs``."""
        own = self.replay_buffer
        super().load_replay_buffer(path, truncate_last_traj)
        loaded, self.replay_buffer = self.replay_buffer, own
        if (loaded.n_envs, loaded.obs_shape, loaded.action_space) != (
            own.n_envs,
            own.obs_shape,
            own.action_space,
        ):
            raise ValueError(
                f"{path} is not the replay buffer of a model with n_envs={self.n_envs} and {self.roster}."
            )
        self.replay_buffer = loaded

    @classmethod
    def load(cls, path: Any, env: Any = None, device: th.device | str = "cpu", **kwargs: Any) -> Self:  # type: ignore[override]
        """Load a model that ``save`` wrote. ``env`` is needed only to train on; the rest is as in SB3."""
        if isinstance(env, JointVecEnv):
            kwargs["n_envs"] = env.num_envs
        model = super().load(path, device=device, **kwargs)
        if "seed" in kwargs:
            model._rng, model._bookmark = np.random.default_rng(model.seed), None
        if env is not None:
            model.set_env(env)
        return model

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.actor_optimizer", "policy.critic_optimizer"], []


def _joint(env: Any, n_envs: int) -> JointVecEnv:
    return env if isinstance(env, JointVecEnv) else JointVecEnv(env, n_envs)
