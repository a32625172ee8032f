"""PettingZoo's Butterfly environments."""

from sb3_xrl.presets.preset import Preset, all_agents

PRESETS = {
    "pettingzoo.butterfly.cooperative_pong": Preset(no_op=0, team=all_agents),
    "pettingzoo.butterfly.knights_archers_zombies": Preset(no_op=5, team=all_agents),
    "pettingzoo.butterfly.pistonball": Preset(no_op=1, team=all_agents, observes_its_picture=True),
}
