"""The wrapper that gives any environment reward components."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.presets import RewardSplit, preset_for
from sb3_xrl.rewards import names as env_names
from sb3_xrl.rewards.contract import COMPONENTS_KEY, NAMES_ATTRIBUTE, Step, SumHistory, check_sum
from sb3_xrl.rewards.mapping import MappedComponents, Source
from sb3_xrl.rewards.vector import WeightedObjectives

_SEQUENCES = (np.ndarray, list, tuple)


class PresetDoesNotFit(BaseException):
    """The parts of a preset that nobody asked for did not sum. It passes all handlers of an environment's errors."""


class RewardComponents(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds ``info["reward_components"]``, and checks at every step that they are finite and sum to the reward.

    A scalar reward is left as it is. A vector reward becomes the sum of its weighted entries.

    :param env: the environment, inside every wrapper that changes its reward
    :param components: each component's name, mapped to a key of ``info`` (0 on steps without it) or to a
        function of the :class:`Step`. Not needed for a known environment, a vector reward, or terms in ``info``
        that sum to the reward
    :param remainder: the name of one more component, which takes what is left of the reward; all of it,
        if no other is known
    :param weights: for a vector reward, each objective's weight; 1 by default
    :param names: for a vector reward, each objective's name
    :param action_names: each ``Discrete`` action's name, or each dimension's, where the environment has none
    """

    is_unasked = False
    _read: Callable[[Any], Any] | None = None

    def __init__(
        self,
        env: gym.Env,
        components: Mapping[str, Source] | None = None,
        *,
        remainder: str | None = None,
        weights: Sequence[float] | None = None,
        names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"RewardComponents wraps one Gymnasium environment, not a {type(env).__name__}. "
                f"For several, use {env_names.VEC_ENV_ADVICE}."
            )
        gym.utils.RecordConstructorArgs.__init__(
            self,
            components=components,
            remainder=remainder,
            weights=weights,
            names=names,
            action_names=action_names,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        split = _choose_split(env, components, weights, names, remainder is not None)
        self._names, self._split, self._read = split
        self._remainder = remainder
        if isinstance(self._split, WeightedObjectives):
            weighting = (
                env.get_wrapper_attr("w") if env.has_wrapper_attr("set_weight") else self._split.weights
            )
            self.objective_weights = dict(zip(self._names, map(float, weighting), strict=True))
        self.reward_component_names = env_names.checked_names(
            self._names if remainder is None else (*self._names, remainder),
            "The components and the remainder",
        )
        self.action_names = (
            env_names.action_names(env)
            if action_names is None
            else env_names.checked_action_names(action_names, env.action_space, "action_names")
        )
        self._keeps_observations = components is not None and any(map(callable, components.values()))
        self._observation: Any = None

    @cached_property
    def _history(self) -> SumHistory:
        return SumHistory()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._keep(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._read is not None and self._observation is None:  # it was wrapped in mid-episode
            self._keep(None)
        observation, reward, terminated, truncated, info = self.env.step(action)
        before = self._observation
        self._keep(observation)
        after = observation if self._read is None else self._observation
        step = Step(before, action, after, reward, terminated, truncated, info, self.env)
        try:
            reward, components = self._checked(step)
        except (ValueError, LookupError, TypeError):
            if self.is_unasked:
                raise PresetDoesNotFit from None
            raise
        return observation, reward, terminated, truncated, {**info, COMPONENTS_KEY: components}

    def _checked(self, step: Step) -> tuple[Any, dict[str, float]]:
        reward = step.reward
        components = dict.fromkeys(self._names, 0.0)
        components.update(self._split(step))
        if len(components) > len(self._names):
            raise ValueError(
                f"The environment reports the components {tuple(components)}, but its {NAMES_ATTRIBUTE} are "
                f"{self._names}. Fix the spelling, or list them all."
            )
        if isinstance(reward, _SEQUENCES) and np.ndim(reward):
            reward = self._scalarize(np.asarray(reward), components)
        if self._remainder is not None:
            components[self._remainder] = float(reward) - sum(components.values())
        rounding = check_sum(components, float(reward), self._remedy, self._history)
        if abs(rounding) > 1e-6 * abs(float(reward)):
            # Whoever reads the components later may not have seen the steps that excuse it.
            components[max(components, key=lambda name: abs(components[name]))] += rounding
        return reward, components

    def _keep(self, observation: Any) -> None:
        if self._read is not None:
            self._observation = self._read(self.env.unwrapped)
        elif self._keeps_observations:  # some environments overwrite one observation array in place
            self._observation = (
                observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation)
            )

    def _scalarize(self, reward: np.ndarray, components: Mapping[str, float]) -> float:
        if isinstance(self._split, WeightedObjectives):
            return sum(components.values())
        if reward.size == 1:
            return reward.item()
        raise ValueError(
            f"The reward is the vector {reward}. Leave out the mapping and pass weights= and names=; "
            "the environment needs a reward_space."
        )

    def _remedy(self) -> str:
        if isinstance(self._split, MappedComponents):
            cause = f"{self._split.describe_unseen()}Correct the mapping"
        else:
            cause = (
                "If a wrapper inside RewardComponents changes the reward or the action, or a term is rare, "
                "pass a mapping that includes it"
            )
        return f'{cause}, or pass remainder="other" to give the difference a component of its own.'


def _choose_split(
    env: gym.Env,
    components: Mapping[str, Source] | None,
    weights: Sequence[float] | None,
    names: Sequence[str] | None,
    has_remainder: bool,
) -> RewardSplit:
    vector_arguments = weights is not None or names is not None
    if has_remainder and components == {} and not vector_arguments:
        return RewardSplit((), _no_components)
    if components is not None:
        if vector_arguments:
            raise ValueError("Pass either a mapping of components, or weights= and names=, not both.")
        mapped = MappedComponents(components)
        return RewardSplit(mapped.names, mapped)
    if not vector_arguments and env.has_wrapper_attr(NAMES_ATTRIBUTE):
        return RewardSplit(env_names.component_names(env), _reported_components)
    if vector_arguments or env.has_wrapper_attr("reward_space"):
        objectives = WeightedObjectives(env, weights, names)
        objectives.sum_below_monitor(env)
        return RewardSplit(objectives.names, objectives)
    known = preset_for(env).components(env.unwrapped)
    if known is not None and (len(known.names) > 1 or not has_remainder):
        return known
    if has_remainder:
        return RewardSplit((), _no_components)
    from sb3_xrl.rewards.discovery import terms_in_info  # imports torch

    return terms_in_info(env)


def _no_components(_: Step) -> dict[str, float]:
    return {}


def _reported_components(step: Step) -> dict[str, float]:
    return {name: float(value) for name, value in step.info.get(COMPONENTS_KEY, {}).items()}
