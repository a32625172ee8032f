"""SQDDPG's learning rules, and the Shapley values that its critics give."""

from __future__ import annotations

import torch as th
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_xrl.marl.sqddpg.coalitions import all_coalitions, random_coalitions
from sb3_xrl.marl.sqddpg.policies import SQDDPGPolicy, gumbel_like

_MOST_ENUMERATED_AGENTS = 10
_CRITIC_ROWS_AT_A_TIME = 2**15


def update_critics(
    policy: SQDDPGPolicy, batch: ReplayBufferSamples, n_updates: int, gamma: float, n_orders: int
) -> float:
    """Minimise (r + gamma sum(phi') - sum(phi))^2 on each of ``n_updates`` parts of the batch; the last loss."""

    def team_values(critic: th.nn.Module, inputs: th.Tensor) -> th.Tensor:
        return critic(inputs).view(len(inputs), -1, n_orders).sum(dim=(0, 2)) / n_orders

    # The target networks stand still meanwhile, so all the targets come from one pass.
    with th.no_grad():
        logits = policy.logits(batch.next_observations, target=True)
        next_actions = policy.one_hot((logits + gumbel_like(logits)).argmax(dim=2).T)
        following = _in_random_orders(policy, batch.next_observations, next_actions, n_orders)
        future = (1 - batch.dones[:, 0]) * team_values(policy.critic_target, following)
        targets = batch.rewards[:, 0] + gamma * future
        inputs = _in_random_orders(policy, batch.observations, policy.one_hot(batch.actions), n_orders)
    for part, target in zip(inputs.chunk(n_updates, dim=1), targets.chunk(n_updates), strict=True):
        loss = th.nn.functional.mse_loss(team_values(policy.critic, part), target)
        _descend(policy.critic_optimizer, loss)
    return loss.item()


def update_actors(
    policy: SQDDPGPolicy, observations: th.Tensor, ent_coef: float, n_orders: int
) -> tuple[float, float]:
    """Minimise each actor's -phi_i - ent_coef * entropy; return the summed loss and the mean entropy."""
    logits = policy.logits(observations)
    relaxed = (logits + gumbel_like(logits)).softmax(dim=2).transpose(0, 1)
    # Critic i gets agent i's Gumbel-softmax sample, and so its gradient, and the others' one-hot actions.
    # A straight-through sample learns worse: the slope at one action says little about the value of another.
    is_own = th.eye(len(logits), dtype=th.bool, device=logits.device)[:, None, :, None]
    actions = th.where(is_own, relaxed, policy.one_hot(relaxed.argmax(dim=2)))
    values = policy.critic(_in_random_orders(policy, observations, actions, n_orders)).mean(dim=(1, 2))
    log_probabilities = logits.log_softmax(dim=2)
    entropies = -(log_probabilities.exp() * log_probabilities).sum(dim=2).mean(dim=1)
    loss = -(values + ent_coef * entropies).sum()
    _descend(policy.actor_optimizer, loss)
    return loss.item(), entropies.mean().item()


def learned_values(
    policy: SQDDPGPolicy, observations: th.Tensor, actions: th.Tensor, n_orders: int | None, seed: int
) -> th.Tensor:
    """phi, (rows, agents): each critic's mean over ``n_orders`` random orders, or over all for None."""
    n_agents, generator = observations.shape[1], th.Generator().manual_seed(seed)
    if n_orders is not None:
        weights = th.full((n_agents, n_orders), 1 / n_orders)
    elif n_agents <= _MOST_ENUMERATED_AGENTS:
        coalitions, weights = all_coalitions(n_agents)
    else:
        raise ValueError(f"{n_agents} agents have too many orders to average them all. Pass n_orders.")
    values, size = [], max(1, _CRITIC_ROWS_AT_A_TIME // weights.numel())
    for seen, acted in zip(observations.split(size), policy.one_hot(actions).split(size), strict=True):
        if n_orders is None:
            inputs = policy.critic_inputs(seen, acted, coalitions[:, None])
        else:
            inputs = _in_random_orders(policy, seen, acted, n_orders, generator)
        marginals = policy.critic(inputs).cpu().view(n_agents, len(seen), weights.shape[1])
        values.append(th.einsum("arc,ac->ra", marginals, weights))
    return th.cat(values)


def _in_random_orders(
    policy: SQDDPGPolicy,
    observations: th.Tensor,
    actions: th.Tensor,
    n_orders: int,
    generator: th.Generator | None = None,
) -> th.Tensor:
    """The critics' inputs. In each row they share their orders, so that their outputs can add up to one value."""
    n_rows, n_agents = observations.shape[:2]
    coalitions = random_coalitions(n_agents, n_rows * n_orders, generator).unflatten(1, (n_rows, n_orders))
    return policy.critic_inputs(observations, actions, coalitions)


def _descend(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    parameters = optimizer.param_groups[0]["params"]
    for parameter, gradient in zip(parameters, th.autograd.grad(loss, parameters), strict=True):
        parameter.grad = gradient.contiguous()
    optimizer.step()
