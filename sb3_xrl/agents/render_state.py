"""Skip frames in environments whose ``render()`` advances part of the picture, and expects a call at every step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.presets import preset_for


class RenderState:
    """Lets the environments of a VecEnv, in any process, skip frames and still draw true ones.

    ``lead_in`` is how many steps must be drawn, and thrown away, before a frame is true.
    """

    def __init__(self, venv: VecEnv) -> None:
        self._venv, self._preset = venv, preset_for(venv)
        self.lead_in = self._preset.lead_in

    def pause(self, lanes: Sequence[int]) -> None:
        """These environments' next steps are not drawn."""
        self._preset.pause(self._venv, lanes)

    def resume(self, lanes: Sequence[int], step: int) -> None:
        """These environments are drawn from this step of their episodes on."""
        self._preset.resume(self._venv, lanes, step)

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
