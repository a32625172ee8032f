"""The report: one HTML file that needs nothing else."""

from __future__ import annotations

import functools
import html
import os
import sys
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from sb3_xrl.report.blocks import Varying, over
from sb3_xrl.report.charts.parts import TEMPLATE
from sb3_xrl.report.contents import Results, contents_of
from sb3_xrl.results.wording import counted, isolated
from sb3_xrl.utils.paths import atomic_path

_TITLE = "Agent report"


def write_report(results: Results, path: str | os.PathLike[str], *, title: str = _TITLE) -> Path:
    """Write results as one HTML page that opens offline, and return its path.

    :param results: one result or several, such as a diagnosis; or, to compare agents, each one's results by name
    :param path: the file to write
    :param title: the page's heading
    """
    page = _render(results, title)
    with atomic_path(path) as scratch:
        scratch.write_bytes(page)
    return Path(path)


class InlineReport(NamedTuple):
    """A report as a notebook displays it. The frame keeps its styles and script apart from the notebook's."""

    page: str

    def _repr_html_(self) -> str:
        look = 'style="width:100%;height:80vh;min-height:480px;border:0;resize:vertical"'
        allowed = 'sandbox="allow-scripts allow-downloads"'
        return f'<iframe title="sb3_xrl" {allowed} {look} srcdoc="{html.escape(self.page)}"></iframe>'

    def __repr__(self) -> str:
        return "<sb3_xrl report: it displays in a notebook; elsewhere, use write_report()>"


def show(results: Results, *, title: str = _TITLE) -> InlineReport | None:
    """Display the report inside a notebook. Outside IPython, return it for the notebook to display.

    :param results: as for ``write_report``
    :param title: the page's heading
    """
    report = InlineReport(_render(results, title).decode())
    ipython = sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return report
    ipython.display.display(report)
    return None


def _render(results: Results, title: str) -> bytes:
    page = _template().render(title=title, page=contents_of(results)).encode()
    # As bytes, and past the template: decoding and copying megabytes of script would take most of the time.
    before, _, after = page.rpartition(b"PLOTLY")
    return b"".join(
        [before, resources.files("plotly").joinpath("package_data", "plotly.min.js").read_bytes(), after]
    )


def _plain_data(value: Any) -> Any:
    """What JSON makes of the rest: scales, which are complete by now, and values that follow a control."""
    if callable(value):
        return value()
    return value.item() if isinstance(value, np.generic) else vars(value)


def _text(value: Any) -> Any:
    return isolated(value) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sb3_xrl.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {
        "default": _plain_data,
        "separators": (",", ":"),
        "ensure_ascii": False,
    }
    environment.filters["texts"] = lambda texts: over(texts, isolated)
    environment.globals.update(chart_template=TEMPLATE, Varying=Varying, counted=counted)
    return environment.get_template("report.html")
