"""An RL Zoo run: its model, and its environment as RL Zoo itself rebuilds it."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from sb3_xrl.agents.extras import require
from sb3_xrl.cli import environments
from sb3_xrl.cli.arguments import assignments
from sb3_xrl.cli.commands import EnvOptions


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


def make_env(settings: Path, options: EnvOptions, frames: bool) -> Any:
    """The run's environment with its wrappers, frame stack and statistics."""
    zoo, yaml = require("rl_zoo3"), require("yaml")
    arguments = yaml.unsafe_load((settings / "args.yml").read_text(encoding="utf-8"))
    for package in ("sb3_xrl.envs", *arguments.get("gym_packages", ())):
        environments.import_users(package)
    env_id = options.env or str(arguments["env"])
    environments.register(env_id)
    hyperparameters, _ = zoo.get_saved_hyperparams(str(settings), test_mode=True)
    env_kwargs = {
        **(arguments.get("env_kwargs") or hyperparameters.get("env_kwargs") or {}),
        **({"render_mode": "rgb_array"} if frames else {}),
        **assignments(options.env_arg, "--env-arg"),
    }
    with contextlib.redirect_stdout(sys.stderr):
        venv = zoo.create_test_env(
            env_id,
            stats_path=str(settings),
            should_render=False,
            hyperparams=hyperparameters,
            env_kwargs=env_kwargs,
        )
    venv.unwrapped.envs[0] = environments.add_components(venv.unwrapped.envs[0], options)
    return venv
