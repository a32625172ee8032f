"""One clipped optimizer step.

On small networks, torch's bookkeeping for each parameter costs more than the arithmetic. So for Adam, the
parameters, gradients and moments become views of four flat tensors, and one fused call updates them all.
The optimizer's state keeps its usual layout.
"""

from __future__ import annotations

import math
from typing import Any

import torch as th
from torch.optim.adam import adam

_MOMENTS = ("exp_avg", "exp_avg_sq")
# The moments of unused units decay towards denormal numbers, which many processors are very slow on.
_FLUSH_INTERVAL, _FLUSH_BELOW = 100, 1e-30


class Descent:
    """Does ``backward``, ``clip_grad_norm_`` and ``optimizer.step``."""

    def __init__(self) -> None:
        self._layout: Any = None

    def __call__(
        self,
        optimizer: th.optim.Optimizer,
        outputs: th.Tensor,
        slopes: th.Tensor,
        weight: float,
        max_norm: float,
    ) -> None:
        """Step down a loss whose derivative by ``outputs`` is ``weight * slopes``, clipped to ``max_norm``."""
        group = optimizer.param_groups[0]
        if (
            type(optimizer) not in (th.optim.Adam, th.optim.AdamW)
            or len(optimizer.param_groups) > 1
            or group["amsgrad"]
        ):
            optimizer.zero_grad()
            outputs.backward(weight * slopes)
            everything = [parameter for each in optimizer.param_groups for parameter in each["params"]]
            _finite(th.nn.utils.clip_grad_norm_(everything, max_norm).item())
            optimizer.step()
            return
        parameters = [parameter for parameter in group["params"] if parameter.requires_grad]
        if self._layout != _layout(optimizer, parameters):  # at first, and after loading, moving or freezing
            self._flatten(optimizer, parameters)
        gradients = th.autograd.grad(outputs, parameters, slopes, materialize_grads=True)
        flat = th.cat([gradient.ravel() for gradient in gradients], out=self._gradient)
        flat.mul_(min(weight, max_norm / (_finite(flat.dot(flat).item()) ** 0.5 + 1e-12)))
        adam(
            [self._weights],
            [flat],
            self._moments[:1],
            self._moments[1:],
            [],
            [self._step],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            decoupled_weight_decay=group["decoupled_weight_decay"],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=group["maximize"],
        )
        self._steps += 1
        if self._steps % _FLUSH_INTERVAL == 0:
            for moment in self._moments:
                moment.masked_fill_(moment.abs() < _FLUSH_BELOW, 0)

    def _flatten(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor]) -> None:
        states = [optimizer.state[parameter] for parameter in parameters]
        self._weights, weights = _joined([parameter.detach() for parameter in parameters])
        self._gradient, gradients = _joined([th.zeros_like(parameter) for parameter in parameters])
        self._steps = int(states[0].get("step", 0))
        self._step = th.tensor(float(self._steps), device=self._weights.device)
        self._moments = []
        for name in _MOMENTS:
            flat, views = _joined(
                [s.get(name, th.zeros_like(p)) for s, p in zip(states, parameters, strict=True)]
            )
            self._moments.append(flat)
            for state, view in zip(states, views, strict=True):
                state.update({name: view, "step": self._step})
        for parameter, weight, gradient in zip(parameters, weights, gradients, strict=True):
            parameter.data, parameter.grad = weight, gradient
        self._layout = _layout(optimizer, parameters)


def _finite(norm: float) -> float:
    if not math.isfinite(norm):
        raise ValueError(
            "The gradient is not finite, so this update was not made. Either an observation holds NaN or infinity "
            "(VecCheckNan finds where), or the values have diverged: lower the learning rate or scale the rewards."
        )
    return norm


def _layout(optimizer: th.optim.Optimizer, parameters: list[th.Tensor]) -> tuple[Any, ...]:
    moment = optimizer.state[parameters[0]].get(_MOMENTS[0])
    return None if moment is None else moment.data_ptr(), *(parameter.data_ptr() for parameter in parameters)


def _joined(tensors: list[th.Tensor]) -> tuple[th.Tensor, list[th.Tensor]]:
    """The tensors' values in one flat tensor, and a view of it for each."""
    flat = th.cat([tensor.reshape(-1) for tensor in tensors])
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return flat, [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]
