"""Smooth pictures of a flat world, and a window to show them in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from sb3_xrl.utils.palette import INK

SIZE = 480
PAPER = "#fbfbfd"
# Pillow draws hard edges, so draw large and shrink.
_FINENESS = 2


def tint(colour: str, strength: float) -> tuple[int, ...]:
    """The colour, mixed with the paper's."""
    pairs = zip(ImageColor.getrgb(colour), ImageColor.getrgb(PAPER), strict=True)
    return tuple(round(strength * own + (1 - strength) * paper) for own, paper in pairs)


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size * _FINENESS)


class Canvas:
    """A square view of the world, with y upwards. Places are in the world's units, and sizes in pixels.

    :param centre: the place in the middle
    :param reach: the distance from the middle to an edge
    :param background: RGB bytes that are stretched over the view
    """

    def __init__(self, centre: Any, reach: float, background: np.ndarray | None = None) -> None:
        size = (SIZE * _FINENESS,) * 2
        if background is None:
            self._image = Image.new("RGB", size, PAPER)
        else:
            self._image = Image.fromarray(background).resize(size, Image.Resampling.BILINEAR)
        self._pen = ImageDraw.Draw(self._image)
        self._centre = centre
        self.pixels_per_unit = SIZE / (2 * reach)

    def disc(self, place: Any, radius: float, fill: Any, outline: Any = None, width: float = 1) -> None:
        self._pen.ellipse(self._box(place, radius), fill, outline, round(width * _FINENESS))

    def square(self, place: Any, radius: float, fill: Any, outline: Any = None) -> None:
        self._pen.rectangle(self._box(place, radius), fill, outline, _FINENESS)

    def line(self, places: Sequence[Any], colour: Any, width: float = 1) -> None:
        self._pen.line([self._pixel(place) for place in places], colour, round(width * _FINENESS))

    def text(self, place: Any, text: str, size: int, colour: Any, halo: Any = None) -> None:
        stroke = {"stroke_width": 2 * _FINENESS, "stroke_fill": halo} if halo else {}
        self._pen.text(self._pixel(place), text, colour, _font(size), anchor="mm", **stroke)

    def caption(self, text: str, at_top: bool = True, size: int = 15) -> None:
        """A line of text on a strip of paper, in a left-hand corner."""
        margin = 5 * _FINENESS
        corner = (2 * margin, (17 if at_top else SIZE - 14) * _FINENESS)
        left, top, right, bottom = self._pen.textbbox(corner, text, _font(size), anchor="lm")
        self._pen.rounded_rectangle(
            (left - margin, top - margin, right + margin, bottom + margin), margin, PAPER
        )
        self._pen.text(corner, text, INK, _font(size), anchor="lm")

    def finish(self) -> np.ndarray:
        """RGB bytes of shape (SIZE, SIZE, 3)."""
        return np.array(self._image.reduce(_FINENESS))

    def _pixel(self, place: Any) -> tuple[float, float]:
        scale, middle = self.pixels_per_unit * _FINENESS, SIZE * _FINENESS / 2
        return middle + (place[0] - self._centre[0]) * scale, middle - (place[1] - self._centre[1]) * scale

    def _box(self, place: Any, radius: float) -> tuple[float, float, float, float]:
        (x, y), reach = self._pixel(place), radius * _FINENESS
        return x - reach, y - reach, x + reach, y + reach


def show(frame: np.ndarray, title: str, fps: float) -> None:
    """Show a frame in pygame's window for its share of a second."""
    import pygame

    window = pygame.display.get_surface()
    if window is None or window.get_size() != (SIZE, SIZE):
        window = pygame.display.set_mode((SIZE, SIZE))
        pygame.display.set_caption(title)
    pygame.surfarray.blit_array(window, frame.swapaxes(0, 1))
    pygame.event.pump()
    pygame.display.flip()
    pygame.time.wait(round(1000 / fps))


def close_window() -> None:
    """The rest of pygame stays up for other environments."""
    import pygame

    pygame.display.quit()
