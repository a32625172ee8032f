"""The network of a critic for continuous and compound actions."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.decomposition.policies import Standardize

# With more numbers than this in an action, their pairs are too many to learn.
_MOST_PAIRED = 8


class ActionNetwork(BasePolicy):
    """Each component's value of the agent's likeliest action, plus a quadratic in the change from that action.

    The effect of a change is far smaller than the value, so it has a trunk of its own.
    """

    value_scale: th.Tensor

    def __init__(
        self,
        *args: Any,
        n_components: int,
        net_arch: list[int],
        activation_fn: type[nn.Module] = nn.ReLU,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.features_extractor = extractor = self.make_features_extractor()
        self._space, size = ActionSpace(self.action_space, None), extractor.features_dim
        self.standardize = nn.Identity() if list(extractor.parameters()) else Standardize(size)
        n_terms = self.terms(*np.zeros((2, 1, self._space.size))).shape[1]
        self.values = nn.Sequential(*create_mlp(size, n_components, net_arch, activation_fn))
        self.effects = nn.Sequential(*create_mlp(size, n_components * n_terms, net_arch, activation_fn))
        # A component that never pays then stays at exactly 0.
        for parameter in (*self.values[-1].parameters(), *self.effects[-1].parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("value_scale", th.ones(n_components))

    def terms(self, likeliest: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(..., terms) of rows of actions; all 0 for the likeliest."""
        space = self._space
        if space.is_continuous:
            change = 2 * (actions - likeliest) / np.maximum(space.high - space.low, 1e-12)
        else:
            choices = np.eye(int((space.high + 1).sum()))
            new, old = (choices[space.mask_columns(rows)].sum(axis=-2) for rows in (actions, likeliest))
            change = new * (1 - old)
        size = change.shape[-1]
        first, second = np.triu_indices(size) if size <= _MOST_PAIRED else (np.arange(size),) * 2
        return np.concatenate([change, change[..., first] * change[..., second]], axis=-1, dtype=np.float32)

    def features(self, observations: Any) -> th.Tensor:
        assert self.features_extractor is not None
        return self.extract_features(observations, self.features_extractor)

    def forward(self, observations: Any, terms: th.Tensor) -> th.Tensor:
        """(batch, n, components) for (batch, n, terms), in units of ``value_scale``."""
        features = self.standardize(self.features(observations))
        effects = self.effects(features).unflatten(1, (terms.shape[-1], -1))
        return self.values(features)[:, None] + terms @ effects

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        raise NotImplementedError("A critic's network takes no actions.")
