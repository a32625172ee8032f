"""A few seeded steps on scratch environments, to see how they behave."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sb3_xrl.rewind import rng
from sb3_xrl.rewind.compare import differences
from sb3_xrl.rewind.simulation import Simulation, copy_data, simulate

_TRIAL_STEPS = 2


def try_out(env: Any, options: dict | None) -> None:
    """Reset, step and draw, always with the same luck. This reseeds the shared generators."""
    global_rngs = rng.GlobalRngs(rng.code_of(env))
    _play(_start(env, options, global_rngs), global_rngs)
    try_to_draw(env)


def try_to_draw(env: Any) -> None:
    """Let ``render()`` leave its traces on a scratch environment, as it may have on the user's."""
    if getattr(env.unwrapped, "render_mode", None) == "rgb_array":
        with suppress(Exception):  # then it has not drawn for the user either
            env.render()


def share_state(new: Callable[[int], Any]) -> bool:
    """Whether steps that one environment repeats alone go otherwise once another has taken them.

    :param new: gives a new environment, which is good until the same number is given again
    """

    global_rngs = rng.GlobalRngs(rng.code_of(new(0)))

    def last_of(count: int) -> list[Any]:
        started = [_start(new(number), None, global_rngs) for number in range(count)]
        return [_play(simulation, global_rngs) for simulation in started][-1]

    with global_rngs.kept():
        alone = last_of(1)
        # Chance that no seed decides shows in a lone one too.
        return all(differences(alone, last_of(2)) for _ in range(4)) and not any(
            differences(alone, last_of(1)) for _ in range(16)
        )


def _start(env: Any, options: dict | None, global_rngs: rng.GlobalRngs) -> Simulation:
    global_rngs.reseed_all(0)
    rng.reseed_each(rng.own_generators(env), 0)
    simulation = simulate(env)
    simulation.reset(0, copy.deepcopy(options))
    return simulation


def _play(simulation: Simulation, global_rngs: rng.GlobalRngs) -> list[Any]:
    global_rngs.reseed_all(1)
    seen = []
    for _ in range(_TRIAL_STEPS * len(simulation.ids)):
        if not simulation.is_over:
            simulation.step({agent: simulation.any_action(agent) for agent in simulation.due})
            seen.append(copy_data([simulation.observations, simulation.rewards, simulation.is_over]))
    return seen
