"""The work of ``sb3-xrl credit``."""

from __future__ import annotations

import fnmatch
import functools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pettingzoo

from sb3_xrl.agents.loading import load_model
from sb3_xrl.cli import environments
from sb3_xrl.cli.arguments import assignments, literal, pairs, refuse, statistics_file
from sb3_xrl.cli.output import Output
from sb3_xrl.presets import preset_for
from sb3_xrl.report import write_video
from sb3_xrl.results import Result
from sb3_xrl.rewind.objectives import WEIGHTS_ATTRIBUTE
from sb3_xrl.rewind.tuple_agents import as_team
from sb3_xrl.shapley import ShapleyExplainer
from sb3_xrl.utils.checks import number_within, require_count

_PURPOSES = {
    "episode": "credit along one episode",
    "global": "credit overall",
    "moments": "the moments with the most at stake",
}


def open_env(
    cleanup: ExitStack,
    spec: str,
    env_args: tuple[str, ...],
    frames: bool | None,
    weights: Sequence[str] = (),
    aec: bool = False,
    hidden_rng: bool = True,
) -> tuple[Callable[[], Any], Any]:
    """A function that makes the team's environment, parallel where it can be, and a sample from it."""
    plain = environments.factory(spec, functools.partial(_team_maker, aec=aec))
    make, sample = environments.open_env(cleanup, plain, env_args, frames)
    if not hasattr(sample := as_team(sample), "possible_agents"):
        raise TypeError(
            f"{spec} gives a {type(sample).__name__}, not a PettingZoo environment with possible_agents."
        )
    if aec and not isinstance(sample, pettingzoo.AECEnv):
        raise ValueError(f"--aec would have no effect: {spec} has no AEC form. Leave it out.")
    if frames is False and preset_for(sample).observes_its_picture:
        make, sample = environments.open_env(cleanup, plain, env_args, None)
    attributes: dict[str, Any] = {} if hidden_rng else {"reseed": None}
    if weights:
        if not hasattr(sample.unwrapped, "reward_space"):
            raise ValueError(
                f"--weight would have no effect: {spec} has no reward_space, so no vector reward."
            )
        named = assignments(weights, "--weight").items()
        attributes[WEIGHTS_ATTRIBUTE] = {name: number_within("--weight", w, -math.inf) for name, w in named}
    return functools.partial(_with_attributes, make, attributes) if attributes else make, sample


def _with_attributes(make: Callable[[], Any], attributes: dict[str, Any]) -> Any:
    vars((env := make()).unwrapped).update(attributes)
    return env


def has_video(sample: Any, frames: bool | None) -> bool:
    """Whether to keep frames: by default, if the environment can draw one."""
    if frames is not None:
        return frames
    try:
        sample.reset(seed=0)
        if getattr(sample.unwrapped, "render_mode", None) == "rgb_array" and sample.render() is not None:
            return True
        cause = 'it draws nothing, or was not made with render_mode="rgb_array"'
    except Exception as error:
        cause = f"drawing failed with {error!r}"
    warnings.warn(f"The report will have no video of the environment: {cause}.", stacklevel=1)
    return False


def _team_maker(name: str, aec: bool) -> Callable[..., Any]:
    if "." in name:
        module = environments.import_users(name)
        return (None if aec else getattr(module, "parallel_env", None)) or module.env
    complaint = None
    for kind in ("aec",) if aec else ("parallel", "aec"):
        try:
            return functools.partial(pettingzoo.make, kind, pettingzoo.spec(kind, name))
        except pettingzoo.env_registry.exceptions.PettingZooRegistryError as error:
            complaint = complaint or error
    with suppress(ValueError):
        return environments.gym_maker(name)
    raise ValueError(
        f"{complaint} --env also takes a Gymnasium id, a module such as mpe2.simple_spread_v4, module:id or "
        "module:factory."
    )


def load_policies(
    agents: Sequence[Any], policies: Sequence[str], statistics: Sequence[str], stacks: Sequence[str]
) -> Any:
    """One model for all agents, or a dict of them by agent, each with its preprocessing."""
    if not policies:
        raise ValueError("Name a saved model for all agents, or AGENT=FILE for each.")
    paths = _by_pattern(policies, "With several policies, each")
    files, depths = _by_pattern(statistics, "--vecnormalize"), _by_pattern(stacks, "--frame-stack")
    if not files.keys() | depths.keys() <= paths.keys():
        form = (
            "no AGENT=" if None in paths else f"AGENT=..., where AGENT is one of {', '.join(map(str, paths))}"
        )
        raise ValueError(f"With these policies, --vecnormalize and --frame-stack take {form}.")
    models = {
        pattern: load_model(
            path,
            vecnormalize=statistics_file(files.get(pattern)),
            frame_stack=literal(depths[pattern]) if pattern in depths else None,
        )
        for pattern, path in paths.items()
    }
    if None in models:
        return models[None]
    patterns = {agent: pattern for pattern in paths for agent in _matching(pattern, agents)}
    for pattern in paths.keys() - patterns.values():
        raise ValueError(
            f"{pattern}={paths[pattern]} would have no effect: a later policy takes its agents. Put it last."
        )
    return {agent: models[pattern] for agent, pattern in patterns.items()}


def _by_pattern(items: Sequence[str], option: str) -> dict[Any, str]:
    """AGENT=VALUE items as a dict; one plain value is under None."""
    is_plain = len(items) == 1 and ("=" not in items[0] or Path(items[0]).exists())
    return {None: items[0]} if is_plain else pairs(items, option)


def open_team(
    cleanup: ExitStack,
    make: Callable[[], Any],
    sample: Any,
    policy: Any,
    players: Sequence[str],
    groups: Sequence[str],
    **options: Any,
) -> ShapleyExplainer:
    agents = sample.possible_agents
    chosen: dict[Any, Any] = {agent: agent for pattern in players for agent in _matching(pattern, agents)}
    for name, patterns in pairs(groups, "--group").items():
        chosen[name] = list(dict.fromkeys(a for each in patterns.split(",") for a in _matching(each, agents)))
    explainer = ShapleyExplainer(
        make, policy, players=(chosen if groups else list(chosen)) or None, **options
    )
    environments.closed_by(cleanup, explainer.env)
    return explainer


def _matching(pattern: str, agents: Sequence[Any]) -> list[Any]:
    if found := [
        agent for agent in agents if pattern == str(agent) or fnmatch.fnmatchcase(str(agent), pattern)
    ]:
        return found
    raise ValueError(f"No agent matches {pattern!r}. The agents are {', '.join(map(str, agents))}.")


def explain_team(
    explainer: ShapleyExplainer,
    output: Output,
    episodes: int | None,
    frames: bool,
    checkpoint: Path | None = None,
    *,
    along: dict[str, Any] | None = None,
    overall: dict[str, Any] | None = None,
    moments: dict[str, Any] | None = None,
    step_budget: int | None = None,
    **shared: Any,
) -> list[Result]:
    """The global values, one episode's and, if it has arguments, the summary. The dicts hold each call's own."""
    along = along or {"stride": "auto"}
    if along.get("stride") == "auto":
        along = along | {"step_budget": step_budget}
    calls: dict[str, Callable[..., Any]] = {
        "episode": functools.partial(explainer.explain_episode, frames=frames, **along),
        "global": functools.partial(
            explainer.explain_global, episodes, step_budget=step_budget, **overall or {}
        ),
    }
    if moments:
        calls["moments"] = functools.partial(
            explainer.summarize, frames=frames, step_budget=step_budget, **moments
        )
    results = {}
    for number, (name, call) in enumerate(calls.items(), start=1):
        print(f"{number} of {len(calls)}: {_PURPOSES[name]}", file=sys.stderr)
        results[name] = call(
            progress_bar=True, checkpoint=checkpoint and checkpoint / f"{name}.sqlite", **shared
        )
        # With a checkpoint nothing is lost, and a result on disk would make the repeated command ask for --overwrite.
        if checkpoint is None:
            results[name].save(output.path / f"{name}.npz")
    for name, result in results.items() if checkpoint else ():
        result.save(output.path / f"{name}.npz")
    if moments and frames and results["moments"].clips:
        write_video(results["moments"], output.path / "moments.mp4")
    return [results.pop("global"), *results.values()]


def checked_counts(k: int, hold: int | None, **counts: int | None) -> dict[str, Any] | None:
    """Refuse bad numbers before any work, though their call comes last; the summary's arguments, if there is one."""
    require_count(0, k=k)
    require_count(1, **{name: each for name, each in {"hold": hold, **counts}.items() if each is not None})
    if not k:
        refuse("--k 0 leaves out the summary.", hold=hold)
    return {"k": k, "hold": hold} if k else None
