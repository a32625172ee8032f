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
from sb3_xrl.agents.loading import load_model
from sb3_xrl.agents.preset_components import preset_components, with_preset_components
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.cli import environments, zoo
from sb3_xrl.cli.arguments import EnvOptions, refuse, statistics_file
from sb3_xrl.cli.output import Output
from sb3_xrl.decomposition import RDDQN, check_decomposition, decompose
from sb3_xrl.decomposition.faithfulness import LEAST_EPISODES, UncheckableError
from sb3_xrl.highlights import summarize
from sb3_xrl.highlights.importance import Scorer
from sb3_xrl.highlights.summarizing import dry_run
from sb3_xrl.report import write_clips
from sb3_xrl.results import Faithfulness, Result
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE, PLAIN_REWARD

_CRITIC_STEPS = 50_000


def open_agent(
    cleanup: ExitStack,
    path: Path,
    options: EnvOptions,
    statistics: str | None,
    frame_stack: int | None,
    frames: bool | None,
) -> tuple[Any, VecEnv]:
    """The model, and the environment as it was trained on."""
    settings = zoo.settings_folder(path)
    if settings is not None:
        if statistics or frame_stack:
            raise ValueError(
                "An RL Zoo run brings its own statistics and frame stack: leave out those options."
            )
        env = zoo.make_env(cleanup, settings, options, frames)
        file = zoo.model_file(path, settings) if path.is_dir() else path
        return _load(file, options, vecnormalize=unwrap_vec_normalize(env) or False), env
    if path.is_dir():
        raise ValueError(
            f"{path} is not an RL Zoo run: it holds no <env>/config.yml. Name the run's folder or a zip."
        )
    model = _load(path, options, vecnormalize=statistics_file(statistics), frame_stack=frame_stack)
    return model, vectorized(environments.make_env(cleanup, options, frames, model))


def _load(path: Path, options: EnvOptions, **preprocessing: Any) -> Any:
    model = load_model(path, **preprocessing)
    if options.action_name and isinstance(model, RDDQN):  # which would use the names of its training
        model.policy.action_names = options.action_name
    return model


def steps_for_critic(model: Any, env: VecEnv, options: EnvOptions, steps: int | None) -> int:
    """How long to fit bars to the model. By default, only ``Discrete`` actions and a reward in parts get any."""
    if critic_in(model) is not None:
        refuse("this model has bars of its own.", critic_steps=steps)
        if options.weight and getattr(model, "objective_weights", None) not in (
            None,
            names.objective_weights(env),
        ):
            raise ValueError(
                f"The bars were learned with the weights {model.objective_weights}. Leave out --weight."
            )
        return 0
    has_parts = env.has_attr(NAMES_ATTRIBUTE) or preset_components(env)
    usual = _CRITIC_STEPS if has_parts and isinstance(model.action_space, spaces.Discrete) else 0
    return usual if steps is None else steps


def checked_importance(model: Any, importance: str) -> str:
    """Under max_minus_min, ``summarize`` ranks the states of an agent without action values in another way."""
    if importance == "max_minus_min" and not isinstance(model.action_space, spaces.Discrete):
        measure = Scorer(Agent(model), critic_in(model), importance).measure
        if not measure.startswith("the best"):
            refuse(f"this agent has no action values, so its measure is {measure}.", importance=importance)
    return importance


@with_preset_components
def explain_agent(
    model: Any,
    env: Any,
    output: Output,
    critic_steps: int,
    arguments: dict[str, Any],
    shared: dict[str, Any],
    remedy: str | None = None,
) -> list[Result]:
    """Summarise the model, with checked bars where it can have them. Each result is saved as soon as it is made.

    :param arguments: for ``summarize``
    :param shared: for ``summarize`` and ``check_decomposition``
    :param remedy: for bars that are not shown to be right, in a command that lacks explain's options
    """
    has_components = True
    if critic_in(model) is not None:
        has_components = env.has_attr(NAMES_ATTRIBUTE) or model.components == (PLAIN_REWARD,)
        if has_components:
            names.same_components(env, model.components)
        else:
            warnings.warn(
                "The bars are unchecked, as the environment reports no components. Give the --component and "
                f"--remainder options of training, which name {', '.join(model.components)}.",
                stacklevel=1,
            )
    elif critic_steps:
        # A component can be the measure only once there is a critic.
        is_component = arguments.get("importance") in names.component_names(env)
        dry_run(model, env, **arguments | shared | ({"importance": "max_minus_min"} if is_component else {}))
        print("Fitting bars to the agent", file=sys.stderr)
        model = decompose(model, env, critic_steps, seed=shared["seed"], progress_bar=True)
        model.save(output.path / "critic.zip")
    summary = summarize(model, env, progress_bar=True, **arguments, **shared)
    summary.save(output.path / "summary.npz")
    results: list[Result] = [summary]
    if critic_in(model) is not None and has_components:
        results += _check(
            model, env, output, shared | {"n_episodes": max(shared["n_episodes"], LEAST_EPISODES)}, remedy
        )
    if arguments["frames"] is not False and summary.clips:
        write_clips(summary, output.path, progress_bar=True)
    return results


def _check(
    model: Any, env: Any, output: Output, arguments: dict[str, Any], remedy: str | None
) -> list[Result]:
    try:
        trust = check_decomposition(model, env, progress_bar=True, **arguments)
    except UncheckableError as error:
        warnings.warn(f"The bars are unchecked. {error}", stacklevel=1)
        return []
    trust.save(output.path / "faithfulness.npz")
    if not trust.faithful:
        warnings.warn(f"{trust.verdict} {remedy or _remedy(model, trust)}", stacklevel=1)
    return [trust]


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
