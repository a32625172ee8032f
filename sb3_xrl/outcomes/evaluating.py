"""``evaluate``: how an agent does."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.agent import Agent, default_deterministic
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import made, open_runner
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.agents.visited import VisitedStates
from sb3_xrl.outcomes.failure import Failure, FailureRules, JudgeLastStep
from sb3_xrl.outcomes.lockstep import Lockstep, NotIndependent, Steer, luck_of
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
    *,
    visited: VisitedStates | None = None,
    steer: Steer | None = None,
    to_the_bit: bool = True,
) -> Outcomes:
    """
    :param visited: is shown every state
    :param steer: changes the agent's actions
    :param to_the_bit: whether the episodes must be those that one environment gives. In a chaotic system, the
        rounding of a continuous action in a batch gives others
    """
    may_batch = not to_the_bit or Agent(model).acts_alike_in_a_batch(playing.deterministic)
    shorten = "lower n_episodes or max_steps"
    with progress(playing.progress_bar, "Evaluating", playing.n_episodes, shorten, unit="episode") as bar:
        job = _Job(model, env, playing, failure, visited, steer, bar)
        tally = (may_batch and playing.n_episodes > 1 and job.on_copies(to_the_bit)) or job.in_place()
    return tally.outcomes(playing.seed, deterministic=playing.deterministic, max_steps=playing.max_steps)


class _Job(NamedTuple):
    model: Any
    env: Any
    playing: Playing
    failure: Failure | None
    visited: VisitedStates | None
    steer: Steer | None
    bar: Progress

    def on_copies(self, to_the_bit: bool) -> Tally | None:
        """Several times as fast; None where more than its seed decides an episode."""
        n_episodes, seed, deterministic, max_steps, _ = self.playing
        try:
            copies = ModelCopies(self.model, self.env, deterministic=deterministic)
        except ValueError:  # it cannot be copied; or it does not fit, which is then said in place
            return None
        agent, venv = copies.actor.agent, vectorized(copies.env)
        agent.row_by_row = to_the_bit
        tally = Tally(venv, agent, copies.critic, FailureRules.of(self.failure, venv), n_episodes)
        with copies.isolated(), suppress(NotIndependent):
            Lockstep(copies, tally, seed, max_steps, self.bar, self.visited, self.steer).play(n_episodes)
            return tally
        self.bar.reset()
        if self.visited is not None:
            self.visited.clear()
        return None

    def in_place(self) -> Tally:
        n_episodes, seed, deterministic, max_steps, _ = self.playing

        def steer(episodes: range, step: int, actions: np.ndarray, available: np.ndarray | None) -> None:
            if self.steer is not None:
                luck = luck_of(seed, episodes.start + np.arange(len(actions)), step)
                actions[:] = self.steer(actions, available if runner.agent.uses_masks else None, luck)

        with open_runner(self.model, made(self.env)) as runner:
            rules = FailureRules.of(self.failure, runner.venv)
            tally = Tally(runner.venv, runner.agent, critic_in(self.model), rules, n_episodes)
            runner.rewind(lambda each: JudgeLastStep(each, rules))
            runner.finds_stuck = False  # that takes memory for each step
            for episodes in runner.rounds(n_episodes):
                for steps, infos in runner.play(
                    episodes, seed, deterministic, max_steps, steer=steer, bar=self.bar
                ):
                    tally.add_steps(steps, infos)
                    if self.visited is not None:
                        self.visited.add_steps(steps)
        return tally
