"""The work of ``sb3-xrl credit``."""

from __future__ import annotations

import fnmatch
import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pettingzoo

from sb3_xrl.agents.loading import load_model
from sb3_xrl.cli import environments
from sb3_xrl.cli.arguments import literal, pairs, statistics_file
from sb3_xrl.cli.output import Output
from sb3_xrl.results import Result
from sb3_xrl.shapley import ShapleyExplainer
from sb3_xrl.utils.checks import require_count


def open_env(
    cleanup: ExitStack, spec: str, env_args: tuple[str, ...], frames: bool | None
) -> tuple[Callable[[], Any], Any]:
    """A function that makes the PettingZoo environment, parallel where it can be, and a sample from it."""
    make, sample = environments.open_env(
        cleanup, environments.factory(spec, _pettingzoo_maker), env_args, frames
    )
    if not hasattr(sample, "possible_agents"):
        raise TypeError(
            f"{spec} gives a {type(sample).__name__}, not a PettingZoo environment with possible_agents."
        )
    return make, sample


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


def _pettingzoo_maker(name: str) -> Callable[..., Any]:
    if "." in name:
        module = environments.import_users(name)
        return getattr(module, "parallel_env", None) or module.env
    complaint = None
    for kind in ("parallel", "aec"):
        try:
            return functools.partial(pettingzoo.make, kind, pettingzoo.spec(kind, name))
        except pettingzoo.env_registry.exceptions.PettingZooRegistryError as error:
            complaint = complaint or error
    raise ValueError(
        f"{complaint} --env also takes a module, such as mpe2.simple_spread_v4, or module:factory."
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
    **options: Any,
) -> ShapleyExplainer:
    agents = sample.possible_agents
    chosen = list(dict.fromkeys(agent for pattern in players for agent in _matching(pattern, agents)))
    explainer = ShapleyExplainer(make, policy, players=chosen or None, **options)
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
    episodes: int,
    frames: bool,
    checkpoint: Path | None = None,
    **options: Any,
) -> list[Result]:
    """One episode's values and the global ones."""
    require_count(1, episodes=episodes)
    first, second = (checkpoint and checkpoint / f"{name}.sqlite" for name in ("episode", "global"))
    episode = explainer.explain_episode(frames=frames, progress_bar=True, checkpoint=first, **options)
    # With a checkpoint nothing is lost, and a result on disk would make the repeated command ask for --overwrite.
    if checkpoint is None:
        episode.save(output.path / "episode.npz")
    overall = explainer.explain_global(episodes, progress_bar=True, checkpoint=second, **options)
    if checkpoint is not None:
        episode.save(output.path / "episode.npz")
    overall.save(output.path / "global.npz")
    return [overall, episode]
