"""MAgent2's grid battles. Their generator is in C++, and decides whose attack lands first."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from sb3_xrl.presets.preset import Preset


def _stay(env: Any, agent: Hashable) -> int:
    """The moves come before the attacks, and the middle one goes nowhere."""
    kinds = list(dict.fromkeys(name.rpartition("_")[0] for name in env.possible_agents))
    handle = env.handles[kinds.index(str(agent).rpartition("_")[0])]
    return int(env.env.get_view2attack(handle)[0]) // 2


def _side(prefix: str) -> Callable[[Any], list[str]]:
    return lambda env: [agent for agent in env.possible_agents if agent.startswith(prefix)]


_SIDES = {
    "adversarial_pursuit": "predator",
    "battle": "red",
    "battlefield": "red",
    "combined_arms": "red",
    "gather": "omnivore",
    "tiger_deer": "tiger",
}
PRESETS = {
    f"magent2.environments.{world}": Preset(
        no_op=_stay, team=_side(side), step_cost=0.1, reseed=lambda env, seed: env.seed(seed)
    )
    for world, side in _SIDES.items()
}
