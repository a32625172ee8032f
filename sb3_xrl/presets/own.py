"""The environments of sb3_xrl. Their agents share one reward; the prey is part of the world, and not an agent."""

from sb3_xrl.presets.preset import Preset, all_agents

PRESETS = {
    "sb3_xrl.envs.antenna_tilt": Preset(team=all_agents),
    "sb3_xrl.envs.predator_prey": Preset(team=all_agents),
}
