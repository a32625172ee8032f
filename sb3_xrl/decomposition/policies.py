"""DQN's policies with one linear head per reward component."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import nn

from sb3_xrl.agents.agent import Observations, evaluating

_STATELESS_ACTIVATIONS = (nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU)
_USE_RDDQN = (
    "Stock DQN would train only the sum of this policy's heads, and each head would be meaningless. "
    "Use sb3_xrl.RDDQN (or RDDQN.load) to train it."
)


class Standardize(nn.Module):
    """Brings each input to about unit size, by the statistics of one sample."""

    mean: th.Tensor
    spread: th.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", th.zeros(size))
        self.register_buffer("spread", th.ones(size))

    def fit(self, sample: th.Tensor) -> None:
        mean, spread = sample.mean(dim=0), sample.std(dim=0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(th.where(spread > 1e-6 * (1 + mean.abs()), spread, 1))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        # asinh tames values far outside the sample, and unlike clipping keeps them apart.
        return ((inputs - self.mean) / self.spread).asinh()


class RDQNetwork(QNetwork):
    """A shared trunk with one head per component. Called like DQN's network, it gives the summed values."""

    value_scale: th.Tensor

    def __init__(self, *args: Any, n_components: int, standardize: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.head_shape = (n_components, int(self.action_space.n))
        heads = nn.Linear(self.q_net[-1].in_features, n_components * int(self.action_space.n))  # type: ignore[arg-type]
        # A head whose reward is always 0 then stays at exactly 0, rather than decaying through denormals.
        nn.init.zeros_(heads.weight)
        nn.init.zeros_(heads.bias)
        self.q_net[-1] = heads
        # An extractor that learns sets the size of its own features.
        self.standardize = standardize and not list(self.features_extractor.parameters())
        if self.standardize:
            self.q_net.insert(0, Standardize(self.features_dim))
        # The heads times this are in the environment's units.
        self.register_buffer("value_scale", th.ones(()))
        # A plain network reads vectors as they are and has no layer with a training mode. It can skip
        # SB3's general machinery, which takes longer than the network itself.
        self.is_plain = (
            type(self.features_extractor) is FlattenExtractor
            and isinstance(self.observation_space, spaces.Box)
            and not is_image_space(self.observation_space)
            and self.activation_fn in _STATELESS_ACTIVATIONS
        )

    def heads(self, obs: PyTorchObs) -> th.Tensor:
        """The values of every component and action: (batch, components, actions)."""
        if not self.is_plain:
            return super().forward(obs).view(-1, *self.head_shape)
        values = obs.flatten(1).float()  # type: ignore[union-attr]
        for layer in self.q_net:
            if (kind := type(layer)) is nn.Linear:
                values = nn.functional.linear(values, layer.weight, layer.bias)  # type: ignore[arg-type]
            else:
                values = values.relu_() if kind is nn.ReLU else layer(values)
        return values.view(-1, *self.head_shape)

    def fit_inputs(self, obs: PyTorchObs) -> None:
        """Standardise by this sample from now on, if the network standardises."""
        if isinstance(first := self.q_net[0], Standardize):
            first.fit(self.extract_features(obs, self.features_extractor))

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return super().forward(obs).view(-1, *self.head_shape).sum(dim=1)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"n_components": self.head_shape[0], "standardize": self.standardize}
        return {**super()._get_constructor_parameters(), **own}


class RDMlpPolicy(DQNPolicy):
    """DQN's ``MlpPolicy`` with one head per reward component; it takes the same arguments.

    :param components: the components' names; ``RDDQN`` reads them from the environment
    :param action_names: the actions' names; likewise
    :param standardize: scale the inputs to about unit size, by the experience before the first update
    """

    q_net: RDQNetwork
    q_net_target: RDQNetwork

    def __init__(
        self,
        *args: Any,
        components: Sequence[str] = (),
        action_names: Sequence[str] = (),
        standardize: bool = False,
        **kwargs: Any,
    ) -> None:
        if not components:
            raise ValueError(_USE_RDDQN)
        self.components = tuple(components)
        self.action_names = tuple(action_names)
        self.standardize = standardize
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> RDQNetwork:
        arguments = self._update_features_extractor(self.net_args, features_extractor=None)
        return RDQNetwork(**arguments, n_components=len(self.components), standardize=self.standardize).to(
            self.device
        )

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self._training_guard = self.optimizer.register_step_pre_hook(_refuse_step)

    def allow_training(self) -> None:
        """Let the optimizer step; for an algorithm that trains each head."""
        self._training_guard.remove()

    def set_training_mode(self, mode: bool) -> None:
        if not self.q_net.is_plain:
            super().set_training_mode(mode)

    def heads_of(self, observation: Observations) -> tuple[th.Tensor, bool]:
        """The heads, without gradients, of what ``predict`` takes, and whether that was a batch."""
        network, shape = self.q_net, self.observation_space.shape
        if network.is_plain and isinstance(observation, np.ndarray) and observation.flags.carray:
            is_batch = observation.shape != shape
            if not is_batch or observation.shape[1:] == shape:
                batch = th.from_numpy(observation if is_batch else observation[None])
                with th.set_grad_enabled(False):
                    return network.heads(batch.to(network.value_scale.device)), is_batch
        if isinstance(observation, tuple):
            raise ValueError("Pass the observation alone: reset() returns (observation, info).")
        with evaluating(self):
            tensor, is_batch = self.obs_to_tensor(observation)
            return network.heads(tensor), is_batch

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("components", "action_names", "standardize")}
        return {**super()._get_constructor_parameters(), **own}


class RDCnnPolicy(RDMlpPolicy, CnnPolicy):
    """DQN's ``CnnPolicy`` with one head per reward component."""


class RDMultiInputPolicy(RDMlpPolicy, MultiInputPolicy):
    """DQN's ``MultiInputPolicy`` with one head per reward component."""


def _refuse_step(*_: Any) -> None:
    raise RuntimeError(_USE_RDDQN)
