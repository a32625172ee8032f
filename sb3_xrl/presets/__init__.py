"""What is known about particular environments. Each family has a file, whose ``PRESETS`` are keyed by module."""

from __future__ import annotations

from typing import Any

from sb3_xrl.presets import atari, butterfly, classic, mpe2, own, sisl
from sb3_xrl.presets.preset import Preset

__all__ = ["PRESETS", "Preset", "preset_for"]

PRESETS = {
    module: preset
    for family in (atari, butterfly, classic, mpe2, own, sisl)
    for module, preset in family.PRESETS.items()
}


def preset_for(env: Any) -> Preset:
    """The preset of the nearest package around the unwrapped environment's class, or an empty one.

    A subclass that is defined elsewhere has none, since it may have changed the rules.
    """
    module = type(env.unwrapped).__module__
    while module and module not in PRESETS:
        module = module.rpartition(".")[0]
    return PRESETS.get(module, Preset())
