"""Video and picture files of summaries."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from sb3_xrl.report import encoding
from sb3_xrl.report.screen import Screen
from sb3_xrl.results import Clip, Summary
from sb3_xrl.utils.paths import atomic_path
from sb3_xrl.utils.progress import progress


def write_video(result: Summary | Clip, path: str | os.PathLike[str]) -> Path:
    """Write a clip, or a summary's clips one after the other, with each step's action and bars.

    :param result: a summary or one of its clips
    :param path: ends in ``.mp4`` or ``.gif``, or in ``.png`` for the key frames alone
    """
    path = Path(path)
    if not isinstance(result, Summary | Clip):
        raise TypeError(f"write_video() takes a Summary or one of its clips; got {type(result).__name__}.")
    clips = result.clips if isinstance(result, Summary) else (result,)
    screen = Screen(clips)

    def frames() -> Iterator[np.ndarray]:
        return (frame for index in range(len(clips)) for frame in screen.frames(index))

    match path.suffix.lower():
        case ".mp4":
            encoding.write_mp4(frames(), screen.fps, path)
        case ".gif":
            encoding.write_gif(frames, screen.fps, path)
        case ".png":
            _write_png(np.vstack([screen.still(index) for index in range(len(clips))]), path)
        case _:
            raise ValueError(f"The file's name must end in .mp4, .gif or .png; got {path.name!r}.")
    return path


def write_clips(
    summary: Summary, folder: str | os.PathLike[str], progress_bar: bool | None = None
) -> list[Path]:
    """Write ``clip_01.mp4`` and ``clip_01.png`` for each clip, and ``summary.mp4``. Return the clips' videos.

    :param summary: a summary with frames
    :param folder: where to write
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    screen = Screen(summary.clips)
    paths = [Path(folder, f"clip_{index + 1:02}.mp4") for index in range(len(summary.clips))]
    with progress(progress_bar, "Writing videos", len(paths), unit="clip") as bar:
        for index, path in enumerate(paths):
            encoding.write_mp4(screen.frames(index), screen.fps, path)
            _write_png(screen.still(index), path.with_suffix(".png"))
            bar.update()
    encoding.join_mp4(paths, Path(folder, "summary.mp4"))
    return paths


def _write_png(picture: np.ndarray, path: Path) -> None:
    with atomic_path(path) as scratch:
        Image.fromarray(picture).save(scratch)
