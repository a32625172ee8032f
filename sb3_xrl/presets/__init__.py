"""What is known about particular environments. Each family has a file, whose ``PRESETS`` are keyed by module."""

from __future__ import annotations

from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl.presets import (
    atari,
    box2d,
    butterfly,
    classic,
    classic_control,
    highway,
    magent2,
    minigrid,
    mo_gymnasium,
    momaland,
    mpe2,
    mujoco,
    own,
    sisl,
    taxi,
    tuple_teams,
)
from sb3_xrl.presets.preset import Native, Preset, RewardSplit
from sb3_xrl.utils.caching import cached_by_class

__all__ = ["PRESETS", "Native", "Preset", "RewardSplit", "native_of", "preset_for"]

# The first match wins, so those that go by the commonest attributes come last.
_FAMILIES = (
    butterfly,
    classic,
    mpe2,
    own,
    sisl,
    highway,
    mo_gymnasium,
    box2d,
    taxi,
    classic_control,
    mujoco,
    atari,
    minigrid,
    magent2,
    momaland,
    tuple_teams,
)
PRESETS = {module: preset for family in _FAMILIES for module, preset in family.PRESETS.items()}
_NATIVES = {name: native for family in _FAMILIES for name, native in getattr(family, "NATIVES", {}).items()}


def preset_for(env: Any) -> Preset:
    """The environment's preset, or an empty one.

    A single agent's goes by attributes, which subclasses have too, and which can be seen in other processes.
    A team's is that of the nearest package around its class: a subclass elsewhere may have changed the rules.
    """
    if not isinstance(env, AECEnv | ParallelEnv):
        return next((preset for preset in PRESETS.values() if preset.matches(env.unwrapped)), Preset())
    module = type(env.unwrapped).__module__
    while module and module not in PRESETS:
        module = module.rpartition(".")[0]
    return PRESETS.get(module, Preset())


@cached_by_class
def native_of(kind: type) -> Native | None:
    """How to keep the state of objects of this class, if it is a known simulator's."""
    return _NATIVES.get(f"{getattr(kind, '__module__', '')}.{kind.__name__}")
