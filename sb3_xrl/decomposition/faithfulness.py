"""Check a model's bars against the returns that really follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_xrl.agents.arena import Arena, Steps, in_batches, open_arena, require_count
from sb3_xrl.decomposition import calibration
from sb3_xrl.decomposition.rddqn import RDDQN
from sb3_xrl.results import Faithfulness
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import read_components

LEAST_EPISODES = 5


class UncheckableError(ValueError):
    """The episodes hold no returns to check the bars against."""


def check_decomposition(
    model: RDDQN,
    env: gym.Env | VecEnv,
    n_episodes: int = 50,
    *,
    seed: int = 0,
    tolerance: float = 0.1,
    max_steps: int | None = None,
    progress_bar: bool = False,
) -> Faithfulness:
    """Run the agent, and compare each head's prediction with the discounted return of its component.

    :param model: an ``RDDQN``, or a critic made by ``decompose``
    :param env: an environment with the model's reward components, plain or vectorised
    :param n_episodes: how many episodes to run; at least 5
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param tolerance: the systematic error allowed, as a share of the size of the component's returns
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error
    :param progress_bar: show progress
    """
    if not isinstance(model, RDDQN):
        raise TypeError(
            f"A {type(model).__name__} has no bars to check. Pass an RDDQN, or the critic from decompose(model, env)."
        )
    require_count(LEAST_EPISODES, n_episodes=n_episodes)
    require_count(0, seed=seed)
    require_count(1, max_steps=1 if max_steps is None else max_steps)
    episodes = _Episodes(model)
    with open_arena(model, env) as arena:
        names.same_components(arena.venv, model.components)
        weights = names.objective_weights(arena.venv)
        if weights and model.objective_weights and weights != model.objective_weights:
            raise ValueError(
                f"The model was trained with the weights {model.objective_weights}, but the environment's are "
                f"{weights}. Pass the same weights."
            )
        with tqdm(
            total=n_episodes, desc="Checking the bars", unit="episode", disable=not progress_bar
        ) as bar:
            for steps in in_batches(episodes.play(arena, n_episodes, seed, max_steps)):
                episodes.predict(steps)
                bar.update(int(steps.done.sum()))
    predicted, realised, episode, tail_weight = episodes.pairs()
    if not np.isfinite(predicted).all():
        raise ValueError("The model's values are not finite: it diverged, or the observations hold NaN.")
    if tail_weight > 0.99:
        raise UncheckableError(
            f"With gamma={model.gamma}, almost all of each return lies beyond the time limit, so there is nothing "
            "to check the bars against. Use longer episodes or a smaller gamma."
        )
    return Faithfulness(
        components=model.components,
        predicted=predicted,
        realised=realised,
        episode=episode,
        tail_weight=tail_weight,
        **calibration.compare(predicted, realised, episode, tail_weight, tolerance),
        settings={
            "n_episodes": n_episodes,
            "seed": seed,
            "gamma": model.gamma,
            "tolerance": tolerance,
            "max_steps": max_steps,
            "deterministic": episodes.deterministic,
        },
    )


class _Episodes:
    """Each episode's rewards and predictions, and the model's estimate of what a time limit cut off."""

    def __init__(self, model: RDDQN) -> None:
        self._model = model
        self.deterministic: bool = getattr(model, "deterministic", True)
        self._rewards: dict[int, list[Any]] = defaultdict(list)
        self._predicted: dict[int, list[np.ndarray]] = defaultdict(list)
        self._tails: dict[int, np.ndarray] = {}

    def play(self, arena: Arena, n_episodes: int, seed: int, max_steps: int | None) -> Iterator[Steps]:
        for episodes in arena.rounds(n_episodes):
            for steps, infos in arena.play(episodes, seed, self.deterministic, max_steps):
                for episode, reward, info in zip(
                    steps.episode.tolist(), steps.reward.tolist(), infos, strict=True
                ):
                    self._rewards[episode].append(read_components(info, self._model.components, reward))
                yield steps

    def predict(self, steps: Steps) -> None:
        values = self._model.component_values(steps.observation, steps.memory)
        taken = values[np.arange(len(values)), steps.action]
        for episode in np.unique(steps.episode).tolist():
            self._predicted[episode].append(taken[steps.episode == episode])
        for row in np.flatnonzero(steps.done & ~steps.terminated):
            self._tails[steps.episode[row]] = taken[row]

    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Predictions, returns and episode numbers of the states to judge, and the mean weight of the tails."""
        gamma = self._model.gamma
        # A cut episode's last prediction stands for all that follows, so its last step is not judged.
        lengths = {e: len(rewards) - (e in self._tails) for e, rewards in self._rewards.items()}
        # The time limit is where the longest episodes are cut. Earlier cuts count only through their weights.
        limit = max(lengths.values())
        if limit == 0:
            raise UncheckableError(
                "Episodes are cut after one step, so no return can be measured. Use longer ones."
            )
        has_limit = any(lengths[episode] >= limit - 1 for episode in self._tails)
        most = calibration.usable_steps(limit, gamma) if has_limit else None
        columns = []
        for episode, length in sorted(lengths.items()):
            tail = self._tails.get(episode, np.zeros(len(self._model.components)))
            rewards = np.array(self._rewards[episode], dtype=float)[:length]
            weights = gamma ** (length - np.arange(length)) * (episode in self._tails)
            predicted = np.concatenate(self._predicted[episode])[:length]
            realised = calibration.discounted_returns(rewards, tail, gamma)
            columns.append([c[:most] for c in (predicted, realised, np.full(length, episode), weights)])
        predicted, realised, numbers, weights = (np.concatenate(c) for c in zip(*columns, strict=True))
        return predicted.astype(float), realised, numbers, float(weights.mean())
