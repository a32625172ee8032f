"""PettingZoo's Atari games for several players. They share one class, and differ in their metadata's name."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from sb3_xrl.presets.preset import Native, Preset

# Players can help or harm each other here, so only their rewards tell whether they are opposed.
_MIXED = ("custom", "joust", "mario_bros", "space_invaders", "wizard_of_wor")


def _team(env: Any) -> Sequence[Hashable]:
    game, agents = env.metadata["name"], env.possible_agents
    if game.startswith(_MIXED):
        return ()
    if game.startswith("entombed_cooperative"):
        return agents
    # Except in Warlords, the first and the third of four players are partners.
    return agents[:1] if game.startswith("warlords") else agents[::2]


PRESETS = {"pettingzoo.atari": Preset(team=_team)}
NATIVES = {
    "ale_py._ale_py.ALEInterface": Native(
        lambda ale: ale.cloneState(include_rng=True), lambda ale, saved: ale.restoreState(saved)
    )
}
