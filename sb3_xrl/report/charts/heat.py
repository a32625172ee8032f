"""Values laid over an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.report.blocks import Chart, Varying, over
from sb3_xrl.report.charts.parts import SOFT, plain, rounded
from sb3_xrl.report.media import pixels_uri
from sb3_xrl.results.wording import with_margin

# Apart from the colours of components, and clear at 0 so that the image shows.
_UP, _DOWN = "rgba(0,214,160,{})", "rgba(124,92,255,{})"
_SIZES = [[0, _UP.format(0)], [1, _UP.format(0.7)]]
_SIGNED = [[0, _DOWN.format(0.7)], [0.5, _DOWN.format(0)], [0.5, _UP.format(0)], [1, _UP.format(0.7)]]


class Heat(NamedTuple):
    """An image, and a value and its margin for each feature."""

    frame: np.ndarray
    values: np.ndarray
    margins: np.ndarray


def heat_chart(
    name: str, heat: Heat | Varying, patches: np.ndarray, features: Sequence[str], is_signed: bool
) -> Chart:
    """The image is grey, so that all colour is a value. Patches whose value is not clear of 0 stay grey.

    :param patches: (height, width): the index of each pixel's feature
    """
    height, width = patches.shape
    # A cell for each patch takes far less room than one for each pixel.
    tops = [0, *(1 + np.flatnonzero(np.diff(patches, axis=0).any(axis=1))).tolist()]
    lefts = [0, *(1 + np.flatnonzero(np.diff(patches, axis=1).any(axis=0))).tolist()]
    cells = patches[np.ix_(tops, lefts)]
    hidden = {"visible": False, "constrain": "domain"}
    box = {"xref": "x", "yref": "y", "x": 0, "y": 0, "sizex": width, "sizey": height, "layer": "below"}

    def figure(each: Heat) -> dict[str, Any]:
        shown = np.where(np.abs(each.values) > each.margins, each.values, 0)[cells]
        reach = float(np.abs(shown).max()) or 1.0
        trace = {
            "type": "heatmap",
            "x": [*lefts, width],
            "y": [*tops, height],
            "z": [rounded(row) for row in shown],
            "zmin": -reach * is_signed,
            "zmax": reach,
            "colorscale": _SIGNED if is_signed else _SIZES,
            "colorbar": {"thickness": 12, "outlinewidth": 0, "tickfont": {"color": SOFT, "size": 11}},
            "text": [[plain(features[cell]) for cell in row] for row in cells],
            "customdata": [[with_margin(each.values[c], each.margins[c]) for c in row] for row in cells],
            "hovertemplate": "%{text}<br>%{customdata}<extra></extra>",
        }
        layout = {
            "xaxis": hidden | {"range": [0, width]},
            "yaxis": hidden | {"range": [height, 0], "scaleanchor": "x"},
            "images": [
                box | {"source": pixels_uri(each.frame.mean(axis=2).astype(np.uint8)), "sizing": "stretch"}
            ],
            "margin": {"l": 0, "r": 70, "t": 8, "b": 8},
        }
        return {"data": [trace], "layout": layout}

    return Chart(name, over(heat, figure), 320, 260, most_width=80 + 304 * width // height)
