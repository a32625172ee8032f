"""Environments whose own observations SB3 cannot take, such as MiniGrid's with their mission text."""

from __future__ import annotations

import sys

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_xrl.presets import preset_for


def fitted(env: gym.Env, seen: gym.Space | None) -> gym.Env:
    """The environment if its observations are arrays; else under the only usual wrappers that fit.

    :param seen: what the model observes; None if it is yet to be trained
    """
    space = env.observation_space
    if all(
        part.shape is not None for part in (space.values() if isinstance(space, spaces.Dict) else [space])
    ):
        return env
    found = {}
    for chain in preset_for(env).observation_wrappers(env)[: 1 if seen is None else None]:
        wrapped = env
        for wrapper in chain:
            wrapped = wrapper(wrapped)
        if seen is None or seen in _layouts(wrapped.observation_space):
            found[" and ".join(wrapper.__name__ for wrapper in chain)] = wrapped
    if len(found) != 1:
        raise ValueError(
            f"SB3 cannot take this environment's observations, {space}. Pass --env module:factory, for a function "
            "of yours that applies the wrappers of training, such as MiniGrid's ImgObsWrapper or FlatObsWrapper."
        )
    ((names, wrapped),) = found.items()
    print(f"Observing through {names}. For other wrappers, use --env module:factory.", file=sys.stderr)
    return wrapped


def _layouts(space: gym.Space) -> list[gym.Space]:
    is_image = isinstance(space, spaces.Box) and len(space.shape) == 3
    return [space, VecTransposeImage.transpose_space(space)] if is_image else [space]  # type: ignore[arg-type]
