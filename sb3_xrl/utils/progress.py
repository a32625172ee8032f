"""Progress bars."""

from __future__ import annotations

import sys
from typing import Any

from tqdm.auto import tqdm

_DELAY_SECONDS = 2


def progress(show: bool | None, title: str, total: float, **options: Any) -> tqdm:
    """A bar. With ``show=None`` it appears in a terminal or notebook, once the work has taken a while.

    ``update(0)`` redraws it too, so it can move between two counts.
    """
    # disable=None asks for a terminal. Without ipywidgets, that would hide the bar in a notebook.
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    disable, delay = (False if in_notebook else None, _DELAY_SECONDS) if show is None else (not show, 0)
    return tqdm(desc=title, total=total, disable=disable, delay=delay, miniters=0, smoothing=0, **options)
