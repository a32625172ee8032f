"""What a clip looks like on screen: a caption, the environment's frame at its own size, and the bars."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sb3_xrl.report import bars, style
from sb3_xrl.results import Clip

_DPI, _MARGIN, _CAPTION, _LEAST_WIDTH = 100, 16, 62, 520
_PAUSE_SECONDS, _END_SECONDS = 2.0, 0.5


class Screen:
    """One layout, in pixels, that fits each of the clips."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips = clips
        self._last_still: dict[int, np.ndarray] = {}
        films = [clip.frames for clip in clips if clip.frames is not None]
        if not films:
            raise ValueError(
                "There are no frames to show: the summary has no clips, or was made with frames=False."
            )
        self.fps = max(clip.fps or 0 for clip in clips)
        height, width = np.max([film.shape[1:3] for film in films], axis=0).tolist()
        why = clips[0].decomposition and clips[0].decomposition.without_pulls()
        chart = (0, 0) if why is None else tuple(round(_DPI * inches) for inches in bars.figure_size(why))
        if width >= 2 * height or why is None:  # a wide scene, such as a road, goes above the bars
            size = max(width + 2 * _MARGIN, chart[0], _LEAST_WIDTH), _CAPTION + height + _MARGIN + chart[1]
            self._scene, corner = ((size[0] - width) // 2, _CAPTION), ((size[0] - chart[0]) // 2, 0)
        else:
            size = width + 2 * _MARGIN + chart[0], _CAPTION + max(height + _MARGIN, chart[1])
            self._scene, corner = (_MARGIN, _CAPTION), (width + 2 * _MARGIN, size[1] - _CAPTION - chart[1])
        self.size = tuple(2 * math.ceil(pixels / 2) for pixels in size)
        self._chart = tuple(np.divide([corner, chart], self.size).reshape(-1))

    def frames(self, index: int) -> Iterator[np.ndarray]:
        """A clip at true speed, with a pause on its key frame. Each frame is valid until the next is made."""
        clip, backdrops = self._clips[index], self._backdrops(index)
        assert clip.frames is not None
        assert clip.step_frames is not None
        backdrop = np.empty(0)
        for number, frame in enumerate(clip.frames):
            if number in clip.step_frames:
                backdrop = next(backdrops)
            seconds = _END_SECONDS if number == len(clip.frames) - 1 else 0
            seconds = _PAUSE_SECONDS if number == clip.key_frame else seconds
            picture = self._paste(frame, backdrop)
            if number == clip.key_frame:
                self._last_still = {index: picture.copy()}
            yield from [picture] * max(round(seconds * self.fps), 1)

    def still(self, index: int) -> np.ndarray:
        """A clip's key frame with its bars."""
        if index in self._last_still:
            return self._last_still[index]
        clip = self._clips[index]
        assert clip.frames is not None
        return self._paste(clip.frames[clip.key_frame], next(self._backdrops(index, clip.key_index)))

    def _paste(self, frame: np.ndarray, backdrop: np.ndarray) -> np.ndarray:
        left, top = self._scene
        backdrop[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
        return backdrop

    def _backdrops(self, index: int, first_row: int = 0) -> Iterator[np.ndarray]:
        """The caption and bars of each step. The axes are drawn once, as they take most of the time."""
        clip, (width, height) = self._clips[index], self.size
        with mpl.rc_context(style.plot_settings()):
            figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white", layout="constrained")
            canvas, chart = FigureCanvasAgg(figure), None
            place = f"{clip.place}, {clip.about_importance} at step {clip.step}"
            place = (
                f"Clip {index + 1} of {len(self._clips)}: {place}"
                if len(self._clips) > 1
                else f"E{place[1:]}"
            )
            figure.text(_MARGIN / width, 1 - 20 / height, place, color=style.GREY)
            caption = figure.text(_MARGIN / width, 1 - 46 / height, "", fontsize=12, animated=True)
            if clip.step_decompositions is not None:
                figure.set_layout_engine("constrained", rect=self._chart)
                chart = bars.BarChart(figure.add_subplot(), clip.step_decompositions.without_pulls())
            moving = [caption] if chart is None else [caption, *chart.artists]
            for artist in moving:
                artist.set_animated(True)
            canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        for row in range(first_row, len(clip.step_labels)):
            is_key = row == clip.key_index
            text = (
                f"{'Key state, step' if is_key else 'Step'} {clip.first_step + row}: {clip.step_labels[row]}"
            )
            caption.set(text=style.wrapped(text, width // 11, 1), fontweight="bold" if is_key else "normal")
            caption.set_bbox({"facecolor": style.HIGHLIGHT if is_key else "white", "linewidth": 0, "pad": 3})
            if chart is not None:
                chart.show(row)
            canvas.restore_region(background)
            for artist in moving:
                figure.draw_artist(artist)
            yield np.array(np.asarray(canvas.buffer_rgba())[..., :3])
