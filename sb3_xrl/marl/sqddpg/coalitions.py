"""The coalitions that the critics are asked about. Entry [i, c, j] says whether agent j is in agent i's c-th."""

from __future__ import annotations

import math

import numpy as np
import torch as th


def random_coalitions(n_agents: int, count: int, rng: np.random.Generator) -> th.Tensor:
    """(agents, count, agents): each agent and those before it, in ``count`` uniformly random orders."""
    places = th.from_numpy(rng.random((count, n_agents)))
    return (places <= places.T[..., None]).float()


def all_coalitions(n_agents: int) -> tuple[th.Tensor, th.Tensor]:
    """Each coalition that holds the agent, and the share of all orders in which it arises, (agents, count)."""
    members = (th.arange(2**n_agents)[:, None] >> th.arange(n_agents)) & 1
    coalitions = th.stack([members[members[:, agent] == 1] for agent in range(n_agents)])
    by_size = th.tensor([1 / (n_agents * math.comb(n_agents - 1, others)) for others in range(n_agents)])
    return coalitions.float(), by_size[coalitions.sum(dim=2) - 1]
