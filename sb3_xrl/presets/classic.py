"""PettingZoo's board and card games. In all but Hanabi, each player is a side."""

from typing import Any

from sb3_xrl.presets.preset import Preset, all_agents, first_agent


def _stop_drawing(env: Any) -> None:
    """With any render_mode, Hanabi draws at every step, which takes most of the time."""
    env.unwrapped.render_mode = None


# OpenSpiel leaves each card that is dealt to Shimmy, which picks it with NumPy.
_HANABI = Preset(team=all_agents, draws_only_in_python=True, stop_drawing=_stop_drawing)
PRESETS = {"pettingzoo.classic.hanabi": _HANABI} | {
    f"pettingzoo.classic.{game}": Preset(team=first_agent)
    for game in ("chess", "connect_four", "go", "rlcard_envs", "rps", "tictactoe")
}
