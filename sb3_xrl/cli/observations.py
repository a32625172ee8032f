"""The usual wrappers of environments that nobody trains on bare: MiniGrid's with their mission text, and Atari's."""

from __future__ import annotations

import sys
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_xrl.agents.training_inputs import give_record, record_of
from sb3_xrl.presets import preset_for

_ATARI_SIDE = 84


def fitted(env: gym.Env, model: Any) -> gym.Env:
    """The environment if its observations are arrays; else under the only usual wrappers that fit.

    :param model: None if it is yet to be trained
    """
    seen = getattr(model, "observation_space", None)
    if env.has_wrapper_attr("get_action_meanings") and seen and (seen.shape or ())[1:] == (_ATARI_SIDE,) * 2:
        return _usual_atari(env, model, seen.shape[0])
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
            f"SB3 cannot take this environment's observations, {space}. Give the wrappers of training with "
            "--wrapper, such as minigrid.wrappers:ImgObsWrapper, or apply them in --env module:factory."
        )
    ((names, wrapped),) = found.items()
    print(f"Observing through {names}. For other wrappers, use --wrapper.", file=sys.stderr)
    return wrapped


def _usual_atari(env: gym.Env, model: Any, n_frames: int) -> gym.Env:
    """As by SB3's ``make_atari_env`` and ``VecFrameStack``, as far as the user has not done so."""
    applied = []
    if _ATARI_SIDE not in (env.observation_space.shape or ()):
        env = AtariWrapper(env)
        applied.append("SB3's AtariWrapper")
    record = record_of(model)
    if env.observation_space.shape == (_ATARI_SIDE, _ATARI_SIDE, 1) and n_frames > 1 and not record.stages:
        give_record(model, record._replace(stages=[("stack", (n_frames, None))]))
        applied.append(f"a stack of {n_frames} frames")
    if applied:
        print(
            f"Observing through {' and '.join(applied)}. For other settings, use --wrapper.", file=sys.stderr
        )
    return env


def _layouts(space: gym.Space) -> list[gym.Space]:
    is_image = isinstance(space, spaces.Box) and len(space.shape) == 3
    return [space, VecTransposeImage.transpose_space(space)] if is_image else [space]  # type: ignore[arg-type]
