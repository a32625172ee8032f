"""The short cut for an unmodified stock policy, on whose small network torch's bookkeeping outweighs the arithmetic.

It calls no module, autograd or ``optimizer.step``, so it is taken only while nothing could tell the difference.
That is checked at every use. Everything else takes torch's ordinary path.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_xrl.agents.saving import uncompiled
from sb3_xrl.decomposition import targets
from sb3_xrl.decomposition.buffers import ComponentReplayBuffer, ComponentSamples, DictComponentReplayBuffer

if TYPE_CHECKING:
    from sb3_xrl.decomposition.rddqn import RDDQN


class _Activation(NamedTuple):
    on_tensor: Callable[..., th.Tensor]
    on_array: Callable[..., np.ndarray]
    backward: Callable[..., th.Tensor]  # the slopes before it, from those after it and its output


_ZERO = np.zeros((), np.float32)
_ACTIVATIONS = {
    nn.ReLU: _Activation(
        th.relu_,
        lambda values: np.maximum(values, _ZERO),
        lambda slopes, output: th.ops.aten.threshold_backward.default(slopes, output, 0),
    ),
    nn.Tanh: _Activation(th.tanh_, np.tanh, th.ops.aten.tanh_backward.default),
}
# Up to this many multiplications NumPy is quicker than torch, as its calls cost less.
_MOST_NUMPY_WORK = 250_000
_STOCK = (
    FlattenExtractor,
    CombinedExtractor,
    nn.ModuleDict,
    nn.Flatten,
    nn.Sequential,
    nn.Linear,
    *_ACTIVATIONS,
)
_STOCK_BUFFERS = (ComponentReplayBuffer, DictComponentReplayBuffer)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_MOMENTS = ("exp_avg", "exp_avg_sq")
# The moments of unused units decay towards denormal numbers, which many processors are very slow on.
_FLUSH_INTERVAL, _FLUSH_BELOW = 100, 1e-30
# A batch lacks what was stored since it was drawn: at most this many steps, and this share of the buffer.
_BATCHES_AHEAD, _STEPS_AHEAD, _SHARE_AHEAD = 8, 32, 1 / 8


class _Watch:
    """Notices a new hook, attribute, class, layer or tensor in about as long as one torch operation takes."""

    def __init__(
        self, objects: Sequence[Any], hooks: list[dict], tables: list[dict], tensors: list[th.Tensor]
    ) -> None:
        self._objects, self._attributes, self._tensors = objects, [vars(each) for each in objects], tensors
        self._empty = hooks + [table for table in tables if not table]
        self._entries = [table.values() for table in tables if table]
        self._kept = list(chain(*self._entries))  # or their ids could be used again
        self._first = self._read()

    def _read(self) -> list[Any]:
        return [
            *map(type, self._objects),
            *map(len, self._attributes),
            *map(id, chain(*self._entries)),
            *map(th.Tensor.data_ptr, self._tensors),
        ]

    def is_unchanged(self) -> bool:
        return not any(self._empty) and self._read() == self._first


def _has_own_method(instance: Any) -> bool:
    return any(callable(value) and hasattr(type(instance), name) for name, value in vars(instance).items())


def _watch_if_stock(modules: Iterable[nn.Module], own_types: tuple[type, ...]) -> _Watch | None:
    found, hooks = [], [getattr(torch_module, f"_global{name}") for name in _HOOKS]
    for module in modules:
        hooks += [getattr(module, name) for name in _HOOKS]
        if type(module) not in own_types + _STOCK or any(hooks) or _has_own_method(module):
            return None
        found.append(module)
    tables: list[Any] = [
        table for each in found for table in (each._modules, each._parameters, each._buffers)
    ]
    return _Watch(found, hooks, tables, [p for each in found for p in each.parameters(recurse=False)])


class FastNetwork:
    """A policy's online network as a list of matrices.

    :param own_types: the stock policies, their network and their input scaling
    """

    def __init__(self, own_types: tuple[type, ...]) -> None:
        self.own_types = own_types
        self.watch: _Watch | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FastNetwork, (self.own_types,)  # a copy of the policy has other tensors

    def serves(self, policy: Any) -> bool:
        """Whether the policy is stock at this moment. Ask before each use."""
        if self.watch is None or not self.watch.is_unchanged():
            watch = _watch_if_stock(chain([policy], policy.q_net.modules()), self.own_types)
            self.watch = watch if watch is not None and self._read_layers(policy.q_net) else None
        return self.watch is not None and not th.is_autocast_enabled(self._device_type)

    def _read_layers(self, network: Any) -> bool:
        if type(network.q_net) is not nn.Sequential or list(network.features_extractor.parameters()):
            return False
        layers: list[Any] = list(network.q_net)
        self._scaling = layers.pop(0).forward if type(layers[0]) in self.own_types else None
        linears, activations = layers[::2], [_ACTIVATIONS.get(type(layer)) for layer in layers[1::2]]
        if len(linears) == len(activations) or None in activations:
            return False
        if any(type(each) is not nn.Linear or each.bias is None for each in linears):
            return False
        self.parameters = [parameter for each in linears for parameter in (each.weight, each.bias)]
        self.size = sum(parameter.numel() for parameter in self.parameters)
        self.weights = [each.weight.detach() for each in linears]
        self.activations: list[Any] = activations
        self._layers = [
            (each.bias.detach(), each.weight.detach().t(), activation)
            for each, activation in zip(linears, [*activations, None], strict=True)
        ]
        self.head_shape, self._device = network.head_shape, self.weights[0].device
        self._device_type, space = self._device.type, network.observation_space
        is_vector = isinstance(space, spaces.Box) and not is_image_space(space)
        self._shape = space.shape if is_vector else None
        if self._device_type not in ("cpu", "cuda") or any(
            p.dtype is not th.float32 for p in self.parameters
        ):
            return False
        has_arrays = self._device_type == "cpu" and self._scaling is None
        self._arrays = [
            (bias.numpy(), weight.numpy(), then) for bias, weight, then in self._layers if has_arrays
        ]
        self._n_features = linears[0].weight.shape[1]
        return True

    def forward(self, features: th.Tensor) -> list[th.Tensor]:
        """Each linear layer's input, and then the last one's output."""
        values = [features if self._scaling is None else self._scaling(features)]
        for bias, weight, activation in self._layers:
            output = th.addmm(bias, values[-1], weight)
            values.append(output if activation is None else activation.on_tensor(output))
        return values

    def takes_numpy(self, n_rows: int) -> bool:
        """Whether so few rows go through NumPy, as of the last :meth:`serves`."""
        return self.watch is not None and bool(self._arrays) and n_rows * self.size <= _MOST_NUMPY_WORK

    def heads_of(self, policy: Any, observation: Any) -> tuple[np.ndarray, bool] | None:
        """The heads of an array of vectors and whether it is a batch; None if the short cut does not apply."""
        if type(observation) is not np.ndarray or not observation.flags.carray or not self.serves(policy):
            return None
        is_batch = observation.shape != self._shape
        if is_batch and observation.shape[1:] != self._shape:
            return None
        rows = observation.reshape(-1, self._n_features).astype(np.float32, copy=False)
        if self.takes_numpy(len(rows)):
            for bias, weight, activation in self._arrays:
                rows = rows.dot(weight) + bias
                rows = rows if activation is None else activation.on_array(rows)
        else:
            rows = self.forward(th.from_numpy(rows).to(self._device))[-1].numpy(force=True)
        return rows.reshape(-1, *self.head_shape), is_batch


class _Batch(NamedTuple):
    """One update's data, and the stored rewards that it was made from."""

    features: th.Tensor  # of the observations, then of their successors if the rule needs the online values
    target_values: th.Tensor
    slope_weights: th.Tensor  # (batch, 1, actions): 2 / batch size for the action taken, else 0
    samples: ComponentSamples
    stored_rewards: bytes


class FastUpdate:
    """An update by the chain rule written out, and one fused call of Adam.

    The parameters, gradients and moments become views of flat tensors. The optimizer's state keeps its layout, so
    the ordinary path can take over at any update.
    """

    def __init__(self) -> None:
        self._watches: list[_Watch] = []
        self._buffer: weakref.ref | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FastUpdate, ()

    def serves(self, model: RDDQN) -> bool:
        """Whether the model's networks, optimizer and buffer are stock at this moment. Ask before each use."""
        policy = uncompiled(model.policy)
        self._network = network = policy.fast_network
        if not network.serves(policy) or model.q_net is not policy.q_net:
            return False
        buffer = model.replay_buffer  # another kind may sample by priority
        if type(buffer) not in _STOCK_BUFFERS or "sample" in vars(buffer) or "_get_samples" in vars(buffer):
            return False
        is_unchanged = self._watches and all(map(_Watch.is_unchanged, self._watches))
        if is_unchanged and self._layout == self._read_layout(model):
            return True
        self._watches = []
        return self._is_plain_adam(policy.optimizer) and self._flatten(model)

    def _read_layout(self, model: RDDQN) -> list[Any]:
        optimizer = model.policy.optimizer
        groups = optimizer.param_groups
        layout = [self._network.watch, model.q_net_target, optimizer, id(optimizer.state), len(groups)]
        layout += groups[0].get("amsgrad"), *map(id, groups[0]["params"])
        for p in self._network.parameters:
            layout += id(p.grad), p.requires_grad, bool(p._backward_hooks or p._post_accumulate_grad_hooks)
        return layout

    def _is_plain_adam(self, optimizer: th.optim.Optimizer) -> bool:
        parameters, group = self._network.parameters, optimizer.param_groups[0]
        return (
            type(optimizer) in (th.optim.Adam, th.optim.AdamW)
            and len(optimizer.param_groups) == 1
            and not (group["amsgrad"] or group["differentiable"] or any(_step_hooks(optimizer)))
            and list(map(id, group["params"])) == list(map(id, parameters))
            and all(p.requires_grad for p in parameters)
            and not any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters)
            and not any(p.is_cpu and p.is_shared() for p in parameters)
            and not _has_own_method(optimizer)
            # A layer that was frozen for a while has its own bias correction.
            and len({float(optimizer.state.get(p, {}).get("step", 0)) for p in parameters}) == 1
        )

    def _flatten(self, model: RDDQN) -> bool:
        network, target, optimizer = self._network, model.q_net_target, model.policy.optimizer
        parameters, copies = network.parameters, list(target.parameters())
        if set(parameters) & set(copies) or not _watch_if_stock(target.modules(), network.own_types):
            return False
        self._weights, weights = _joined(parameters)
        self._target_weights, target_weights = _joined(copies)
        self._gradient, self._gradients = _joined([th.zeros_like(p) for p in parameters])
        for parameter, weight in zip(parameters + copies, weights + target_weights, strict=True):
            parameter.data = weight
        for parameter, gradient in zip(parameters, self._gradients, strict=True):
            parameter.grad = gradient
        states, self._state = [optimizer.state[parameter] for parameter in parameters], {}
        for name in ("step", *_MOMENTS):
            zeros = [p.new_zeros(() if name == "step" else p.shape) for p in parameters]
            old = [state.get(name, zero).to(zero) for state, zero in zip(states, zeros, strict=True)]
            self._state[name], views = _joined(old)
            for state, view in zip(states, views, strict=True):
                state[name] = view
        self._step, self._one = states[0]["step"], self._weights.new_ones(())
        network.serves(uncompiled(model.policy))
        watch = _Watch([optimizer], _step_hooks(optimizer), [optimizer.state, *states], [])
        self._watches = [watch, _watch_if_stock(target.modules(), network.own_types)]  # type: ignore[list-item]
        self._layout = self._read_layout(model)
        return True

    def __call__(self, model: RDDQN, batch_size: int, updates_left: int) -> th.Tensor:
        """Do what ``RDDQN._update`` does."""
        batch, network = self._next_batch(model, batch_size, updates_left), self._network
        with th.inference_mode():
            *inputs, output = network.forward(batch.features)
            heads = output.view(-1, *network.head_shape)
            taken = targets.of_actions(heads, batch.samples.actions)  # reads only the first batch_size rows
            errors = model._errors(batch.samples, taken, heads[batch_size:], batch.target_values)
            slopes = (errors * batch.slope_weights).view(batch_size, -1)
            for layer in reversed(range(len(inputs))):
                rows = inputs[layer][:batch_size]
                th.mm(slopes.t(), rows, out=self._gradients[2 * layer])
                th.sum(slopes, 0, out=self._gradients[2 * layer + 1])
                if layer:
                    slopes = network.activations[layer - 1].backward(
                        th.mm(slopes, network.weights[layer]), rows
                    )
            norm = targets.finite_norm(self._gradient.dot(self._gradient).item() ** 0.5)
            if (shrink := model.max_grad_norm / (norm + 1e-6)) < 1:
                self._gradient.mul_(shrink)
            self._adam_step(model.policy.optimizer.param_groups[0], model._n_updates % _FLUSH_INTERVAL == 0)
        return errors

    def _adam_step(self, group: dict[str, Any], flush: bool) -> None:
        first, second = self._state["exp_avg"], self._state["exp_avg_sq"]
        self._state["step"].add_(self._one)
        (th._fused_adamw_ if group["decoupled_weight_decay"] else th._fused_adam_)(
            [self._weights],
            [self._gradient],
            [first],
            [second],
            [],
            [self._step],
            lr=float(group["lr"]),
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
        )
        if flush:
            for moment in (first, second):
                moment.masked_fill_(moment.abs() < _FLUSH_BELOW, 0)

    def _next_batch(self, model: RDDQN, batch_size: int, updates_left: int) -> _Batch:
        """A batch drawn earlier, if all that went into it is unchanged; else a new one."""
        buffer = model.replay_buffer
        key = (
            batch_size,
            model.gamma,
            buffer.n_steps,
            model._vec_normalize_env is None,
            (buffer.pos - model._n_calls) % buffer.buffer_size,  # constant while only the model adds
            self._target_weights.sum().item(),
            self._weights.device,
        )
        drawn_for, expiry, batches = model._batches_ahead or (None, 0, [])
        # Batches that were there before the first update come from a checkpoint of this buffer.
        is_same_buffer, self._buffer = self._buffer is None or self._buffer() is buffer, weakref.ref(buffer)
        if batches and drawn_for == key and model._n_calls <= expiry and is_same_buffer:
            batch = batches.pop()
            if batch.stored_rewards == buffer.stored_rewards(batch.samples.slots).tobytes():
                return batch
        steps = _steps_ahead(model)
        count = updates_left + steps // model.train_freq.frequency * max(model.gradient_steps, 1)  # type: ignore[union-attr]
        batches = self._draw(model, batch_size, min(count, _BATCHES_AHEAD))[::-1]
        model._batches_ahead = key, model._n_calls + steps, batches
        return batches.pop()

    def _draw(self, model: RDDQN, batch_size: int, count: int) -> list[_Batch]:
        """Sample several batches at once, and pass them through the target network together."""
        drawn, network = model._sample(count * batch_size), model.q_net

        def split(rows: Any) -> Any:
            return [None] * count if rows is None else rows.reshape(count, batch_size, *rows.shape[1:])

        with th.no_grad():
            sides = [drawn.observations, drawn.next_observations][: 1 + model._bootstraps_online]
            features = [split(network.extract_features(side, network.features_extractor)) for side in sides]
            target_values = model.q_net_target.heads(drawn.next_observations)
            slope_weights = target_values.new_zeros(len(target_values), 1, target_values.shape[2])
            slope_weights.scatter_(2, drawn.actions, 2 / batch_size)
        samples = map(
            ComponentSamples, *map(split, drawn._replace(observations=None, next_observations=None))
        )
        rewards = [rows.tobytes() for rows in split(model.replay_buffer.stored_rewards(drawn.slots))]
        return list(
            map(_Batch, th.cat(features, 1), split(target_values), split(slope_weights), samples, rewards)
        )


def _steps_ahead(model: RDDQN) -> int:
    """For how many more steps of the environments a batch drawn now stays good."""
    if model._vec_normalize_env is not None or model.train_freq.unit is not TrainFrequencyUnit.STEP:  # type: ignore[union-attr]
        return 0  # its statistics move with each step, and an episode may be of any length
    interval = max(model.target_update_interval // model.n_envs, 1)
    before_copy = interval - 1 - model._n_calls % interval
    return math.floor(min(before_copy, _STEPS_AHEAD, _SHARE_AHEAD * model.replay_buffer.size()))


def _step_hooks(optimizer: th.optim.Optimizer) -> list[dict]:
    own: list[Any] = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
    return [*own, _global_optimizer_pre_hooks, _global_optimizer_post_hooks]


def _joined(tensors: Sequence[th.Tensor]) -> tuple[th.Tensor, list[th.Tensor]]:
    """The tensors' values in one flat tensor, and a view of it for each."""
    flat = th.cat([tensor.detach().reshape(-1) for tensor in tensors])
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return flat, [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]
