"""The work of ``sb3-xrl explain``."""

from __future__ import annotations

import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_xrl.agents.agent import Agent
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.loading import algorithm_named, load_model
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.cli import environments, zoo
from sb3_xrl.cli.arguments import EnvOptions, refuse, statistics_file
from sb3_xrl.cli.messages import reworded
from sb3_xrl.cli.output import Output
from sb3_xrl.decomposition import RDDQN, decompose
from sb3_xrl.diagnosis import diagnose
from sb3_xrl.highlights.importance import Scorer
from sb3_xrl.report import write_clips
from sb3_xrl.results import Diagnosis, Faithfulness, Result, Summary
from sb3_xrl.rewards import names


def open_agent(
    cleanup: ExitStack,
    path: Path,
    options: EnvOptions,
    statistics: str | None,
    frame_stack: int | None,
    frames: bool | None,
    algo: str | None = None,
) -> tuple[Any, VecEnv]:
    """The model, and the environment as it was trained on."""
    settings = zoo.settings_folder(path)
    algorithm = algo and (environments.users_object(algo, "--algo") if ":" in algo else algorithm_named(algo))
    if settings is not None:
        if statistics or frame_stack:
            raise ValueError(
                "An RL Zoo run brings its own statistics and frame stack: leave out those options."
            )
        env = zoo.make_env(cleanup, settings, options, frames)
        file = zoo.model_file(path, settings) if path.is_dir() else path
        return _load(file, options, algorithm=algorithm, vecnormalize=unwrap_vec_normalize(env) or False), env
    if path.is_dir():
        raise ValueError(
            f"{path} is not an RL Zoo run: it holds no <env>/config.yml. Name the run's folder or a zip."
        )
    model = _load(
        path, options, algorithm=algorithm, vecnormalize=statistics_file(statistics), frame_stack=frame_stack
    )
    return model, vectorized(environments.make_env(cleanup, options, frames, model))


def _load(path: Path, options: EnvOptions, **arguments: Any) -> Any:
    model = load_model(path, **arguments)
    if options.action_name and isinstance(model, RDDQN):  # which would use the names of its training
        model.policy.action_names = options.action_name
    return model


def check_bars_options(model: Any, env: VecEnv, options: EnvOptions, critic_steps: int | None) -> None:
    """Refuse those that do not go with the bars that the model has."""
    if critic_in(model) is None:
        return
    refuse("this model has bars of its own.", critic_steps=critic_steps)
    if options.weight and getattr(model, "objective_weights", None) not in (
        None,
        names.objective_weights(env),
    ):
        raise ValueError(
            f"The bars were learned with the weights {model.objective_weights}. Leave out --weight."
        )


def checked_importance(model: Any, importance: str) -> str:
    """Under max_minus_min, ``summarize`` ranks the states of an agent without action values in another way."""
    if importance == "max_minus_min" and not isinstance(model.action_space, spaces.Discrete):
        measure = Scorer(Agent(model), critic_in(model), importance).measure
        if not measure.startswith("the best"):
            refuse(f"this agent has no action values, so its measure is {measure}.", importance=importance)
    return importance


@with_preset_components
def explain_agent(
    model: Any, env: Any, output: Output, critic_steps: int = 0, remedy: str | None = None, **arguments: Any
) -> Diagnosis:
    """Diagnose the model, and write its files. The summary and the check are saved as soon as they are made.

    :param remedy: for bars that are not shown to be right, in a command that lacks explain's options
    :param arguments: for ``diagnose``
    """
    if critic_steps:
        model = _with_bars(model, env, critic_steps, arguments)
        model.save(output.path / "critic.zip")
    summaries = []

    def keep(result: Result) -> None:
        if isinstance(result, Summary) and result.method == arguments["method"]:
            summaries.append(result)
            result.save(output.path / "summary.npz")
        elif isinstance(result, Faithfulness):
            result.save(output.path / "faithfulness.npz")
            if not result.faithful:
                warnings.warn(f"{result.verdict} {remedy or _remedy(model, result)}", stacklevel=1)

    diagnosis = diagnose(model, env, progress_bar=True, on_result=keep, **arguments)
    diagnosis.save(output.path / "diagnosis.npz")
    if arguments["frames"] is not False and summaries[0].clips:
        write_clips(summaries[0], output.path, progress_bar=True)
    print(reworded(str(diagnosis)), file=sys.stderr)
    return diagnosis


def _with_bars(model: Any, env: Any, steps: int, arguments: dict[str, Any]) -> Any:
    """A critic, once a dry run has shown that the other arguments will do."""
    brief: dict[str, Any] = {
        "n_episodes": min(arguments["n_episodes"], 1),
        "max_steps": 1,
        "progress_bar": False,
    }
    if arguments.get("importance") in names.component_names(env):  # a measure only once there is a critic
        brief["importance"] = "max_minus_min"
    with warnings.catch_warnings(action="ignore"):
        diagnose(model, env, **arguments | brief)
    print("Fitting bars to the agent", file=sys.stderr)
    deterministic = arguments.get("deterministic") is not False
    return decompose(
        model, env, steps, deterministic=deterministic, seed=arguments["seed"], progress_bar=True
    )


def _remedy(model: Any, trust: Faithfulness) -> str:
    verdicts = {*trust.verdicts.values(), trust.contrast_verdict}
    if "unfaithful" in verdicts:
        is_critic = hasattr(model, "explained_model")
        return "Fit the bars for longer, with more --critic-steps." if is_critic else "Train for longer."
    if "uncertain" in verdicts:
        return "More --episodes would tell."
    return (
        "They need more --episodes, an environment that replays from a seed, and bars that differ by action."
    )
