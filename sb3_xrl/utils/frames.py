"""What ``render()`` returns, as RGB bytes of one size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

_CHANNELS = (1, 3, 4)
# Resampling and blending overshoot a range a little.
_OVERSHOOT = 0.25


def copy_frame(rendered: Any) -> np.ndarray:
    """A (height, width, 3) copy of an array, a list or a PIL image, for :func:`stack_frames`.

    It holds bytes, or floats if it may be in [0, 1]: only the other frames can tell that from a dark one.
    """
    frame = np.asarray(rendered.convert("RGB") if isinstance(rendered, Image.Image) else rendered)
    found = "None" if rendered is None else f"{frame.dtype} values of shape {frame.shape}"
    if (
        frame.ndim == 4 and len(frame) and isinstance(rendered, list | tuple)
    ):  # all frames since the last call
        frame = frame[-1]
    if frame.ndim == 3 and frame.shape[2] not in _CHANNELS:
        frame = frame.transpose(1, 2, 0)
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[2] not in _CHANNELS or frame.dtype.kind not in "buif" or not frame.size:
        raise ValueError(f"render() must return an image of shape (height, width, 3), but it gave {found}.")
    frame = frame[..., :3]
    if frame.dtype != np.uint8:
        low, high = float(frame.min()), float(frame.max())
        top = 1 if frame.dtype.kind in "bf" and high <= 1 + _OVERSHOOT else 255
        if not -_OVERSHOOT * top <= low <= high <= (1 + _OVERSHOOT) * top:
            raise ValueError(
                f"render() must return values in [0, 1] or [0, 255], but it gave {low:g} to {high:g}."
            )
        frame = frame.astype(np.float32) if top == 1 else _bytes(frame)
    # A copy, as some environments draw into one buffer.
    return np.broadcast_to(frame, (*frame.shape[:2], 3)).copy(order="C")


def stack_frames(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Frames from :func:`copy_frame` as (frames, height, width, 3) bytes, padded at the right and the bottom."""
    scale = 1 if any(frame.dtype == np.uint8 for frame in frames) else 255
    stack = np.empty((len(frames), *np.max([frame.shape for frame in frames], axis=0)), np.uint8)
    for padded, frame in zip(stack, frames, strict=True):
        pixels = frame if frame.dtype == np.uint8 else _bytes(scale * frame)
        if pixels.shape != padded.shape:
            padded[:] = np.median(np.vstack([pixels[-1], pixels[:, -1]]), axis=0)  # the background's colour
        padded[: len(pixels), : pixels.shape[1]] = pixels
    return stack


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values.astype(np.float32).clip(0, 255)).astype(np.uint8)
