"""Every agent's actor and critic. Tensors have the agents first, so that one product serves them all."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

# Finite, so that a probability of 0 times its logarithm is still 0.
_IMPOSSIBLE = -1e9


class Layer(nn.Module):
    """A linear layer for each agent, initialised as torch's are."""

    def __init__(self, n_agents: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        bound = n_inputs**-0.5
        self.weight = nn.Parameter(th.empty(n_agents, n_inputs, n_outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(n_agents, 1, n_outputs).uniform_(-bound, bound))


class Networks(nn.Module):
    """A ReLU network for each agent, sharing no weights: (agents, rows, inputs) to (agents, rows, outputs)."""

    def __init__(self, n_agents: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(Layer(n_agents, *pair) for pair in pairwise(sizes))

    def forward(self, values: th.Tensor) -> th.Tensor:
        for depth, layer in enumerate(self.layers):
            values = th.baddbmm(layer.bias, values.relu_() if depth else values, layer.weight)
        return values


class Critics(Networks):
    """Networks whose inputs are everyone's observations, and then everyone's actions."""

    def forward(self, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:  # type: ignore[override]
        """From (rows, agents, width), and each critic's (agents, rows, orders, actions), to (agents, rows, orders)."""
        first, *rest = self.layers
        n_agents, n_rows, n_orders, size = actions.shape
        seen = observations.flatten(1)
        # The observations are most of the inputs, and the same for every critic and order: never copy them.
        for_seen, for_actions = first.weight.split([seen.shape[1], size], dim=1)
        values = th.baddbmm(first.bias, seen.expand(n_agents, -1, -1), for_seen)
        values = values if n_orders == 1 else values.repeat_interleave(n_orders, dim=1)
        values = values.baddbmm_(actions.flatten(1, 2), for_actions)
        for layer in rest:
            values = th.baddbmm(layer.bias, values.relu_(), layer.weight)
        return values.view(n_agents, n_rows, n_orders)

    def shift(self, amount: float) -> None:
        """Add so much to the sum of the critics' outputs."""
        bias = self.layers[-1].bias
        bias.data += amount / len(bias)


class SQDDPGPolicy(BasePolicy):
    """An actor for each agent, which sees its own observation, and a critic, which sees everyone's.

    :param observation_space: (agents, width), from a :class:`JointVecEnv`
    :param action_space: each agent's number of actions
    :param lr_schedule: the critics' learning rate; the algorithm sets the actors'
    :param net_arch: the sizes of the hidden layers, in actors and critics alike
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.MultiDiscrete,
        lr_schedule: Schedule,
        net_arch: Sequence[int] = (128,),
    ) -> None:
        super().__init__(observation_space, action_space)
        self.net_arch = list(net_arch)
        n_agents, width = observation_space.shape
        self.n_actions = n_actions = int(action_space.nvec.max())
        self.actor = Networks(n_agents, [width, *net_arch, n_actions])
        self.critic = Critics(n_agents, [n_agents * (width + n_actions), *net_arch, 1])
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.critic_target = copy.deepcopy(self.critic).requires_grad_(False)
        is_missing = th.arange(n_actions) >= th.as_tensor(action_space.nvec)[:, None, None]
        self.missing_actions: th.Tensor
        self.register_buffer("missing_actions", _IMPOSSIBLE * is_missing, persistent=False)
        self.actor_optimizer = th.optim.Adam(self.actor.parameters(), lr_schedule(1), fused=True)
        self.critic_optimizer = th.optim.Adam(self.critic.parameters(), lr_schedule(1), fused=True)

    def logits(self, observations: th.Tensor, target: bool = False) -> th.Tensor:
        """From joint observations, (rows, agents, width), to (agents, rows, actions)."""
        actor = self.actor_target if target else self.actor
        return actor(observations.transpose(0, 1)) + self.missing_actions

    def one_hot(self, actions: th.Tensor) -> th.Tensor:
        """Actions as the critics take them, along one more axis."""
        return (actions[..., None] == th.arange(self.n_actions, device=actions.device)).float()

    def forward(
        self, observation: th.Tensor, deterministic: bool = False, rng: np.random.Generator | None = None
    ) -> th.Tensor:
        logits = self.logits(observation.float())
        return (logits if deterministic else logits + gumbel_like(logits, rng)).argmax(dim=2).T

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return spaces | {"lr_schedule": self._dummy_schedule, "net_arch": self.net_arch}


def gumbel_like(logits: th.Tensor, rng: np.random.Generator | None) -> th.Tensor:
    """Noise that, added to logits, makes their argmax a sample of their softmax; from torch's generator for None."""
    uniform = th.rand(logits.shape) if rng is None else th.from_numpy(rng.random(logits.shape, np.float32))
    return uniform.to(logits.device).clamp_(min=1e-20).log_().neg_().log_().neg_()
