"""Where the stations and the users stand, in metres."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from sb3_xrl.envs.antenna_tilt.propagation import SECTOR_BEARINGS
from sb3_xrl.envs.team_env import points
from sb3_xrl.utils.checks import whole_number

_ARC_RADIUS, _ARC_HALF_ANGLE = 400.0, 15.0
_NAMED_ARCS = {"balanced": (20, 20, 20), "unbalanced": (4, 8, 16)}


def hexagonal_sites(count: int, spacing: float) -> np.ndarray:
    """The ``count`` points of a hexagonal grid that are nearest to one of them, centred on the origin."""
    reach = int(np.sqrt(count)) + 1
    i, j = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    sites = spacing * np.stack([i + j / 2, j * np.sqrt(3) / 2], axis=1)
    bearings = np.arctan2(sites[:, 1], sites[:, 0]) % (2 * np.pi)
    sites = sites[np.lexsort((bearings, i * i + i * j + j * j))[:count]]
    return sites - (sites.min(axis=0) + sites.max(axis=0)) / 2


def fixed_users(layout: Any, stations: np.ndarray) -> np.ndarray | None:
    """The places of a layout's users; None if they are drawn anew for each episode."""
    if isinstance(layout, str):
        if layout != "uniform" and layout not in _NAMED_ARCS:
            raise ValueError(
                "layout must be 'uniform', 'balanced', 'unbalanced', the number of users in each of the three "
                f"sectors, or the users' (x, y) pairs; got {layout!r}."
            )
        return None if layout == "uniform" else fixed_users(_NAMED_ARCS[layout], stations)
    if not (np.iterable(layout) and all(isinstance(entry, numbers.Number) for entry in layout)):
        return points("layout", layout)
    counts = [whole_number("Each sector's number of users", count, 0) for count in layout]
    if len(counts) != len(SECTOR_BEARINGS) or not any(counts):
        raise ValueError(f"layout needs the numbers of users in 3 sectors, not all 0; got {layout!r}.")
    spreads = [np.linspace(-1, 1, count) if count != 1 else np.zeros(1) for count in counts]
    angles = np.radians(np.repeat(SECTOR_BEARINGS, counts) + _ARC_HALF_ANGLE * np.concatenate(spreads))
    arcs = _ARC_RADIUS * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (stations[:, None] + arcs).reshape(-1, 2)
