"""The learning rule, as pure functions. Values are (batch, components, actions)."""

from __future__ import annotations

import torch as th


def shared_bootstrap(online: th.Tensor, target: th.Tensor) -> th.Tensor:
    """Q'_c(s', a*) with a* = argmax_a sum_c Q_c(s', a): Double DQN, with one action for all heads.

    This is drQ of Juozapaitis et al. (2019), under which every head describes the greedy policy.
    """
    _check_same(online, target)
    return of_actions(target, online.sum(dim=1).argmax(dim=1, keepdim=True))


def per_head_bootstrap(online: th.Tensor, target: th.Tensor) -> th.Tensor:
    """Q'_c(s', argmax_a Q_c(s', a)): each head follows a policy of its own (HRA, van Seijen et al., 2017)."""
    _check_same(online, target)
    return target.gather(2, online.argmax(dim=2, keepdim=True)).squeeze(2)


def policy_bootstrap(probabilities: th.Tensor, target: th.Tensor) -> th.Tensor:
    """sum_a pi(a | s') Q'_c(s', a): the expected value under a fixed policy, given as (batch, actions)."""
    _check_same(probabilities, target[:, 0])
    return (target * probabilities.unsqueeze(1)).sum(dim=2)


def of_actions(values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each row's values, (batch, components), for its action, given as (batch, 1)."""
    return values.gather(2, actions.unsqueeze(2).expand(-1, values.shape[1], 1)).squeeze(2)


def head_losses(
    taken: th.Tensor, *, rewards: th.Tensor, discounts: th.Tensor, next_values: th.Tensor
) -> th.Tensor:
    """mean (r_c + discount * next_c - Q_c(s, a))^2 for each head.

    The error is squared because only that is least at the mean: under the Huber loss, a penalty of -10
    with probability 0.1 is learned as -0.11.
    """
    _check_same(taken, rewards)
    _check_same(taken, next_values)
    return (taken - th.addcmul(rewards, discounts, next_values)).square().mean(dim=0)


def _check_same(first: th.Tensor, second: th.Tensor) -> None:
    if first.shape != second.shape:
        raise ValueError(f"Shapes {tuple(first.shape)} and {tuple(second.shape)} must be equal.")
