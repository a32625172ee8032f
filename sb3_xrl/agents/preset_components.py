"""Splitting a known environment's reward without being asked, unless a wrapper turns out to change it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_xrl.agents.preprocessing import stage_of, unwrap
from sb3_xrl.presets import preset_for
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewards.wrapper import PresetDoesNotFit, RewardComponents
from sb3_xrl.utils.wrappers import layers

_Function = TypeVar("_Function", bound=Callable[..., Any])


def preset_components(env: Any) -> tuple[str, ...]:
    """The names of the parts into which a preset would split the reward; none if it has parts already."""
    if isinstance(env, VecEnv):
        base, wrappers = unwrap(env)
        if not isinstance(base, DummyVecEnv) or any(stage_of(each)[0] == "other" for each in wrappers):
            return ()
        found = set(map(preset_components, base.envs))
        return found.pop() if len(found) == 1 else ()
    if (
        not isinstance(env, gym.Env)
        or env.has_wrapper_attr(NAMES_ATTRIBUTE)
        or env.has_wrapper_attr("reward_space")
    ):
        return ()
    if any(isinstance(layer, gym.RewardWrapper) for layer in layers(env)):
        return ()
    split = preset_for(env).components(env.unwrapped)
    return split.names if split is not None and len(split.names) > 1 else ()


def with_preset_components(function: _Function) -> _Function:
    """For a function of a model and an environment. If the parts ever fail to sum, it starts again without them."""
    first = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        named = kwargs | dict(zip((first, "env"), args, strict=False))
        model = named.get("critic") or named.get(first)
        own = () if isinstance(model, Mapping) else getattr(model, "components", ())
        with suppress(PresetDoesNotFit), _split(named.get("env"), own) as env:
            if len(args) > 1:
                return function(args[0], env, *args[2:], **kwargs)
            return function(*args, **{key: env if key == "env" else value for key, value in kwargs.items()})
        return function(*args, **kwargs)

    return cast("_Function", call)


@contextmanager
def _split(env: Any, own: tuple[str, ...]) -> Iterator[Any]:
    """:param own: the model's components, which other ones must not displace"""
    if isinstance(env, VecEnv) and _applies(env, own):
        base: Any = env.unwrapped
        plain, base.envs = base.envs, [_wrapped(each, own) for each in base.envs]
        try:
            yield env
        finally:
            base.envs = plain
    elif callable(env) and not isinstance(env, gym.Env):
        yield functools.partial(_made, env, own)
    else:
        yield _wrapped(env, own)


def _applies(env: Any, own: tuple[str, ...]) -> bool:
    return bool(names := preset_components(env)) and (not own or set(own) == set(names))


def _made(make: Callable[[], Any], own: tuple[str, ...]) -> Any:
    return _wrapped(make(), own)


def _wrapped(env: Any, own: tuple[str, ...]) -> Any:
    if isinstance(env, gym.Env) and _applies(env, own):
        env = RewardComponents(env)
        env.is_unasked = True
    return env
