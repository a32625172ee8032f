"""PettingZoo's board and card games. In all but Hanabi, each player is a side."""

from sb3_xrl.presets.preset import Preset, all_agents, first_agent

PRESETS = {"pettingzoo.classic.hanabi": Preset(team=all_agents)} | {
    f"pettingzoo.classic.{game}": Preset(team=first_agent)
    for game in ("chess", "connect_four", "go", "rlcard_envs", "rps", "tictactoe")
}
