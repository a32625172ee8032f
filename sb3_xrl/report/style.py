"""Colours and type, shared by plots, videos and pages."""

from __future__ import annotations

import functools
import textwrap
from typing import Any

from sb3_xrl.utils.palette import COLOURS, INK, colour

# Patterns extend the ten colours.
HATCHES = ("", "////", "\\\\\\\\", "||||", "----")
DASHES = ("solid", "dashed", "dotted", "dashdot", (0, (6, 2, 1, 2, 1, 2)))
FAINT, GREY, HIGHLIGHT, ALARM = "#8a92a0", "#5a6372", "#fff3cf", "#c62200"

# DejaVu Sans covers Latin, Greek, Cyrillic, Arabic and Hebrew; these common system fonts cover the rest.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


def pattern(index: int) -> int:
    """Which of the hatches or dashes goes with it."""
    return index // len(COLOURS) % len(HATCHES)


def fill(index: int) -> dict[str, Any]:
    """Matplotlib's arguments for a bar of the component or player at this index."""
    return {
        "facecolor": colour(index),
        "hatch": HATCHES[pattern(index)],
        "edgecolor": "white",
        "linewidth": 0.4,
    }


def wrapped(text: object, width: int = 24, lines: int = 3) -> str:
    """A name broken over a few lines, so that it leaves room for the plot."""
    broken = textwrap.wrap(str(text), width)
    if len(broken) > lines:  # long names often differ only at their ends
        broken[lines - 1 :] = [f"…{str(text)[1 - width :]}" if lines > 1 else f"{broken[0]}…"]
    return "\n".join(broken)


@functools.cache
def plot_settings() -> dict[Any, Any]:
    """Matplotlib settings under which names stay text."""
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    return {
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "font.size": 9,
        "text.parse_math": False,
        "text.usetex": False,
        "text.color": INK,
        "legend.frameon": False,
    }
