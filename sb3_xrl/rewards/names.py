"""The names that an environment, plain or vectorised, gives to its components and actions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import EnumMeta
from typing import Any

import gymnasium as gym

from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE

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
    """The names as a tuple, if there is one for each action."""
    checked = checked_names(names, what)
    if not isinstance(space, gym.spaces.Discrete) or len(checked) != space.n:
        raise ValueError(f"{what} must name each action of a Discrete space; got {checked} for {space}.")
    return checked


def component_names(env: Any) -> tuple[str, ...]:
    """The names of the environment's reward components; an error that shows the wrapper if it has none."""
    names = _attribute(env, NAMES_ATTRIBUTE)
    if names is None:
        raise ValueError(
            "This environment reports no reward components. Wrap it:\n"
            "    env = RewardComponents(env)  # highway-env and MO-Gymnasium\n"
            '    env = RewardComponents(env, {"fuel": "key_in_info", "goal": lambda step: ...})  # any other\n'
            f"For several environments, use {VEC_ENV_ADVICE}."
        )
    return checked_names(names, NAMES_ATTRIBUTE)


def same_components(env: Any, expected: Sequence[str]) -> None:
    """Raise unless the environment has the model's components, in any order."""
    names = component_names(env)
    if set(names) != set(expected):
        raise ValueError(
            f"The model's reward components are {tuple(expected)}, but the environment's are {names}. "
            "Give the environment the same component names, or train a new model."
        )


def objective_weights(env: Any) -> dict[str, float] | None:
    """The weights that ``RewardComponents`` gives to a vector reward, if there is one."""
    return _attribute(env, "objective_weights")


def action_names(env: Any) -> tuple[str, ...] | None:
    """The names of a discrete environment's actions, or None if it has none."""
    if not isinstance(env.action_space, gym.spaces.Discrete):
        return None
    inner = getattr(env.unwrapped, "envs", [env])[0]
    if isinstance(inner, gym.Env):
        names = _names_in_layers(inner)
    else:  # in another process, the order of the wrappers is out of sight
        names = None if any(env.env_is_wrapped(gym.ActionWrapper)) else _names_in_worker(env)
    if names is None or len(set(names)) != env.action_space.n:
        return None
    return tuple(map(str, names))


def numbered_actions(count: int) -> tuple[str, ...]:
    """Names for actions that have none."""
    return tuple(f"action {index}" for index in range(count))


def _names_in_layers(env: gym.Env) -> Sequence[str] | None:
    if getattr(env, "action_names", None) is not None:
        return env.action_names  # type: ignore[attr-defined]
    if isinstance(env, gym.ActionWrapper):
        return None  # the names below it may belong to other indices
    if isinstance(env, gym.Wrapper):
        return _names_in_layers(env.env)
    if hasattr(env, "get_action_meanings"):  # Atari
        return env.get_action_meanings()
    if isinstance(actions := getattr(env, "actions", None), EnumMeta):  # MiniGrid
        return list(actions.__members__)
    if isinstance(
        actions := getattr(getattr(env, "action_type", None), "actions", None), dict
    ):  # highway-env
        return [actions[index] for index in sorted(actions)]
    return None


def _names_in_worker(env: Any) -> Sequence[str] | None:
    if (names := _attribute(env, "action_names")) is not None:
        return names
    if env.has_attr("get_action_meanings"):
        return env.env_method("get_action_meanings", indices=[0])[0]
    # Only MiniGrid's are fetched: an attribute that cannot be pickled would kill the worker.
    actions = _attribute(env, "actions") if env.has_attr("agent_view_size") else None
    return list(actions.__members__) if isinstance(actions, EnumMeta) else None


def _attribute(env: Any, name: str) -> Any:
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    return env.get_attr(name, [0])[0] if env.has_attr(name) else None
