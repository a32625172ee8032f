"""The learning rule, as pure functions.

All actions' values are (batch, components, actions), and one action's are (batch, components, 1).
"""

from __future__ import annotations

import math

import torch as th


def shared_bootstrap(online: th.Tensor, target: th.Tensor) -> th.Tensor:
    """Q'_c(s', a*) with a* = argmax_a sum_c Q_c(s', a): Double DQN, with one action for all heads.

    This is drQ of Juozapaitis et al. (2019), under which every head describes the greedy policy.
    """
    _check_same(online, target)
    return of_actions(target, online.sum(dim=1, keepdim=True).argmax(dim=2, keepdim=True))


def per_head_bootstrap(online: th.Tensor, target: th.Tensor) -> th.Tensor:
    """Q'_c(s', argmax_a Q_c(s', a)): each head follows a policy of its own (HRA, van Seijen et al., 2017)."""
    _check_same(online, target)
    return target.gather(2, online.argmax(dim=2, keepdim=True))


def policy_bootstrap(probabilities: th.Tensor, target: th.Tensor) -> th.Tensor:
    """sum_a pi(a | s') Q'_c(s', a): the expected value under a fixed policy, given as (batch, actions, 1)."""
    return th.bmm(target, probabilities)


def of_actions(values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each row's values for its action, given as (batch, 1, 1)."""
    return values.gather(2, actions.expand(-1, values.shape[1], 1))


def td_targets(*, rewards: th.Tensor, discounts: th.Tensor, next_values: th.Tensor) -> th.Tensor:
    """y_c = r_c + discount * next_c."""
    _check_same(rewards, next_values)
    return th.addcmul(rewards, discounts, next_values)


def td_errors(taken: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """Q_c(s, a) - y_c, which is half the slope of the squared error.

    Only the squared error is least at the mean: under the Huber loss, a penalty of -10 with probability 0.1
    is learned as -0.11.
    """
    _check_same(taken, targets)
    return taken.detach() - targets


def finite_norm(norm: float) -> float:
    """A gradient's norm, unless a step along that gradient would ruin the weights."""
    if not math.isfinite(norm):
        raise ValueError(
            "The gradient is not finite, so this update was not made. Either an observation holds NaN or infinity "
            "(VecCheckNan finds where), or the values have diverged: lower the learning rate or scale the rewards."
        )
    return norm


def _check_same(first: th.Tensor, second: th.Tensor) -> None:
    if first.shape != second.shape:
        raise ValueError(f"Shapes {tuple(first.shape)} and {tuple(second.shape)} must be equal.")
