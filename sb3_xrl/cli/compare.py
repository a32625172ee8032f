"""The work of ``sb3-xrl compare``."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.preprocessing import pipeline_of_env
from sb3_xrl.agents.training_inputs import give_preprocessing, record_of
from sb3_xrl.cli.arguments import EnvOptions, name_and_path
from sb3_xrl.cli.explain import open_agent
from sb3_xrl.cli.output import Output
from sb3_xrl.diagnosis import compare
from sb3_xrl.report import write_video
from sb3_xrl.results import Comparison


def open_agents(
    cleanup: ExitStack,
    items: Sequence[str],
    options: EnvOptions,
    statistics: Sequence[str],
    frame_stacks: Sequence[int],
    frames: bool | None,
) -> tuple[dict[str, Any], VecEnv]:
    """The models by name, each with its own preprocessing, and the first one's environment without any."""
    if len(items) < 2:
        raise ValueError("Name two or more agents: sb3-xrl compare OLD.zip NEW.zip --env ID.")
    for option, values in (("--vecnormalize", statistics), ("--frame-stack", frame_stacks)):
        if values and len(values) != len(items):
            nothing = "none" if values is statistics else "1"
            raise ValueError(
                f"Give {option} once for each of the {len(items)} agents, with {nothing} where it has none."
            )
    models, envs = {}, []
    for index, (name, path) in enumerate(_named(items).items()):
        stack = frame_stacks[index] if frame_stacks and frame_stacks[index] != 1 else None
        model, env = open_agent(
            cleanup, path, options, statistics[index] if statistics else None, stack, frames
        )
        if (stages := pipeline_of_env(env)) and not record_of(model).is_whole:  # an RL Zoo run's
            give_preprocessing(model, stages, says_normalization=True)
        models[name] = model
        envs.append(env)
    return models, envs[0].unwrapped


def compare_agents(models: dict[str, Any], env: VecEnv, output: Output, **arguments: Any) -> Comparison:
    """Compare them, and write the result and its video."""
    change = compare(models, env, progress_bar=True, **arguments)
    change.save(output.path / "comparison.npz")
    print(change, file=sys.stderr)
    if any(clip.frames is not None for pair in change.pairs for clip in pair.summary.clips):
        write_video(change, output.path / "disagreements.mp4")
    return change


def _named(items: Sequence[str]) -> dict[str, Path]:
    """By NAME=PATH, or else by the last part of each path that not all of them share."""
    given, paths = zip(*map(name_and_path, items), strict=True)
    ends = [(path.resolve().name.removesuffix(".zip"), *path.resolve().parts[-2::-1]) for path in paths]
    depth = next((n for n, parts in enumerate(zip(*ends, strict=False)) if len(set(parts)) > 1), 0)
    names = [name or end[depth] for name, end in zip(given, ends, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    return dict(zip(names, paths, strict=True))
