"""Show an environment to a model as it was shown in training: normalised, stacked and transposed."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

# Each stage is a kind of wrapper and what is needed to apply it again. Saved models hold these.
Pipeline = list[tuple[Literal["normalize", "stack", "transpose"], Any]]

_LOAD_STATISTICS = (
    "env = VecNormalize.load('vecnormalize.pkl', DummyVecEnv([make_env])); for sb3-xrl, --vecnormalize FILE"
)


def pipeline_of_env(venv: VecEnv | None) -> Pipeline:
    """The vector wrappers that change observations, innermost first."""
    stages: Pipeline = []
    while isinstance(venv, VecEnvWrapper):
        if isinstance(venv, VecNormalize):
            stages.append(("normalize", venv.__getstate__()))  # shares the running statistics
        elif isinstance(venv, VecFrameStack):
            stages.append(("stack", (venv.stacked_obs.n_stack, _channels_order(venv.stacked_obs))))
        elif isinstance(venv, VecTransposeImage):
            stages.append(("transpose", None))
        venv = venv.venv
    return stages[::-1]


def pipeline_of_model(model: BaseAlgorithm) -> Pipeline:
    """The pipeline that the model keeps from its training, or else that of its environment."""
    return getattr(model, "observation_pipeline", None) or pipeline_of_env(model.get_env())


def normalizer_of(pipeline: Pipeline) -> VecNormalize | None:
    """The pipeline's ``VecNormalize``, around no environment."""
    return next((_detached_normalizer(stage) for kind, stage in pipeline if kind == "normalize"), None)


def as_seen_by(model: BaseAlgorithm, venv: VecEnv, pipeline: Pipeline) -> VecEnv:
    """Add the stages that ``venv`` lacks. Statistics are frozen, and rewards are left unnormalised.

    This changes a ``VecNormalize`` that is already in ``venv``: borrow the environment first.
    """
    own = unwrap_vec_normalize(venv)
    for kind, stage in pipeline:
        if kind == "transpose":
            venv = BaseAlgorithm._wrap_env(venv)
        elif kind == "stack":
            if unwrap_vec_wrapper(venv, VecFrameStack) is None:
                venv = VecFrameStack(venv, *stage)
        elif own is None:
            _check_shapes(stage["observation_space"], venv.observation_space)
            normalizer = _detached_normalizer(stage)
            normalizer.set_venv(venv)
            venv = normalizer
        elif _has_statistics(stage):
            _check_shapes(stage["observation_space"], own.observation_space)
            for name in ("obs_rms", "norm_obs", "norm_obs_keys", "clip_obs", "epsilon"):
                setattr(own, name, stage[name])
    _freeze(model, unwrap_vec_normalize(venv))
    venv = BaseAlgorithm._wrap_env(venv)
    _check_shapes(model.observation_space, venv.observation_space)
    if model.action_space != venv.action_space:
        raise ValueError(
            f"The model acts in {model.action_space}, but the environment takes {venv.action_space}. "
            "Pass the environment that the model was trained on, with the same wrappers."
        )
    return venv


def _freeze(model: BaseAlgorithm, normalizer: VecNormalize | None) -> None:
    if normalizer is None:
        # Models that keep their own pipeline leave no doubt.
        if not hasattr(model, "observation_pipeline") and _was_normalized(model):
            raise ValueError(
                "This model was trained under VecNormalize, and acts differently without its statistics. "
                f"Load them: {_LOAD_STATISTICS}"
            )
        return
    if normalizer.norm_obs and not _has_statistics(vars(normalizer)) and model.num_timesteps > 0:
        raise ValueError(
            f"This VecNormalize is new, so it lacks the statistics of training. Load them: {_LOAD_STATISTICS}"
        )
    normalizer.training = normalizer.norm_reward = False


def _was_normalized(model: BaseAlgorithm) -> bool:
    """Whether the model shows traces of VecNormalize. An off-policy model does not always."""
    raw, seen, space = model._last_original_obs, model._last_obs, model.observation_space
    if raw is None or isinstance(model, OnPolicyAlgorithm):
        return raw is not None  # an on-policy model keeps a raw observation under VecNormalize alone
    if not isinstance(space, spaces.Box) or seen is None:
        return False
    raw_fits, seen_fits = (np.all((space.low <= each) & (each <= space.high)) for each in (raw, seen))
    return bool(raw_fits and not seen_fits) or np.asarray(raw).dtype != np.asarray(seen).dtype


def _detached_normalizer(state: dict[str, Any]) -> VecNormalize:
    normalizer = VecNormalize.__new__(VecNormalize)
    normalizer.__setstate__(state)
    return normalizer


def _has_statistics(state: dict[str, Any]) -> bool:
    statistics = state.get("obs_rms", {})
    return any(s.count >= 1 for s in (statistics.values() if isinstance(statistics, dict) else [statistics]))


def _channels_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channels_order(sub) for key, sub in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"


def _check_shapes(expected: spaces.Space, found: spaces.Space) -> None:
    if get_obs_shape(expected) != get_obs_shape(found) or getattr(expected, "n", 0) != getattr(found, "n", 0):
        raise ValueError(
            f"The model observes {expected}, but the environment gives {found}. Pass the environment that "
            "the model was trained on, with the same wrappers (VecFrameStack, VecNormalize) in the same order."
        )
