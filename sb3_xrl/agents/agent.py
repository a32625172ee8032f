"""One view of any SB3 or sb3-contrib model."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl.agents.plain_mlp import PlainMlp
from sb3_xrl.agents.sampling import choose, draw, masked_argmax, masked_softmax
from sb3_xrl.rewind.rng import kept_global_random_state
from sb3_xrl.utils.batches import each, flatten

Observations = np.ndarray | dict[str, np.ndarray]
_USUAL_ACTOR_CRITICS = ("stable_baselines3.common.policies", "sb3_contrib.common.maskable.policies")
_KNOWN_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "sb3_xrl.")


class Decision(NamedTuple):
    """What an agent does in a batch of states. Every array has the batch as its first axis.

    :param actions: ready for the environment
    :param state: a recurrent policy's memory after these observations, else None
    :param q_values: (batch, actions), for an agent that acts on action values
    :param probabilities: (batch, actions), for a policy over one discrete action
    :param choice_probabilities: those, or for a compound action each dimension's side by side
    """

    actions: np.ndarray
    state: np.ndarray | None = None
    q_values: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    choice_probabilities: np.ndarray | None = None


@contextmanager
def evaluating(policy: Any) -> Iterator[None]:
    """Switch off gradients, dropout and batch statistics, and restore the policy's mode afterwards."""
    was_training = policy.training
    if was_training:
        policy.set_training_mode(False)
    try:
        with th.no_grad():
            yield
    finally:
        if was_training:
            policy.set_training_mode(True)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread within the block."""
    threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(threads)


def load_to_act(algorithm: type[BaseAlgorithm], file: Any, **arguments: Any) -> Any:
    """Load a model that will not train: without a replay buffer, which for HER would even need an environment."""
    if issubclass(algorithm, OffPolicyAlgorithm):
        arguments.update(
            buffer_size=1, replay_buffer_class=None, replay_buffer_kwargs={}, optimize_memory_usage=False
        )
    with kept_global_random_state():  # loading a seeded model reseeds them
        return algorithm.load(file, **arguments)


def default_deterministic(model: Any, deterministic: bool | None) -> bool:
    """True, unless the user says otherwise or the model is a critic that values sampled actions."""
    return bool(getattr(model, "deterministic", True) if deterministic is None else deterministic)


def reward_scale(normalizer: VecNormalize | None) -> float:
    """What ``VecNormalize`` divides rewards by."""
    if normalizer is None or not normalizer.norm_reward:
        return 1.0
    return float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))


class Agent:
    """Batched actions and values of an SB3 model. It never changes the model or draws global random numbers.

    Loops run faster inside ``with evaluating(agent.policy)``, which saves switching modes at each call.
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        if not isinstance(model, BaseAlgorithm):
            raise TypeError(
                f"Expected a Stable-Baselines3 model, such as PPO or DQN; got {type(model).__name__}."
            )
        # A critic made by decompose() stands for the model that it explains.
        self.model = model = getattr(model, "explained_model", model)
        self.policy: Any = model.policy
        self._device = self.policy.device
        self.action_space: Any = model.action_space
        self.noise_size = get_action_dim(self.action_space)
        self.is_recurrent = hasattr(self.policy, "lstm_actor")
        self.uses_masks = "action_masks" in inspect.signature(self.policy.predict).parameters
        self.q_network = getattr(self.policy, "q_net", None) or getattr(self.policy, "quantile_net", None)
        has_critic = hasattr(getattr(self.policy, "critic", None), "q_networks")
        self.has_action_values = self.q_network is not None or has_critic
        # Building torch's distribution takes longer than a small network, so the usual policies skip it.
        is_usual = type(self.policy).__module__ in _USUAL_ACTOR_CRITICS
        self._has_plain_logits = is_usual and isinstance(self.action_space, spaces.Discrete)
        rules = [model.predict, self.policy.predict, self.policy._predict]
        rules += [] if self.q_network is None else [self.q_network._predict]
        self.has_own_rule = not all(
            getattr(rule, "__module__", "").startswith(_KNOWN_PACKAGES) for rule in rules
        )
        self._is_continuous = isinstance(self.action_space, spaces.Box)
        self._mlp = PlainMlp.of(self.policy)
        # Whether to round each row of a batch as if it were alone, at some cost. Only a stock MlpPolicy can.
        self.row_by_row = False
        # Whether outputs must be predict's to the last bit, as they must in an episode.
        self.to_the_bit = True

    @property
    def can_sample(self) -> bool:
        """Whether noise may change its actions."""
        if self.has_own_rule or self.q_network is not None:
            return not self.has_own_rule and getattr(self.model, "exploration_rate", 0) > 0
        actor = getattr(self.policy, "actor", None)
        return hasattr(self.policy, "get_distribution") or hasattr(actor, "get_action_dist_params")

    def acts_alike_in_a_batch(self, deterministic: bool) -> bool:
        """Whether, with ``row_by_row``, a batch's actions are those of its rows alone."""
        return not self._is_continuous or (deterministic and self._mlp is not None and not self.has_own_rule)

    def initial_state(self, batch_size: int) -> np.ndarray | None:
        """The memory at the start of an episode: (batch, 4, layers, units), or None if the policy has none.

        The second axis holds the actor's hidden and cell state, then the critic's.
        """
        if not self.is_recurrent:
            return None
        layers, _, units = self.policy.lstm_hidden_state_shape
        return np.zeros((batch_size, 4, layers, units), dtype=np.float32)

    def decide(
        self,
        observations: Observations,
        *,
        masks: np.ndarray | None = None,
        state: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> Decision:
        """Act on a batch of observations.

        :param observations: as the policy sees them; see ``TrainingInputs``
        :param masks: (batch, actions); only actions marked true are taken, whatever the algorithm
        :param state: the last decision's ``state``; None at the start of an episode
        :param noise: (batch, ``noise_size``) numbers, uniform in [0, 1), to sample with as
            ``predict(deterministic=False)`` would; None for the deterministic action
        """
        decision = self._decide_quickly(observations, masks, noise)
        if decision is None:
            with evaluating(self.policy):
                try:
                    decision = self._decide(self._tensor(observations), masks, state, noise)
                except ValueError as error:  # torch's distributions refuse NaN, in a message a page long
                    if np.isfinite(flatten(each(np.atleast_1d, observations))).all():
                        raise
                    raise ValueError(
                        "An observation holds NaN or infinity. Check the environment."
                    ) from error
        actions = decision.actions.reshape(-1, *self.action_space.shape)
        if self.has_own_rule:
            actions = self._predict(observations, masks, noise)
        elif self._is_continuous:
            if self.policy.squash_output:
                actions = self.policy.unscale_action(actions)
            actions = np.minimum(np.maximum(actions, self.action_space.low), self.action_space.high)
        return Decision(actions, *decision[1:])

    def state_values(self, observations: Observations, state: np.ndarray | None) -> np.ndarray:
        """An actor-critic's value of each observation, given the memory from before it."""
        with evaluating(self.policy):
            tensor = self._tensor(observations)
            values = (
                self._recur(tensor, state)[0] if self.is_recurrent else self.policy.predict_values(tensor)
            )
        return values.cpu().numpy()[:, 0]

    def critic_values(self, observations: Observations, scaled_actions: np.ndarray) -> np.ndarray:
        """SAC's, TD3's or TQC's mean critic value, (batch, actions), of actions scaled to [-1, 1]."""
        with evaluating(self.policy):
            tensor = self._tensor(observations)
            actions = th.as_tensor(scaled_actions, dtype=th.float32, device=self.policy.device)
            critic = self.policy.critic
            features = critic.extract_features(tensor, critic.features_extractor)
            # The extractor may be a CNN: run it once for all the actions.
            pairs = th.cat(
                [features.repeat_interleave(len(actions), dim=0), actions.repeat(len(features), 1)], dim=1
            )
            values = th.cat([network(pairs) for network in critic.q_networks], dim=1).mean(dim=1)
        return values.view(len(features), -1).cpu().numpy()

    def _tensor(self, observations: Observations) -> Any:
        # A batch that already has the policy's shape needs none of obs_to_tensor's slow checks.
        shape = self.policy.observation_space.shape
        if (
            shape
            and type(observations) is np.ndarray
            and observations.shape[1:] == shape
            and observations.flags.carray
        ):
            return th.as_tensor(observations, device=self._device)
        return self.policy.obs_to_tensor(observations)[0]

    def _decide_quickly(
        self, observations: Observations, masks: np.ndarray | None, noise: np.ndarray | None
    ) -> Decision | None:
        """For an unmodified small network, whose arithmetic takes less time than torch's modules around it."""
        if hasattr(type(self.policy), "fast_network") and not self.policy.training:
            found = self.policy.fast_network.heads_of(self.policy, observations)
            return found and self._by_values(np.add.reduce(found[0], axis=1), masks, noise)
        if self._mlp is None or (self._is_continuous and noise is not None):
            return None
        if (
            outputs := self._mlp(observations, self.row_by_row, self.to_the_bit)
        ) is None or self._is_continuous:
            return None if outputs is None else Decision(outputs)
        return (self._by_logits if self.q_network is None else self._by_values)(outputs, masks, noise)

    def _by_values(
        self, q_values: np.ndarray, masks: np.ndarray | None, noise: np.ndarray | None
    ) -> Decision:
        if noise is None:
            return Decision(masked_argmax(q_values, masks), q_values=q_values)
        probabilities = self._epsilon_greedy(q_values, masks)
        return Decision(choose(probabilities, noise[:, 0]), None, q_values, probabilities)

    def _by_logits(self, logits: np.ndarray, masks: np.ndarray | None, noise: np.ndarray | None) -> Decision:
        probabilities = masked_softmax(logits, masks)
        actions = choose(probabilities, None if noise is None else noise[:, 0])
        return Decision(actions, None, None, probabilities, probabilities)

    def _decide(
        self, tensor: Any, masks: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None
    ) -> Decision:
        policy = self.policy
        if self.q_network is not None:
            values = self.q_network(tensor)
            q_values = (values.mean(dim=1) if values.ndim == 3 else values).cpu().numpy()
            return self._by_values(q_values, masks, noise)
        if self._has_plain_logits:
            features = BaseModel.extract_features(policy, tensor, policy.pi_features_extractor)
            logits = policy.action_net(policy.mlp_extractor.forward_actor(features)).cpu().numpy()
            if np.isnan(logits).any():
                raise ValueError("The policy's output is NaN: its weights have diverged.")
            return self._by_logits(logits, masks, noise)
        if self.is_recurrent:
            state = self._recur(tensor, state)[1]
            distribution = policy.action_dist
        elif hasattr(policy, "get_distribution"):
            distribution = policy.get_distribution(tensor)
        elif noise is not None and hasattr(getattr(policy, "actor", None), "get_action_dist_params"):
            mean, log_std, extras = policy.actor.get_action_dist_params(tensor)
            distribution = policy.actor.action_dist.proba_distribution(mean, log_std, **extras)
        else:
            return Decision(policy._predict(tensor, deterministic=True).cpu().numpy())
        actions, probabilities = draw(distribution, masks, noise)
        is_single = isinstance(self.action_space, spaces.Discrete)
        return Decision(actions, state, None, probabilities if is_single else None, probabilities)

    def _epsilon_greedy(self, q_values: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        epsilon = getattr(self.model, "exploration_rate", 0.0)
        allowed = np.ones(q_values.shape) if masks is None else np.asarray(masks, dtype=float)
        probabilities = epsilon * allowed / np.maximum(allowed.sum(axis=1, keepdims=True), 1)
        probabilities[np.arange(len(q_values)), masked_argmax(q_values, masks)] += 1 - epsilon
        return probabilities

    def _recur(self, tensor: Any, state: np.ndarray | None) -> tuple[th.Tensor, np.ndarray]:
        size = len(next(iter(tensor.values())) if isinstance(tensor, dict) else tensor)
        memory = th.as_tensor(self.initial_state(size) if state is None else state, device=self.policy.device)
        parts = memory.permute(1, 2, 0, 3).contiguous().unbind()
        starts = th.zeros(size, device=self.policy.device)
        _, values, _, new = self.policy(tensor, SimpleNamespace(pi=parts[:2], vf=parts[2:]), starts, True)
        return values, th.stack([*new.pi, *new.vf]).permute(2, 0, 1, 3).cpu().numpy()

    def _predict(self, observations: Observations, masks: np.ndarray | None, noise: np.ndarray | None) -> Any:
        if noise is not None or self.is_recurrent:
            raise ValueError(
                f"This {type(self.model).__name__} or its policy chooses actions in its own way. It can be followed "
                "only with deterministic=True, and only if it is not recurrent."
            )
        with evaluating(self.policy):
            extras: dict[str, Any] = {"action_masks": masks} if self.uses_masks else {}
            return self.model.predict(observations, deterministic=True, **extras)[0]
