"""``what_if``: measure other actions in one state."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import default_deterministic
from sb3_xrl.agents.alternatives import alternatives_in
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.counterfactuals.branching import Brancher, OutOfBudget
from sb3_xrl.counterfactuals.drawing import draw_counterfactual
from sb3_xrl.counterfactuals.episodes import Episode
from sb3_xrl.counterfactuals.futures import Futures
from sb3_xrl.presets import preset_for
from sb3_xrl.rendering.recorders import why_no_frames
from sb3_xrl.results import WhatIf
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import progress

# Without a budget: about this many steps, but never fewer or more futures than these.
_USUAL_STEPS, _LEAST_FUTURES, _MOST_FUTURES = 100_000, 8, 128


@with_preset_components
def what_if(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    seed: int = 0,
    step: int = 0,
    actions: Sequence[Any] | Mapping[str, Any] | None = None,
    hold: int = 1,
    *,
    budget: int | None = None,
    gamma: float | None = None,
    deterministic: bool | None = None,
    frames: bool = False,
    n_jobs: int | None = None,
    progress_bar: bool | None = None,
) -> WhatIf:
    """Return to a state, take other actions there, let the agent go on, and measure what that changes.

    It runs on copies: your environment and its episode are not touched.

    :param model: any SB3 or sb3-contrib model, or a critic made by ``decompose``
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param seed: the state is in the episode that the agent plays from ``reset(seed=seed)``
    :param step: and comes after this many of its steps
    :param actions: the alternatives: a list of actions or of their names, or a dict of them by name. By default
        every action of a ``Discrete`` space; in any other, all zeros and each dimension moved both ways
    :param hold: for how many steps each alternative is kept up
    :param budget: the most simulator steps; by default about 100,000, for 8 to 128 futures of each alternative
    :param gamma: the discount; the model's by default
    :param deterministic: take the likeliest actions; true unless the model is a critic that values sampled ones
    :param frames: also draw the most telling alternative beside the real future, as ``counterfactual``
    :param n_jobs: worker processes, as in joblib. The result does not depend on them
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    require_count(0, seed=seed, step=step)
    require_count(1, hold=hold, budget=1 if budget is None else budget)
    copies = ModelCopies(model, env, deterministic=default_deterministic(model, deterministic))
    failure = preset_for(copies.env).failure(copies.env)
    brancher = Brancher(copies, gamma=gamma, failure=failure, n_jobs=n_jobs, limit=budget or math.inf)
    alternatives = [each.held(hold) for each in alternatives_in(brancher.space, actions)]
    with (
        brancher.opened(),
        progress(
            progress_bar, "Playing futures", budget or _USUAL_STEPS, "pass a lower budget", unit="step"
        ) as bar,
    ):
        brancher.advance = bar.update
        (fork,) = brancher.forks(Episode(int(seed)), [int(step)])
        futures = Futures(brancher, fork)
        try:
            futures.probe(alternatives)
        except OutOfBudget:
            raise ValueError(
                f"budget={budget:,} steps do not pay for reaching this state and playing even one future of each "
                f"of {len(alternatives)} actions. Raise it, leave it out, or pass fewer actions."
            ) from None
        if budget is None:
            per_future = brancher.n_steps - futures.first_step
            bar.total = min(max(_USUAL_STEPS, _LEAST_FUTURES * per_future), _MOST_FUTURES * per_future)
            futures.sample(alternatives, _USUAL_STEPS - brancher.n_steps, _MOST_FUTURES)
            futures.sample(alternatives, math.inf, _LEAST_FUTURES)
        else:
            futures.sample(alternatives, budget - brancher.n_steps)
        found = futures.result(alternatives)
        found = dataclasses.replace(
            found, n_steps=brancher.n_steps, settings={**found.settings, "budget": budget}
        )
        if not frames:
            return found
        row, observing = found.most_telling, why_no_frames(copies.env, None, copies.draw_once) is not None
        clip = draw_counterfactual(brancher, fork, alternatives[row], found.why_not(row), observing)
    return dataclasses.replace(found, counterfactual=clip)
