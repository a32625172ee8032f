"""Show an environment to a model as it was shown in training: normalised, stacked and transposed."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

from sb3_xrl.agents.borrowing import layers

# Each stage is a kind of wrapper and what is needed to apply it again. Saved models hold these.
Pipeline = list[tuple[Literal["normalize", "stack", "transpose", "other"], Any]]

_LEAST_FROZEN_COUNT = 100
_LOAD_STATISTICS = (
    "Load them with env = VecNormalize.load(path, DummyVecEnv([make_env])), and pass that env here or to the "
    "model's load(). For sb3-xrl, pass --vecnormalize FILE."
)


def pipeline_of_env(venv: VecEnv | None) -> Pipeline:
    """The vector wrappers that may change observations, innermost first."""
    stages: Pipeline = []
    while isinstance(venv, VecEnvWrapper):
        if isinstance(venv, VecNormalize):
            stages.append(("normalize", venv.__getstate__()))  # shares the running statistics
        elif isinstance(venv, VecFrameStack):
            stages.append(("stack", (venv.stacked_obs.n_stack, _channels_order(venv.stacked_obs))))
        elif isinstance(venv, VecTransposeImage):
            stages.append(("transpose", None))
        elif not isinstance(venv, VecMonitor | VecCheckNan | VecVideoRecorder):
            stages.append(("other", type(venv).__name__))
        venv = venv.venv
    return stages[::-1]


def pipeline_of_model(model: BaseAlgorithm) -> Pipeline:
    """The pipeline that the model keeps from its training, or else that of its environment."""
    return model.observation_pipeline if _keeps_pipeline(model) else pipeline_of_env(model.get_env())  # type: ignore[attr-defined]


def normalizer_of(pipeline: Pipeline) -> VecNormalize | None:
    """The pipeline's ``VecNormalize``, around no environment."""
    return next((_detached_normalizer(stage) for kind, stage in pipeline if kind == "normalize"), None)


def as_seen_by(model: BaseAlgorithm, venv: VecEnv, pipeline: Pipeline) -> VecEnv:
    """Add the stages that ``venv`` lacks. Statistics are frozen, and rewards are left unnormalised.

    This changes a ``VecNormalize`` that is already in ``venv``: borrow the environment first.

    :param model: a model, or a critic that stands for one
    """
    own, present = unwrap_vec_normalize(venv), pipeline_of_env(venv)
    is_certain, model = _keeps_pipeline(model), getattr(model, "explained_model", model)
    for kind, stage in pipeline:
        if kind == "transpose":
            venv = BaseAlgorithm._wrap_env(venv)
        elif kind == "stack":
            if unwrap_vec_wrapper(venv, VecFrameStack) is None:
                venv = VecFrameStack(venv, *stage)
        elif kind == "other":
            if stage not in [name for each, name in present if each == "other"]:
                raise ValueError(
                    f"The model was trained under {stage}, which may change what it observes. "
                    "Pass a VecEnv that is wrapped in it too."
                )
        elif own is None:
            _check_shapes(stage["observation_space"], venv.observation_space)
            normalizer = _detached_normalizer(stage)
            normalizer.set_venv(venv)
            venv = normalizer
        elif is_certain or _fits_training(stage, model):
            _check_shapes(stage["observation_space"], own.observation_space)
            for name in ("obs_rms", "norm_obs", "norm_obs_keys", "clip_obs", "epsilon", "training"):
                setattr(own, name, stage.get(name))
    final = unwrap_vec_normalize(venv)
    _check_normalization(model, final, normalizer_of(pipeline) is not None if is_certain else None)
    if final is not None:
        final.training = final.norm_reward = False
    venv = BaseAlgorithm._wrap_env(venv)
    _check_shapes(model.observation_space, venv.observation_space)
    if model.action_space != venv.action_space:
        raise ValueError(
            f"The model acts in {model.action_space}, but the environment takes {venv.action_space}. "
            "Pass the environment that the model was trained on, with the same wrappers."
        )
    return venv


def freeze_gymnasium_statistics(model: BaseAlgorithm, venv: VecEnv) -> None:
    """Stop any ``NormalizeObservation`` in a borrowed environment, at the statistics of the model's own."""
    trained = [] if (env := model.get_env()) is None else layers(env)
    source = next((layer for layer in trained if isinstance(layer, NormalizeObservation)), None)
    for layer in layers(venv):
        if isinstance(layer, NormalizeObservation):
            layer.obs_rms = (source or layer).obs_rms
            if not _fits_training({"obs_rms": layer.obs_rms, "training": layer.update_running_mean}, model):
                raise ValueError(
                    "This NormalizeObservation lacks the statistics of training. Set its obs_rms to them."
                )
            layer.update_running_mean = False


def may_lack_statistics(model: BaseAlgorithm, venv: VecEnv) -> bool:
    """Whether nothing tells if this model, run without ``VecNormalize``, was trained under it."""
    is_loaded_alone = model.get_env() is None and not _keeps_pipeline(model)
    return is_loaded_alone and isinstance(model, OffPolicyAlgorithm) and unwrap_vec_normalize(venv) is None


def _keeps_pipeline(model: BaseAlgorithm) -> bool:
    return hasattr(model, "observation_pipeline") and model.num_timesteps > 0


def _check_normalization(
    model: BaseAlgorithm, normalizer: VecNormalize | None, expected: bool | None
) -> None:
    """:param expected: whether training had a ``VecNormalize``, if that is on record"""
    is_on_record = expected is not None
    if not is_on_record and isinstance(model, OnPolicyAlgorithm) and model.num_timesteps > 0:
        expected = model._last_original_obs is not None  # it keeps a raw observation under VecNormalize alone
    if normalizer is None:
        if expected or (expected is None and _shows_normalization(model)):
            raise ValueError(
                f"This model was trained under VecNormalize, and needs its statistics. {_LOAD_STATISTICS}"
            )
    elif normalizer.norm_obs and expected is False:
        raise ValueError("This model was trained on raw observations. Take VecNormalize off the environment.")
    elif normalizer.norm_obs and not is_on_record and not _fits_training(vars(normalizer), model):
        raise ValueError(
            f"This VecNormalize is new, so it lacks the statistics of training. {_LOAD_STATISTICS}"
        )


def _shows_normalization(model: BaseAlgorithm) -> bool:
    """Whether an off-policy model's last observation betrays ``VecNormalize``. It does not always."""
    raw, seen, space = model._last_original_obs, model._last_obs, model.observation_space
    if raw is None or seen is None or not isinstance(space, spaces.Box):
        return False
    raw_fits, seen_fits = (np.all((space.low <= each) & (each <= space.high)) for each in (raw, seen))
    return bool(raw_fits and not seen_fits) or np.asarray(raw).dtype != np.asarray(seen).dtype


def _detached_normalizer(state: dict[str, Any]) -> VecNormalize:
    normalizer = VecNormalize.__new__(VecNormalize)
    normalizer.__setstate__(state)
    return normalizer


def _fits_training(state: dict[str, Any], model: BaseAlgorithm) -> bool:
    """Whether these statistics have seen about as much as the model's last training, or were frozen on purpose."""
    statistics = state.get("obs_rms") or {}
    count = max(
        (each.count for each in (statistics.values() if isinstance(statistics, dict) else [statistics])),
        default=0,
    )
    steps = (model.num_timesteps - model._num_timesteps_at_start) / model.n_envs
    return count >= steps / 2 or (not state["training"] and count >= _LEAST_FROZEN_COUNT)


def _channels_order(stack: Any) -> Any:
    if hasattr(stack, "sub_stacked_observations"):
        return {key: _channels_order(sub) for key, sub in stack.sub_stacked_observations.items()}
    return "first" if stack.channels_first else "last"


def _check_shapes(expected: spaces.Space, found: spaces.Space) -> None:
    if get_obs_shape(expected) != get_obs_shape(found) or getattr(expected, "n", 0) != getattr(found, "n", 0):
        raise ValueError(
            f"The model observes {expected}, but the environment gives {found}. Pass the environment that "
            "the model was trained on, with the same wrappers (VecFrameStack, VecNormalize) in the same order. "
            "For sb3-xrl, see --env module:factory and --frame-stack."
        )
