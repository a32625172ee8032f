"""SQDDPG's learning rules, and the Shapley values that its critics give."""

from __future__ import annotations

import math

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_xrl.marl.sqddpg.coalitions import all_coalitions, random_coalitions
from sb3_xrl.marl.sqddpg.policies import SQDDPGPolicy, gumbel_like

_MOST_ENUMERATED_AGENTS = 10
_CRITIC_ROWS_AT_A_TIME = 2**15


def sample(buffer: ReplayBuffer, count: int, rng: np.random.Generator) -> ReplayBufferSamples:
    """As the buffer's own ``sample``, which can draw only from NumPy's global generator."""
    at = np.divmod(rng.integers(buffer.size() * buffer.n_envs, size=count), buffer.n_envs)
    dones = buffer.dones[at] * (1 - buffer.timeouts[at])
    arrays = (
        buffer.observations[at],
        buffer.actions[at],
        buffer.next_observations[at],
        dones,
        buffer.rewards[at],
    )
    return ReplayBufferSamples(*(th.as_tensor(array, device=buffer.device) for array in arrays))


def update_critics(
    policy: SQDDPGPolicy,
    batch: ReplayBufferSamples,
    n_updates: int,
    gamma: float,
    n_orders: int,
    rng: np.random.Generator,
) -> float:
    """Minimise (r + gamma sum(phi') - sum(phi))^2 on each of ``n_updates`` parts of the batch; the last loss."""
    # The target networks stand still meanwhile, so all the targets come from one pass.
    with th.no_grad():
        logits = policy.logits(batch.next_observations, target=True)
        next_actions = policy.one_hot((logits + gumbel_like(logits, rng)).argmax(dim=2).T)
        following = policy.critic_target(
            batch.next_observations, _in_random_orders(next_actions, n_orders, rng)
        )
        targets = batch.rewards + gamma * (1 - batch.dones) * following.sum(dim=(0, 2)) / n_orders
        actions = _in_random_orders(policy.one_hot(batch.actions), n_orders, rng)
    parts = batch.observations.chunk(n_updates), actions.chunk(n_updates, dim=1), targets.chunk(n_updates)
    for seen, acted, target in zip(*parts, strict=True):
        errors = target - policy.critic(seen, acted).sum(dim=(0, 2)) / n_orders
        # The loss is the errors' variance plus their squared mean, and the output biases can remove the mean
        # exactly. Left to Adam, a level that drifts towards r / (1 - gamma) drags every weight along, and
        # drowns the small differences between actions that the actors follow.
        mean = errors.mean().item()
        variance = _descend(policy.critic_optimizer, (errors - mean).square().mean())
        policy.critic.shift(mean)
    return variance + mean**2


def update_actors(
    policy: SQDDPGPolicy, observations: th.Tensor, ent_coef: float, n_orders: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Minimise each actor's -phi_i - ent_coef * entropy; return the summed loss and the mean entropy."""
    logits = policy.logits(observations)
    relaxed = (logits + gumbel_like(logits, rng)).softmax(dim=2).transpose(0, 1)
    # Critic i gets agent i's Gumbel-softmax sample, and so its gradient, and the others' one-hot actions.
    # A straight-through sample learns worse: the slope at one action says little about the value of another.
    is_own = th.eye(len(logits), dtype=th.bool, device=logits.device)[:, None, :, None]
    actions = th.where(is_own, relaxed, policy.one_hot(relaxed.argmax(dim=2)))
    values = policy.critic(observations, _in_random_orders(actions, n_orders, rng)).mean(dim=(1, 2))
    log_probabilities = logits.log_softmax(dim=2)
    entropies = -(log_probabilities.exp() * log_probabilities).sum(dim=2).mean(dim=1)
    return _descend(policy.actor_optimizer, -(values + ent_coef * entropies).sum()), entropies.mean().item()


def learned_values(
    policy: SQDDPGPolicy, observations: th.Tensor, actions: th.Tensor, n_orders: int | None, seed: int
) -> th.Tensor:
    """phi, (rows, agents): each critic's mean over ``n_orders`` random orders, or over all for None."""
    n_agents, rng = observations.shape[1], np.random.default_rng(seed)
    if n_orders is not None:
        weights = th.full((n_agents, n_orders), 1 / n_orders)
    elif n_agents <= _MOST_ENUMERATED_AGENTS:
        coalitions, weights = all_coalitions(n_agents)
    else:
        raise ValueError(f"{n_agents} agents have too many orders to average them all. Pass n_orders.")
    values, size = [], max(1, _CRITIC_ROWS_AT_A_TIME // weights.numel())
    for seen, acted in zip(observations.split(size), policy.one_hot(actions).split(size), strict=True):
        shown = (
            _shown(acted, coalitions[:, None])
            if n_orders is None
            else _in_random_orders(acted, n_orders, rng)
        )
        values.append(th.einsum("arc,ac->ra", policy.critic(seen, shown).cpu(), weights))
    return th.cat(values)


def _shown(actions: th.Tensor, coalitions: th.Tensor) -> th.Tensor:
    """What each critic sees of the actions: its coalition's, and zeros for the rest.

    :param actions: one-hot, (rows, agents, actions); or with a leading axis, for each critic its own
    :param coalitions: (agents, rows or 1, orders, agents)
    """
    return (coalitions.to(actions.device)[..., None] * actions.unsqueeze(-3)).flatten(3)


def _in_random_orders(actions: th.Tensor, n_orders: int, rng: np.random.Generator) -> th.Tensor:
    """In each row the critics share their orders, so that their outputs can add up to one value."""
    n_rows, n_agents = actions.shape[-3:-1]
    return _shown(
        actions, random_coalitions(n_agents, n_rows * n_orders, rng).unflatten(1, (n_rows, n_orders))
    )


def _descend(optimizer: th.optim.Optimizer, loss: th.Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise ValueError(
            "Training diverged: a loss is not finite. Lower the learning rates, or scale the rewards and observations."
        )
    parameters = optimizer.param_groups[0]["params"]
    for parameter, gradient in zip(parameters, th.autograd.grad(loss, parameters), strict=True):
        parameter.grad = gradient.contiguous()
    optimizer.step()
    return value
