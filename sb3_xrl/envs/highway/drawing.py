"""Draw the fast road with highway-env's own viewer, by posing its vehicle objects."""

import numpy as np
import pygame
from highway_env.envs.common.graphics import EnvViewer
from highway_env.road.road import Road, RoadNetwork
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import MDPVehicle

from sb3_xrl.envs.highway.roads import Roads


class Painter:
    """Stands in for the environment that highway-env's viewer expects.

    :param roads: gives the configuration and the numbers of lanes and vehicles
    :param on_screen: whether to draw in a window
    """

    action_type = observation_type = None

    def __init__(self, roads: Roads, on_screen: bool) -> None:
        self.config = roads.config | {"offscreen_rendering": not on_screen}
        self.road = Road(RoadNetwork.straight_road_network(roads.lanes))
        self.vehicle = MDPVehicle(self.road, [0.0, 0.0])
        self.road.vehicles = [self.vehicle, *(IDMVehicle(self.road, [0.0, 0.0]) for _ in roads.cars[0, 1:])]
        self._viewer: EnvViewer | None = None

    def draw(self, cars: np.ndarray) -> np.ndarray:
        """The picture of one road, as contiguous RGB bytes of shape (height, width, 3)."""
        poses = cars[["x", "y", "heading", "crashed"]].tolist()
        for vehicle, (x, y, heading, crashed) in zip(self.road.vehicles, poses, strict=True):
            vehicle.position, vehicle.heading, vehicle.crashed = np.array((x, y)), heading, crashed
        if self._viewer is None:
            self._viewer = EnvViewer(self)  # type: ignore[arg-type]
            # The viewer turns itself off under SDL_VIDEODRIVER=dummy, though drawing works there.
            self._viewer.enabled = True
        viewer = self._viewer
        viewer.display()
        width, height = viewer.sim_surface.get_size()
        pixels = bytearray(pygame.image.tobytes(viewer.sim_surface, "RGB"))
        if not viewer.offscreen:
            viewer.handle_events()
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)

    def close(self) -> None:
        """Close the window, if there is one. pygame stays up, as other environments may be using it."""
        if self._viewer is not None and not self._viewer.offscreen:
            pygame.display.quit()
        self._viewer = None
