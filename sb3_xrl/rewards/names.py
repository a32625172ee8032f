"""The names that an environment, plain or vectorised, gives to its components and actions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import (
    ClipAction,
    DtypeObservation,
    FlattenObservation,
    FrameStackObservation,
    NormalizeObservation,
    RescaleAction,
    RescaleObservation,
)

from sb3_xrl.presets import preset_for
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE, PLAIN_REWARD
from sb3_xrl.utils.attributes import attribute, has_attribute

KEEPING_FEATURES = (DtypeObservation, FlattenObservation, NormalizeObservation, RescaleObservation)
VEC_ENV_ADVICE = (
    "make_vec_env(..., wrapper_class=RewardComponents), "
    'with any arguments in wrapper_kwargs={"components": ...}'
)


def checked_names(names: Iterable[str], what: str) -> tuple[str, ...]:
    """The names as a tuple, if they are distinct strings."""
    checked = () if isinstance(names, str) else tuple(names)
    if not checked or not all(isinstance(n, str) for n in checked) or len(set(checked)) < len(checked):
        raise ValueError(f"{what} must be one or more distinct strings; got {names!r}.")
    return checked


def checked_action_names(names: Iterable[str], space: gym.Space, what: str) -> tuple[str, ...]:
    """The names as a tuple, if there is one for each ``Discrete`` action, or else for each dimension."""
    checked = checked_names(names, what)
    if len(checked) != _n_action_names(space):
        raise ValueError(
            f"{what} must name each action of a Discrete space, or each dimension of another; "
            f"got {checked} for {space}."
        )
    return checked


def component_names(env: Any) -> tuple[str, ...]:
    """The names of the environment's reward components. A plain reward counts as one."""
    names = attribute(env, NAMES_ATTRIBUTE)
    if names is None and has_attribute(env, "reward_space") and not has_attribute(env, "set_weight"):
        raise ValueError(
            "This environment's reward is a vector. Wrap it: env = RewardComponents(env). "
            f"For several environments, use {VEC_ENV_ADVICE}."
        )
    return (PLAIN_REWARD,) if names is None else checked_names(names, NAMES_ATTRIBUTE)


def same_components(env: Any, expected: Sequence[str]) -> None:
    """Raise unless the environment has the model's components, in any order."""
    names = component_names(env)
    if set(names) != set(expected):
        raise ValueError(
            f"The model's reward components are {tuple(expected)}, but the environment's are {names}. "
            "Give the environment the same component names with RewardComponents, or train a new model."
        )


def objective_weights(env: Any) -> dict[str, float] | None:
    """The weights that ``RewardComponents`` gives to a vector reward, if there is one."""
    return attribute(env, "objective_weights")


def action_names(env: Any) -> tuple[str, ...] | None:
    """The names of an environment's ``Discrete`` actions, or of any other's dimensions; None if it has none."""
    inner = getattr(env.unwrapped, "envs", [env])[0]
    if isinstance(inner, gym.Env):
        names = _names_in_layers(inner)
    elif any(env.env_is_wrapped(gym.ActionWrapper)):
        return None  # in another process, the order of the wrappers is out of sight
    elif (names := attribute(env, "action_names")) is None:
        names = preset_for(env).action_names(env.unwrapped)
    if names is None or len(set(names)) != _n_action_names(env.action_space):
        return None
    return tuple(map(str, names))


def names_for_actions(env: Any, critic: Any = None) -> tuple[str, ...] | None:
    """A name for each action of a ``Discrete`` space; for any other, each dimension's if the environment has them."""
    if isinstance(space := env.action_space, gym.spaces.Discrete):
        return (
            critic.action_names if critic is not None else action_names(env) or numbered_actions(int(space.n))
        )
    return action_names(env)


def feature_names(env: Any) -> Sequence[str] | None:
    """Those of one frame: the environment's own, or a preset's unless a wrapper may have moved the numbers."""
    if (names := attribute(env, "feature_names")) is not None:
        return names
    inner = _unmoved(env)
    return None if inner is None else preset_for(inner).feature_names(inner)


def feature_groups(env: Any) -> Mapping[str, Sequence[int]] | None:
    """Likewise a preset's groups of numbers that count as one, unless the environment names its features."""
    inner = None if has_attribute(env, "feature_names") else _unmoved(env)
    return None if inner is None else preset_for(inner).feature_groups(inner)


def action_label(action: Any, names: Sequence[str] | None) -> str:
    """An action as text: its name, or its numbers."""
    numbers = np.ravel(action)
    return f"[{', '.join(f'{value:.2g}' for value in numbers)}]" if names is None else names[int(numbers[0])]


def numbered_actions(count: int) -> tuple[str, ...]:
    """Names for actions that have none."""
    return tuple(f"action {index}" for index in range(count))


def _unmoved(env: Any) -> gym.Env | None:
    """The innermost environment, if its numbers reach the outside in their order."""
    if not isinstance(env, gym.Env):
        base = env.unwrapped
        first = base.single_env() if hasattr(base, "single_env") else getattr(base, "envs", [None])[0]
        return None if first is None else _unmoved(first)
    if not isinstance(env, gym.Wrapper):
        return env
    if isinstance(env, gym.ObservationWrapper):
        return _unmoved(env.env) if isinstance(env, KEEPING_FEATURES) else None
    is_alike = (
        isinstance(env, FrameStackObservation)
        or env.observation_space.shape == env.env.observation_space.shape
    )
    return _unmoved(env.env) if is_alike else None


def _n_action_names(space: gym.Space) -> int:
    return int(space.n if isinstance(space, gym.spaces.Discrete) else np.prod(space.shape or 0))


def _names_in_layers(env: gym.Env) -> Sequence[str] | None:
    if getattr(env, "action_names", None) is not None:
        return env.action_names  # type: ignore[attr-defined]
    if isinstance(env, gym.ActionWrapper) and not isinstance(env, ClipAction | RescaleAction):
        return None  # the names below it may belong to other indices
    if isinstance(env, gym.Wrapper):
        return _names_in_layers(env.env)
    return preset_for(env).action_names(env)
