"""PettingZoo's SISL environments."""

from sb3_xrl.presets.preset import Preset, all_agents

PRESETS = {
    "pettingzoo.sisl.multiwalker": Preset(no_op=0, team=all_agents),
    "pettingzoo.sisl.pursuit": Preset(no_op=4, team=all_agents),
}
