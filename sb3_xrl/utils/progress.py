"""Progress of a long call: a bar in a terminal, lines in a log, and an early warning if it will take hours."""

from __future__ import annotations

import sys
import threading
import time
import warnings
from typing import Any

from tqdm.auto import tqdm

_DELAY_SECONDS = 2
_REDRAW_SECONDS = 1
# A log gets its first line after this long, and then ever fewer.
_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 5, 300
# Start-up would dominate an earlier estimate.
_SECONDS_BEFORE_WARNING = 5
_LONG_SECONDS = 3600
_COUNTS = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {left}{postfix}]"
SHARE_ONLY = "{l_bar}{bar}| [{elapsed}, {left}{postfix}]"


def progress(show: bool | None, title: str, total: float, shorten: str = "", **options: Any) -> Progress:
    """A bar. With ``show=None`` it appears once the work has taken a while: in a log, as a line now and then.

    :param shorten: the arguments that make the call shorter, for the warning that it will take over an hour
    :param options: tqdm's
    """
    # disable=None asks for a terminal. Without ipywidgets, that would hide the bar in a notebook.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    disable, delay = (False if in_notebook else None, _DELAY_SECONDS) if show is None else (not show, 0)
    options = {"bar_format": _COUNTS, "miniters": 0, "smoothing": 0} | options
    return Progress(title, shorten, show is None, total=total, disable=disable, delay=delay, **options)


class Progress(tqdm):
    """It counts and estimates even while hidden. Within ``with``, it is drawn even while nothing is counted.

    ``under_way`` is the work done on units that have not ended, such as the steps of running episodes over their
    time limit. It counts towards the estimate alone.
    """

    def __init__(self, title: str, shorten: str, may_log: bool, **options: Any) -> None:
        self._title, self._shorten, self._began = title, shorten, time.monotonic()
        self.under_way, self._has_warned, self._ended = 0.0, False, threading.Event()
        super().__init__(desc=title, **options)
        self._next_line: float | None = _FIRST_LINE_SECONDS if may_log and self.disable else None

    def __enter__(self) -> Progress:
        self._watcher = threading.Thread(target=self._keep_showing, daemon=True)
        if not self.disable or self._next_line is not None:
            self._watcher.start()
        return self

    def __exit__(self, *fault: Any) -> None:
        self._ended.set()
        if self._watcher.is_alive():
            self._watcher.join()
        super().__exit__(*fault)

    def update(self, n: float | None = 1) -> None:
        """Count more work. ``update(0)`` is for a change of ``under_way`` or ``total``."""
        if self.disable:
            self.n += n
        else:
            super().update(n)
        if not self._has_warned and self._seconds() > _SECONDS_BEFORE_WARNING:
            self._warn_if_long()

    @property
    def format_dict(self) -> dict[str, Any]:
        return {**super().format_dict, "left": self._describe_left()}

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _seconds_left(self) -> float | None:
        done = self.n + self.under_way
        return self._seconds() * max(self.total - done, 0) / done if done > 0 and self.total else None

    def _describe_left(self) -> str:
        if (left := self._seconds_left()) is None:
            return "time left unknown"
        # Until one has ended, units are taken to last as long as they can.
        return f"{'about' if self.n else 'up to'} {_duration(left)} left" if left else "done"

    def _warn_if_long(self) -> None:
        if (self._seconds_left() or 0) > _LONG_SECONDS:
            self._has_warned = True
            remedy = f" To shorten it, {self._shorten}." if self._shorten else ""
            warnings.warn(f"{self._title}: {self._describe_left()}.{remedy}", stacklevel=3)

    def _keep_showing(self) -> None:
        while not self._ended.wait(_REDRAW_SECONDS):
            seconds = self._seconds()
            if not self.disable and seconds >= self.delay:
                self.last_print_t = self.start_t + seconds  # or closing would take it for never drawn
                self.refresh()
            elif self._next_line is not None and seconds >= self._next_line:
                self._next_line = seconds + min(3 * seconds, _MOST_SECONDS_BETWEEN_LINES)
                share = min((self.n + self.under_way) / (self.total or 1), 1)
                line = f"{self._title}: {share:.0%} after {_duration(seconds)}, {self._describe_left()}"
                print(line, file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"
