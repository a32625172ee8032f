"""MOMAland's teams. Their rewards are vectors, whose entries become components."""

from sb3_xrl.presets.preset import Preset, all_agents, first_agent

_NO_OPS = {"beach": 1, "crazyrl": 0, "item_gathering": 0, "multiwalker_stability": 0, "pistonball": 1}
PRESETS = {
    f"momaland.envs.{world}": Preset(no_op=no_op, team=all_agents) for world, no_op in _NO_OPS.items()
} | {f"momaland.envs.{game}": Preset(team=first_agent) for game in ("breakthrough", "connect4")}
