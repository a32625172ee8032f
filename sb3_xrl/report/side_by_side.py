"""What a counterfactual looks like on screen: both futures in step, each with its reward adding up."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sb3_xrl.report import bars, style
from sb3_xrl.report.measured_plots import status, titles
from sb3_xrl.results import Counterfactual, Future
from sb3_xrl.results.wording import number

_DPI, _MARGIN, _LINE, _TITLE, _ROW = 100, 16, 17, 44, 19
_CHART_WIDTH, _NAMES, _VALUES, _CHART_HEADING = 340, 112, 58, 20
_LETTER = 7.0
_LEAST_SECONDS, _MOST_SECONDS, _PAUSE_SECONDS, _END_SECONDS = 3.0, 10.0, 1.5, 2.0


class SideBySide:
    """One counterfactual's layout in pixels, and its frames. ``size`` is the width and the height.

    :param heading: goes before what it says of itself
    :param sentence: goes above the scenes; by default, what was measured
    """

    def __init__(self, clip: Counterfactual, heading: str = "", sentence: str | None = None) -> None:
        self._clip, self._futures = clip, (clip.real, clip.other)
        self._length = max(len(future.rewards) for future in self._futures)
        seconds = self._length / clip.steps_per_second
        self._speed = seconds / min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
        slow = f", at {self._speed:.2g}x speed" if abs(self._speed - 1) > 0.05 else ""
        luck = (
            "both under the real episode's luck"
            if clip.is_same_luck
            else "the rescue under other luck, as it does not always work"
        )
        self._heading = f"{heading}From step {clip.step}, {luck}{slow}"
        height, width = np.max([future.frames.shape[1:3] for future in self._futures], axis=0).tolist()
        self._chart_height = _CHART_HEADING + _ROW * len(self._rows(clip.real)[0])
        if width >= 2 * height:  # wide scenes, such as roads, go one above the other
            across, block = (
                width + _CHART_WIDTH + 3 * _MARGIN,
                _TITLE + max(height, self._chart_height) + _MARGIN,
            )
            corners, self._chart_offset = [(_MARGIN, 0), (_MARGIN, block)], (width + _MARGIN, 0)
            self._chart_width, down = _CHART_WIDTH, 2 * block
        else:
            self._chart_width = column = max(width, _CHART_WIDTH)
            corners, self._chart_offset = [(_MARGIN, 0), (column + 2 * _MARGIN, 0)], (0, height + 6)
            across, down = 2 * column + 3 * _MARGIN, _TITLE + height + 6 + self._chart_height + _MARGIN
        self._sentence = style.wrapped(
            clip if sentence is None else sentence, int((across - 2 * _MARGIN) / _LETTER), 8
        )
        top = 36 + _LINE * len(self._sentence.splitlines())
        self._corners = [(left, top + offset + _TITLE) for left, offset in corners]
        self.size = tuple(2 * math.ceil(pixels / 2) for pixels in (across, top + down))

    def frames(self, fps: float) -> Iterator[np.ndarray]:
        """With a pause at the fork and at the end. Each frame is valid until the next is made."""
        count = math.ceil(self._length / self._clip.steps_per_second / self._speed * fps)
        moving = np.linspace(0, self._length, count, endpoint=False).tolist()
        return self._draw(
            [0.0] * round(_PAUSE_SECONDS * fps) + moving + [self._length] * math.ceil(_END_SECONDS * fps)
        )

    def still(self) -> np.ndarray:
        """How both futures end."""
        return next(self._draw([self._length]))

    def _rows(self, future: Future) -> tuple[list[str], np.ndarray]:
        """The bars' names, and their lengths after each step."""
        names, earned = list(self._clip.components), future.earned
        if len(names) == 1:
            return names, earned
        return [*names, "total"], np.column_stack([earned, earned.sum(axis=1)])

    def _draw(self, times: list[float]) -> Iterator[np.ndarray]:
        width, height = self.size
        with mpl.rc_context(style.plot_settings()):
            figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white")
            canvas = FigureCanvasAgg(figure)
            figure.text(_MARGIN / width, 1 - 20 / height, self._heading, color=style.GREY)
            figure.text(_MARGIN / width, 1 - 29 / height, self._sentence, va="top", linespacing=1.35)
            sides = [self._side(figure, index) for index in range(2)]
            canvas.draw()
        background, shown, picture = canvas.copy_from_bbox(figure.bbox), None, np.empty(0)
        for time in times:
            numbers = [
                int(np.searchsorted(f.frame_times, time + 1e-9, side="right")) - 1 for f in self._futures
            ]
            steps = [int(future.frame_times[n]) for future, n in zip(self._futures, numbers, strict=True)]
            if steps != shown:
                canvas.restore_region(background)
                for show, n_steps in zip(sides, shown := steps, strict=True):
                    for artist in show(n_steps):
                        figure.draw_artist(artist)
                picture = np.array(np.asarray(canvas.buffer_rgba())[..., :3])
            for future, place, (left, top) in zip(self._futures, numbers, self._corners, strict=True):
                frame = future.frames[place]
                picture[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
            yield picture

    def _side(self, figure: Figure, index: int) -> Any:
        """Draw what stays, and return a function that gives the rest after some steps."""
        (width, height), (left, top), future = self.size, self._corners[index], self._futures[index]
        letters = int(self._chart_width / 8) if self._chart_offset[1] else int(width / 9)
        title = style.wrapped(titles(self._clip)[index], letters, 1)
        figure.text(left / width, 1 - (top - 25) / height, title, fontsize=10, weight="bold")
        caption = figure.text(left / width, 1 - (top - 8) / height, "", animated=True)
        left, top = left + self._chart_offset[0], top + self._chart_offset[1]
        figure.text(
            left / width, 1 - (top + 13) / height, "reward since the fork", fontsize=8, color=style.GREY
        )
        box = left + _NAMES, height - top - self._chart_height, self._chart_width - _NAMES - _VALUES
        ax = figure.add_axes(
            tuple(np.divide([*box, self._chart_height - _CHART_HEADING], [width, height] * 2))
        )
        names, earned = self._rows(future)
        both = np.vstack([self._rows(each)[1] for each in self._futures])
        ax.set(xlim=(both.min(), both.max() if np.ptp(both) else 1), ylim=(len(names) - 0.5, -0.5), xticks=[])
        bars.name_ticks(ax.yaxis, [style.wrapped(name, 16, 1) for name in names], fontsize=8)
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
        ax.axvline(0, color=style.FAINT, linewidth=0.8, clip_on=False)
        looks = [style.fill(row) for row in range(len(self._clip.components))] + [{"facecolor": style.INK}]
        drawn = [ax.barh(row, 0, 0.75, animated=True, **looks[row])[0] for row in range(len(names))]
        place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center", "animated": True}
        values = [ax.text(1.04, row, "", fontsize=8, **place) for row in range(len(names))]

        def show(n_steps: int) -> list[Any]:
            has_ended = n_steps == len(future.rewards) and future.ending in ("terminated", "failed")
            caption.set_text(style.wrapped(status(self._clip, future, n_steps), letters, 1))
            caption.set_bbox(
                {"facecolor": style.HIGHLIGHT if has_ended else "white", "linewidth": 0, "pad": 2}
            )
            for bar, label, value in zip(drawn, values, earned[n_steps].tolist(), strict=True):
                bar.set_width(value)
                label.set_text(number(round(value, 9), "+"))
            return [caption, *drawn, *values]

        return show
