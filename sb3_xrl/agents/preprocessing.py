"""What SB3's vector wrappers do to observations, as plain data and as a function of batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from gymnasium import Wrapper, spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    StackedObservations,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from sb3_xrl.utils import batches

# A kind of wrapper, and what is needed to apply it again. Saved models hold these.
#   "normalize": VecNormalize's attributes, and under "class" its subclass, if any
#   "gymnasium": "obs_rms" and "training" of Gymnasium's NormalizeObservation, inside the environment
#   "stack": VecFrameStack's n_stack and channels_order
#   "transpose": None
#   "other": the class name of any other vector wrapper
Stage = tuple[Literal["gymnasium", "normalize", "stack", "transpose", "other"], Any]
Pipeline = list[Stage]
GYMNASIUM_ATTRIBUTES = ("obs_rms", "update_running_mean")
_Function = Callable[[Any, Any], Any]


def unwrap(venv: VecEnv) -> tuple[VecEnv, list[VecEnvWrapper]]:
    """The innermost VecEnv, and the wrappers around it that may change observations, innermost first."""
    wrappers = []
    # SuperSuit's adapter is a VecEnvWrapper around something that is no VecEnv.
    while isinstance(venv, VecEnvWrapper) and isinstance(venv.venv, VecEnv):
        is_skipped = isinstance(venv, VecTransposeImage) and venv.skip
        if not (is_skipped or _acts_as(venv, VecMonitor, VecCheckNan, VecVideoRecorder)):
            wrappers.append(venv)
        venv = venv.venv
    return venv, wrappers[::-1]


def is_wrapped(venv: VecEnv, kind: type[Wrapper]) -> bool:
    """Whether the first environment has this Gymnasium wrapper. Not every VecEnv takes indices here."""
    return any(unwrap(venv)[0].env_is_wrapped(kind)[:1])


def stage_of(wrapper: Any) -> Stage:
    """What a vector wrapper does to observations. It shares the wrapper's running statistics."""
    if _acts_as(wrapper, VecNormalize):
        subclass = {} if type(wrapper) is VecNormalize else {"class": type(wrapper)}
        return "normalize", wrapper.__getstate__() | subclass
    if _acts_as(wrapper, VecFrameStack):
        return "stack", (wrapper.stacked_obs.n_stack, _channels_order(wrapper.stacked_obs))
    return ("transpose", None) if _acts_as(wrapper, VecTransposeImage) else ("other", type(wrapper).__name__)


def pipeline_of_env(venv: VecEnv | None) -> Pipeline:
    """The stages that an environment's observations pass through, innermost first."""
    if venv is None:
        return []
    base, wrappers = unwrap(venv)
    inner: Pipeline = []
    # A closed SubprocVecEnv can no longer be asked.
    if not vars(base).get("closed") and is_wrapped(base, NormalizeObservation):
        statistics, training = (base.get_attr(name, [0])[0] for name in GYMNASIUM_ATTRIBUTES)
        inner.append(("gymnasium", {"obs_rms": statistics, "training": training, "norm_obs": True}))
    return inner + [stage_of(wrapper) for wrapper in wrappers]


def find_stage(pipeline: Pipeline, kind: str) -> Any:
    """The settings of the first stage of this kind, or None."""
    return next((settings for each, settings in pipeline if each == kind), None)


class Preprocessor:
    """Normalises, stacks and transposes batches of observations as SB3's wrappers do, with frozen statistics.

    The frames that a stack remembers are the caller's, one row for each episode, so that they can be copied
    along with a state.

    :param stages: those of other kinds than these three are passed over
    :param space: of the observations before the stages
    """

    def __init__(self, stages: Pipeline, space: spaces.Space) -> None:
        self._arguments = stages, space
        self._functions: list[_Function] = []
        self._frame_fields: list[tuple[str, Any, tuple[int, ...]]] = []
        self.observation_space: Any = space
        for kind, settings in stages:
            if kind == "normalize" and settings["norm_obs"]:
                self._add_normalize(settings)
            elif kind == "stack":
                self._add_stack(*settings)
            elif kind == "transpose":
                self._add_transpose()

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessor, self._arguments

    def __bool__(self) -> bool:
        return bool(self._functions)

    def __call__(self, observations: Any, frames: np.ndarray | None = None) -> Any:
        """What the policy sees of a batch.

        :param frames: the batch's rows of :meth:`initial_frames`, which are updated in place
        """
        for function in self._functions:
            observations = function(observations, frames)
        return observations

    def initial_frames(self, batch_size: int) -> np.ndarray | None:
        """The frame stacks before an episode's first observation, all 0; None if nothing is stacked."""
        return np.zeros(batch_size, self._frame_fields) if self._frame_fields else None

    def _add(self, functions: dict[Any, _Function], space: spaces.Space) -> None:
        """:param functions: a function for some keys of a Dict observation, or under None for a plain one"""

        def of_dict(batch: dict[str, Any], frames: Any) -> dict[str, Any]:
            return {**batch, **{key: function(batch[key], frames) for key, function in functions.items()}}

        self._functions.append(functions.get(None, of_dict))
        self.observation_space = space

    def _add_normalize(self, settings: dict[str, Any]) -> None:
        normalizer = object.__new__(settings.get("class", VecNormalize))
        vars(normalizer).update(settings, class_attributes={}, venv=None)
        if shapes(normalizer.observation_space) != shapes(self.observation_space):
            raise ValueError("the statistics are of other observations")
        self._add({None: lambda batch, _: normalizer.normalize_obs(batch)}, normalizer.observation_space)

    def _add_stack(self, n_stack: int, channels_order: Any) -> None:
        if not all(isinstance(part, spaces.Box) for part in by_key(self.observation_space).values()):
            raise ValueError("only Box observations can be stacked")
        whole = StackedObservations(1, n_stack, self.observation_space, channels_order)

        def stacking(stack: Any) -> _Function:
            field, axis = str(len(self._frame_fields)), stack.stack_dimension
            self._frame_fields.append((field, stack.observation_space.dtype, stack.stacked_shape))

            def function(batch: np.ndarray, frames: np.ndarray) -> np.ndarray:
                kept = np.split(frames[field], [batch.shape[axis]], axis)[1]
                frames[field] = stacked = np.concatenate([kept, batch.astype(kept.dtype, copy=False)], axis)
                return stacked

            return function

        parts = by_key(getattr(whole, "sub_stacked_observations", whole))
        self._add({key: stacking(stack) for key, stack in parts.items()}, whole.stacked_observation_space)

    def _add_transpose(self) -> None:
        parts = by_key(self.observation_space)
        turned = {
            key: VecTransposeImage.transpose_space(part)
            for key, part in parts.items()
            if is_image_space(part) and not is_image_space_channels_first(part)
        }
        if turned:
            space = turned[None] if None in turned else spaces.Dict(list({**parts, **turned}.items()))
            self._add(dict.fromkeys(turned, lambda batch, _: batch.transpose(0, 3, 1, 2)), space)


class VecPreprocessor(VecEnvWrapper):
    """A :class:`Preprocessor` around a VecEnv. Rewards stay as the environment pays them."""

    def __init__(self, venv: VecEnv, preprocessor: Preprocessor) -> None:
        super().__init__(venv, observation_space=preprocessor.observation_space)
        self._preprocessor = preprocessor
        self._frames: Any = preprocessor.initial_frames(self.num_envs)

    def reset(self) -> Any:
        self._frames = self._preprocessor.initial_frames(self.num_envs)
        return self._preprocessor(self.venv.reset(), self._frames)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for row in np.flatnonzero(dones).tolist():
            if (last := infos[row].get("terminal_observation")) is not None:
                seen = self._preprocessor(batches.of_one(last), batches.take(self._frames, [row]))
                infos[row]["terminal_observation"] = batches.take(seen, 0)
            if self._frames is not None:
                self._frames[row] = 0
        return self._preprocessor(observations, self._frames), rewards, dones, infos


def rewrap(base: VecEnv, pipeline: Pipeline, others: list[VecEnvWrapper]) -> VecEnv:
    """A VecEnv with the pipeline around it. The user's own wrappers stay as they are: copies take their places.

    :param others: the wrappers of the stages of the kind "other", in order
    """
    venv, remaining = base, iter(others)
    for stage in pipeline:
        if stage[0] == "other":
            wrapper = next(remaining)
            twin = object.__new__(type(wrapper))
            vars(twin).update(vars(wrapper), venv=venv)
            if isinstance(twin, VecNormalize):
                twin.training = twin.norm_reward = False
            venv = twin
        elif preprocessor := Preprocessor([stage], venv.observation_space):
            venv = VecPreprocessor(venv, preprocessor)
    return venv


def shapes(space: spaces.Space) -> Any:
    """What must be equal for a network to read two spaces alike."""
    if isinstance(space, spaces.Dict):
        return {key: shapes(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box | spaces.MultiBinary) else space


def by_key(value: Any) -> dict[Any, Any]:
    """The parts of a Dict space or observation, or a plain one under None."""
    return dict(value) if isinstance(value, dict | spaces.Dict) else {None: value}


def _acts_as(wrapper: Any, *kinds: Any) -> bool:
    """Whether it is one of SB3's wrappers, or a subclass that treats observations no differently."""
    return any(
        isinstance(wrapper, kind)
        and (type(wrapper).reset, type(wrapper).step_wait) == (kind.reset, kind.step_wait)
        for kind in kinds
    )


def _channels_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channels_order(sub) for key, sub in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"
