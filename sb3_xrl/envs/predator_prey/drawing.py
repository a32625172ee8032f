"""A picture of the chase."""

from __future__ import annotations

import numpy as np

from sb3_xrl.envs.predator_prey import kernels
from sb3_xrl.envs.team_canvas import Canvas, tint
from sb3_xrl.utils import palette

_PREY, _OBSTACLE, _GRID = "#1fa566", "#8a92a0", "#e6e9ef"
_LEAST_REACH, _MARGIN = 1.25, 0.2
_TAIL_SECONDS = 0.25


def draw_chase(state: np.ndarray, n_predators: int, catchers: np.ndarray, step: int) -> np.ndarray:
    """The world has no walls, so the view widens to hold every body; the grid shows the scale."""
    n_movers = n_predators + len(catchers)
    reach = max(_LEAST_REACH, np.abs(state[:, :2]).max() + _MARGIN)
    canvas = Canvas((0, 0), reach)
    scale, spacing = canvas.pixels_per_unit, 0.5 * 4 ** np.floor(np.log(reach / _LEAST_REACH) / np.log(4))
    for offset in np.arange(-(reach // spacing), reach // spacing + 1) * spacing:
        canvas.line([(offset, -reach), (offset, reach)], _GRID)
        canvas.line([(-reach, offset), (reach, offset)], _GRID)
    for place in state[n_movers:, :2]:
        canvas.disc(place, kernels.OBSTACLE_RADIUS * scale, tint(_OBSTACLE, 0.45), _OBSTACLE, 1.5)
    is_moving = np.concatenate([np.ones(n_predators, dtype=bool), catchers == kernels.FREE])
    looks = [(palette.colour(index), kernels.PREDATOR_RADIUS) for index in range(n_predators)]
    looks += [(_PREY, kernels.PREY_RADIUS)] * len(catchers)
    for (colour, radius), body, moves in zip(looks, state[:n_movers], is_moving, strict=True):
        for age in np.linspace(1, 0, 16, endpoint=False) if moves else ():
            behind = body[:2] - age * _TAIL_SECONDS * body[2:]
            canvas.disc(behind, radius * scale * (1 - 0.7 * age), tint(colour, 0.4 - 0.3 * age))
    for place in state[:n_movers][~is_moving, :2]:
        canvas.disc(place, 2.2 * kernels.PREY_RADIUS * scale, tint(_PREY, 0.2), palette.INK, 2)
    for index, ((colour, radius), place) in enumerate(zip(looks, state[:n_movers, :2], strict=True)):
        canvas.disc(place, max(radius * scale, 3), colour, "white", 1)
        if index < n_predators and radius * scale >= 7:
            canvas.text(place, str(index), min(16, round(1.3 * radius * scale)), "white")
    caught = ", ".join(map(str, np.unique(catchers[catchers != kernels.FREE])))
    canvas.caption(f"step {step}" + (f"    caught by predator {caught}" if caught else ""))
    return canvas.finish()
