"""Draw an environment's steps, below the auto-reset that would hide an episode's last frame."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.agents.borrowing import layers
from sb3_xrl.basics.signals import keep_sigterm

_DEFAULT_STEP_RATE = 10


class Shot(NamedTuple):
    """One step: the state in which its action was chosen, any frames that follow, and the state it led to."""

    frames: list[np.ndarray]
    outcome: np.ndarray | None


def require_rendering(env: gym.Env | VecEnv) -> None:
    """Raise unless the environment was made to draw into arrays."""
    if env.render_mode != "rgb_array":
        raise ValueError(
            f"The environment cannot draw frames: its render_mode is {env.render_mode!r}. Make it with "
            'gym.make(..., render_mode="rgb_array"), or pass frames=False for a summary without video.'
        )


def step_rate(venv: VecEnv) -> float:
    """Decisions per second of the environment's own time."""
    config = venv.get_attr("config", [0])[0] if venv.has_attr("config") else None
    # highway-env's render_fps is twice its true rate.
    rate = config.get("policy_frequency") if isinstance(config, dict) else None
    if venv.has_attr("ale"):  # and Atari's ignores the console's 60 Hz and its own frame skip
        rate = 60 / float(np.mean(venv.get_attr("_frameskip", [0])[0]))
    rate = rate or venv.get_attr("metadata", [0])[0].get("render_fps") or _DEFAULT_STEP_RATE
    first = venv.unwrapped.envs[0] if isinstance(venv.unwrapped, DummyVecEnv) else venv.unwrapped
    skips = [vars(w).get("_skip") or vars(w).get("frame_skip") or 1 for w in layers(first)[:-1]]
    return rate / math.prod(skips)


def _checked(frame: Any) -> np.ndarray:
    if (
        not isinstance(frame, np.ndarray)
        or frame.dtype != np.uint8
        or frame.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        found = (
            f"{frame.dtype} array of shape {frame.shape}"
            if isinstance(frame, np.ndarray)
            else repr(type(frame))
        )
        raise ValueError(
            f"render() must return a uint8 array of shape (height, width, 3), not a {found}. "
            "Fix it, or pass frames=False for a summary without video."
        )
    # A copy, as some environments draw into one buffer.
    return np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3)).copy(order="C")


class Camera(gym.Wrapper):
    """While ``rolling``, keeps the last step's frames in ``shot``. Otherwise nothing is drawn."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.rolling = False
        self.shot: Shot | None = None
        self._current: np.ndarray | None = None

    def reset(self, **kwargs: Any) -> Any:
        self._current = None
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        world: Any = self.unwrapped
        if not self.rolling:
            self._current = self.shot = None
            if getattr(world, "enable_auto_render", False):
                world.enable_auto_render = False  # highway-env would draw hidden frames
            return self.env.step(action)
        frames = [self.draw() if self._current is None else self._current]
        with self._frames_between(world, frames.append):
            result = self.env.step(action)
        self._current = self.draw()
        self.shot = Shot(frames, self._current)
        return result

    def draw(self) -> np.ndarray:
        keep_sigterm()
        frame = self.env.render()
        viewer = getattr(self.unwrapped, "viewer", None)
        if hasattr(self.unwrapped, "enable_auto_render") and viewer is not None and not viewer.enabled:
            viewer.enabled = True  # highway-env switches it off under SDL_VIDEODRIVER=dummy, where it works
            frame = self.env.render()
        return _checked(frame)

    @contextmanager
    def _frames_between(self, world: Any, keep: Callable[[np.ndarray], None]) -> Iterator[None]:
        hooks: dict[str, Any] = {}
        if hasattr(world, "on_frame"):
            hooks["on_frame"] = lambda frame: keep(_checked(frame))
        elif hasattr(world, "enable_auto_render"):
            users_recorder = world._record_video_wrapper

            def capture() -> None:
                keep(self.draw())
                if users_recorder is not None:
                    users_recorder._capture_frame()

            hooks["_record_video_wrapper"] = SimpleNamespace(_capture_frame=capture)
            hooks["enable_auto_render"] = True
        previous = {name: getattr(world, name) for name in hooks}
        vars(world).update(hooks)
        try:
            yield
        finally:
            vars(world).update(previous)


class Crew:
    """Films chosen environments of a VecEnv. Those in this process must be wrapped in a :class:`Camera`."""

    def __init__(self, venv: VecEnv) -> None:
        self._venv, self._base = venv, venv.unwrapped
        self._cameras: list[Any] = self._base.envs if isinstance(self._base, DummyVecEnv) else []
        self.lanes: Sequence[int] = ()
        self.shots: dict[int, Shot] = {}

    def draw(self, lane: int) -> np.ndarray:
        """The current frame of one environment."""
        if self._cameras:
            return self._cameras[lane].draw()
        frame = _checked(self._base.env_method("render", indices=[lane])[0])
        if not frame.any() and os.environ.get("SDL_VIDEODRIVER") == "dummy":
            raise ValueError(
                "The frames are black because SDL_VIDEODRIVER is 'dummy'. Unset it, or use 'offscreen'."
            )
        return frame

    def step(self, actions: np.ndarray) -> Any:
        """Step the VecEnv, and keep the ``shots`` of the environments in ``lanes``."""
        if self._cameras:
            for lane, camera in enumerate(self._cameras):
                camera.rolling = lane in self.lanes
            result = self._venv.step(actions)
            self.shots = {lane: self._cameras[lane].shot for lane in self.lanes}
            return result
        before = {lane: self.draw(lane) for lane in self.lanes}
        with self._resets_held() as held:
            result = self._venv.step(actions)
            ended = [lane for lane in self.lanes if result[2][lane]]
            self.shots = {
                lane: Shot([frame], self.draw(lane) if held or lane not in ended else None)
                for lane, frame in before.items()
            }
        if held:
            self._base.env_method("reset", indices=ended)
        return result

    @contextmanager
    def _resets_held(self) -> Iterator[bool]:
        """Keep worker processes from resetting, so that an episode's last state can still be drawn."""
        if not isinstance(self._base, SubprocVecEnv) or not self.lanes:
            yield False
            return
        self._base.set_attr("reset", _NoReset(self._base.observation_space), list(self.lanes))
        try:
            yield True
        finally:
            self._base.env_method("__delattr__", "reset", indices=list(self.lanes))


class _NoReset(NamedTuple):
    space: gym.Space

    def __call__(self) -> tuple[Any, dict[str, Any]]:
        # Only an episode that nobody watches starts from this observation.
        return self.space.sample(), {}
