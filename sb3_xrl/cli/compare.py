"""The work of ``sb3-xrl compare``."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.preprocessing import pipeline_of_env
from sb3_xrl.agents.training_inputs import give_preprocessing, record_of
from sb3_xrl.cli.arguments import EnvOptions
from sb3_xrl.cli.explain import open_agent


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


def _named(items: Sequence[str]) -> dict[str, Path]:
    """NAME=PATH, or else the shortest end of each path that tells them apart."""
    pairs = [("", item) if Path(item).exists() or "=" not in item else item.split("=", 1) for item in items]
    parts = [
        Path(path).resolve().with_suffix("").parts
        if Path(path).suffix == ".zip"
        else Path(path).resolve().parts
        for _, path in pairs
    ]
    telling = [
        [
            part
            for place, part in enumerate(own[::-1])
            if any(other[::-1][place : place + 1] != (part,) for other in parts)
        ]
        for own in parts
    ]
    names = [
        given or (own or [whole[-1]])[0] for (given, _), own, whole in zip(pairs, telling, parts, strict=True)
    ]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
    return {name: Path(path) for name, (_, path) in zip(names, pairs, strict=True)}
