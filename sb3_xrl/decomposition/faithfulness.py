"""Check a model's bars against the returns that really follow."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.critics import critic_in, settings_of
from sb3_xrl.agents.episodes import open_runner
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.decomposition import calibration
from sb3_xrl.decomposition.trials import Trial, Trials
from sb3_xrl.results import Faithfulness
from sb3_xrl.rewards import names
from sb3_xrl.utils.checks import require_count

LEAST_EPISODES = 5


class UncheckableError(ValueError):
    """The episodes hold no returns to check the bars against."""


@with_preset_components
def check_decomposition(
    model: Any,
    env: gym.Env | VecEnv,
    n_episodes: int = 50,
    *,
    seed: int = 0,
    tolerance: float = 0.1,
    max_steps: int | None = None,
    progress_bar: bool | None = None,
) -> Faithfulness:
    """Run the agent, and compare each head's prediction with the discounted return of its component.

    Then replay the episodes with one action changed in each, to check the differences between actions.

    :param model: an ``RDDQN``, or a critic made by ``decompose``
    :param env: an environment with the model's reward components, plain or vectorised
    :param n_episodes: how many episodes to run; at least 5
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param tolerance: the systematic error allowed, as a share of the size of the component's expected returns
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    if critic_in(model) is None:
        raise TypeError(
            f"A {type(model).__name__} has no bars to check. Pass an RDDQN, or the critic from decompose(model, env)."
        )
    require_count(LEAST_EPISODES, n_episodes=n_episodes)
    require_count(0, seed=seed)
    require_count(1, max_steps=1 if max_steps is None else max_steps)
    deterministic = getattr(model, "deterministic", True)
    with open_runner(model, env) as runner:
        names.same_components(runner.venv, model.components)
        weights = names.objective_weights(runner.venv)
        if weights and (getattr(model, "objective_weights", None) or weights) != weights:
            raise ValueError(
                f"The model was trained with the weights {model.objective_weights}, but the environment's are "
                f"{weights}. Pass the same weights."
            )
        trials = Trials(model, runner, n_episodes, seed, deterministic, max_steps, progress_bar)
        plain = trials.run("Checking the bars")
        for note in runner.stuck.notes(n_episodes):
            warnings.warn(note, stacklevel=2)
        predicted, realised, episode, step, tail_weight = _judged_states(plain, model.gamma)
        contrasts = _check_differences(trials, plain, step)
    peaks = np.array(
        [np.abs(trial.rewards[: len(trial)]).max(axis=0) for trial in plain.values() if len(trial)]
    )
    return Faithfulness(
        components=model.components,
        predicted=predicted,
        realised=realised,
        episode=episode,
        tail_weight=tail_weight,
        **calibration.compare(predicted, realised, episode, tail_weight, tolerance, peaks),
        **contrasts,
        settings={
            "n_episodes": n_episodes,
            "seed": seed,
            **settings_of(model),
            "tolerance": tolerance,
            "max_steps": max_steps,
            "deterministic": deterministic,
        },
    )


def _check_differences(trials: Trials, plain: dict[int, Trial], judged_steps: np.ndarray) -> dict[str, Any]:
    gamma = trials.model.gamma
    # A step drawn from an episode's own would depend on how it ends, and favour the states before a crash.
    drawn = np.random.default_rng([trials.seed, 4]).choice(judged_steps, trials.n_episodes).tolist()
    detours = {number: at for number, at in enumerate(drawn) if at < len(plain[number])}
    if trials.max_steps is None:
        # Another action may lead the agent into a loop. By this step, what follows weighs under 1%.
        longest = max(map(len, plain.values()))
        trials = dataclasses.replace(trials, max_steps=longest + math.ceil(5 / max(1 - gamma, 1e-3)))
    changed = trials.run("Checking other actions", detours)
    differences = [
        plain[number].at(step, gamma) - changed[number].at(step, gamma)
        for number, step in detours.items()
        if changed[number].parts_from(plain[number], step)
    ]
    columns = np.reshape(differences, (-1, 3, len(trials.model.components))).swapaxes(0, 1)
    return calibration.compare_differences(*columns)


def _judged_states(
    trials: dict[int, Trial], gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Each state's prediction, return, episode and step, and the mean weight of the model's own tails."""
    # The time limit is where the longest episodes are cut. Earlier cuts count only through their weights.
    limit = max(map(len, trials.values()))
    if limit == 0:
        raise UncheckableError(
            "Episodes are cut after one step, so no return can be measured. Use longer ones."
        )
    has_limit = any(trial.is_cut and len(trial) == limit for trial in trials.values())
    most = calibration.usable_steps(limit, gamma) if has_limit else None
    rows = []
    for number, trial in sorted(trials.items()):
        steps = np.arange(len(trial))
        weights = trial.tail_weights(gamma)
        columns = (
            np.array(trial.predicted)[steps],
            trial.returns(gamma),
            np.full_like(steps, number),
            steps,
            weights,
        )
        rows.append([column[:most] for column in columns])
    predicted, realised, episode, step, weight = map(np.concatenate, zip(*rows, strict=True))
    if episode[0] == episode[-1]:
        raise UncheckableError("Only one episode lasts beyond its first step. Use more or longer ones.")
    if weight.mean() > 0.99:
        raise UncheckableError(
            f"With gamma={gamma}, almost all of each return lies beyond the time limit, so there is nothing "
            "to check the bars against. Use longer episodes or a smaller gamma."
        )
    return predicted, realised, episode, step, float(weight.mean())
