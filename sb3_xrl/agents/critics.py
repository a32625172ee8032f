"""What every model with bars offers to the rest of the library, however it learned them."""

from __future__ import annotations

import zlib
from typing import Any, Protocol, cast

import numpy as np

from sb3_xrl.results import Decomposition


class Critic(Protocol):
    """Observations come as a batch, as the agent sees them. Values are in the environment's units.

    ``memory`` is a recurrent agent's, after it has seen them.
    """

    gamma: float
    policy: Any

    @property
    def components(self) -> tuple[str, ...]: ...

    @property
    def action_names(self) -> tuple[str, ...]:
        """The rows of its bars."""

    def component_values(self, observations: Any, memory: Any, actions: Any = None) -> np.ndarray:
        """The bars, (batch, rows, components), of states in which the agent took these actions."""

    def decomposition_of(self, values: np.ndarray, actions: np.ndarray, available: Any) -> Decomposition:
        """Those bars as a result."""

    def values_of(self, observations: Any, memory: Any, actions: np.ndarray) -> np.ndarray:
        """(batch, n, components), for (batch, n, ...) actions."""


def settings_of(critic: Any) -> dict[str, Any]:
    """What its bars and their check record. The last layer's checksum tells them from another network's."""
    parameters = list(getattr(critic.policy, "q_net", critic.policy).parameters())[-2:]
    checksum = zlib.crc32(b"".join(each.numpy(force=True).tobytes() for each in parameters))
    return {"gamma": critic.gamma, "network": f"{checksum:08x}"}


def critic_in(model: Any) -> Critic | None:
    """The model, if it has bars."""
    return cast("Critic", model) if hasattr(model, "component_values") else None
