"""Draw observations as frames, for an environment that cannot draw itself."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sb3_xrl.utils import batches
from sb3_xrl.utils.palette import INK, colour

_ROWS, _COLUMNS, _MOST_CHANNELS = 16, 3, 8
_ROW, _LINE, _VALUE, _LONGEST_NAME, _MARGIN = 24, 130, 96, 240, 10
_IMAGE_SIDE, _LEAST_IMAGE_SIDE = 200, 5
_GREY, _PALE = "#5a6372", "#c3c9d4"
_HEADING = 'Observations. Real frames need render() and render_mode="rgb_array".'


def draw_observations(observations: Sequence[Any], feature_names: Sequence[str] | None) -> np.ndarray:
    """A frame for each observation: its images, and each number with its course over the clip."""
    series = batches.each(lambda *arrays: np.array(arrays), *observations)
    images, names, numbers = [], [], []
    for key, values in (series if isinstance(series, dict) else {"observation": series}).items():
        if _is_image(values.shape[1:]):
            images += _images(str(key), values)
        else:
            names += [f"{key}{list(index) or ''}" for index in np.ndindex(values.shape[1:])]
            numbers += list(values.reshape(len(values), -1).T.astype(float))
    if feature_names is not None and len(feature_names) == len(names):
        names = [" ".join(str(name).split()) for name in feature_names]
    parts = [_side_by_side(images)] if images else []
    parts += [_table(names, numbers)] if names else []
    width = max(_width(_HEADING) + 2 * _MARGIN, *(part.shape[2] for part in parts))
    heading = Image.new("RGB", (width, _ROW + 4), "white")
    _write(heading, (_MARGIN, _ROW / 2), _HEADING, _GREY)
    parts.insert(0, np.broadcast_to(np.asarray(heading), (len(observations), heading.height, width, 3)))
    return np.concatenate([_widened(part, width) for part in parts], axis=1)


def _is_image(shape: tuple[int, ...]) -> bool:
    sides = sorted(shape)[-2:]
    return len(shape) > 1 and sides[0] >= _LEAST_IMAGE_SIDE and math.prod(shape) > _ROWS * _COLUMNS


def _images(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Titles and (frames, height, width, 3) bytes: of a colour picture, or of each channel of any other."""
    if values.ndim == 4 and values.shape[1] < values.shape[3]:
        values = values.transpose(0, 2, 3, 1)
    if values.ndim > 4:  # a stack of pictures, the latest last
        return _images(name, values[:, -1])
    values = values.reshape(*values.shape[:3], -1)
    low, high = float(values.min()), float(values.max())
    is_photo = values.dtype.kind == "u" and 32 <= high <= 255  # small codes, as MiniGrid's, would look black
    if values.shape[3] == 3 and (is_photo or (values.dtype.kind == "f" and 0 <= low <= high <= 1)):
        return [(name, _enlarged(values * (1 if is_photo else 255)))]
    images, count = [], values.shape[3]
    for channel in range(min(count, _MOST_CHANNELS)):
        plane = values[..., channel, None].astype(float)
        title = f"{name}, channel {channel + 1} of {count}" if count > 1 else name
        if not is_photo:
            title += f"\nblack {plane.min():.3g}, white {plane.max():.3g}"
            plane = 255 * (plane - plane.min()) / (np.ptp(plane) or 1)
        images.append((title, _enlarged(plane.repeat(3, axis=3))))
    return images


def _enlarged(pictures: np.ndarray) -> np.ndarray:
    factor = max(round(_IMAGE_SIDE / max(pictures.shape[1:3])), 1)
    return np.rint(pictures).astype(np.uint8).repeat(factor, axis=1).repeat(factor, axis=2)


def _side_by_side(images: list[tuple[str, np.ndarray]]) -> np.ndarray:
    lines = max(len(title.splitlines()) for title, _ in images)
    top, panels = lines * _ROW, []
    height = top + max(pictures.shape[1] for _, pictures in images) + _MARGIN
    for title, pictures in images:
        width = max(pictures.shape[2], *map(_width, title.splitlines())) + 2 * _MARGIN
        blank = Image.new("RGB", (width, height), "white")
        for row, line in enumerate(title.splitlines()):
            _write(blank, (_MARGIN, (row + 0.5) * _ROW), line)
        panels.append(np.array([blank] * len(pictures)))
        panels[-1][:, top : top + pictures.shape[1], _MARGIN : _MARGIN + pictures.shape[2]] = pictures
    return np.concatenate(panels, axis=2)


def _table(names: list[str], numbers: list[np.ndarray]) -> np.ndarray:
    # If they do not all fit, those that change come first.
    shown = sorted(sorted(range(len(names)), key=lambda row: np.ptp(numbers[row]) == 0)[: _ROWS * _COLUMNS])
    columns = math.ceil(len(shown) / _ROWS)
    rows = math.ceil(len(shown) / columns)
    labels = [_shortened(names[row]) for row in shown]
    indent = max(map(_width, labels)) + _VALUE
    width = indent + _LINE + 4 * _MARGIN
    footer = "Each line spans the clip, on a scale of its own."
    if len(shown) < len(names):
        footer += f" {len(shown)} of {len(names):,} numbers are shown."
    blank = Image.new("RGB", (max(columns * width, _width(footer) + 2 * _MARGIN), (rows + 1) * _ROW), "white")
    _write(blank, (_MARGIN, (rows + 0.5) * _ROW), footer, _GREY)
    frames_count, lines = len(numbers[0]), []
    for place, (label, row) in enumerate(zip(labels, shown, strict=True)):
        left, middle = place // rows * width + _MARGIN, (place % rows + 0.5) * _ROW
        values = np.nan_to_num(numbers[row], posinf=0, neginf=0)
        heights = (values - (values.min() + values.max()) / 2) / (np.ptp(values) or 1) * (_ROW - 10)
        across = left + indent + _MARGIN + np.linspace(0, _LINE, frames_count)
        points = list(zip(across.tolist(), (middle - heights).tolist(), strict=True))
        _write(blank, (left, middle), label)
        ImageDraw.Draw(blank).line(points, _PALE, 2)
        lines.append(((left + indent, middle), points, numbers[row]))
    frames = [blank.copy() for _ in range(frames_count)]
    for step, frame in enumerate(frames):
        for corner, points, values in lines:
            _write(frame, corner, f"{values[step]:.5g}", anchor="rm")
            x, y = points[step]
            ImageDraw.Draw(frame).ellipse((x - 3, y - 3, x + 3, y + 3), colour(0))
    return np.array(frames)


def _widened(frames: np.ndarray, width: int) -> np.ndarray:
    return np.pad(frames, [(0, 0), (0, 0), (0, width - frames.shape[2]), (0, 0)], constant_values=255)


def _shortened(name: str) -> str:
    """Long names often differ only at their ends, so the middle goes."""
    text, kept = name, min(len(name), _LONGEST_NAME) // 2
    while _width(text) > _LONGEST_NAME:
        text, kept = f"{name[:kept]}…{name[-kept:]}", kept - 1
    return text


def _write(
    image: Image.Image, place: tuple[float, float], text: str, fill: str = INK, anchor: str = "lm"
) -> None:
    ImageDraw.Draw(image).text(place, text, fill, _font(text), anchor)


def _width(text: str) -> int:
    return math.ceil(_font(text).getlength(text))


def _font(text: str) -> ImageFont.FreeTypeFont:
    return _font_with(frozenset(letter for letter in text if not letter.isascii()))


@functools.lru_cache(maxsize=64)
def _font_with(letters: frozenset[str]) -> ImageFont.FreeTypeFont:
    """Matplotlib's own font, or else an installed one that has these letters."""
    from matplotlib import font_manager  # slow to import

    usual = font_manager.findfont(
        font_manager.FontProperties(family="DejaVu Sans", style="normal", weight="normal")
    )
    # The Last Resort font has a placeholder for every letter.
    others = [font.fname for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    fitting = (
        path
        for path in (usual, *others)
        if all(font_manager.get_font(path).get_char_index(ord(x)) for x in letters)
    )
    return ImageFont.truetype(next(fitting, usual), 13)
