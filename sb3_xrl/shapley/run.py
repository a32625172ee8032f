"""One call of an ``explain`` method, from verified states to its result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata
from typing import Any, Literal

import numpy as np

from sb3_xrl.estimators import Estimate, Plan
from sb3_xrl.estimators.errors import unseen_error
from sb3_xrl.results import ShapleyValues
from sb3_xrl.rewind.record import digest
from sb3_xrl.rollouts.checkpoint import Checkpoint
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.runner import RolloutRunner
from sb3_xrl.shapley.episodes import Episode
from sb3_xrl.shapley.scheduler import Job, Scheduler
from sb3_xrl.shapley.survey import Survey
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.progress import progress

_BAR = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
_ROUNDING = 1e-6  # rewards may be float32


class Run:
    """:param settings: what the result records, and what a checkpoint must match"""

    def __init__(
        self,
        engine: RolloutEngine,
        team: Team,
        plan: Plan,
        settings: dict[str, Any],
        n_jobs: int | None,
        survey: Survey,
    ) -> None:
        self._team, self._survey = team, survey
        self.engine, self.plan, self.settings, self._n_jobs = engine, plan, settings, n_jobs
        self._components: dict[str, None] = {}
        self._methods: set[str] = set()
        self._n_rollouts, self._is_exact = 0, True

    @contextmanager
    def started(self, checkpoint: str | os.PathLike[str] | None, progress_bar: bool | None) -> Iterator[Run]:
        with ExitStack() as stack:
            stack.enter_context(self.engine.isolated())
            store = None
            if checkpoint is not None:
                identity = {"weights": self._weights(), "sb3_xrl": metadata.version("sb3_xrl")}
                store = stack.enter_context(closing(Checkpoint(checkpoint, self.settings | identity)))
            bar = stack.enter_context(progress(progress_bar, "Shapley values", 1, bar_format=_BAR))

            def advance(share: float) -> None:
                bar.update(min(share, 1 - bar.n))

            self._scheduler = Scheduler(
                RolloutRunner(self.engine, self._n_jobs, store), self.plan, advance, self.known_jump
            )
            yield self
            advance(1)

    def estimate(
        self, episodes: Sequence[Episode], seeds: Sequence[int], share: float
    ) -> list[list[Estimate]]:
        """The estimates of each episode's states.

        :param share: each episode's part of the progress bar
        """
        self._method, jobs = episodes[0].method, []
        rewards = np.concatenate([episode.rewards() for episode in episodes])
        if not rewards.any() or np.ptp(rewards, axis=1).any():  # not plainly one shared reward
            self._survey.check_sides(self.engine, self._method)
        for episode, seed in zip(episodes, seeds, strict=True):
            jobs += [
                Job(state, (seed, state.step, 1), share / len(episode.states)) for state in episode.states
            ]
            self._components |= episode.components if self._team.splits_reward else {}
        estimates = self._scheduler.estimate(jobs, tuple(self._components))
        self._methods |= {each.method for each in estimates}
        self._n_rollouts += sum(each.n_rollouts for each in estimates)
        self._is_exact &= all(each.exact for each in estimates) and all(e.is_in_sight for e in episodes)
        if self._team.is_assumed and self._scheduler.sizes[1]:  # the agents' returns differed
            self._survey.check_sides(self.engine, self._method)
            self._refuse_constant_sum()
        remaining = map(self._with_known_errors, estimates)
        return [[next(remaining) for _ in episode.states] for episode in episodes]

    def known_jump(self) -> np.ndarray:
        """The size of a rare reward that the team can earn, in each column of the estimates so far."""
        return self._survey.jump_sizes(self.engine, self._method, self.plan.budget, tuple(self._components))

    def result(
        self, scope: Literal["state", "episode", "global"], restore: str, **fields: Any
    ) -> ShapleyValues:
        tolerance, largest = self.settings["tolerance"], np.max(fields["stderr"])
        if tolerance is not None and not largest <= tolerance:
            remedy = "n_episodes" if scope == "global" else "budget"
            message = (
                f"The largest standard error is {largest:.3g}, above tolerance={tolerance}. Raise {remedy}."
            )
            warnings.warn(message, stacklevel=3)
        return ShapleyValues(
            players=self._team.players,
            scope=scope,
            n_rollouts=self._n_rollouts,
            exact=self._is_exact and scope != "global",
            method=max(self._methods),  # "regression", if any state needed it
            restore=restore,
            components=tuple(self._components),
            settings=self.settings,
            **fields,
        )

    def _with_known_errors(self, estimate: Estimate) -> Estimate:
        """A state in which no rollout earned anything takes the size of a reward from the other states."""
        if estimate.exact or estimate.values.any() or not np.isnan(estimate.stderr).all():
            return estimate
        error = unseen_error(self._scheduler.sizes[0], estimate.n_rollouts, self.plan.n_players)
        return estimate._replace(stderr=np.full_like(estimate.stderr, error))

    def _refuse_constant_sum(self) -> None:
        team, scheduler = self._team, self._scheduler
        is_zero_sum = scheduler.sizes[0] < _ROUNDING * scheduler.sizes[1]
        # In a single state, a true team too may be sure of its return, whoever ends up with it.
        is_constant_sum = (
            self.settings["scope"] != "state" and scheduler.swings[0] < _ROUNDING * scheduler.swings[1]
        )
        if is_zero_sum or (is_constant_sum and scheduler.swings[1] > _ROUNDING * scheduler.sizes[1]):
            raise ValueError(
                "The players' rewards cancel, as those of opponents do, so every value would be 0. Pick a "
                f"side, as in players=[{team.ids[team.paid[0]]!r}], or say whose reward to explain, as in "
                f"reward={team.ids[team.paid[0]]!r} (on the command line, --player or --reward)."
            )

    def _weights(self) -> str:
        models = self._team.models
        tensors = [tensor for model in models for tensor in model.policy.state_dict().values()]
        return digest([tensor.cpu().numpy() for tensor in tensors]).hex()
