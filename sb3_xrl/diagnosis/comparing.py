"""``compare``: what changed between agents."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.counterfactuals.branching import Brancher
from sb3_xrl.counterfactuals.drawing import draw_clip, draw_counterfactual
from sb3_xrl.diagnosis.disagreements import Disagreement, DisagreementSearch, Side
from sb3_xrl.estimators.differences import mean_margins, strictness
from sb3_xrl.outcomes import evaluate
from sb3_xrl.outcomes.failure import Failure, FailureRules
from sb3_xrl.rendering.recorders import why_no_frames
from sb3_xrl.results import Clip, Comparison, Outcomes, Summary
from sb3_xrl.results.wording import counted, unmeasured_because
from sb3_xrl.rewards.contract import PLAIN_REWARD
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import progress

_STEPS_PER_WATCHED_STEP, _LEAST_BUDGET = 3, 5_000
_STEPS_AROUND = 5


@with_preset_components
def compare(
    models: Mapping[str, BaseAlgorithm] | Sequence[BaseAlgorithm],
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    n_episodes: int = 100,
    seed: int = 0,
    failure: Failure | None = None,
    *,
    k: int = 4,
    deterministic: bool = True,
    frames: bool | None = None,
    max_steps: int | None = None,
    budget: int | None = None,
    n_jobs: int | None = None,
    progress_bar: bool | None = None,
) -> Comparison:
    """Play agents on the same seeds, and find what changed and in which states they differ where it matters.

    Each sees the environment through its own preprocessing. More than two are each compared with the first.
    The other arguments are as in ``evaluate``.

    :param models: by name, or as a list, in which they are called A, B and so on. Their algorithms may differ
    :param k: how many clips of disagreements to keep at most, for each pair
    :param frames: by default the environment's frames, or its observations if it cannot draw; true to insist on
        frames; false for no video
    :param budget: about the most simulator steps for each pair's disagreements; by default 3 for each step of their
        episodes, and at least 5,000. With 0, none are looked for
    :param n_jobs: worker processes for that search, as in joblib
    """
    named = _by_name(models)
    settings = ComparisonSettings(k, deterministic, frames, max_steps, budget, failure, n_jobs, progress_bar)
    for name, model in named.items():
        require_fit(name, model, env, seed, failure, deterministic)
    if frames:
        why_no_frames(env if isinstance(env, gym.Env | VecEnv) else env(), frames)
    outcomes = {
        name: evaluate(
            model,
            env,
            n_episodes,
            seed,
            failure,
            max_steps=max_steps,
            progress_bar=progress_bar,
            deterministic=deterministic,
        )
        for name, model in named.items()
    }
    return compare_outcomes(named, env, outcomes, settings)


def require_fit(
    name: str, model: Any, env: Any, seed: int, failure: Failure | None, deterministic: bool
) -> None:
    """Play one step, so that a model that does not fit is named before any long work."""
    try:
        evaluate(model, env, 1, seed, failure, deterministic=deterministic, max_steps=1, progress_bar=False)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


@dataclass(frozen=True)
class ComparisonSettings:
    """See ``compare``."""

    k: int
    deterministic: bool
    frames: bool | None
    max_steps: int | None
    budget: int | None
    failure: Failure | None
    n_jobs: int | None
    progress_bar: bool | None

    def __post_init__(self) -> None:
        require_count(1, k=self.k)
        require_count(0, budget=self.budget or 0)


@with_preset_components
def compare_outcomes(
    models: Mapping[str, Any], env: Any, outcomes: Mapping[str, Outcomes], settings: ComparisonSettings
) -> Comparison:
    """``compare`` for agents whose episodes were played already, on the same seeds."""
    return paired(
        outcomes,
        lambda pair: _Disagreements(pair, models, env, settings).summary(),
        k=settings.k,
        budget=settings.budget,
    )


def paired(
    outcomes: Mapping[str, Outcomes],
    find_clips: Callable[[dict[str, Outcomes]], Summary] = lambda pair: _disagreements(pair),
    **settings: Any,
) -> Comparison:
    """Each of these against the first. By default, no disagreements are looked for."""
    first, *others = outcomes
    if any(each.failure_rule == "is_success" for each in outcomes.values()):
        # An agent that never succeeds may never have been told of is_success.
        outcomes = {name: _never_successful(each) for name, each in outcomes.items()}
    twos = ({name: outcomes[name] for name in (first, other)} for other in others)
    pairs = [_pair(two, find_clips(two), settings) for two in twos]
    return dataclasses.replace(pairs[0], outcomes=dict(outcomes), others=tuple(pairs[1:]))


def _by_name(models: Any) -> dict[str, Any]:
    if not isinstance(models, Mapping | list | tuple) or len(models) < 2:
        raise ValueError(f'compare needs two or more models, as in {{"old": a, "new": b}}; got {models!r}.')
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    return {
        chr(ord("A") + index) if index < 26 else f"agent {index + 1}": model
        for index, model in enumerate(models)
    }


def _never_successful(outcomes: Outcomes) -> Outcomes:
    if outcomes.failure_rule == "is_success":
        return outcomes
    return dataclasses.replace(
        outcomes, failed=np.not_equal(outcomes.endings, "cut"), failure_rule="is_success"
    )


def _pair(outcomes: dict[str, Outcomes], summary: Summary, settings: dict[str, Any]) -> Comparison:
    old, new = outcomes.values()
    is_split = old.components == new.components
    gaps = new.component_returns - old.component_returns if is_split else (new.returns - old.returns)[:, None]
    failures = None if old.failed is None or new.failed is None else new.failed.astype(float) - old.failed
    margins = mean_margins(np.column_stack([gaps, gaps.sum(axis=1)]))
    return Comparison(
        outcomes=outcomes,
        components=old.components if is_split else (PLAIN_REWARD,),
        difference=gaps.mean(axis=0),
        margin=margins[:-1],
        total_margin=float(margins[-1]),
        strictness=float(strictness(np.array(len(gaps)), gaps.shape[1])),
        failure_difference=None if failures is None else float(failures.mean()),
        failure_margin=None if failures is None else float(mean_margins(failures[:, None])[0]),
        summary=summary,
        settings={**old.settings, **settings},
    )


def _disagreements(
    pair: dict[str, Outcomes], clips: Sequence[Clip] = (), budget: int = 0, **fields: Any
) -> Summary:
    return Summary(
        clips=tuple(clips),
        method="disagreements",
        measure="the measured change in the episode's return if the other agent acts there",
        selection="offline",
        n_episodes=sum(len(each.returns) for each in pair.values()),
        n_states=sum(int(each.lengths.sum()) for each in pair.values()),
        settings={"agents": tuple(pair), "budget": budget},
        **fields,
    )


class _Disagreements:
    """The clips of one pair. Whatever keeps them from being measured becomes a note."""

    def __init__(
        self, outcomes: dict[str, Outcomes], models: Mapping[str, Any], env: Any, settings: ComparisonSettings
    ) -> None:
        self._outcomes, self._models, self._env, self._settings = outcomes, models, env, settings
        self._n_states = sum(int(each.lengths.sum()) for each in outcomes.values())
        self._clips: list[Clip] = []
        self._notes: list[str] = []
        self._n_steps = 0

    def summary(self) -> Summary:
        budget = self._settings.budget
        budget = max(_STEPS_PER_WATCHED_STEP * self._n_states, _LEAST_BUDGET) if budget is None else budget
        try:
            if budget:
                self._find(budget)
        except Exception as error:  # an environment may refuse to be played on in any way
            self._notes.append(unmeasured_because("The disagreements are", error))
        return _disagreements(
            self._outcomes, self._clips, budget, notes=self._notes, n_measuring_steps=self._n_steps
        )

    def _find(self, budget: int) -> None:
        settings, (old, new), names = self._settings, self._outcomes.values(), list(self._outcomes)
        copies = {
            name: ModelCopies(self._models[name], self._env, deterministic=settings.deterministic)
            for name in names
        }
        failure = FailureRules.of(settings.failure, copies[names[0]].env).named(old.failure_rule)
        options: dict[str, Any] = {
            "max_steps": settings.max_steps,
            "failure": failure,
            "n_jobs": settings.n_jobs,
        }
        one, other = (
            Side(name, rival, Brancher(copies[name], gamma=1.0, rival=copies[rival].actor, **options))
            for name, rival in (names, names[::-1])
        )
        scale = np.mean([np.abs(each.component_returns).sum(axis=1) for each in (old, new)])
        search = DisagreementSearch((one, other), settings.k, float(scale))
        with ExitStack() as stack:
            bar = stack.enter_context(
                progress(settings.progress_bar, "Finding disagreements", budget, "lower budget", unit="step")
            )
            for side in (one, other):
                stack.enter_context(side.brancher.opened())
                side.brancher.advance = lambda _: bar.update(min(search.n_steps, budget) - bar.n)
            episodes = [one.brancher.episode(int(seed), number) for number, seed in enumerate(old.seeds)]
            found = search.run(episodes, old, new, budget)
            self._n_steps = search.n_steps
            self._clips = [self._clip(each) for each in found]
        if not found:
            looked_at = counted(search.n_looked_at, "state")
            self._notes.append(
                f"They act differently in {search.n_disagreeing:,} of the {looked_at} that were looked at, but in none "
                f"was that shown to matter{' before the budget ran out' * (self._n_steps >= budget)}."
                if search.n_disagreeing
                else f"They act alike in all {looked_at} that were looked at."
            )

    def _clip(self, found: Disagreement) -> Clip:
        brancher, frames = found.side.brancher, self._settings.frames
        what_if, has_video = (
            dataclasses.replace(found.what_if, agent=found.side.name),
            frames is None or frames,
        )
        observing = (
            has_video and why_no_frames(brancher.copies.env, frames, brancher.copies.draw_once) is not None
        )
        fields = draw_clip(brancher, found.fork, _STEPS_AROUND, observing if has_video else None)
        if has_video:
            contrast = what_if.why_not(0)
            fields["counterfactual"] = draw_counterfactual(
                brancher, found.fork, found.alternative, contrast, observing
            )
        clip = Clip(episode=found.number, importance=0.0, what_if=what_if, agent=found.side.name, **fields)
        return clip.ranked_by(abs(float(what_if.total_difference[0])))
