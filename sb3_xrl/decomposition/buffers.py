"""SB3's replay buffers, with a reward for each component."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl.agents.agent import reward_scale
from sb3_xrl.rewards.contract import SumHistory, read_components
from sb3_xrl.utils.batches import each

NEXT_POLICY_KEY, EXPLORED_KEY = "next_action_probabilities", "action_was_exploratory"


class ComponentSamples(NamedTuple):
    """A batch of transitions of up to n steps.

    :param actions: (batch, 1, 1)
    :param rewards: (batch, components, 1), discounted and summed over the steps
    :param discounts: (batch, 1, 1), the weight of the next state's value: 0 after termination
    :param next_policy: (batch, actions, 1), a fixed policy's probabilities in the next state, if they are kept
    :param slots: (batch,), where each transition starts: ``position * n_envs + environment``
    """

    observations: Any
    actions: th.Tensor
    next_observations: Any
    rewards: th.Tensor
    discounts: th.Tensor
    next_policy: th.Tensor | None
    slots: Any = None


class ComponentReplayBuffer(ReplayBuffer):
    """A ``ReplayBuffer`` that also keeps ``info["reward_components"]``, and samples n-step returns of each.

    :param components: the components' names, in the order of the heads
    :param gamma: the discount factor; ``RDDQN`` keeps it equal to its own
    :param n_steps: the most steps in a sampled transition
    :param keep_next_policy: also keep ``info[NEXT_POLICY_KEY]`` and ``info[EXPLORED_KEY]``. A return then stops
        before an exploratory action, so that it is the fixed policy's however many steps it has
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
        self.explored = np.zeros(self.rewards.shape, bool) if keep_next_policy else None
        self._cut_observations: dict[int, dict[int, np.ndarray]] = {}

    @cached_property
    def _sums(self) -> SumHistory:  # buffers that were stored earlier have none
        return SumHistory()

    def add(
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
            read_components(info, self.components, scalar, self._sums)
            for info, scalar in zip(infos, reward.tolist(), strict=True)
        ]
        if self.next_policy is not None:
            self.next_policy[position] = [info[NEXT_POLICY_KEY] for info in infos]
            self.explored[position] = [info[EXPLORED_KEY] for info in infos]  # type: ignore[index]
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
        self.component_rewards = self.component_rewards.take(
            [self.components.index(c) for c in components], axis=2
        )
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
        slots = batch_inds * self.n_envs
        if self.n_envs > 1:
            slots += np.random.randint(self.n_envs, size=len(slots))
        if self.n_steps == 1:
            last, rewards = slots, self._rewards(slots, env)
            discounts = np.full(len(slots), self.gamma, dtype=np.float32)
        else:
            last, rewards, discounts = self._walk(slots, env)
        discounts[self.dones.take(last) > self.timeouts.take(last)] = 0
        return ComponentSamples(
            each(self._tensor, self._normalize_obs(_rows(self.observations, slots), env)),
            self._tensor(self.actions.take(slots).astype(np.int64, copy=False)[:, None, None]),
            each(self._tensor, self._normalize_obs(self._next_observations(last), env)),
            self._tensor(rewards[:, :, None]),
            self._tensor(discounts[:, None, None]),
            None if self.next_policy is None else self._tensor(_rows(self.next_policy, last)[:, :, None]),
            slots,
        )

    def stored_rewards(self, slots: np.ndarray) -> np.ndarray:
        """A copy of the components at these slots, as the environment paid them."""
        return self.component_rewards.reshape(-1, len(self.components)).take(slots, axis=0)

    def _walk(self, slots: np.ndarray, env: VecNormalize | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Go up to n steps on from each slot. Returns the last slot, the return, and the discount after it."""
        chain = (slots[:, None] + self.n_envs * np.arange(self.n_steps)) % self.dones.size
        is_taken = np.ones(chain.shape, bool)
        is_taken[:, 1:] = (self.dones.take(chain[:, :-1]) == 0) & (chain[:, 1:] // self.n_envs != self.pos)
        if self.next_policy is not None:
            is_taken[:, 1:] &= ~self.explored.take(chain[:, 1:])  # type: ignore[union-attr]
        is_taken = np.logical_and.accumulate(is_taken, axis=1)
        lengths, powers = is_taken.sum(axis=1), (self.gamma ** np.arange(self.n_steps + 1)).astype(np.float32)
        returns = (is_taken * powers[:-1])[:, None] @ self._rewards(chain, env)
        return chain[np.arange(len(chain)), lengths - 1], returns[:, 0], powers[lengths]

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.from_numpy(array) if self.device.type == "cpu" else th.as_tensor(array, device=self.device)

    def _next_observations(self, slots: np.ndarray) -> Any:
        if not self.optimize_memory_usage:
            return _rows(self.next_observations, slots)
        observations = _rows(self.observations, (slots + self.n_envs) % self.dones.size)
        for row in np.flatnonzero(self.timeouts.take(slots)):
            position, lane = divmod(slots[row], self.n_envs)
            observations[row] = self._cut_observations[position][lane]
        return observations

    def _rewards(self, slots: np.ndarray, env: VecNormalize | None) -> np.ndarray:
        rewards = self.stored_rewards(slots)
        if env is not None and env.norm_reward:
            # Where VecNormalize clips the scalar, the components shrink in proportion.
            unclipped = np.abs(self.rewards.take(slots)) / env.clip_reward
            rewards /= np.maximum(reward_scale(env), unclipped)[..., None]
        return rewards


def _rows(stored: Any, slots: np.ndarray) -> Any:
    """The entries of (positions, environments, ...) arrays at ``position * n_envs + environment``."""
    return each(lambda array: array.reshape(-1, *array.shape[2:]).take(slots, axis=0), stored)


class DictComponentReplayBuffer(ComponentReplayBuffer, DictReplayBuffer):  # type: ignore[misc]
    """The same, for ``Dict`` observations."""
