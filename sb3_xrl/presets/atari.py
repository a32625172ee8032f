"""Atari games: ale-py's, and PettingZoo's for several players, which differ only in their metadata's name."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_xrl.presets.preset import Native, Preset
from sb3_xrl.utils.attributes import attribute, has_attribute

_FRAMES_PER_SECOND = 60
# Its length comes first, in four bytes, of which the last is 0.
_TWISTER = re.compile(rb"(?<=\x00)\d+(?: \d+){623}")
IDLE_ADVICE = (
    "Many Atari games wait for FIRE, which SB3's AtariWrapper presses after each life unless "
    "terminal_on_life_loss=False."
)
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


def minutes_played(info: Mapping[str, Any]) -> float:
    """The console's time since the game began; 0 for any other environment."""
    return info.get("episode_frame_number", 0) / (60 * _FRAMES_PER_SECOND)


def _action_names(env: Any) -> Sequence[str]:
    if hasattr(env, "env_method"):
        return env.env_method("get_action_meanings", indices=[0])[0]
    return env.get_action_meanings()


def _step_rate(venv: Any) -> float | None:
    skip = attribute(venv, "_frameskip")
    return None if skip is None else _FRAMES_PER_SECOND / float(np.mean(skip))


def _reseed(ale: Any, seed: int) -> bool:
    """ALE takes a seed only as it loads a game. So shuffle the words of its Mersenne Twisters in a saved state."""
    if not ale.getFloat("repeat_action_probability"):
        return False
    rng, state = np.random.default_rng(seed), ale.cloneState(include_rng=True)
    content, count = _TWISTER.subn(
        lambda words: b" ".join(rng.permutation(words[0].split())), state.serialize()
    )
    if not count:
        raise ValueError("This ale-py's sticky actions cannot be reseeded. Set repeat_action_probability=0.")
    ale.restoreState(type(state)(content))
    return True


PRESETS = {
    "ale_py": Preset(
        matches=lambda env: has_attribute(env, "get_action_meanings"),
        registers_ids=True,
        action_names=_action_names,
        step_rate=_step_rate,
    ),
    "pettingzoo.atari": Preset(team=_team),
}
NATIVES = {
    "ale_py._ale_py.ALEInterface": Native(
        lambda ale: ale.cloneState(include_rng=True),
        lambda ale, saved: ale.restoreState(saved),
        reseed=_reseed,
        # A saved state lacks the action that the next frame may repeat.
        is_whole=lambda ale: not ale.getFloat("repeat_action_probability"),
        most_lanes=8,
    )
}
