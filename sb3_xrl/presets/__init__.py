"""What is known about particular environments. Each family has a file, whose ``PRESETS`` are keyed by module."""

from __future__ import annotations

import functools
from typing import Any

from sb3_xrl.presets import atari, butterfly, classic, mpe2, mujoco, own, sisl
from sb3_xrl.presets.preset import Native, Preset

__all__ = ["PRESETS", "Native", "Preset", "native_of", "preset_for"]

_FAMILIES = (atari, butterfly, classic, mpe2, mujoco, own, sisl)
PRESETS = {module: preset for family in _FAMILIES for module, preset in family.PRESETS.items()}
_NATIVES = {name: native for family in _FAMILIES for name, native in getattr(family, "NATIVES", {}).items()}


def preset_for(env: Any) -> Preset:
    """The preset of the nearest package around the unwrapped environment's class, or an empty one.

    A subclass that is defined elsewhere has none, since it may have changed the rules.
    """
    module = type(env.unwrapped).__module__
    while module and module not in PRESETS:
        module = module.rpartition(".")[0]
    return PRESETS.get(module, Preset())


@functools.lru_cache(maxsize=1024)
def native_of(kind: type) -> Native | None:
    """How to keep the state of objects of this class, if it is a known simulator's."""
    return _NATIVES.get(f"{getattr(kind, '__module__', '')}.{kind.__name__}")
