"""A policy that needs no training."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from sb3_xrl.envs.antenna_tilt.env import KEEP
from sb3_xrl.envs.antenna_tilt.kernels import MOST_TILT


class FixedTilts:
    """Each antenna moves to a given tilt and stays there.

    :param tilts: in degrees: one for all, or a dict by agent. At 4 the beam meets the ground about 400 m away.
    """

    def __init__(self, tilts: int | Mapping[Hashable, int] = 4) -> None:
        for tilt in tilts.values() if isinstance(tilts, Mapping) else [tilts]:
            if np.ndim(tilt) or tilt not in range(MOST_TILT + 1):
                raise ValueError(
                    f"tilts must be a whole number of degrees from 0 to {MOST_TILT}, or a dict of them by agent; "
                    f"got {tilts!r}."
                )
        self.tilts = tilts

    def __call__(self, agent: Hashable, observation: np.ndarray) -> int:
        """One antenna's action."""
        return int(self.act_batch(agent, observation[None])[0])

    def act_batch(self, agent: Hashable, observations: np.ndarray, noise: Any = None) -> np.ndarray:
        """One antenna's actions, for observations of shape (rows, 3)."""
        wanted = self.tilts[agent] if isinstance(self.tilts, Mapping) else self.tilts
        return KEEP + np.sign(wanted - np.rint((observations[:, 2] + 1) * MOST_TILT / 2)).astype(np.int64)
