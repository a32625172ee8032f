"""Make the environment that the command line names."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym

import sb3_xrl.envs  # noqa: F401
from sb3_xrl.cli.arguments import assignments, pairs
from sb3_xrl.cli.commands import EnvOptions
from sb3_xrl.rewards import RewardComponents
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewards.highway import highway_preset

_REGISTERING_PACKAGES = ("highway_env", "mo_gymnasium", "ale_py", "minigrid")


def import_users(name: str) -> ModuleType:
    """Import a module that may lie in the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Cannot import {name} ({error}). Install it, or run from the folder that holds it."
        ) from error


def register(env_id: str) -> None:
    """Import the installed packages that register environments, until the id is known."""
    for package in _REGISTERING_PACKAGES:
        if env_id not in gym.registry and importlib.util.find_spec(package):
            importlib.import_module(package)


def factory(spec: str, by_id: Callable[[str], Callable[..., Any]]) -> Callable[..., Any]:
    """The function behind ``id``, ``module:id`` or ``module:factory``."""
    module, _, name = spec.rpartition(":")
    if not module:
        return by_id(name)
    imported = import_users(module)
    if name.isidentifier() and not hasattr(imported, name):
        raise ValueError(f"{module} has no {name}. --env takes an id, module:id or module:factory.")
    return getattr(imported, name, None) or by_id(name)


def with_arguments(make: Callable[..., Any], env_args: tuple[str, ...], frames: bool) -> Callable[[], Any]:
    """Bind the user's arguments, and ``render_mode`` if frames are wanted and the function takes it."""
    parameters = inspect.signature(make).parameters.values()
    takes_mode = any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)
    mode = {"render_mode": "rgb_array"} if frames and takes_mode else {}
    return partial(make, **mode | assignments(env_args, "--env-arg"))


def make_env(options: EnvOptions, frames: bool, weights: dict[str, float] | None = None) -> Any:
    """A single agent's environment, with reward components where they are known.

    :param weights: for a vector reward, unless the user gives some
    """
    if options.env is None:
        raise ValueError("Name the environment: --env ID, or --env module:factory.")
    return add_components(
        with_arguments(factory(options.env, _gym_maker), options.env_arg, frames)(), options, weights
    )


def add_components(env: Any, options: EnvOptions, weights: dict[str, float] | None = None) -> Any:
    """Wrap the environment if the user describes its components, or if it is one that needs no description."""
    is_bare = isinstance(env, gym.Env) and not env.has_wrapper_attr(NAMES_ATTRIBUTE)
    described: dict[str, Any] = {
        "components": pairs(options.component, "--component") or None,
        "weights": assignments(options.weight, "--weight") or (weights if is_bare else None),
        "action_names": options.action_name or None,
        "remainder": options.remainder,
    }
    is_known = is_bare and (env.has_wrapper_attr("reward_space") or highway_preset(env))
    return RewardComponents(env, **described) if is_known or any(described.values()) else env


def _gym_maker(env_id: str) -> Callable[..., gym.Env]:
    register(env_id)
    try:
        gym.spec(env_id)
    except gym.error.DeprecatedEnv as error:
        raise ValueError(str(error)) from error
    except gym.error.Error as error:
        raise ValueError(f"{error} If a package registers it, use --env package:{env_id}.") from error
    # The checker would complain of every vector reward.
    return partial(gym.make, env_id, disable_env_checker=True)
