"""The layers of an unmodified ``MlpPolicy``, called one after the other.

The arithmetic is ``predict``'s to the last bit. The modules, checks and distributions around it take most of its time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

_ACTIVATIONS = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.Hardtanh, nn.LeakyReLU, nn.SiLU)
_IN_PLACE: dict[type, Callable[[th.Tensor], Any]] = {
    nn.Tanh: lambda values: np.tanh(values.numpy(), out=values.numpy()),
    nn.ReLU: th.relu_,
}
_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "torch.nn.modules.")


class PlainMlp:
    """Gives a policy's action values, its logits, or its deterministic continuous actions before any rescaling."""

    def __init__(self, layers: list[Any], policy: Any) -> None:
        self._shape, self._modules = policy.observation_space.shape, list(policy.modules())
        self._layers = [(x, x.weight, x.bias) if type(x) is nn.Linear else (x, None, None) for x in layers]

    @classmethod
    def of(cls, policy: Any) -> PlainMlp | None:
        """None unless the policy is a stock one on a vector, on the CPU."""
        space = policy.observation_space
        if not isinstance(space, spaces.Box) or is_image_space(space) or policy.device.type != "cpu":
            return None
        if not all(map(_is_stock, policy.modules())) or (parts := _parts(policy)) is None:
            return None
        layers = list(_flattened(parts[1:]))
        is_plain = all(type(layer) in (nn.Linear, *_ACTIVATIONS) for layer in layers)
        return cls(layers, policy) if is_plain and type(parts[0]) is FlattenExtractor else None

    def __call__(
        self, observations: Any, row_by_row: bool = False, to_the_bit: bool = True
    ) -> np.ndarray | None:
        """(batch, outputs); None for anything but a batch of the policy's own observations, or under a hook.

        :param to_the_bit: if false, activations may round otherwise, which halves the time of a large batch
        """
        if any(module._forward_hooks or module._forward_pre_hooks for module in self._modules):
            return None
        if type(observations) is not np.ndarray or observations.shape[1:] != self._shape:
            return None
        values = th.from_numpy(np.array(observations, np.float32, order="C").reshape(len(observations), -1))
        linear = _linear_by_rows if row_by_row and len(values) > 1 else nn.functional.linear
        for layer, weight, bias in self._layers:
            if weight is not None:
                values = linear(values, weight, bias)
            elif to_the_bit or type(layer) not in _IN_PLACE:
                values = layer.forward(values)
            else:
                _IN_PLACE[type(layer)](values.detach())
        outputs = values.numpy(force=True)
        return None if np.isnan(outputs).any() else outputs


def _linear_by_rows(rows: th.Tensor, weight: th.Tensor, bias: th.Tensor | None) -> th.Tensor:
    """A product of matrices sums in another order than those of its rows, and so rounds otherwise."""
    if bias is not None and _is_batched_alike(len(rows), *weight.shape):
        return _batched(rows, weight, bias)
    return th.cat([nn.functional.linear(row.clone(), weight, bias) for row in rows.split(1)])


def _batched(rows: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    return th.baddbmm(bias, rows[:, None], weight.T.expand(len(rows), -1, -1))[:, 0]


@functools.lru_cache(maxsize=1024)
def _is_batched_alike(n_rows: int, n_outputs: int, n_inputs: int) -> bool:
    """Whether, at this size and on this machine, a batch of products of one row each rounds as they do alone."""
    generator = th.Generator().manual_seed(0)
    for _ in range(4):
        rows, weight, bias = (
            th.randn(shape, generator=generator)
            for shape in ((n_rows, n_inputs), (n_outputs, n_inputs), (n_outputs,))
        )
        alone = th.cat([nn.functional.linear(row.clone(), weight, bias) for row in rows.split(1)])
        if not th.equal(_batched(rows, weight, bias), alone):
            return False
    return True


def _parts(policy: Any) -> list[Any] | None:
    """The features extractor, and the modules that follow it."""
    kind = type(policy).__name__
    if kind == "DQNPolicy":
        return [policy.q_net.features_extractor, policy.q_net.q_net]
    if kind == "TD3Policy":
        return [policy.actor.features_extractor, policy.actor.mu]
    if kind in ("SACPolicy", "TQCPolicy"):
        return [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu, nn.Tanh()]
    if kind == "ActorCriticPolicy" and type(policy.action_dist) in (
        CategoricalDistribution,
        DiagGaussianDistribution,
    ):
        return [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
    return None


def _flattened(modules: Any) -> Iterator[Any]:
    for module in modules:
        yield from _flattened(module) if type(module) is nn.Sequential else [module]


def _is_stock(module: nn.Module) -> bool:
    overrides = any(callable(getattr(type(module), name, None)) for name in vars(module))
    return type(module).__module__.startswith(_PACKAGES) and not overrides
