"""The work of ``sb3-xrl explain``."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_xrl.agents.loading import load_model
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.cli import environments, zoo
from sb3_xrl.cli.arguments import Output
from sb3_xrl.cli.commands import EnvOptions
from sb3_xrl.decomposition import RDDQN, check_decomposition, decompose
from sb3_xrl.decomposition.faithfulness import LEAST_EPISODES, UncheckableError
from sb3_xrl.highlights import summarize
from sb3_xrl.highlights.summarizing import rehearse
from sb3_xrl.report import write_clips
from sb3_xrl.results import Result
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE


def open_agent(
    path: Path, options: EnvOptions, statistics: Path | None, frame_stack: int | None, frames: bool
) -> tuple[Any, VecEnv]:
    """The model, and the environment as it was trained on."""
    settings = zoo.settings_folder(path)
    if settings is not None:
        if statistics or frame_stack:
            raise ValueError(
                "An RL Zoo run brings its own statistics and frame stack: leave out those options."
            )
        env = zoo.make_env(settings, options, frames)
        return load_model(zoo.model_file(path, settings) if path.is_dir() else path), env
    if path.is_dir():
        raise ValueError(
            f"{path} is not an RL Zoo run: it holds no <env>/config.yml. Name the run's folder or a zip."
        )
    model = load_model(path)
    env = environments.make_env(options, frames, getattr(model, "objective_weights", None))
    venv = vectorized(env)
    if statistics is None:
        return model, VecFrameStack(venv, frame_stack) if frame_stack else venv
    # The statistics fit either single frames or stacks, which tells the order of the two wrappers.
    stacked = [VecFrameStack(venv, frame_stack)] if frame_stack else []
    for inner in (*stacked, venv):
        try:
            normalized = VecNormalize.load(str(statistics), inner)
        except AssertionError:
            continue
        return model, VecFrameStack(normalized, frame_stack) if frame_stack and inner is venv else normalized
    raise ValueError(f"The statistics in {statistics} do not fit the observations, {venv.observation_space}.")


def explain(
    model: Any, env: Any, output: Output, critic_steps: int, arguments: dict[str, Any], shared: dict[str, Any]
) -> list[Result]:
    """Summarise the model, with checked bars where it can have them. Each result is saved as soon as it is made.

    :param arguments: for ``summarize``
    :param shared: for ``summarize`` and ``check_decomposition``
    """
    has_components = env.has_attr(NAMES_ATTRIBUTE)
    if isinstance(model, RDDQN):
        if has_components:
            names.same_components(env, model.components)
    elif has_components and critic_steps and isinstance(model.action_space, spaces.Discrete):
        # A component can be the measure only once there is a critic.
        is_component = arguments["importance"] in names.component_names(env)
        rehearse(model, env, **arguments | shared | ({"importance": "max_minus_min"} if is_component else {}))
        print("Fitting bars to the agent", file=sys.stderr)
        model = decompose(model, env, critic_steps, seed=shared["seed"], progress_bar=True)
        model.save(output.path / "critic.zip")
    summary = summarize(model, env, progress_bar=True, **arguments, **shared)
    summary.save(output.path / "summary.npz")
    results: list[Result] = [summary]
    if isinstance(model, RDDQN) and has_components:
        results += _check(
            model, env, output, shared | {"n_episodes": max(shared["n_episodes"], LEAST_EPISODES)}
        )
    if arguments["frames"] and summary.clips:
        write_clips(summary, output.path, progress_bar=True)
    return results


def _check(model: RDDQN, env: Any, output: Output, arguments: dict[str, Any]) -> list[Result]:
    try:
        trust = check_decomposition(model, env, progress_bar=True, **arguments)
    except UncheckableError as error:
        warnings.warn(f"The bars are unchecked. {error}", stacklevel=1)
        return []
    trust.save(output.path / "faithfulness.npz")
    if trust.flagged or trust.contrast_verdict == "unfaithful":
        remedy = "Raise --critic-steps." if hasattr(model, "explained_model") else "Train for longer."
        warnings.warn(f"{trust.verdict} {remedy}", stacklevel=1)
    return [trust]
