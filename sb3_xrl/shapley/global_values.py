"""A mean over states: of all those of a few episodes where that is cheap, and else of a sample from many."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_xrl.estimators import Plan
from sb3_xrl.estimators.permutation import sample_sizes
from sb3_xrl.results.wording import counted
from sb3_xrl.rewind.pool import State
from sb3_xrl.rewind.snapshots import RestoreMethod
from sb3_xrl.shapley.costs import SURVEY_SHARE, Costs, too_few_steps
from sb3_xrl.shapley.episodes import Episode
from sb3_xrl.shapley.run import Run
from sb3_xrl.shapley.summaries import GlobalMean

_USUAL_EPISODES, _SAMPLED_EPISODES, _LEAST_EPISODES = 20, 200, 10
# With a tolerance and no other limit, a call may take this many default budgets, or this many episodes.
_BUDGETS_FOR_A_TOLERANCE, _EPISODES_FOR_A_TOLERANCE = 32, 2000
_STATES_AT_A_TIME, _SAMPLED_STATES_AT_A_TIME = 64, 256
_LARGEST_GROUP, _WANTED_GROUPS = 10, 15
_SHARE_OF_ONE_EPISODE = 0.5


@dataclass(frozen=True)
class Sampling:
    """Which states of each episode are explained, and the share of the episode that each stands for.

    A value is reward still to come, so early ones are the largest and vary most. They are sampled more often, and
    weigh less.

    :param rate: the share of an episode's states, of which at least one is taken; None for the first state alone
    :param group: this many episodes in a row take their states from different parts of an episode
    :param longest: an episode beyond this length was not planned for
    :param most_steps: in such a one, the states taken times its length stay below this
    """

    seed: int
    rate: float | None
    group: int = 1
    longest: float = math.inf
    most_steps: float = math.inf

    @property
    def is_partial(self) -> bool:
        return self.rate not in (None, 1)

    def weights(self, number: int, length: int) -> dict[int, float]:
        """By step, in order. The square roots of their places are evenly spaced, from a random start."""
        if self.rate is None:
            return {0: 1.0}
        wanted = min(self.rate * length, self.most_steps / length if length > self.longest else length)
        if (count := max(round(wanted), 1)) >= length:
            return dict.fromkeys(range(length), 1 / length)
        rng = np.random.default_rng([self.seed, number // self.group, 2])
        start = (rng.permutation(self.group) + rng.random(self.group))[number % self.group] / self.group
        steps, times = np.unique(
            (length * ((np.arange(count) + start) / count) ** 2).astype(int), return_counts=True
        )
        chances = np.sqrt((steps + 1) / length) - np.sqrt(steps / length)
        return dict(zip(steps.tolist(), (times / (count * length * chances)).tolist(), strict=True))


class GlobalValues:
    """See ``ShapleyExplainer.explain_global``.

    :param scale: of the default budget of steps
    :param may_replace_plan: whether the user left the estimator to us
    """

    def __init__(self, run: Run, scale: float, may_replace_plan: bool) -> None:
        self._run, self._may_replace_plan = run, may_replace_plan
        self._n_episodes, self._step_budget, self._tolerance = (
            run.settings[name] for name in ("n_episodes", "step_budget", "tolerance")
        )
        self._is_initial = run.settings["states"] == "initial"
        self._default = run.default_step_budget(counts_batches=False)
        self._budget = self._step_budget or self._default * scale
        # Each finished episode's weights by step and its length, and the episodes that were played ahead.
        self._weights: list[dict[int, float]] = []
        self._lengths: list[int] = []
        self._waiting: dict[int, Episode] = {}
        self._episode_cost = self._overhead = 0.0

    def fields(self) -> dict[str, Any]:
        """Play and explain; the arrays of the result."""
        run, tolerance = self._run, self._tolerance
        run.forecast.expect(lambda: self._budget - run.spent)
        self._sampling = self._choose_sampling()
        mean = GlobalMean(self._sampling.group, self._least_for_interactions())
        needed = self._affordable(self._budget) if tolerance else math.inf
        run.forecast.expect(
            lambda: min(self._last_episode(), needed) * self._episode_cost + self._overhead - run.spent
        )
        while count := self._round_size():
            for episode, estimates in zip(*self._explain(count), strict=True):
                weights = list(self._weights[len(mean)].values())
                mean.add_episode(estimates, weights, 1 if self._is_initial else len(episode))
            unused = sum(map(len, self._waiting.values()))
            self._episode_cost = (run.spent - self._overhead - unused) / len(mean)
            if tolerance and mean.n_groups >= _LEAST_EPISODES:
                if (largest := mean.fields(run.known_jump)["stderr"].max()) <= tolerance:
                    break
                needed = len(mean) * np.nan_to_num(largest / tolerance, nan=1e9) ** 2
        run.settings["episode_seeds"] = self._seeds(len(mean))
        run.settings["episode_lengths"] = self._lengths
        is_whole = self._is_initial or list(map(len, self._weights)) == self._lengths
        if self._sampling.is_partial or not is_whole:
            run.settings["episode_steps"] = self._weights
        return mean.fields(run.known_jump)

    def _choose_sampling(self) -> Sampling:
        """Play the first episodes, and fit the states and their plan to what those cost."""
        run, n_episodes = self._run, self._n_episodes
        first = [
            self._episode(number) for number in range(min(n_episodes or _USUAL_EPISODES, _USUAL_EPISODES))
        ]
        costs = run.costs(first[0])
        self._overhead = run.spent - len(first[0])
        lengths = np.array([len(run.played(episode)) for episode in first])
        self._waiting = dict(enumerate(first))
        run.limit_survey(self._budget, lengths.mean())
        budget = (1 - SURVEY_SHARE) * self._budget - self._overhead
        # More steps buy more episodes, which lower the error most. Only where those are fixed do they buy states.
        room = budget if n_episodes else min(budget, self._default)
        whole, full_plan = Sampling(run.settings["seed"], None if self._is_initial else 1), run.plan

        def limited(sampling: Sampling) -> Sampling:
            """One rare long episode must not take many budgets."""
            most = budget * max(_SHARE_OF_ONE_EPISODE, 2 / len(first)) / (costs.n_rollouts(run.plan) + 1)
            return replace(sampling, longest=2 * lengths.max(), most_steps=most)

        self._episode_cost = self._cost(costs, run.plan, lengths, whole)
        if (n_episodes if n_episodes and self._step_budget else len(first)) * self._episode_cost <= room:
            if not (self._step_budget or self._tolerance):
                self._n_episodes = n_episodes or _USUAL_EPISODES
            return limited(whole)
        sampling = replace(whole, rate=None if self._is_initial else 0)
        self._lighten_plan(lambda plan: self._cost(costs, plan, lengths, sampling), budget)
        if not self._is_initial:
            all_states = self._cost(costs, run.plan, lengths, whole) - lengths.mean()
            rate = (room / (n_episodes or _SAMPLED_EPISODES) - lengths.mean()) / all_states
            sampling = replace(sampling, rate=float(np.clip(rate, 0, 1)))
        if n_episodes and self._may_replace_plan and not sampling.is_partial:
            # With all episodes and states fixed, only more rollouts of each state can lower the error.
            rollout = (self._cost(costs, full_plan, lengths, whole) - lengths.mean()) / (
                costs.n_rollouts(full_plan) + 1
            )
            plan = costs.affordable(full_plan, rollout, room / n_episodes - lengths.mean())
            run.plan = plan if n_episodes * self._cost(costs, plan, lengths, whole) <= room else run.plan
        self._episode_cost = self._cost(costs, run.plan, lengths, sampling)
        # A tolerance is first tested after ten groups, which must not take most of a budget.
        most = _LARGEST_GROUP // 3 if self._tolerance else _LARGEST_GROUP
        group = np.clip((n_episodes or budget / self._episode_cost) // _WANTED_GROUPS, 1, most)
        return limited(replace(sampling, group=int(group) if sampling.is_partial else 1))

    def _lighten_plan(self, episode_cost: Callable[[Plan], float], budget: float) -> None:
        """Give each state the best sample that leaves room for the usual number of episodes."""
        run, wanted = self._run, self._n_episodes or _USUAL_EPISODES
        if self._may_replace_plan:
            sizes = sample_sizes(run.plan.n_players)
            plans = [Plan(run.plan.n_players, "permutation", size, None) for size in sizes]
            run.plan = next((plan for plan in plans if wanted * episode_cost(plan) <= budget), plans[-1])
        count = self._n_episodes or _LEAST_EPISODES
        if self._step_budget and (least := count * episode_cost(run.plan)) > budget:
            raise too_few_steps(self._step_budget, least + self._overhead, counted(count, "episode"))

    def _cost(self, costs: Costs, plan: Plan, lengths: np.ndarray, sampling: Sampling) -> float:
        """Of an average episode."""
        # The mean place of a step is a third of the way if steps are sampled, and else half.
        place = 0 if self._is_initial else 1 / 3 if sampling.is_partial else 1 / 2
        each = [
            n + len(sampling.weights(0, n)) * costs.state(plan, n, place * (n - 1)) for n in lengths.tolist()
        ]
        return float(np.mean(each))

    def _least_for_interactions(self) -> int:
        """The states below which the errors of interactions from random orders cannot be trusted."""
        plan = self._run.plan
        return 8 * plan.n_players if plan.method == "permutation" and plan.budget < 2**plan.n_players else 0

    def _affordable(self, n_steps: float) -> int:
        """How many episodes these steps pay for, at the cost of those so far."""
        count = int(((1 - SURVEY_SHARE) * n_steps - self._overhead) / self._episode_cost)
        return max(count - count % self._sampling.group, _LEAST_EPISODES)

    def _last_episode(self) -> int:
        if self._n_episodes:
            return self._n_episodes
        if self._tolerance and not self._step_budget:
            return min(self._affordable(_BUDGETS_FOR_A_TOLERANCE * self._budget), _EPISODES_FOR_A_TOLERANCE)
        return self._affordable(self._budget)

    def _round_size(self) -> int:
        """Few enough to learn the true cost before the budget is spent, and to stop soon after the tolerance."""
        done = len(self._weights)
        most = done // 4 if self._tolerance else self._n_episodes or done
        return max(min(self._last_episode() - done, max(most, _LEAST_EPISODES)), 0)

    def _explain(self, most: int) -> tuple[list[Episode], list[list[Any]]]:
        """Up to so many more episodes: enough to keep all lanes and workers busy."""
        run, done = self._run, len(self._weights)
        enough = _SAMPLED_STATES_AT_A_TIME if run.plan.method == "permutation" else _STATES_AT_A_TIME

        def take(method: RestoreMethod) -> list[tuple[Episode, dict[int, float], list[State]]]:
            taken: list[tuple[Episode, dict[int, float], list[State]]] = []
            n_states = 0
            while len(taken) < most and n_states < enough:
                number = done + len(taken)
                if (episode := self._waiting.get(number)) is None:
                    episode = self._episode(number)
                steps = self._sampling.weights(number, len(episode.play(method)))
                taken.append((episode, steps, episode.states(method, list(steps), run.n_jobs)))
                episode.forget_states()
                n_states += len(steps)
            return taken

        episodes, steps, states = map(list, zip(*run.fallback.first_that_works(take), strict=True))
        self._weights += steps
        self._lengths += map(len, episodes)
        self._waiting = {
            number: each for number, each in self._waiting.items() if number >= len(self._weights)
        }
        return episodes, run.estimate(episodes, states)

    def _episode(self, number: int) -> Episode:
        return self._run.episode(self._seeds(number + 1)[number], checks_policies=number < _USUAL_EPISODES)

    def _seeds(self, count: int) -> list[int]:
        return (np.random.SeedSequence(self._run.settings["seed"]).generate_state(count) >> 1).tolist()
