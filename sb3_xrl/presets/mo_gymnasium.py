"""MO-Gymnasium. Its vector rewards describe themselves."""

from sb3_xrl.presets.preset import Preset

PRESETS = {"mo_gymnasium": Preset(registers_ids=True)}
