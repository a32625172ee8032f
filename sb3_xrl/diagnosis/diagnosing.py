"""``diagnose``: what an engineer should know about an agent."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import made
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.attribution.attributing import Attributor
from sb3_xrl.attribution.features import FeatureNames
from sb3_xrl.decomposition.faithfulness import LEAST_EPISODES, UncheckableError, check_decomposition
from sb3_xrl.diagnosis.comparing import ComparisonSettings, compare_outcomes, require_fit
from sb3_xrl.diagnosis.rivals import Rivals
from sb3_xrl.findings import findings_of
from sb3_xrl.highlights.clips import Method, Settings
from sb3_xrl.highlights.importance import Importance
from sb3_xrl.highlights.watching import watch
from sb3_xrl.outcomes.evaluating import Playing, play_episodes
from sb3_xrl.outcomes.failure import Failure, FailureRules
from sb3_xrl.rendering.recorders import step_rate
from sb3_xrl.results import Diagnosis, Result
from sb3_xrl.rewards import names
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE, PLAIN_REWARD

_FAILURE_CLIPS, _DISAGREEMENTS, _EPISODES_WITHOUT_AN_INPUT = 3, 2, 20
# A clip shows about this long on each side of its key state.
_SECONDS, _LEAST_STEPS, _MOST_STEPS = 0.4, 5, 20


@with_preset_components
def diagnose(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    n_episodes: int = 100,
    seed: int = 0,
    failure: Failure | None = None,
    *,
    name: str | None = None,
    previous: BaseAlgorithm | None = None,
    features: FeatureNames | None = None,
    k: int = 4,
    before: int | None = None,
    after: int | None = None,
    method: Method = "highlights",
    importance: Importance | None = None,
    hold: int | None = None,
    deterministic: bool | None = None,
    frames: bool | None = None,
    max_steps: int | None = None,
    budget: int | None = None,
    n_jobs: int | None = None,
    progress_bar: bool | None = None,
    on_result: Callable[[Result], object] | None = None,
) -> Diagnosis:
    """Watch an agent once, run the measured methods on those episodes, and rank what they find.

    It needs no reward components, no critic and no rendering, and uses each if it is there.
    The arguments that are not described here are as in ``summarize``.

    :param model: any SB3 or sb3-contrib model. For bars too, an ``RDDQN`` or a critic made by ``decompose``
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param failure: says of an episode's last step whether it failed, as in ``evaluate``
    :param name: what findings call the agent; by default, its algorithm
    :param previous: an earlier checkpoint to compare it with
    :param features: the inputs' names or groups, as in ``attribute``
    :param k: how many key states to show at most; and of failures, up to 3 more
    :param before: the steps shown before a key state; by default those of 0.4 s, but 5 to 20
    :param after: likewise, after it
    :param budget: about the most simulator steps for each of key states, rescues, inputs and disagreements, in
        place of their own defaults
    :param on_result: is given each result as soon as it is made
    """
    playing, lent = Playing.of(model, n_episodes, seed, deterministic, max_steps, progress_bar), made(env)
    name = type(getattr(model, "explained_model", model)).__name__ if name is None else str(name)
    attributor = Attributor(
        model, lent, playing._replace(n_episodes=min(n_episodes, _EPISODES_WITHOUT_AN_INPUT)), features
    )
    usual = min(max(round(_SECONDS * step_rate(vectorized(lent))), _LEAST_STEPS), _MOST_STEPS)
    before, after = (usual if each is None else each for each in (before, after))
    measuring = budget, hold, playing.deterministic, max_steps, n_jobs, progress_bar
    settings = Settings(k, before, after, _LEAST_STEPS, method, frames, None, playing.seed, *measuring)
    if previous is not None:
        require_fit("previous", previous, env, playing.seed, None, playing.deterministic)
    notes: list[str] = []
    is_checkable = critic_in(model) is not None and _has_its_components(model, lent, notes)

    def results() -> Iterator[Result]:
        watched = watch(
            model,
            lent,
            n_episodes,
            settings,
            importance,
            failure,
            None,
            min(k, _FAILURE_CLIPS),
            attributor.features,
        )
        outcomes: Any = watched.summary.outcomes
        yield from filter(None, [outcomes, watched.failures, watched.summary])
        rule = FailureRules.of(failure, lent).named(outcomes.failure_rule)
        yield (inputs := attributor.over_all_states(env, watched.visited, rule, budget=budget, n_jobs=n_jobs))
        notes.extend(inputs.notes)
        rivals = Rivals(model, env, playing, failure, outcomes)
        yield from filter(None, [rivals.simple_policies(name, attributor.space)])
        notes.extend(rivals.notes)
        if outcomes.can_sample:
            yield rivals.other_actions()
        if previous is not None:
            options = ComparisonSettings(
                _DISAGREEMENTS,
                playing.deterministic,
                frames,
                max_steps,
                budget,
                failure,
                n_jobs,
                progress_bar,
            )
            earlier = f"earlier {name}"
            both = {earlier: play_episodes(previous, env, playing, failure), name: outcomes}
            change = compare_outcomes({earlier: previous, name: model}, env, both, options)
            yield dataclasses.replace(change, settings={**change.settings, "is_over_time": True})
        if is_checkable:
            yield from _check(model, lent, playing, notes)

    found = []
    for result in results():
        found.append(result)
        if on_result is not None:
            on_result(result)
    return Diagnosis(
        agent=name,
        findings=tuple(findings_of(found, name)),
        results=tuple(found),
        notes=tuple(notes),
        settings={**playing.settings, "budget": budget},
    )


def _has_its_components(model: Any, env: Any, notes: list[str]) -> bool:
    if vectorized(env).has_attr(NAMES_ATTRIBUTE) or model.components == (PLAIN_REWARD,):
        names.same_components(env, model.components)
        return True
    notes.append(
        "The bars are unchecked, as the environment reports no components. Give it those of training with "
        f"RewardComponents: {', '.join(model.components)}."
    )
    return False


def _check(model: Any, env: Any, playing: Playing, notes: list[str]) -> Iterator[Result]:
    options: dict[str, Any] = {
        "seed": playing.seed,
        "max_steps": playing.max_steps,
        "progress_bar": playing.progress_bar,
    }
    try:
        yield check_decomposition(model, env, max(playing.n_episodes, LEAST_EPISODES), **options)
    except UncheckableError as error:
        notes.append(f"The bars are unchecked. {error}")
