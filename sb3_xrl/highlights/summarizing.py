"""``summarize``: clips of an agent's most important states."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import default_deterministic
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.highlights.clips import Method, Settings
from sb3_xrl.highlights.importance import MEASURED, Importance, find_critic
from sb3_xrl.highlights.watching import watch
from sb3_xrl.outcomes.failure import Failure
from sb3_xrl.results import Summary
from sb3_xrl.utils.checks import require_count


@with_preset_components
def summarize(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    n_episodes: int = 100,
    k: int = 8,
    before: int = 5,
    after: int = 5,
    gap: int = 5,
    seed: int = 0,
    *,
    method: Method = "highlights",
    importance: Importance | None = None,
    failure: Failure | None = None,
    critic: BaseAlgorithm | None = None,
    deterministic: bool | None = None,
    frames: bool | None = None,
    steps_per_second: float | None = None,
    max_steps: int | None = None,
    budget: int | None = None,
    hold: int | None = None,
    n_jobs: int | None = None,
    progress_bar: bool | None = None,
) -> Summary:
    """Watch an agent, keep clips of its most important states, and measure what other actions would do there.

    :param model: any SB3 or sb3-contrib model, or a critic made by ``decompose``
    :param env: plain, vectorised or a function that makes one; made with ``render_mode="rgb_array"`` for real frames
    :param n_episodes: how many episodes to watch
    :param k: how many clips to keep at most
    :param before: the steps shown before a key state
    :param after: the steps shown after it
    :param gap: the fewest steps between two clips of one episode
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param method: "highlights"; "div", which also skips states like those already shown; or "frequency",
        which draws states at random; or "failures", which shows where bad episodes could last have been saved
    :param importance: "measured", which ranks by what the simulator shows to be at stake; or by the agent's own
        values "max_minus_min", "best_minus_second", a component's name, or a function of a ``State``. By default
        "max_minus_min" for an agent that has action values of its own and no ``critic``, else "measured"
    :param failure: says of an episode's last step whether it failed, as in ``evaluate``
    :param critic: the model's critic from ``decompose``, which gives action values and bars
    :param deterministic: take the likeliest actions; true unless the critic values sampled ones
    :param frames: by default the environment's frames, or its observations if it cannot draw; true to insist on
        frames; false for a summary without video, which needs no rendering
    :param steps_per_second: the video's speed, if not the environment's own
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error, and a stuck
        Atari game is cut after a minute
    :param budget: about the most simulator steps for ranking and measuring states; by default 3 for each step that
        was watched, and at least 1,000, and for failures no limit. With 0, nothing is measured
    :param hold: for how many steps other actions are kept up; by default 1, and longer too where 1 tells little
    :param n_jobs: worker processes for measuring, as in joblib
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    playing = (
        default_deterministic(find_critic(model, critic), deterministic),
        max_steps,
        n_jobs,
        progress_bar,
    )
    settings = Settings(k, before, after, gap, method, frames, steps_per_second, seed, budget, hold, *playing)
    return watch(model, env, n_episodes, settings, importance, failure, critic).summary


def dry_run(model: BaseAlgorithm, env: gym.Env | VecEnv, **arguments: Any) -> None:
    """Summarise one step, to raise now what would otherwise be raised after long work."""
    require_count(1, n_episodes=arguments.get("n_episodes", 1))
    arguments.update(n_episodes=1, max_steps=1, progress_bar=False)
    require_count(0, budget=arguments.get("budget") or 0)
    if arguments.get("importance") != MEASURED:
        arguments["budget"] = 0
    with warnings.catch_warnings(action="ignore"):
        summarize(model, env, **arguments)
