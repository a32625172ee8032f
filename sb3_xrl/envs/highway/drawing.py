"""Draw the fast road with highway-env's own graphics, by posing its vehicle objects."""

from typing import Any

import numpy as np
from highway_env.road.graphics import RoadGraphics, WorldSurface, pygame  # this way, pygame prints no banner
from highway_env.road.lane import StraightLane
from highway_env.road.road import Road, RoadNetwork
from highway_env.vehicle.behavior import IDMVehicle
from highway_env.vehicle.controller import MDPVehicle

from sb3_xrl.envs.highway.roads import Roads


class _LaneAlongX(StraightLane):
    """Stripes take hundreds of positions a frame, and along the x axis those need no array arithmetic."""

    def position(self, longitudinal: float, lateral: float) -> Any:
        return longitudinal, self.start[1] + lateral


class Painter:
    """Draws one road at a time. Off screen it needs no video driver, so it works under any.

    :param roads: gives the configuration and the numbers of lanes and vehicles
    :param on_screen: whether to show each picture in a window too
    """

    def __init__(self, roads: Roads, on_screen: bool) -> None:
        network = RoadNetwork()
        for lane in RoadNetwork.straight_road_network(roads.lanes).lanes_list():
            network.add_lane("0", "1", _LaneAlongX(lane.start, lane.end, line_types=lane.line_types))
        self._road = road = Road(network)
        road.vehicles = [MDPVehicle(road, [0, 0]), *(IDMVehicle(road, [0, 0]) for _ in roads.cars[0, 1:])]
        self._config = config = roads.config
        self._size = (config["screen_width"], config["screen_height"])
        self._surface = WorldSurface(self._size, 0, pygame.Surface(self._size))
        self._surface.scaling = config["scaling"]
        self._surface.centering_position = list(config["centering_position"])
        self._on_screen = on_screen
        self._clock = pygame.time.Clock() if on_screen and config["real_time_rendering"] else None

    def draw(self, cars: np.ndarray) -> np.ndarray:
        """The picture of one road, as contiguous RGB bytes of shape (height, width, 3)."""
        road, surface = self._road, self._surface
        poses = cars[["x", "y", "heading", "crashed"]].tolist()
        for vehicle, (x, y, heading, crashed) in zip(road.vehicles, poses, strict=True):
            vehicle.position, vehicle.heading, vehicle.crashed = np.array((x, y)), heading, crashed
        surface.move_display_window_to(road.vehicles[0].position)
        RoadGraphics.display(road, surface)
        RoadGraphics.display_traffic(road, surface, offscreen=True)
        if self._on_screen:
            self._show()
        pixels = bytearray(pygame.image.tobytes(surface, "RGB"))
        return np.frombuffer(pixels, np.uint8).reshape(self._size[1], self._size[0], 3)

    def close(self) -> None:
        """Close the window, if there is one. The rest of pygame stays up for other environments."""
        if self._on_screen:
            pygame.display.quit()
        self._on_screen = False

    def _show(self) -> None:
        window = pygame.display.get_surface()
        if window is None or window.get_size() != self._size:
            window = pygame.display.set_mode(self._size)
        window.blit(self._surface, (0, 0))
        if self._clock is not None:
            self._clock.tick(self._config["simulation_frequency"])
        pygame.display.flip()
        for event in pygame.event.get():
            self._surface.handle_event(event)
            if event.type == pygame.QUIT:
                self.close()
