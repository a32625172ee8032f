"""MiniGrid, and any other environment whose ``actions`` are an Enum."""

import sys
from enum import EnumMeta
from typing import Any

import gymnasium as gym

from sb3_xrl.presets.preset import Preset
from sb3_xrl.utils.attributes import attribute


def _action_names(env: Any) -> list[str] | None:
    # Only MiniGrid's own are sure to survive the trip from another process.
    actions = (
        attribute(env, "actions") if isinstance(env, gym.Env) or env.has_attr("agent_view_size") else None
    )
    return list(actions.__members__) if isinstance(actions, EnumMeta) else None


def _observation_wrappers(env: Any) -> list[list[type]]:
    space = env.observation_space
    if not (
        isinstance(space, gym.spaces.Dict)
        and {"image", "mission"} <= space.keys()
        and "minigrid" in sys.modules
    ):
        return []
    from minigrid import wrappers

    return [
        [wrappers.FlatObsWrapper],  # RL Zoo's
        [wrappers.ImgObsWrapper],
        [wrappers.FullyObsWrapper, wrappers.ImgObsWrapper],
        [wrappers.RGBImgPartialObsWrapper, wrappers.ImgObsWrapper],
        [wrappers.RGBImgObsWrapper, wrappers.ImgObsWrapper],
    ]


PRESETS = {
    "minigrid": Preset(
        matches=lambda env: _action_names(env) is not None,
        registers_ids=True,
        action_names=_action_names,
        observation_wrappers=_observation_wrappers,
    )
}
