"""One call of an ``explain`` method, from real episodes to its result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal

import numpy as np

from sb3_xrl.estimators import DEFAULT_BUDGET, Estimate, Plan
from sb3_xrl.estimators.errors import unseen_error
from sb3_xrl.presets import preset_for
from sb3_xrl.results import ShapleyValues
from sb3_xrl.rewind.hidden_rng_check import refuse_hidden_generators
from sb3_xrl.rewind.pool import State
from sb3_xrl.rewind.record import digest
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.snapshots import RestoreFallback, RestoreMethod
from sb3_xrl.rollouts.checkpoint import Checkpoint
from sb3_xrl.rollouts.engine import Returns, RolloutEngine, Unit
from sb3_xrl.rollouts.runner import RolloutRunner
from sb3_xrl.shapley.costs import AGENT_STEPS, SURVEY_SHARE, Costs
from sb3_xrl.shapley.episodes import Episode
from sb3_xrl.shapley.forecast import Forecast
from sb3_xrl.shapley.scheduler import Job, Scheduler
from sb3_xrl.shapley.survey import Survey
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.progress import SHARE_ONLY, progress

_ROUNDING = 1e-6  # rewards may be float32
_LEAST_SURVEYED = 8
# A step of a batch's row takes less than this share of an environment's own.
_BATCH_SPEED = 16


@dataclass
class Run:
    """:param plan: for each state; a call may change it once it knows the costs
    :param settings: what the result records, and what a checkpoint must match
    :param live: the user's environment
    :param options: for each episode's ``reset``
    """

    engine: RolloutEngine
    team: Team
    plan: Plan
    settings: dict[str, Any]
    n_jobs: int | None
    survey: Survey
    fallback: RestoreFallback
    live: Any
    options: dict | None
    # The simulator steps of episodes, trial rollouts and the like.
    _other_steps: int = 0
    _n_rollouts: int = 0
    # The way of restoring under which hidden generators were last looked for.
    _searched: str = ""
    _is_exact: bool = True
    _components: dict[str, None] = field(default_factory=dict)
    _methods: set[str] = field(default_factory=set)

    @contextmanager
    def started(
        self, checkpoint: str | os.PathLike[str] | None, progress_bar: bool | None, shorten: str
    ) -> Iterator[Run]:
        """:param shorten: the arguments that make this call shorter"""
        with ExitStack() as stack:
            stack.enter_context(self.engine.isolated())
            store = None
            if checkpoint is not None:
                identity = {"weights": self._weights(), "sb3_xrl": metadata.version("sb3_xrl")}
                store = stack.enter_context(closing(Checkpoint(checkpoint, self.settings | identity)))
            shorten += ", group agents with players=, or use more cores with n_jobs="
            bar = stack.enter_context(
                progress(progress_bar, "Shapley values", 0, shorten, bar_format=SHARE_ONLY)
            )
            self.forecast = Forecast(bar, self.n_jobs)
            self.engine.on_steps = self.forecast.count
            self._runner = RolloutRunner(self.engine, self.n_jobs, store)
            self._scheduler = Scheduler(self.play, self.known_jump)
            self._n_surveyed, self.survey.asked = self.plan.budget, set()
            self._has_chance, self._played = False, np.zeros(2, dtype=int)
            yield self
            self.forecast.finish()

    @property
    def method(self) -> RestoreMethod:
        return self.fallback.methods[0]

    @property
    def fps(self) -> float:
        return getattr(self.live, "metadata", {}).get("render_fps", 10)

    @property
    def spent(self) -> int:
        """The simulator steps so far. The survey's are left out, as a budget sets its share aside."""
        return self._other_steps + self._runner.n_steps

    @property
    def n_steps(self) -> int:
        return self.spent + self.survey.n_steps

    def default_step_budget(self, counts_batches: bool = True) -> int:
        """:param counts_batches: allow more where steps are the cheap ones of a batch"""
        n_acting = len(self.team.ids) // self.engine.turns_per_step
        speed = _BATCH_SPEED if counts_batches and self.method.name == "batch" else 1
        return round(speed * AGENT_STEPS / (n_acting * preset_for(self.live).step_cost))

    def limit_survey(self, step_budget: float, length: float) -> None:
        self._n_surveyed = min(
            self._n_surveyed, max(int(SURVEY_SHARE * step_budget / length), _LEAST_SURVEYED)
        )

    def episode(self, seed: int, **arguments: Any) -> Episode:
        """An episode that has not been played yet."""
        return Episode(self.engine, self.team, self.live, self._count, seed, self.options, **arguments)

    def played(self, episode: Episode) -> Episode:
        return self.fallback.first_that_works(episode.play)

    def states(
        self, episodes: Sequence[Episode], choose: Callable[[Episode], Sequence[int]]
    ) -> list[list[State]]:
        """Verified states of each episode, all restored in one way."""
        return self.fallback.first_that_works(
            lambda method: [each.states(method, choose(each.play(method)), self.n_jobs) for each in episodes]
        )

    def refuse_hidden_generators(self) -> None:
        """Once states are verified: raise if their rollouts might all have one future, from a generator in C."""

        def play(recording: Recording) -> None:
            list(self.engine.play(recording, self.team.first_memory(), 0))

        if self.method.name not in ("batch", self._searched):  # a batch is handed its generators
            self._searched = self.method.name
            refuse_hidden_generators(
                self.engine.pool, self.live, self.options, self.fallback.is_partly_outside, play
            )

    def costs(self, episode: Episode) -> Costs:
        """From four trial rollouts: of everybody, nobody, and two halves of the team."""
        ((state,),) = self.states([episode], lambda _: [0])
        self.note([episode])
        half = np.arange(self.plan.n_players) % 2 == 0
        coalitions = np.array([half | True, half & False, half, ~half])
        returns = self.engine.roll_out(Unit([state] * 4, coalitions, np.arange(4)))
        self._other_steps += returns.n_steps
        length = returns.n_steps / 4
        self._has_chance |= bool(returns.sampled.any())
        return Costs(self._has_chance, self.method.name == "replay", length * (length > 1.1 * len(episode)))

    def expect_states(self, length: int, steps: Sequence[int]) -> None:
        """Tell the progress bar that the rest of the call explains these steps of an episode."""
        each = np.mean([Costs(False, self.method.name == "replay").rollout(length, step) for step in steps])
        before = self._played.copy()

        def steps_left() -> float:
            n_played, n_steps = self._played - before
            per_state = Costs(self._has_chance, False).n_rollouts(self.plan)
            if self.plan.tolerance:  # the budget is then only a limit
                per_state = min(per_state, max(DEFAULT_BUDGET, 2 * n_played / len(steps)))
            # Early rollouts are those of early states, so only a full round shows their mean length.
            return (per_state * len(steps) - n_played) * (
                n_steps / n_played if n_played >= 8 * len(steps) else each
            )

        self.forecast.expect(steps_left)

    def play(self, rollouts: Unit) -> Returns:
        def advance(part: slice, returns: Returns) -> None:
            self._has_chance |= bool(returns.sampled.any())
            self._played += len(returns.sampled), returns.n_steps
            self.forecast.end_rollouts(returns.n_steps)

        self.forecast.begin_rollouts()
        return self._runner.play(rollouts, advance)

    def note(self, episodes: Sequence[Episode]) -> None:
        """Take in what real episodes show of the game."""
        rewards = np.concatenate([episode.rewards() for episode in episodes])
        if not rewards.any() or np.ptp(rewards, axis=1).any():  # not plainly one shared reward
            self.survey.check_sides(self.engine, self.method)
        for episode in episodes:
            self._components |= episode.components if self.team.splits_reward else {}

    def estimate(
        self, episodes: Sequence[Episode], states: Sequence[Sequence[State]]
    ) -> list[list[Estimate]]:
        """The estimates of each episode's states."""
        self.note(episodes)
        pairs = zip(episodes, states, strict=True)
        jobs = [Job(state, (episode.seed, state.step, 1)) for episode, own in pairs for state in own]
        estimates = self._scheduler.estimate(self.plan, jobs, tuple(self._components))
        self._methods |= {each.method for each in estimates}
        self._n_rollouts += sum(each.n_rollouts for each in estimates)
        self._is_exact &= all(each.exact for each in estimates) and all(e.is_in_sight for e in episodes)
        if self.team.is_assumed and self._scheduler.sizes[1]:  # the agents' returns differed
            self.survey.check_sides(self.engine, self.method)
            self._refuse_constant_sum()
        remaining = map(self._with_known_errors, estimates)
        return [[next(remaining) for _ in own] for own in states]

    def known_jump(self) -> np.ndarray:
        """The size of a rare reward that the team can earn, in each column of the estimates so far."""
        return self.survey.jump_sizes(self.engine, self.method, self._n_surveyed, tuple(self._components))

    def result(self, scope: Literal["state", "episode", "global"], **fields: Any) -> ShapleyValues:
        tolerance, largest = self.settings["tolerance"], np.max(fields["stderr"])
        if tolerance is not None and not largest <= tolerance:
            remedy = "n_episodes or step_budget" if scope == "global" else "budget"
            message = (
                f"The largest standard error is {largest:.3g}, above tolerance={tolerance}. Raise {remedy}."
            )
            warnings.warn(message, stacklevel=3)
        own: dict[str, Any] = {
            "n_rollouts": self._n_rollouts,
            "n_steps": self.n_steps,
            "exact": self._is_exact and scope != "global",
            "method": max(self._methods),  # "regression", if any state needed it
        }
        return ShapleyValues(
            players=self.team.players,
            agents=tuple(self.team.ids),
            scope=scope,
            restore=self.method.name,
            components=tuple(self._components),
            settings=self.settings,
            **own | fields,
        )

    def _count(self, n_steps: int) -> None:
        self._other_steps += n_steps
        self.forecast.count(n_steps)

    def _with_known_errors(self, estimate: Estimate) -> Estimate:
        """A state in which no rollout earned anything takes the size of a reward from the other states."""
        if estimate.exact or estimate.values.any() or not np.isnan(estimate.stderr).all():
            return estimate
        error = unseen_error(self._scheduler.sizes[0], estimate.n_rollouts, self.plan.n_players)
        return estimate._replace(stderr=np.full_like(estimate.stderr, error))

    def _refuse_constant_sum(self) -> None:
        team, scheduler = self.team, self._scheduler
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
        models = self.team.models
        tensors = [tensor for model in models for tensor in model.policy.state_dict().values()]
        return digest([tensor.cpu().numpy() for tensor in tensors]).hex()
