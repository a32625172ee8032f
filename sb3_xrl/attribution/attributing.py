"""``attribute``: which inputs an agent relies on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.agent import Agent
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import checked_inputs, made, open_runner
from sb3_xrl.agents.preprocessing import find_stage, unwrap
from sb3_xrl.agents.preset_components import with_preset_components
from sb3_xrl.agents.stepping import lean, vectorized
from sb3_xrl.agents.visited import States, VisitedStates
from sb3_xrl.attribution.explainer import InputExplainer
from sb3_xrl.attribution.features import FeatureNames, Features
from sb3_xrl.attribution.inputs import as_seen
from sb3_xrl.attribution.worth import ReplacedFeature, measure_worth
from sb3_xrl.counterfactuals.branching import Brancher
from sb3_xrl.outcomes.evaluating import Playing, play_episodes
from sb3_xrl.outcomes.failure import Failure, FailureRules
from sb3_xrl.results import Attribution
from sb3_xrl.results.attribution import sizes
from sb3_xrl.results.wording import counted, unmeasured_because
from sb3_xrl.rewards.names import names_for_actions
from sb3_xrl.rollouts.copies import ModelCopies
from sb3_xrl.utils import batches
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.progress import progress

# The network's calls for a given state, and for each of the states that stand for all.
_CALLS, _CALLS_OF_MANY = 32_000, 2_000
_MOST_STATES, _LEAST_STATES, _IMAGE_STATES = 256, 64, 24
# Beyond so many features, fewer states are explained, as each call of the network takes longer too.
_MANY_FEATURES = 128
_BUDGET, _IMAGE_BUDGET = 1_000_000, 100_000
# In standard deviations of training.
_FAR_OUT = 4


@with_preset_components
def attribute(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv | Callable[[], gym.Env],
    n_episodes: int = 20,
    seed: int = 0,
    features: FeatureNames | None = None,
    *,
    failure: Failure | None = None,
    observations: Any = None,
    step: int | None = None,
    background: Any = None,
    state: tuple[np.ndarray, np.ndarray] | None = None,
    action_masks: Any = None,
    n_samples: int | None = None,
    patch_size: int | None = None,
    budget: int | None = None,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    n_jobs: int | None = None,
    progress_bar: bool | None = None,
) -> Attribution:
    """Give each feature's Shapley value in some states; or over all visited states, and what it is worth in return.

    A feature that is left out takes its value from another state that the agent has visited.

    :param model: any SB3 or sb3-contrib model, or a critic made by ``decompose``
    :param env: an environment, a VecEnv, or a function that makes an environment
    :param n_episodes: how many episodes to visit states in, and to play without each feature
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param features: a name for each number of an observation; or a dict from a name to the indices, or Dict keys,
        that count as one. By default the environment's ``feature_names``, a preset's, or numbers
    :param failure: as in ``evaluate``, for how much more often it fails without each feature
    :param observations: one or more states to explain, in the environment's units, before any ``VecNormalize``
    :param step: or explain the state after this many steps of the episode from ``seed``, with its memory and mask
    :param background: the states that absent features come from, like ``observations``; by default those visited
    :param state: with ``observations``, a recurrent policy's memory before them, as for ``predict``
    :param action_masks: with ``observations``, a masked policy's legal actions, as for ``predict``
    :param n_samples: how many orders of the features to sample in each state. Four times as many halve the errors
    :param patch_size: the side of an image's patches in pixels; by default an eighth of its longer side
    :param budget: about the most simulator steps for the return lost, with the most influential features first;
        by default 1,000,000, or 100,000 for images. With 0, it is not measured
    :param deterministic: take the likeliest actions; true unless the model is a critic that values sampled ones
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error
    :param n_jobs: worker processes for the return lost, as in joblib. The result does not depend on them
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    playing = Playing.of(model, n_episodes, seed, deterministic, max_steps, progress_bar)
    require_count(0, step=step or 0, budget=budget or 0)
    require_count(8, n_samples=8 if n_samples is None else n_samples)
    is_local = observations is not None or step is not None
    if observations is not None and step is not None:
        raise ValueError("Pass observations or step, not both.")
    if observations is None and not (state is None and action_masks is None):
        raise ValueError("state and action_masks describe observations. Pass those too, or leave them out.")
    if is_local and not (budget is None and n_jobs is None and failure is None):
        raise ValueError(
            "budget, n_jobs and failure are for the return lost over all states. For given states, leave them out."
        )
    job = Attributor(model, lent := made(env), playing, features, patch_size)
    others = None if background is None else job.seen(background, "background")
    states = None if observations is None else job.given(observations, state, action_masks)
    states = states if step is None else _state_at(model, lent, playing, int(step))
    visited = VisitedStates()
    if states is None:
        rule = play_episodes(model, env, playing, failure, visited=visited).failure_rule
        failure = FailureRules.of(failure, lent).named(rule)
        return job.over_all_states(env, visited, failure, others, n_samples, budget, n_jobs)
    if others is None:
        play_episodes(model, env, playing, visited=visited)
    found = job.in_states(
        states, job.explainer(visited.sample().observation if others is None else others), n_samples
    )
    return dataclasses.replace(found, settings={**found.settings, **({} if step is None else {"step": step})})


class Attributor:
    """One model's features in one environment, plain or vectorised."""

    def __init__(
        self,
        model: Any,
        env: Any,
        playing: Playing,
        features: FeatureNames | None = None,
        patch_size: int | None = None,
    ) -> None:
        self._model, self._agent, self._critic, self._playing = model, Agent(model), critic_in(model), playing
        self._inputs, venv = checked_inputs(model, env), lean(unwrap(vectorized(env))[0])
        self._own_space = venv.observation_space
        self.space = ActionSpace(venv.action_space, names_for_actions(venv, self._critic))
        self.features = Features(venv, self._inputs, self._agent.policy, features, patch_size)

    def seen(self, observations: Any, name: str) -> Any:
        """The user's observations as the policy sees them."""
        pipeline = self._inputs.pipeline
        if find_stage(pipeline, "other"):
            return as_seen(observations, name, self.features.parts, self._inputs.observation_space, [])
        seen = as_seen(observations, name, self.features.parts, self._own_space, pipeline)
        if (
            (normalizer := find_stage(pipeline, "normalize"))
            and normalizer["norm_obs"]
            and None in self.features.parts
        ):
            as_given, normalized = (
                np.mean(np.square(each, dtype=float)) ** 0.5 for each in (observations, seen)
            )
            if as_given < _FAR_OUT / 2 and normalized > _FAR_OUT:
                raise ValueError(
                    f"{name} would lie {normalized:.0f} standard deviations from the states of training, so they seem "
                    "to be normalised already. Pass them in the environment's units: env.unnormalize_obs(obs)."
                )
        return seen

    def given(self, observations: Any, state: Any, masks: Any) -> States:
        """The states that the user's arguments describe."""
        agent, seen = self._agent, self.seen(observations, "observations")
        count = batches.length(seen)
        memory = agent.initial_state(count)
        for name, value, is_used in (
            ("state", state, agent.is_recurrent),
            ("action_masks", masks, agent.uses_masks),
        ):
            if value is not None and not is_used:
                raise ValueError(f"This policy takes no {name}. Leave it out.")
        if memory is not None and state is not None:
            if np.shape(state) != (wanted := (2, memory.shape[2], count, memory.shape[3])):
                raise ValueError(
                    f"state must be as predict() takes it, of shape {wanted}; got {np.shape(state)}."
                )
            memory[:, :2] = np.transpose(state, (2, 0, 1, 3))
        if masks is not None:
            masks, width = np.atleast_2d(masks).astype(bool), len(self.space.choices)
            if masks.shape != (count, width):
                raise ValueError(f"action_masks must have the shape {count, width}; got {masks.shape}.")
        return States(seen, memory, masks)

    def explainer(self, background: Any) -> InputExplainer:
        return InputExplainer(self._agent, self._critic, self.space, self.features, background)

    def in_states(
        self, states: States, explainer: InputExplainer, n_samples: int | None, calls: int = _CALLS
    ) -> Attribution:
        n_pairs, playing = explainer.pairs_for(calls) if n_samples is None else n_samples // 2, self._playing
        with progress(
            playing.progress_bar,
            "Attributing",
            len(states),
            "lower n_samples, or group the features",
            unit="state",
        ) as bar:
            found = explainer.explain(states, n_pairs, np.random.default_rng([playing.seed, 4]), bar.update)
        return dataclasses.replace(found, settings={"seed": playing.seed, **found.settings})

    def over_all_states(
        self,
        env: Any,
        visited: VisitedStates,
        failure: Failure | None,
        background: Any = None,
        n_samples: int | None = None,
        budget: int | None = None,
        n_jobs: int | None = None,
    ) -> Attribution:
        sample, has_images = visited.sample(), self.features.has_images
        background = sample.observation if background is None else background
        varies = self.features.varying(visited.extremes(), batches.extremes(background))
        count = min(max(_MOST_STATES * _MANY_FEATURES // len(self.features), _LEAST_STATES), _MOST_STATES)
        some = sample.take(slice(_IMAGE_STATES if has_images else count))
        local = self.in_states(some, explainer := self.explainer(background), n_samples, _CALLS_OF_MANY)
        moves = sizes(local.values, local.explains)
        budget = (_IMAGE_BUDGET if has_images else _BUDGET) if budget is None else budget
        order = [row for row in np.argsort(-moves.mean(axis=0), kind="stable").tolist() if varies[row]]
        playing = self._playing.settings
        return Attribution(
            features=local.features,
            outputs=local.outputs,
            explains=local.explains,
            values=moves.mean(axis=0),
            stderr=moves.std(axis=0) / np.sqrt(max(len(moves) - 1, 1)),
            is_constant=~self.features.varying(visited.extremes()),
            swing=explainer.swings(some.take(slice(len(some) // 4 + 1)), visited.extremes()),
            is_recurrent=local.is_recurrent,
            states=local,
            settings={**local.settings, **playing, "budget": budget},
            **(self._worth(env, background, failure, order, budget, n_jobs) if budget else {}),
        )

    def _worth(
        self, env: Any, background: Any, failure: Any, order: list[int], budget: int, n_jobs: int | None
    ) -> dict[str, Any]:
        playing = self._playing
        try:
            copies = ModelCopies(self._model, env, deterministic=playing.deterministic, inputs=self._inputs)
            replaced = ReplacedFeature(copies.actor, self.features, background, failure)
            brancher = Brancher(
                copies,
                gamma=1.0,
                failure=failure,
                max_steps=playing.max_steps,
                n_jobs=n_jobs,
                intervention=replaced,
            )
            with (
                brancher.opened(),
                progress(
                    playing.progress_bar,
                    "Playing without each input",
                    budget,
                    "pass a lower budget",
                    unit="step",
                ) as bar,
            ):
                brancher.advance = bar.update
                seeds = range(playing.seed, playing.seed + playing.n_episodes)
                fields = measure_worth(brancher, seeds, len(self.features), order, budget, bar)
        except Exception as error:  # an environment may refuse to be played on in any way
            return {"notes": (unmeasured_because("The return lost without each input is", error),)}
        if n_left := int(np.isnan(fields["return_lost"]).sum()):
            fields["notes"] = (
                f"The budget of {budget:,} steps left the return lost unmeasured for the least influential "
                f"{counted(n_left, 'feature')}.",
            )
        return fields


def _state_at(model: Any, env: Any, playing: Playing, step: int) -> States:
    with open_runner(model, env) as runner:
        for steps, _ in runner.play(range(1), playing.seed, playing.deterministic, playing.max_steps):
            if (last := int(steps.step[0])) == step:
                return States.of(steps)
    raise ValueError(
        f"The episode with seed {playing.seed} ends after {last + 1:,} steps, so step must be at most {last:,}; "
        f"got {step:,}."
    )
