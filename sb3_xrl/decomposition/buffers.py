"""SB3's replay buffers, with a reward for each component."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl.agents.agent import reward_scale
from sb3_xrl.agents.batches import each
from sb3_xrl.rewards.contract import read_components

NEXT_POLICY_KEY = "next_action_probabilities"


class ComponentSamples(NamedTuple):
    """A batch of transitions of up to n steps.

    :param rewards: (batch, components), discounted and summed over the steps
    :param discounts: (batch, 1), the weight of the next state's value: 0 after termination
    :param next_policy: (batch, actions), a fixed policy's probabilities in the next state, if they are kept
    """

    observations: Any
    actions: th.Tensor
    next_observations: Any
    rewards: th.Tensor
    discounts: th.Tensor
    next_policy: th.Tensor | None


class ComponentReplayBuffer(ReplayBuffer):
    """A ``ReplayBuffer`` that also keeps ``info["reward_components"]``, and samples n-step returns of each.

    :param components: the components' names, in the order of the heads
    :param gamma: the discount factor
    :param n_steps: the most steps in a sampled transition
    :param keep_next_policy: also keep ``info[NEXT_POLICY_KEY]``
    """

    def __init__(
        self,
        *args: Any,
        components: Sequence[str],
        gamma: float,
        n_steps: int = 1,
        keep_next_policy: bool = False,
        handle_timeout_termination: bool = True,
        **kwargs: Any,
    ) -> None:
        # SB3 refuses time limits when it saves memory, as it loses their last observation. We keep those.
        super().__init__(*args, handle_timeout_termination=False, **kwargs)  # type: ignore[misc]
        self.handle_timeout_termination = handle_timeout_termination
        self.components, self.gamma, self.n_steps = tuple(components), gamma, n_steps
        self.component_rewards = np.zeros((*self.rewards.shape, len(components)), dtype=np.float32)
        n_actions = self.action_space.n  # type: ignore[attr-defined]
        self.next_policy = (
            np.zeros((*self.rewards.shape, n_actions), np.float32) if keep_next_policy else None
        )
        self._cut_observations: dict[int, dict[int, np.ndarray]] = {}

    def add(  # type: ignore[override]
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict],
    ) -> None:
        position = self.pos
        self.component_rewards[position] = [
            read_components(info, self.components, scalar)
            for info, scalar in zip(infos, reward.tolist(), strict=True)
        ]
        if self.next_policy is not None:
            self.next_policy[position] = [info[NEXT_POLICY_KEY] for info in infos]
        self.timeouts[position] = 0
        super().add(obs, next_obs, action, reward, done, infos)
        self._keep_cut_observations(position)

    def cut_episodes(self) -> None:
        """Mark the running episodes as cut short, because what is added next will not continue them."""
        if self.size():
            position = (self.pos - 1) % self.buffer_size
            self.timeouts[position, self.dones[position] == 0] = 1
            self.dones[position] = 1
            self._keep_cut_observations(position)

    def reorder(self, components: Sequence[str]) -> None:
        """Put the components in another order."""
        if set(components) != set(self.components):
            raise ValueError(
                f"The replay buffer holds the components {self.components}, but the model's are {components}."
            )
        self.component_rewards = self.component_rewards[..., [self.components.index(c) for c in components]]
        self.components = tuple(components)

    def _keep_cut_observations(self, position: int) -> None:
        if self.optimize_memory_usage:
            following = self.observations[(position + 1) % self.buffer_size]
            self._cut_observations.pop(position, None)
            if len(cut := np.flatnonzero(self.timeouts[position])):
                self._cut_observations[position] = {int(lane): following[lane].copy() for lane in cut}

    def _get_samples(  # type: ignore[override]
        self, batch_inds: np.ndarray, env: VecNormalize | None = None
    ) -> ComponentSamples:
        # SB3 draws the environments inside this method, so the components cannot be looked up beside it.
        lanes = np.random.randint(self.n_envs, size=len(batch_inds)) if self.n_envs > 1 else 0 * batch_inds
        last, rewards = batch_inds, self._rewards(batch_inds, lanes, env)
        discounts = np.full(len(last), self.gamma, dtype=np.float32)
        for _ in range(self.n_steps - 1):
            following = (last + 1) % self.buffer_size
            goes_on = (self.dones[last, lanes] == 0) & (following != self.pos)
            last = np.where(goes_on, following, last)
            rewards += (discounts * goes_on)[:, None] * self._rewards(last, lanes, env)
            discounts[goes_on] *= self.gamma
        discounts[self.dones[last, lanes] > self.timeouts[last, lanes]] = 0
        observations = each(lambda stored: stored[batch_inds, lanes], self.observations)
        columns = (
            self._normalize_obs(observations, env),
            self.actions[batch_inds, lanes].astype(np.int64, copy=False),
            self._normalize_obs(self._next_observations(last, lanes), env),
            rewards,
            discounts[:, None],
            None if self.next_policy is None else self.next_policy[last, lanes],
        )
        return ComponentSamples(*(each(self._tensor, column) for column in columns))

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.from_numpy(array).to(self.device)

    def _next_observations(self, positions: np.ndarray, lanes: np.ndarray) -> Any:
        if not self.optimize_memory_usage:
            return each(lambda stored: stored[positions, lanes], self.next_observations)
        observations = self.observations[(positions + 1) % self.buffer_size, lanes]
        for row in np.flatnonzero(self.timeouts[positions, lanes]):
            observations[row] = self._cut_observations[positions[row]][lanes[row]]
        return observations

    def _rewards(self, positions: np.ndarray, lanes: np.ndarray, env: VecNormalize | None) -> np.ndarray:
        rewards = self.component_rewards[positions, lanes]
        if env is not None and env.norm_reward:
            # Where VecNormalize clips the scalar, the components shrink in proportion.
            unclipped = np.abs(self.rewards[positions, lanes]) / env.clip_reward
            rewards /= np.maximum(reward_scale(env), unclipped)[:, None]
        return rewards


class DictComponentReplayBuffer(ComponentReplayBuffer, DictReplayBuffer):  # type: ignore[misc]
    """The same, for ``Dict`` observations."""
