"""Gymnasium's Taxi. It turns its cab in ``render()``, so a frame is true only if all before it were drawn."""

import sys

from sb3_xrl.presets.preset import Preset, has_not_terminated
from sb3_xrl.utils.attributes import has_attribute

PRESETS = {
    "gymnasium.envs.toy_text.taxi": Preset(
        matches=lambda env: has_attribute(env, "taxi_orientation"),
        lead_in=sys.maxsize,
        failure=lambda env: has_not_terminated,
        action_names=lambda env: ("south", "north", "east", "west", "pick up", "drop off"),
    )
}
