"""An RL Zoo run: its model, and its environment as RL Zoo itself rebuilds it."""

from __future__ import annotations

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_xrl.agents.loading import load_vecnormalize
from sb3_xrl.cli import environments
from sb3_xrl.cli.arguments import EnvOptions
from sb3_xrl.utils.extras import require

# The packages that older runs name, and what they are called today.
_RENAMED = {r"utils(?=\.wrappers\.)": "rl_zoo3", "gym_minigrid": "minigrid", "gym": "gymnasium"}


def settings_folder(model: Path) -> Path | None:
    """Where the run that this folder or zip belongs to keeps its settings, if it is an RL Zoo run."""
    run = model if model.is_dir() else model.parent
    return next(
        (file.parent for file in sorted(run.glob("*/config.yml")) if file.with_name("args.yml").exists()),
        None,
    )


def model_file(run: Path, settings: Path) -> Path:
    """The run's final model, or its best one if it was stopped early."""
    for name in (f"{settings.name}.zip", "best_model.zip"):
        if (run / name).exists():
            return run / name
    raise FileNotFoundError(
        f"{run} holds neither {settings.name}.zip nor best_model.zip. Name a checkpoint's zip."
    )


def make_env(cleanup: ExitStack, settings: Path, options: EnvOptions, frames: bool | None) -> VecEnv:
    """The run's environment with its wrappers, statistics and frame stack, in RL Zoo's order."""
    environments.draw_without_display()
    zoo = require("rl_zoo3")
    arguments, config = _read(settings / "args.yml", "env"), _read(settings / "config.yml", "policy")
    for package in ("rl_zoo3.import_envs", *(arguments.get("gym_packages") or ())):
        environments.import_users(_todays(package))
    make = environments.factory(options.env or str(arguments["env"]), environments.gym_maker)
    make = partial(make, **(arguments.get("env_kwargs") or config.get("env_kwargs") or {}))
    _, env = environments.open_env(cleanup, make, options.env_arg, frames)
    if isinstance(env, VecEnv):
        raise TypeError("An RL Zoo run brings its own VecEnv: let the factory return one environment.")

    def wrapped(inner: Any, key: str) -> Any:
        try:
            wrap = zoo.get_wrapper_class({key: _todays(config.get(key))}, key)
        except (ImportError, AttributeError) as error:
            raise ImportError(
                f"Cannot find the {key} that {settings / 'config.yml'} names ({error}). Install it, run from the "
                "folder that holds it, or write its present name there."
            ) from error
        return wrap(inner) if wrap else inner

    venv = make_vec_env(
        lambda: env,
        wrapper_class=lambda inner: environments.describe(
            environments.wrapped(wrapped(inner, "env_wrapper"), options.wrapper), options
        ),
    )
    venv = wrapped(venv, "vec_env_wrapper")
    if config.get("normalize"):
        if not (file := settings / "vecnormalize.pkl").exists():
            raise FileNotFoundError(f"The run was trained under VecNormalize, but {file} is missing.")
        normalizer = load_vecnormalize(file)
        try:
            normalizer.set_venv(venv)
        except AssertionError as error:
            raise ValueError(
                f"The run observes {normalizer.observation_space}, but this environment gives "
                f"{venv.observation_space}. Choose another with --env, or its arguments with -e."
            ) from error
        normalizer.training, venv = False, normalizer
    return VecFrameStack(venv, config["frame_stack"]) if config.get("frame_stack") else venv


def _read(file: Path, needed: str) -> dict[str, Any]:
    yaml = require("yaml")
    try:
        content = yaml.unsafe_load(file.read_bytes())
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot read {file}: {error}") from error
    if not isinstance(content, dict) or needed not in content:
        raise ValueError(f"{file} is damaged, or was not written by RL Zoo: it names no {needed}.")
    return content


def _todays(named: Any) -> Any:
    """A module's or wrapper's name, or a list of wrappers with their arguments, under today's package names."""
    if isinstance(named, list):
        return [_todays(each) for each in named]
    if isinstance(named, dict):
        return {_todays(name): arguments for name, arguments in named.items()}
    for old, new in _RENAMED.items() if isinstance(named, str) else ():
        named = re.sub(rf"^{old}\b", new, named)
    return named
