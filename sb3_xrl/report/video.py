"""Video and picture files of summaries and counterfactuals."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sb3_xrl.report import encoding
from sb3_xrl.report.screen import Screen
from sb3_xrl.report.side_by_side import SideBySide
from sb3_xrl.report.team_video import TeamVideo
from sb3_xrl.results import Clip, Comparison, Counterfactual, Summary, TeamClip, TeamSummary, WhatIf
from sb3_xrl.utils.paths import atomic_path
from sb3_xrl.utils.progress import progress

COUNTERFACTUAL_FPS = 12


class _Video:
    """Clips at one size and rate, each followed by its counterfactual; or a counterfactual alone."""

    def __init__(self, clips: Sequence[Clip], alone: Counterfactual | None = None) -> None:
        self._screen = None if alone else Screen(clips)
        self.fps = COUNTERFACTUAL_FPS if self._screen is None else self._screen.fps
        self._pairs: list[SideBySide | None] = [SideBySide(alone)] if alone else []
        for index, clip in enumerate(clips):
            heading = f"Clip {index + 1} of {len(clips)}: " if len(clips) > 1 else ""
            drawn = clip.counterfactual
            self._pairs.append(None if drawn is None else SideBySide(drawn, heading, clip.finding))
        self._size = np.max([part.size for part in (self._screen, *self._pairs) if part], axis=0).tolist()

    def __len__(self) -> int:
        return len(self._pairs)

    def frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        width, height = self._size
        for index in indices:
            parts = [] if self._screen is None else [self._screen.frames(index)]
            parts += [pair.frames(self.fps)] if (pair := self._pairs[index]) else []
            for part in parts:
                page = np.full((height, width, 3), 255, np.uint8)
                for frame in part:
                    page[: frame.shape[0], : frame.shape[1]] = frame
                    yield page

    def still(self, indices: Iterable[int]) -> np.ndarray:
        """Each clip's key frame, and below it how its two futures end."""
        parts = []
        for index in indices:
            parts += [] if self._screen is None else [self._screen.still(index)]
            parts += [pair.still()] if (pair := self._pairs[index]) else []
        padding = [[(0, 0), (0, self._size[0] - part.shape[1]), (0, 0)] for part in parts]
        return np.vstack([np.pad(*each, constant_values=255) for each in zip(parts, padding, strict=True)])


def write_video(
    result: Summary | Clip | Comparison | WhatIf | Counterfactual | TeamSummary | TeamClip,
    path: str | os.PathLike[str],
) -> Path:
    """Write clips one after the other, with each step's action and bars, and then their counterfactuals.

    :param result: an agent's or a team's summary, one of its clips, a comparison, a clip's ``counterfactual``,
        or the result of ``what_if(frames=True)``
    :param path: ends in ``.mp4`` or ``.gif``, or in ``.png`` for the key frames alone
    """
    path = Path(path)
    video: _Video | TeamVideo
    match result:
        case TeamSummary() | TeamClip():
            video = TeamVideo(result.clips if isinstance(result, TeamSummary) else [result])
        case Comparison():
            video = _Video([clip for pair in result.pairs for clip in pair.summary.clips])
        case Summary() | Clip():
            video = _Video(result.clips if isinstance(result, Summary) else [result])
        case WhatIf(counterfactual=None):
            raise ValueError("There are no frames to show. Call what_if() with frames=True.")
        case WhatIf() | Counterfactual():
            video = _Video((), getattr(result, "counterfactual", result))  # type: ignore[arg-type]
        case _:
            raise TypeError(
                f"write_video() takes a Summary, one of its clips, a Comparison or a WhatIf; got {type(result)}."
            )
    everything = range(len(video))
    match path.suffix.lower():
        case ".mp4":
            encoding.write_mp4(video.frames(everything), video.fps, path)
        case ".gif":
            encoding.write_gif(lambda: video.frames(everything), video.fps, path)
        case ".png":
            _write_png(video.still(everything), path)
        case _:
            raise ValueError(f"The file's name must end in .mp4, .gif or .png; got {path.name!r}.")
    return path


def write_clips(
    summary: Summary | TeamSummary, folder: str | os.PathLike[str], progress_bar: bool | None = None
) -> list[Path]:
    """Write ``clip_01.mp4`` and ``clip_01.png`` for each clip, and ``summary.mp4``. Return the clips' videos.

    :param summary: a summary with frames
    :param folder: where to write
    :param progress_bar: show progress; by default in a terminal or notebook, once the call has taken 2 seconds
    """
    video = TeamVideo(summary.clips) if isinstance(summary, TeamSummary) else _Video(summary.clips)
    paths = [Path(folder, f"clip_{index + 1:02}.mp4") for index in range(len(video))]
    with progress(progress_bar, "Writing videos", len(paths), unit="clip") as bar:
        for index, path in enumerate(paths):
            encoding.write_mp4(video.frames([index]), video.fps, path)
            _write_png(video.still([index]), path.with_suffix(".png"))
            bar.update()
    encoding.join_mp4(paths, Path(folder, "summary.mp4"))
    return paths


def _write_png(picture: np.ndarray, path: Path) -> None:
    with atomic_path(path) as scratch:
        Image.fromarray(picture).save(scratch)
