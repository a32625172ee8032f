"""Frames as pictures and videos inside the page."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from sb3_xrl.report import encoding
from sb3_xrl.report.blocks import Video

_SPEEDS = (1.0, 0.5, 0.25, 0.1, 0.05, 0.02)
_LEAST_SECONDS, _USUAL_FPS = 2.5, 10
# Browsers play at a sixteenth to 16 times a video's own rate. From a tenth, all of _SPEEDS are within that.
_SLOWEST_ENCODING = 0.1


def video(
    frames: Iterable[np.ndarray], count: int, fps: float | None, starts: Iterable[int], still: np.ndarray
) -> Video:
    """A video that opens at the highest speed at which it lasts a few seconds.

    :param count: of the frames
    :param starts: for each position of the player, its first frame
    """
    fps = fps or _USUAL_FPS
    speed = next((each for each in _SPEEDS if count / fps / each >= _LEAST_SECONDS), _SPEEDS[-1])
    encoded = max(speed, _SLOWEST_ENCODING)
    return Video(
        uri=_uri("video/mp4", encoding.mp4_bytes(frames, fps * encoded)),
        still=picture_uri(still),
        size=(still.shape[1], still.shape[0]),
        times=[round(start / (fps * encoded), 5) for start in starts],
        frame_seconds=1 / (fps * encoded),
        encoded_speed=encoded,
        speeds=[each for each in _SPEEDS if each >= min(speed, _SLOWEST_ENCODING)],
        speed=speed,
    )


def picture_uri(frame: np.ndarray, most_pixels: int = 1200) -> str:
    """A JPEG whose longer side is at most so long."""
    image, content = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((most_pixels, most_pixels))
    image.save(content, "JPEG", quality=85)
    return _uri("image/jpeg", content.getvalue())


def thumbnail_uri(frame: np.ndarray) -> str:
    """A JPEG for a button."""
    return picture_uri(frame, 280)


def pixels_uri(frame: np.ndarray) -> str:
    """A PNG, for a small image in which every pixel counts."""
    Image.fromarray(frame).save(content := io.BytesIO(), "PNG")
    return _uri("image/png", content.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
