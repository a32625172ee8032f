"""What all charts share: text that stays text, colours, scales and the look."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sb3_xrl.report.blocks import Varying
from sb3_xrl.results.wording import isolated

# Plotly reads tags and entities in any text, %{...} in templates and $...$ as TeX.
_ENTITIES = str.maketrans({letter: f"&#{ord(letter)};" for letter in "&<>%$"})
HOVER_NUMBER = ",.5~r"


def plain(text: object) -> str:
    """Text that Plotly shows as it was typed."""
    return isolated(str(text)).translate(_ENTITIES)


@dataclass(frozen=True)
class Themed:
    """A property of report.css, such as a colour that differs between light and dark."""

    css: str


def if_narrow(narrow: Any, wide: Any) -> Varying:
    """One value for a chart as narrow as a phone, and another otherwise."""
    return Varying("narrow", [wide, narrow])


def rounded(values: Iterable[float]) -> list[float | None]:
    """Seven significant digits, and None for what JSON cannot hold."""
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values]


def known(margin: float) -> float:
    """The margin, or 0 if it is unknown and so cannot be drawn."""
    return margin if math.isfinite(margin) else 0.0


INK, SOFT, LINE, PAPER = Themed("ink"), Themed("soft"), Themed("line"), Themed("card")
MARK, ALARM = Themed("mark"), Themed("alarm")


class Paint(NamedTuple):
    """A colour, with Plotly's hatching for bars and dashes for lines."""

    colour: Any
    hatch: str = ""
    dash: str = "solid"


# For whatever is neither a component nor a player.
NEUTRAL = Paint(Themed("neutral"))


class Scale:
    """An axis that several charts may share. Its methods go into figures uncalled: the page calls them last."""

    def __init__(self, has_zero: bool = True) -> None:
        self._low, self._high = (0.0, 0.0) if has_zero else (math.inf, -math.inf)
        self._letters = [0, 0]

    def include(self, values: Iterable[float]) -> None:
        finite = [value for value in values if math.isfinite(value)]
        self._low, self._high = min([self._low, *finite]), max([self._high, *finite])

    def fit_labels(self, left: int, right: int) -> None:
        """Leave room for so many letters on each side. Equal room makes equal values equally long."""
        self._letters = [max(self._letters[0], left), max(self._letters[1], right)]

    def range(self) -> list[float]:
        low, high = (self._low, self._high) if self._low <= self._high else (0.0, 0.0)
        room = 0.04 * (high - low) or 1.0
        return [low - room, high + room]

    def margin(self) -> Varying:
        left, right = (14 + 7.4 * letters for letters in self._letters)
        return if_narrow({"l": 8, "r": 8}, {"l": left, "r": right})


_AXIS = {
    "gridcolor": LINE,
    "zerolinecolor": SOFT,
    "tickfont": {"color": SOFT, "size": 11},
    "title": {"font": {"color": SOFT, "size": 12}, "standoff": 6},
    "exponentformat": "power",
    "minexponent": 6,
    "separatethousands": True,
}
TEMPLATE = {
    "layout": {
        "font": {"family": Themed("font"), "size": 12.5, "color": INK},
        "paper_bgcolor": PAPER,
        "plot_bgcolor": PAPER,
        "margin": {"l": 52, "r": 10, "t": 8, "b": 40},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "showlegend": False,
        "legend": {
            "orientation": "h",
            "xref": "container",
            "x": 0,
            "yref": "container",
            "y": 1,
            "yanchor": "top",
        },
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": PAPER,
            "bordercolor": SOFT,
            "font": {"color": INK, "family": Themed("font")},
        },
        "modebar": {"bgcolor": PAPER, "color": SOFT, "activecolor": INK},
    }
}


def legend_heights(names: Iterable[str]) -> tuple[int, int]:
    """The pixels that a legend above a chart needs, on a wide screen and on a narrow one."""
    widths = [48 + 7 * len(name) for name in names]

    def height(across: int) -> int:
        # Entries that do not fit on one line are set in columns as wide as the widest.
        lines = 1 if sum(widths) <= across else math.ceil(len(widths) / max(across // max(widths), 1))
        return 8 + 21 * lines

    return (height(480), height(300)) if widths else (0, 0)


def shortened(name: str, letters: int = 26) -> str:
    """Long names often differ only at their ends, so the middle goes."""
    return name if len(name) <= letters else f"{name[: letters // 2]}…{name[1 - letters // 2 :]}"
