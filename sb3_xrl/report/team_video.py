"""A team's clips on screen: what was at stake, the environment's frame, and each player's share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sb3_xrl.report import style
from sb3_xrl.report.credit_plots import draw_shares
from sb3_xrl.results import TeamClip
from sb3_xrl.results.wording import number

_DPI, _MARGIN, _CAPTION = 100, 16, 92
_CHART_WIDTH, _CHART_HEIGHT, _LEAST_WIDTH = 440, 300, 760
_PAUSE_SECONDS, _END_SECONDS, _LEAST_SECONDS = 2.0, 0.7, 2.0


class TeamVideo:
    """Clips in one layout. Each pauses where its steps begin, and is slowed if it would last under 2 seconds."""

    def __init__(self, clips: Sequence[TeamClip]) -> None:
        self._clips, self._films = clips, [clip.frames for clip in clips if clip.frames is not None]
        if not self._films:
            raise ValueError(
                "There are no frames to show: the summary has no clips, or was made without frames."
            )
        self.fps = min(clips[0].fps or 10, max(map(len, self._films)) / _LEAST_SECONDS)
        height, self._scene_width = np.max([film.shape[1:3] for film in self._films], axis=0).tolist()
        width = max(self._scene_width + 2 * _MARGIN + _CHART_WIDTH, _LEAST_WIDTH)
        self._size = [
            2 * math.ceil(each / 2) for each in (width, _CAPTION + max(height + _MARGIN, _CHART_HEIGHT))
        ]

    def __len__(self) -> int:
        return len(self._clips)

    def frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        for index in indices:
            clip = self._clips[index]
            pauses = {len(clip.rewards): _END_SECONDS, clip.step - clip.first_step: _PAUSE_SECONDS}
            for row, picture in enumerate(self._pictures(index, 0)):
                yield from [picture] * max(round(pauses.get(row, 0) * self.fps), 1)

    def still(self, indices: Iterable[int]) -> np.ndarray:
        """Each clip as its steps begin."""
        clips = self._clips
        return np.vstack([next(self._pictures(i, clips[i].step - clips[i].first_step)) for i in indices])

    def _pictures(self, index: int, first_row: int) -> Iterator[np.ndarray]:
        clip, (width, height) = self._clips[index], self._size
        left = (self._scene_width + 2 * _MARGIN) / width
        chart = left, (height - _CAPTION - _CHART_HEIGHT) / height, 1 - left, _CHART_HEIGHT / height
        with mpl.rc_context(style.plot_settings()):
            figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white")
            figure.set_layout_engine("constrained", rect=chart)
            canvas = FigureCanvasAgg(figure)
            title = f"Clip {index + 1} of {len(self)}. " * (len(self) > 1) + clip.finding
            figure.text(
                _MARGIN / width, 1 - 10 / height, style.wrapped(title, width // 8, 3), va="top", fontsize=10
            )
            caption = figure.text(
                _MARGIN / width, 1 - (_CAPTION - 12) / height, "", fontsize=11, animated=True
            )
            draw_shares(clip, figure.add_subplot())
            canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        for row, frame in enumerate(self._films[index][first_row:], first_row):
            step = clip.first_step + row
            is_key = clip.step <= step < clip.step + clip.hold
            earned = f"; earned in this clip so far: {number(clip.rewards[:row].sum())}"
            caption.set(text=f"Step {step}{', at stake' * is_key}{earned}")
            caption.set_bbox({"facecolor": style.HIGHLIGHT if is_key else "white", "linewidth": 0, "pad": 3})
            canvas.restore_region(background)
            figure.draw_artist(caption)
            picture = np.array(np.asarray(canvas.buffer_rgba())[..., :3])
            picture[_CAPTION : _CAPTION + frame.shape[0], _MARGIN : _MARGIN + frame.shape[1]] = frame
            yield picture
