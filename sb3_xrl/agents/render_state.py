"""Stock environments whose ``render()`` advances part of the picture, and so expects a call at every step.

LunarLander ages its exhaust there, BipedalWalker sweeps its lidar, and Taxi turns its cab.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

_EXHAUST_FRAMES = 7  # a particle's life of at most 1 falls by 0.15 a frame
_LIDAR_FRAMES = 100


class RenderState:
    """Lets the environments of a VecEnv, in any process, skip frames and still draw true ones.

    ``lead_in`` is how many steps must be drawn, and thrown away, before a frame is true.
    """

    def __init__(self, venv: VecEnv) -> None:
        self._venv = venv
        self._has_exhaust, self._has_lidar = (
            venv.has_attr("_clean_particles"),
            venv.has_attr("_generate_clouds"),
        )
        self.lead_in = (
            sys.maxsize if venv.has_attr("taxi_orientation") else _EXHAUST_FRAMES * self._has_exhaust
        )

    def pause(self, lanes: Sequence[int]) -> None:
        """These environments' next steps are not drawn."""
        self._keep_exhaust_in(_LatestParticle, lanes)

    def resume(self, lanes: Sequence[int], step: int) -> None:
        """These environments are drawn from this step of their episodes on."""
        self._keep_exhaust_in(list, lanes)
        if self._has_lidar:
            self._venv.env_method("set_wrapper_attr", "lidar_render", step % _LIDAR_FRAMES, indices=lanes)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause all the environments within the block."""
        lanes = range(self._venv.num_envs)
        self.pause(lanes)
        try:
            yield
        finally:
            with suppress(EOFError, ConnectionError):  # a dead worker is reported where it was met
                self.resume(lanes, 0)

    def _keep_exhaust_in(self, kind: type[list], lanes: Sequence[int]) -> None:
        if self._has_exhaust:
            for lane in lanes:
                self._venv.env_method("_clean_particles", True, indices=[lane])
                self._venv.env_method("set_wrapper_attr", "particles", kind(), indices=[lane])


class _LatestParticle(list):
    """A new particle ends the one before. Undrawn ones would never expire, and slow the physics down."""

    def append(self, particle: Any) -> None:
        for earlier in self:
            earlier.ttl = -1
        super().append(particle)
