"""Make the environment that the command line names."""

from __future__ import annotations

import ctypes.util
import importlib
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

import sb3_xrl.envs  # noqa: F401
from sb3_xrl.cli.arguments import EnvOptions, assignments, literal, pairs, refuse
from sb3_xrl.cli.observations import fitted
from sb3_xrl.presets import PRESETS
from sb3_xrl.rewards import RewardComponents, names
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE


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
    for package, preset in PRESETS.items():
        if preset.registers_ids and env_id not in gym.registry and importlib.util.find_spec(package):
            importlib.import_module(package)


def factory(spec: str, by_id: Callable[[str], Callable[..., Any]]) -> Callable[..., Any]:
    """The function behind ``id``, ``module:id`` or ``module:factory``."""
    draw_without_display()
    module, _, name = spec.rpartition(":")
    if not module:
        return by_id(name)
    imported = import_users(module)
    if name.isidentifier() and not hasattr(imported, name):
        raise ValueError(f"{module} has no {name}. --env takes an id, module:id or module:factory.")
    return getattr(imported, name, None) or by_id(name)


def open_env(
    cleanup: ExitStack, make: Callable[..., Any], env_args: tuple[str, ...], frames: bool | None
) -> tuple[Callable[[], Any], Any]:
    """The function with its arguments bound, and one environment from it, which ``cleanup`` closes.

    It gets ``render_mode`` unless no frames are wanted, or it does not take that.
    """
    arguments = assignments(env_args, "--env-arg")
    parameters = inspect.signature(make).parameters.values()
    takes_mode = any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)
    refusal = None
    if frames is not False and takes_mode and "render_mode" not in arguments:
        drawing = partial(make, render_mode="rgb_array", **arguments)
        try:
            return drawing, closed_by(cleanup, drawing())
        except Exception as error:  # if render_mode is not the cause, it is raised again below
            refusal = f'The environment does not take render_mode="rgb_array" ({error!r}), so it cannot draw.'
    plain = partial(make, **arguments)
    env = closed_by(cleanup, plain())
    if refusal and frames:
        raise ValueError(f"{refusal} Leave out --frames.")
    if refusal:
        warnings.warn(refusal, stacklevel=1)
    return plain, env


def closed_by(cleanup: ExitStack, env: Any) -> Any:
    """The environment, which is closed when the command ends, however it ends."""
    if not hasattr(env, "close"):
        raise TypeError(f"--env must give an environment, but it gave {env!r}.")

    def close() -> None:
        try:
            env.close()
        except Exception as error:  # which must not hide the command's own result or error
            warnings.warn(f"Closing the environment failed with {error!r}.", stacklevel=1)

    cleanup.callback(close)
    return env


def make_env(cleanup: ExitStack, options: EnvOptions, frames: bool | None, model: Any = None) -> Any:
    """A single agent's environment, with reward components where they are known."""
    if options.env is None:
        raise ValueError("Name the environment: --env ID, or --env module:factory.")
    _, env = open_env(cleanup, factory(options.env, gym_maker), options.env_arg, frames)
    if isinstance(env, VecEnv):
        return _describe_vec_env(env, options)
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"{options.env} gives a {type(env).__name__}, not a Gymnasium environment or an SB3 VecEnv. "
            "For a PettingZoo team, use credit or train --team."
        )
    env = fitted(wrapped(env, options.wrapper), model)
    return describe(env, options, getattr(model, "objective_weights", None))


def users_object(spec: str, option: str) -> Any:
    """What ``module:name`` names."""
    module, _, name = spec.rpartition(":")
    if not hasattr(imported := import_users(module), name):
        raise ValueError(f"{module} has no {name}. {option} takes module:name for one of your own.")
    return getattr(imported, name)


def wrapped(env: gym.Env, wrappers: tuple[str, ...]) -> gym.Env:
    """The environment inside those of --wrapper."""
    for item in wrappers:
        spec, _, text = map(str.strip, item.partition("="))
        if not isinstance(arguments := literal(text or "{}"), dict):
            raise ValueError(
                f"""--wrapper takes its arguments as JSON, as in 'TimeLimit={{"max_episode_steps": 9}}'; got {text}."""
            )
        env = users_object(spec if ":" in spec else f"gymnasium.wrappers:{spec}", "--wrapper")(
            env, **arguments
        )
        if not isinstance(env, gym.Env):
            raise TypeError(f"--wrapper {spec} must give a Gymnasium environment, but it gave {env!r}.")
    return env


def describe(env: gym.Env, options: EnvOptions, weights: dict[str, float] | None = None) -> gym.Env:
    """Give the environment the user's components and action names, and split a vector reward.

    :param weights: for a vector reward, unless the user gives some
    """
    is_bare = not env.has_wrapper_attr(NAMES_ATTRIBUTE)
    described: dict[str, Any] = {
        "components": pairs(options.component, "--component") or None,
        "weights": assignments(options.weight, "--weight") or (weights if is_bare else None),
        "remainder": options.remainder,
    }
    is_vector = is_bare and env.has_wrapper_attr("reward_space")
    actions = _action_names(env, options)
    if is_vector or any(each is not None for each in described.values()) or (actions and not is_bare):
        return RewardComponents(env, action_names=actions, **described)
    if actions:
        env = gym.Wrapper(env)
        vars(env).update(action_names=actions)
    return env


def _action_names(env: Any, options: EnvOptions) -> tuple[str, ...] | None:
    if not options.action_name:
        return None
    return names.checked_action_names(options.action_name, env.action_space, "--action-name")


def _describe_vec_env(venv: VecEnv, options: EnvOptions) -> VecEnv:
    given = {
        name: getattr(options, name)
        for name in ("wrapper", "component", "weight", "remainder", "action_name")
    }
    if not isinstance(base := venv.unwrapped, DummyVecEnv):
        refuse(
            f"the environments inside a {type(base).__name__} cannot be wrapped afterwards. Let the factory "
            f"return one environment or a DummyVecEnv, or let it use {names.VEC_ENV_ADVICE}.",
            **given,
        )
    elif any(given.values()):
        refuse(
            "a VecEnv's spaces are fixed. Let the factory apply it, or return one environment.",
            wrapper=options.wrapper,
        )
        base.envs = [describe(env, options) for env in base.envs]
    return venv


def gym_maker(env_id: str) -> Callable[..., gym.Env]:
    """A function that makes the environment of a Gymnasium id."""
    register(env_id)
    try:
        gym.spec(env_id)
    except gym.error.DeprecatedEnv:
        pass  # making it names the successor
    except gym.error.Error as error:
        raise ValueError(f"{error} If a package registers it, use --env package:{env_id}.") from error
    return partial(_make, env_id)


def _make(env_id: str, /, **arguments: Any) -> gym.Env:
    try:
        # The checker would complain of every vector reward.
        return gym.make(env_id, **{"disable_env_checker": True, **arguments})
    except (gym.error.DeprecatedEnv, ImportError) as error:  # MuJoCo's retired ids raise the latter
        namespace, name, version = parse_env_id(env_id)
        if (latest := find_highest_version(namespace, name)) in (None, version):
            raise
        raise ValueError(
            f"{env_id} is retired ({str(error).rstrip('.')}). Pass --env {get_env_id(namespace, name, latest)} "
            "for its successor, whose rules may differ."
        ) from error


def draw_without_display() -> None:
    """Where there is no display, tell pygame and MuJoCo how to draw. MuJoCo must know before it is imported."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # its search for another prints an error
    for library in ("OSMesa", "EGL"):
        backend = library.lower()
        is_open = "MUJOCO_GL" not in os.environ and os.environ.get("PYOPENGL_PLATFORM", backend) == backend
        if is_open and ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = backend
