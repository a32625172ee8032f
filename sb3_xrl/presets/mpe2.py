"""mpe2's particle worlds."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from sb3_xrl.presets.mpe2_batch import Mpe2Batches
from sb3_xrl.presets.preset import Preset, all_agents


def _adversaries(env: Any) -> list[str]:
    return [agent.name for agent in env.world.agents if agent.adversary]


def _good_agents(env: Any) -> list[str]:
    return [agent.name for agent in env.world.agents if not agent.adversary]


def _speakers(env: Any) -> list[str]:
    return [agent.name for agent in env.world.agents if not agent.silent]


def _set_silent(env: Any, speaker: Hashable, is_silent: bool) -> None:
    """A silent agent's message is all zeros, as every message is after ``reset``."""
    next(agent for agent in env.world.agents if agent.name == speaker).silent = is_silent


_ANY_WORLD = Preset(
    no_op=0,
    speakers=_speakers,
    set_silent=_set_silent,
    batches=lambda env: Mpe2Batches(env) if Mpe2Batches.fits(env) else None,
)
# Of two sides, the one that is usually a team of several.
_TEAMS = {
    "collect_treasure": all_agents,
    "simple": all_agents,
    "simple_adversary": _good_agents,
    "simple_crypto": _good_agents,
    "simple_formation": all_agents,
    "simple_line": all_agents,
    "simple_push": _good_agents,
    "simple_reference": all_agents,
    "simple_speaker_listener": all_agents,
    "simple_spread": all_agents,
    "simple_tag": _adversaries,
    "simple_world_comm": _adversaries,
}
PRESETS = {"mpe2": _ANY_WORLD} | {
    f"mpe2.{world}": replace(_ANY_WORLD, team=team) for world, team in _TEAMS.items()
}
