"""``evaluate``: how an agent does."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Agent, default_deterministic
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import made, open_runner
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.agents.visited import VisitedStates
from sb3_xrl.outcomes.failure import Failure, FailureRules, JudgeLastStep
from sb3_xrl.outcomes.lockstep import Lockstep, NotIndependent
from sb3_xrl.outcomes.tally import Tally
from sb3_xrl.results import Outcomes
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import Progress, progress


@with_preset_components
def evaluate(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    n_episodes: int = 100,
    seed: int = 0,
    failure: Failure | None = None,
    *,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    progress_bar: bool | None = None,
) -> Outcomes:
    """Play episodes, and give each one's return, length, ending and reward by component.

    :param model: any SB3 or sb3-contrib model, or a critic made by ``decompose``
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param n_episodes: how many episodes to play
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param failure: a function of an episode's last ``Step`` that says whether it failed. By default,
        ``info["is_success"]`` decides if it is there, or else the rule of a known environment
    :param deterministic: take the likeliest actions; true unless the model is a critic that values sampled ones
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    playing = Playing.of(model, n_episodes, seed, deterministic, max_steps, progress_bar)
    return play_episodes(model, env, playing, failure)


class Playing(NamedTuple):
    """Which episodes to play, and how; see ``evaluate``."""

    n_episodes: int
    seed: int
    deterministic: bool
    max_steps: int | None
    progress_bar: bool | None

    @classmethod
    def of(
        cls,
        model: Any,
        n_episodes: int,
        seed: int,
        deterministic: bool | None,
        max_steps: int | None,
        progress_bar: bool | None,
    ) -> Playing:
        """From a user's arguments."""
        require_count(1, n_episodes=n_episodes, max_steps=1 if max_steps is None else max_steps)
        require_count(0, seed=seed)
        return cls(
            n_episodes, int(seed), default_deterministic(model, deterministic), max_steps, progress_bar
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of it."""
        return {name: value for name, value in self._asdict().items() if name != "progress_bar"}


def play_episodes(
    model: Any,
    env: Any,
    playing: Playing,
    failure: Failure | None = None,
    visited: VisitedStates | None = None,
) -> Outcomes:
    """:param visited: is shown every state"""
    with progress(
        playing.progress_bar,
        "Evaluating",
        playing.n_episodes,
        "lower n_episodes or max_steps",
        unit="episode",
    ) as bar:
        arguments = model, env, playing, failure, visited, bar
        tally = _on_copies(*arguments) or _in_place(*arguments)
    return tally.outcomes(playing.seed, deterministic=playing.deterministic, max_steps=playing.max_steps)


def _on_copies(
    model: Any, env: Any, playing: Playing, failure: Any, visited: VisitedStates | None, bar: Progress
) -> Tally | None:
    """Several times as fast; None where it would not give the episodes that one environment does."""
    agent, copies, (n_episodes, seed, deterministic, max_steps, _) = Agent(model), None, playing
    # In a chaotic system, the rounding of a continuous action in a batch would give another episode.
    if n_episodes > 1 and agent.acts_alike_in_a_batch(deterministic):
        with suppress(ValueError):  # it cannot be copied; or it does not fit, which is then said below
            copies = ModelCopies(model, env, deterministic=deterministic)
    if copies is None:
        return None
    copies.actor.agent.row_by_row = True
    venv = vectorized(copies.env)
    tally = Tally(venv, copies.critic, FailureRules.of(failure, venv), n_episodes)
    with copies.isolated(), suppress(NotIndependent):
        Lockstep(copies, tally, seed, max_steps, bar, visited).play(n_episodes)
        return tally
    bar.reset()
    if visited is not None:
        visited.clear()
    return None


def _in_place(
    model: Any, env: Any, playing: Playing, failure: Any, visited: VisitedStates | None, bar: Progress
) -> Tally:
    n_episodes, seed, deterministic, max_steps, _ = playing
    with open_runner(model, made(env)) as runner:
        rules = FailureRules.of(failure, runner.venv)
        tally = Tally(runner.venv, critic_in(model), rules, n_episodes)
        runner.rewind(lambda each: JudgeLastStep(each, rules))
        runner.finds_stuck = False  # that takes memory for each step
        for episodes in runner.rounds(n_episodes):
            for steps, infos in runner.play(episodes, seed, deterministic, max_steps, bar=bar):
                tally.add_steps(steps, infos)
                if visited is not None:
                    visited.add_steps(steps)
    return tally
