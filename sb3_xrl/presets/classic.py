"""PettingZoo's board and card games. In all but Hanabi, each player is a side."""

from sb3_xrl.presets.preset import Preset, all_agents, first_agent

# OpenSpiel leaves each card that is dealt to Shimmy, which picks it with NumPy.
PRESETS = {"pettingzoo.classic.hanabi": Preset(team=all_agents, draws_only_in_python=True)} | {
    f"pettingzoo.classic.{game}": Preset(team=first_agent)
    for game in ("chess", "connect_four", "go", "rlcard_envs", "rps", "tictactoe")
}
