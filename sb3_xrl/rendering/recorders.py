"""Draw an environment's steps, below the auto-reset that would hide an episode's last frame."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, NormalizeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.agents.render_state import RenderState
from sb3_xrl.presets import preset_for
from sb3_xrl.rendering.observations import draw_observations
from sb3_xrl.utils import batches
from sb3_xrl.utils.attributes import attribute
from sb3_xrl.utils.frames import copy_frame, stack_frames
from sb3_xrl.utils.signals import keep_sigterm
from sb3_xrl.utils.subprocesses import call_in_worker
from sb3_xrl.utils.wrappers import layers

_DEFAULT_STEP_RATE = 10


class Shot(NamedTuple):
    """One step: the state in which its action was chosen, any frames that follow, and the state it led to.

    Where the environment cannot draw, each state is its observation.
    """

    frames: list[Any]
    outcome: Any


def video_of(shots: list[Shot], step_rate: float, observing: bool, feature_names: Any) -> dict[str, Any]:
    """A clip's ``frames``, ``step_frames`` and ``fps``; none of them without shots."""
    if not shots:
        return {}
    frames = [frame for shot in shots for frame in shot.frames]
    if shots[-1].outcome is not None:
        frames.append(shots[-1].outcome)
    counts = [len(shot.frames) for shot in shots]
    return {
        "frames": draw_observations(frames, feature_names) if observing else stack_frames(frames),
        "step_frames": np.cumsum([0, *counts[:-1]]),
        "fps": float(step_rate * max(counts)),
    }


def why_no_frames(
    env: gym.Env | VecEnv, frames: bool | None, draw: Callable[[], Any] | None = None
) -> str | None:
    """What keeps the environment from drawing, and the remedy. With ``frames=True`` that is an error.

    :param draw: draws a frame, as a trial
    """
    if not (frames is None or frames):
        return None
    if env.render_mode != "rgb_array":
        cause = f'its render_mode is {env.render_mode!r}. Make it with gym.make(..., render_mode="rgb_array")'
        if frames:
            raise ValueError(
                f"The environment cannot draw frames: {cause}. Or leave frames out to see the observations "
                "instead, or pass frames=False for a summary without video."
            )
        return f"{cause} to see real frames."
    try:
        if draw is not None:
            draw()
    except Exception as error:  # a missing display or package, or a render() that was never written
        if frames or isinstance(error, EOFError | ConnectionError):
            raise
        cause = (
            f"render() failed with {error!r}. Mend that to see real frames; frames=True shows the traceback."
        )
        warnings.warn(f"The clips will show observations, as {cause}", stacklevel=3)
        return cause
    return None


def step_rate(venv: VecEnv) -> float:
    """Decisions per second of the environment's own time."""
    rate = (
        preset_for(venv).step_rate(venv)
        or attribute(venv, "metadata").get("render_fps")
        or _DEFAULT_STEP_RATE
    )
    if isinstance(venv.unwrapped, DummyVecEnv):
        wrappers = layers(venv.unwrapped.envs[0])[:-1]
        skips = [vars(w).get("_skip") or vars(w).get("frame_skip") or 1 for w in wrappers]
    else:  # MuJoCo's own frame_skip is already in its render_fps
        names = ["_skip", "frame_skip"] if any(venv.env_is_wrapped(AtariPreprocessing)) else ["_skip"]
        skips = [attribute(venv, name) or 1 for name in names]
    return rate / math.prod(skips)


@contextmanager
def _watching(owner: Any, method: str, keep: Callable[[tuple[Any, ...], Any], None]) -> Iterator[None]:
    """Show ``keep`` the arguments and the result of each call of a method within the block."""
    original, own = getattr(owner, method), vars(owner).get(method)

    def watched(*arguments: Any) -> Any:
        result = original(*arguments)
        keep(arguments, result)
        return result

    vars(owner)[method] = watched
    try:
        yield
    finally:
        del vars(owner)[method]
        if own is not None:
            vars(owner)[method] = own


class FrameRecorder(gym.Wrapper):
    """While ``recording``, keeps the last step's frames in ``shot``. Otherwise nothing is drawn.

    :param observing: keep observations, from before any ``NormalizeObservation``, in place of frames
    """

    def __init__(self, env: gym.Env, observing: bool = False) -> None:
        super().__init__(env)
        self.recording, self.observing = False, observing
        self.shot: Shot | None = None
        self._preset = preset_for(env)
        self._current: Any = None
        self._observation: Any = None
        self._normalizer = next((w for w in layers(env)[::-1] if isinstance(w, NormalizeObservation)), None)

    def reset(self, **kwargs: Any) -> Any:
        self._current = None
        return self._observed(lambda: self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        world: Any = self.unwrapped
        if self.observing or not self.recording:
            self._preset.skip_frames(world)
        if not self.recording:
            self._current = self.shot = None
            return self._observed(lambda: self.env.step(action)) if self.observing else self.env.step(action)
        frames = [self.draw()]
        if self.observing:
            result = self._observed(lambda: self.env.step(action))
        else:
            with self._frames_between(world, frames.append):
                result = self.env.step(action)
        self._current = None
        self.shot = Shot(frames, self.draw())
        return result

    def draw(self) -> Any:
        """The current frame. Each state is drawn once, as drawing may advance an animation."""
        if self._current is None:
            self._current = self._observation if self.observing else self._render()
        return self._current

    def _observed(self, advance: Callable[[], Any]) -> Any:
        raw: list[Any] = []
        if self._normalizer is None:
            result = advance()
        else:
            with _watching(self._normalizer, "observation", lambda arguments, _: raw.extend(arguments)):
                result = advance()
        self._observation = batches.each(np.array, raw[-1] if raw else result[0])
        return result

    def _render(self) -> np.ndarray:
        keep_sigterm()
        render = self._preset.render
        return copy_frame(self.env.render() if render is None else render(self.env))

    @contextmanager
    def _frames_between(self, world: Any, keep: Callable[[np.ndarray], None]) -> Iterator[None]:
        if hasattr(world, "on_frame"):
            hooks = {"on_frame": lambda frame: keep(copy_frame(frame))}
        else:
            hooks = self._preset.frame_hooks(world, lambda: keep(self._render()))
        previous = {name: getattr(world, name) for name in hooks}
        vars(world).update(hooks)
        try:
            yield
        finally:
            vars(world).update(previous)


class VecFrameRecorder:
    """Resets and steps a VecEnv, and keeps the ``shots`` of the environments in ``lanes``.

    Those in this process must be wrapped in a :class:`FrameRecorder`.

    :param observing: keep observations, from before any vector wrapper, in place of frames
    """

    def __init__(self, venv: VecEnv, observing: bool = False) -> None:
        self._venv, self._base, self._observing = venv, venv.unwrapped, observing
        self._local: list[Any] = self._base.envs if isinstance(self._base, DummyVecEnv) else []
        self._state, self._render = RenderState(self._base), preset_for(venv).render
        self._state.pause(range(venv.num_envs))
        self.lead_in = 0 if observing else self._state.lead_in
        self.lanes: Sequence[int] = ()
        self.shots: dict[int, Shot] = {}
        self._step = 0
        self._current: dict[int, Any] = {}
        self._observations: Any = None

    def draw(self, lane: int) -> Any:
        """The current frame of one environment. Each state is drawn once."""
        if self._local:
            return self._local[lane].draw()
        if self._observing:
            return batches.take(self._observations, lane)
        if lane not in self._current:
            self._current[lane] = copy_frame(self._render_elsewhere(lane))
        frame = self._current[lane]
        if not frame.any() and os.environ.get("SDL_VIDEODRIVER") == "dummy":
            raise ValueError(
                "The frames are black because SDL_VIDEODRIVER is 'dummy'. Unset it, or use 'offscreen'."
            )
        return frame

    def _render_elsewhere(self, lane: int) -> Any:
        def plainly() -> Any:
            return self._base.env_method("render", indices=[lane])[0]

        return plainly() if self._render is None else call_in_worker(self._base, lane, self._render, plainly)

    def reset(self) -> Any:
        self._state.pause(list(self.shots))
        self.shots, self._current, self._step = {}, {}, 0
        if self._local or not self._observing:
            return self._venv.reset()
        with _watching(self._base, "reset", lambda _, result: self._keep_observations(result)):
            return self._venv.reset()

    def step(self, actions: np.ndarray) -> Any:
        if self.lanes or self.shots:
            self._state.pause([lane for lane in self.shots if lane not in self.lanes])
            self._state.resume([lane for lane in self.lanes if lane not in self.shots], self._step)
        self._step += 1
        if self._local:
            for lane, env in enumerate(self._local):
                env.recording = lane in self.lanes
            result = self._venv.step(actions)
            self.shots = {lane: self._local[lane].shot for lane in self.lanes}
            return result
        before = {lane: self.draw(lane) for lane in self.lanes}
        self._current = {}
        result, after = self._step_and_observe(actions) if self._observing else self._step_and_draw(actions)
        self.shots = {lane: Shot([frame], after.get(lane)) for lane, frame in before.items()}
        return result

    def _step_and_observe(self, actions: np.ndarray) -> tuple[Any, dict[int, Any]]:
        after = {}

        def keep(_: Any, result: Any) -> None:
            self._keep_observations(result[0])
            outcomes = batches.with_terminal_observations(result[0], *result[2:])
            after.update({lane: batches.take(outcomes, lane) for lane in self.lanes})

        with _watching(self._base, "step_wait", keep):
            return self._venv.step(actions), after

    def _keep_observations(self, observations: Any) -> None:
        self._observations = batches.each(np.copy, observations)

    def _step_and_draw(self, actions: np.ndarray) -> tuple[Any, dict[int, Any]]:
        with self._resets_held() as held:
            result = self._venv.step(actions)
            ended = [lane for lane in self.lanes if result[2][lane]]
            after = {lane: self.draw(lane) for lane in self.lanes if held or lane not in ended}
        if held:
            self._base.env_method("reset", indices=ended)
        return result, after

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
