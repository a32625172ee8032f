"""Teams that are Gymnasium environments with a tuple of agents."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from sb3_xrl.presets import highway
from sb3_xrl.presets.preset import Preset


def _all_agents(env: Any) -> list[str]:
    return [f"agent_{number}" for number in range(len(env.action_space))]


def _idle(env: Any, agent: Hashable) -> int | None:
    """highway-env's other discrete actions are a grid of accelerations and angles."""
    own = env.action_type.agents_action_types[_all_agents(env).index(str(agent))]
    return own.actions_indexes.get("IDLE") if hasattr(own, "actions_indexes") else None


def _only_in_a_window(env: Any) -> Any:
    raise ValueError(
        f"{type(env.unwrapped).__name__} draws only into a window, so it has no frames to keep. Pass frames=False."
    )


_GRID = Preset(no_op=0, team=_all_agents, registers_ids=True, render=_only_in_a_window)
_ONE_DRIVER = highway.PRESETS["highway_env"]
_DRIVERS = Preset(
    no_op=_idle,
    team=_all_agents,
    step_cost=50,
    render=_ONE_DRIVER.render,
    stop_drawing=_ONE_DRIVER.stop_drawing,
)
PRESETS = {"highway_env.envs": _DRIVERS, "lbforaging": _GRID, "rware": _GRID}
