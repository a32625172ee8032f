"""The remote electrical tilt task of Ruggeri et al. Their simulator is private; this one is our own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_xrl.envs.antenna_tilt import kernels, layouts, propagation
from sb3_xrl.envs.team_batches import Arrays
from sb3_xrl.envs.team_env import TeamEnv, points
from sb3_xrl.utils.checks import number_within, whole_number

UP, KEEP, DOWN = range(3)
_OBSERVED = [kernels.SINR, kernels.RSRP, kernels.TILT]
_LOWS, _HIGHS = np.array([kernels.SINR_RANGE, kernels.RSRP_RANGE, (0, kernels.MOST_TILT)]).T
_MAP_MARGIN, _UNIFORM_USERS = 500.0, 500


class Users(NamedTuple):
    """What each user receives.

    :param positions: (users, 2), in metres
    :param indoors: whether a wall is in the way
    :param antennas: the index of the strongest antenna, or -1 if all are switched off
    :param sinr_db: the signal against interference and noise
    :param rsrp_dbm: the power of one resource element
    :param served: whether SINR is at least 3 dB and RSRP at least -108 dBm
    """

    positions: np.ndarray
    indoors: np.ndarray
    antennas: np.ndarray
    sinr_db: np.ndarray
    rsrp_dbm: np.ndarray
    served: np.ndarray


class AntennaTiltEnv(TeamEnv):
    """Antennas change their tilt by a degree at a time, and share a reward: the share of users served well.

    Users, walls, shadows and tilts are drawn at ``reset``; ``reset(options={"tilts": ...})`` sets the tilts.

    :param layout: "uniform" over the map; "balanced" (20, 20 and 20 users) or "unbalanced" (4, 8 and 16) on arcs
        400 m in front of each station's antennas; three numbers of your own for those arcs; or (x, y) pairs
    :param n_users: how many users the uniform layout has; 500 by default
    :param stations: how many base stations stand on a hexagonal grid, or their (x, y) pairs. Each has three agents.
    :param station_spacing: the grid's spacing, in metres
    :param map_size: the side of the square map, in metres; by default it reaches 500 m past the outermost station
    :param frequency: the carrier, in MHz
    :param indoor_share: the chance that a user is behind a wall
    :param shadowing_db: the standard deviation of the loss that differs between a user's stations
    :param max_cycles: the time limit, in steps
    :param render_mode: None, "rgb_array" or "human"
    """

    metadata = {"name": "antenna_tilt_v0", "render_modes": ["rgb_array", "human"], "render_fps": 4}  # noqa: RUF012
    reward_component_names = ("outdoor", "indoor")
    action_names = ("tilt up", "keep", "tilt down")
    scenery = ("users", "indoors", "levels", "elevations")

    def __init__(
        self,
        layout: Any = "uniform",
        n_users: int | None = None,
        stations: Any = 1,
        station_spacing: float = 500.0,
        map_size: float | None = None,
        frequency: float = 2000.0,
        indoor_share: float = 0.5,
        shadowing_db: float = 7.0,
        max_cycles: int = 20,
        render_mode: str | None = None,
    ) -> None:
        if np.iterable(stations):
            self.stations = points("stations", stations)
        else:
            spacing = number_within("station_spacing", station_spacing, 1)
            self.stations = layouts.hexagonal_sites(whole_number("stations", stations, 1), spacing)
        self._fixed_users = layouts.fixed_users(layout, self.stations)
        if self._fixed_users is None:
            self.n_users = whole_number("n_users", _UNIFORM_USERS if n_users is None else n_users, 1)
        elif n_users is None:
            self.n_users = len(self._fixed_users)
        else:
            raise ValueError("n_users is for the uniform layout; any other has its own number of users.")
        needed = 2 * np.abs(self.stations).max()
        occupied = needed if self._fixed_users is None else max(needed, 2 * np.abs(self._fixed_users).max())
        if map_size is None:
            map_size = max(needed + 2 * _MAP_MARGIN, 1.05 * occupied)
        self.map_size = number_within("map_size, to hold the stations and users,", map_size, max(occupied, 1))
        self.frequency = number_within("frequency, in MHz,", frequency, 150, 2000)
        self.indoor_share = number_within("indoor_share", indoor_share, 0, 1)
        self.shadowing_db = number_within("shadowing_db", shadowing_db, 0)
        agents = [f"antenna_{index}" for index in range(3 * len(self.stations))]
        self.state_space = spaces.Box(-np.inf, np.inf, (len(agents), 5), np.float64)
        super().__init__(agents, spaces.Box(-1, 1, (3,)), max_cycles, render_mode)

    def set_absent(self, agents: Collection[str]) -> None:
        """From the next step to the episode's end, these antennas transmit 0 W, and the others do as before."""
        if unknown := [agent for agent in agents if agent not in self.possible_agents]:
            raise ValueError(f"set_absent takes a list of the agents {self.possible_agents}; got {unknown}.")
        self._absent[0] |= [agent in agents for agent in self.possible_agents]

    def state(self) -> np.ndarray:
        """(antennas, 5): tilt, users attached, users served well, and their mean SINR (dB) and RSRP (dBm)."""
        return self._current()["reports"][0].copy()

    def users(self) -> Users:
        """What each user receives now."""
        arrays = {name: array[0] for name, array in self._current().items()}
        received = kernels.receive(arrays["levels"], arrays["elevations"], arrays["tilts"], self._absent[0])
        return Users(arrays["users"].astype(float), arrays["indoors"].copy(), *received)

    def coverage(self, tilts: Any) -> np.ndarray:
        """The reward that this episode's users would give under other tilts: (..., antennas) to (...)."""
        arrays, tilts = self._current(), self._checked_tilts(tilts)
        rows = tilts.reshape(-1, tilts.shape[-1])
        shares = _measure(arrays, rows, self._absent.repeat(len(rows), axis=0))[1]
        return shares.sum(axis=1).reshape(tilts.shape[:-1])

    def _checked_tilts(self, tilts: Any) -> np.ndarray:
        array, count = np.asarray(tilts), len(self.possible_agents)
        if array.shape[-1:] != (count,) or not np.isin(array, range(kernels.MOST_TILT + 1)).all():
            raise ValueError(f"tilts must be {count} whole numbers of degrees from 0 to 15; got {tilts!r}.")
        return array.astype(np.int64, order="C")

    def _start(self, rng: np.random.Generator, options: Mapping[str, Any]) -> Arrays:
        users, count, n_antennas = self._fixed_users, self.n_users, len(self.possible_agents)
        if users is None:
            users = rng.uniform(-self.map_size / 2, self.map_size / 2, (count, 2))
        indoors = rng.random(count) < self.indoor_share
        walls = indoors * rng.uniform(*propagation.WALL_LOSSES, count)
        shadows = rng.normal(0, self.shadowing_db, (len(self.stations), count))
        levels, elevations = propagation.links(users, self.stations, self.frequency, walls + shadows)
        tilts = rng.integers(kernels.MOST_TILT + 1, size=n_antennas)
        if "tilts" in options:
            tilts = self._checked_tilts(np.ravel(options["tilts"]))
        arrays = {
            "users": users[None].astype(np.float32),
            "indoors": indoors[None],
            "levels": levels[None],
            "elevations": elevations[None],
            "tilts": tilts[None],
        }
        return arrays | {
            "reports": _measure(arrays, arrays["tilts"], np.zeros((1, n_antennas), dtype=bool))[0]
        }

    def _advance(
        self, arrays: Arrays, actions: np.ndarray, absent: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tilts = arrays["tilts"] + (actions - KEEP) * ~absent
        arrays["tilts"] = np.minimum(np.maximum(tilts, 0), kernels.MOST_TILT)
        arrays["reports"], shares = _measure(arrays, arrays["tilts"], absent)
        return shares, np.zeros(len(shares), dtype=bool)

    def _observe(self, arrays: Arrays) -> np.ndarray:
        scaled = (arrays["reports"].take(_OBSERVED, axis=2) - _LOWS) * (2 / (_HIGHS - _LOWS)) - 1
        return np.minimum(np.maximum(scaled, -1), 1).astype(np.float32)

    def _describe(self, arrays: Arrays, row: int) -> list[dict[str, Any]]:
        return [
            {"tilt": int(tilt), "users": int(users), "served": int(served), "sinr_db": sinr, "rsrp_dbm": rsrp}
            for tilt, users, served, sinr, rsrp in arrays["reports"][row].tolist()
        ]

    def _draw(self) -> np.ndarray:
        from sb3_xrl.envs.antenna_tilt.drawing import draw_coverage

        arrays = self._current()
        return draw_coverage(self, arrays["tilts"][0], self._absent[0], int(arrays["steps"][0]))


def _measure(arrays: Arrays, tilts: np.ndarray, absent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scenes = arrays["scenes"] if "scenes" in arrays else np.arange(len(tilts)) % len(arrays["levels"])
    return kernels.measure(arrays["levels"], arrays["elevations"], arrays["indoors"], scenes, tilts, absent)
