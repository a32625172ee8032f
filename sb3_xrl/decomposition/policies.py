"""DQN's policies with one linear head per reward component."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import nn

from sb3_xrl.agents.agent import Observations, evaluating
from sb3_xrl.decomposition.fast_path import FastNetwork

# Where forward() leaves its heads while heads_and_totals() waits for them.
_caught = threading.local()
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

    @property
    def is_fitted(self) -> bool:
        return bool(self.mean.any() or (self.spread != 1).any())

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        # asinh tames values far outside the sample, and unlike clipping keeps them apart.
        return ((inputs - self.mean) / self.spread).asinh()


class RDQNetwork(QNetwork):
    """A shared trunk with one head per component. Called like DQN's network, it gives the summed values."""

    value_scale: th.Tensor
    # The policy fills these in. They go with the weights, so that heads are loaded by name.
    components: tuple[str, ...] = ()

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

    def heads(self, obs: PyTorchObs) -> th.Tensor:
        """The values of every component and action: (batch, components, actions)."""
        return super().forward(obs).reshape(-1, *self.head_shape)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        heads = self.heads(obs)
        if (caught := getattr(_caught, "heads", None)) is not None:
            caught[id(self)] = heads
        return heads.sum(dim=1)

    def heads_and_totals(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """Call the network as DQN does, through its hooks and any other ``forward``, and keep the heads too."""
        caught: dict[int, th.Tensor] = {}
        _caught.heads = caught
        try:
            totals = self(obs)
        finally:
            _caught.heads = None
        if (heads := caught.get(id(self))) is None:
            raise ValueError(
                "This network's forward() gives no value for each component. Call super().forward() in it, or "
                "override heads(), which returns (batch, components, actions)."
            )
        if heads.requires_grad and totals.requires_grad and th.equal(totals, summed := heads.sum(dim=1)):
            # This adds 0, but takes the gradient past the backward hooks on the network's output.
            heads = heads + (totals - summed)[:, None] / heads.shape[1]
        return heads, totals

    def fit_inputs(self, obs: PyTorchObs) -> None:
        """Standardise by this sample from now on, unless the weights came with statistics of their own."""
        for layer in self.modules():
            if isinstance(layer, Standardize) and not layer.is_fitted:
                layer.fit(self.extract_features(obs, self.features_extractor))

    def in_own_order(self, name: str, tensor: th.Tensor, components: Sequence[str]) -> th.Tensor:
        """An entry of the ``state_dict`` of a network with these components, for this network."""
        if not components or not self.components or tuple(components) == self.components:
            return tensor
        size = self.head_shape[0] * self.head_shape[1]
        places = [
            key for key, layer in self.q_net.named_children() if getattr(layer, "out_features", 0) == size
        ]
        if not places or type(self).heads is not RDQNetwork.heads:
            raise ValueError(
                f"These weights have the heads {tuple(components)}, and this network of your own cannot be put in "
                f"the order {self.components}. Use RDDQN.load, which keeps the file's order."
            )
        # spectral_norm's vector v runs over the layer's inputs.
        has_rows = tensor.ndim > name.endswith("_v")
        if not (name.startswith(f"q_net.{places[-1]}.") and has_rows):
            return tensor
        if set(components) != set(self.components):
            raise ValueError(
                f"These weights are for the components {tuple(components)}, but the model's are {self.components}. "
                "Give them the same names, or leave out the last layer and pass exact_match=False."
            )
        order = [list(components).index(component) for component in self.components]
        return tensor.unflatten(0, self.head_shape)[order].flatten(0, 1) if len(tensor) == size else tensor

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["components"] = list(self.components)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any) -> None:
        components = local_metadata.get("components", ())
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[key] = self.in_own_order(key.removeprefix(prefix), state_dict[key], components)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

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
        self.q_net.components = self.q_net_target.components = self.components
        self._training_guard = self.optimizer.register_step_pre_hook(_refuse_step)

    def allow_training(self) -> None:
        """Let the optimizer step; for an algorithm that trains each head."""
        self._training_guard.remove()

    @cached_property
    def fast_network(self) -> FastNetwork:
        """The short cut that the policy takes while it is unmodified."""
        return FastNetwork((RDMlpPolicy, RDCnnPolicy, RDMultiInputPolicy, RDQNetwork, Standardize))

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training or not self.fast_network.serves(self):
            super().set_training_mode(mode)

    def predict(
        self,
        observation: Observations,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        if self.training or (found := self.fast_network.heads_of(self, observation)) is None:
            return super().predict(observation, state, episode_start, deterministic)
        actions = greedy_actions(found[0])
        return actions if found[1] else actions.squeeze(axis=0), state

    def heads_of(self, observation: Observations) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """The heads of what ``predict`` takes, the network's output if it was called, and whether it was a batch."""
        if (found := self.fast_network.heads_of(self, observation)) is not None:
            return found[0], None, found[1]
        if isinstance(observation, tuple):
            raise ValueError("Pass the observation alone: reset() returns (observation, info).")
        with evaluating(self):
            self.set_training_mode(False)  # a layer that was added since is still in training mode
            tensor, is_batch = self.obs_to_tensor(observation)
            heads, totals = self.q_net.heads_and_totals(tensor)
        return heads.numpy(force=True), totals.numpy(force=True), is_batch

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("components", "action_names", "standardize")}
        return {**super()._get_constructor_parameters(), **own}


class RDCnnPolicy(RDMlpPolicy, CnnPolicy):
    """DQN's ``CnnPolicy`` with one head per reward component."""


class RDMultiInputPolicy(RDMlpPolicy, MultiInputPolicy):
    """DQN's ``MultiInputPolicy`` with one head per reward component."""


def greedy_actions(heads: np.ndarray) -> np.ndarray:
    """The action with the largest sum of heads, for each row."""
    # NumPy starts sooner, but is slow to add many short rows.
    totals = np.add.reduce(heads, axis=1) if len(heads) < 64 else th.from_numpy(heads).sum(dim=1).numpy()
    return totals.argmax(axis=1)


def _refuse_step(*_: Any) -> None:
    raise RuntimeError(_USE_RDDQN)
