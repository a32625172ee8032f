"""The coverage map."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sb3_xrl.envs.antenna_tilt import kernels, propagation
from sb3_xrl.envs.team_canvas import PAPER, Canvas, tint
from sb3_xrl.utils import palette

if TYPE_CHECKING:
    from sb3_xrl.envs.antenna_tilt.env import AntennaTiltEnv

_CELLS = 240
_STRONG_DBM = -65.0
_SWITCHED_OFF = "#8a92a0"


def draw_coverage(env: AntennaTiltEnv, tilts: np.ndarray, absent: np.ndarray, step: int) -> np.ndarray:
    """The ground shows what a user would get outdoors with no shadowing; the marks show the real users."""
    canvas, users = Canvas((0, 0), env.map_size / 2, _ground(env, tilts, absent)), env.users()
    radius = 2.2 if env.n_users > 150 else 3.2
    for place, indoors, served in zip(users.positions.tolist(), users.indoors, users.served, strict=True):
        (canvas.square if indoors else canvas.disc)(
            place, radius, palette.INK if served else "white", palette.INK
        )
    angles = np.radians(propagation.SECTOR_BEARINGS)
    pixel = np.stack([np.cos(angles), np.sin(angles)], axis=1) / canvas.pixels_per_unit
    is_roomy = len(env.stations) <= 7
    for antenna, (tilt, is_off) in enumerate(zip(tilts, absent, strict=True)):
        station, outward = env.stations[antenna // 3], pixel[antenna % 3]
        canvas.line([station, station + 17 * outward], "white", 8)
        canvas.line(
            [station, station + 15 * outward], _SWITCHED_OFF if is_off else palette.colour(antenna), 5
        )
        if is_roomy:
            label = "off" if is_off else f"{tilt}°"
            canvas.text(station + 32 * outward, label, 15, palette.INK, halo="white")
    for station in env.stations:
        canvas.disc(station, 5, palette.INK, "white")
    canvas.caption(f"step {step}    {users.served.mean():.0%} of users served")
    key = f"{env.map_size:,.0f} m across    filled: served    square: indoors    colour: signal"
    canvas.caption(key, at_top=False, size=11)
    return canvas.finish()


def _ground(env: AntennaTiltEnv, tilts: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The strongest antenna's colour, deeper with RSRP; bare paper where the signal is not good enough."""
    along = ((np.arange(_CELLS) + 0.5) / _CELLS - 0.5) * env.map_size
    places = np.stack(np.meshgrid(along, -along), axis=2).reshape(-1, 2)
    levels, elevations = propagation.links(places, env.stations, env.frequency)
    antennas, _, rsrp, is_served = kernels.receive(levels, elevations, tilts, absent)
    strengths = is_served * np.interp(rsrp, (kernels.LEAST_RSRP_DBM, _STRONG_DBM), (0.12, 0.85))
    colours, paper = (
        np.array([tint(palette.colour(index), 1) for index in range(len(tilts))]),
        np.array(tint(PAPER, 1)),
    )
    mixed = paper + strengths[:, None] * (colours[antennas] - paper)
    return mixed.round().astype(np.uint8).reshape(_CELLS, _CELLS, 3)
