"""The report: one HTML file that needs nothing else."""

from __future__ import annotations

import dataclasses
import functools
import html
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from sb3_xrl.findings import findings_of
from sb3_xrl.findings.team import about_unknown_errors
from sb3_xrl.report.views import Views, counterfactual_video, measured_contrasts, thumbnail_uri, video_uri
from sb3_xrl.results import Clip, Comparison, Faithfulness, Outcomes, Result, Summary
from sb3_xrl.results.wording import with_margin
from sb3_xrl.utils.paths import atomic_path

Results = Result | Iterable[Result] | Mapping[str, Result | Iterable[Result]]
_TITLE = "Agent report"


class _Card(NamedTuple):
    number: int
    label: str
    kind: str
    result: Result


def write_report(results: Results, path: str | os.PathLike[str], *, title: str = _TITLE) -> Path:
    """Write results as one HTML page that opens offline, and return its path.

    :param results: one result or several; or, to compare agents or checkpoints, each one's results by name
    :param path: the file to write
    :param title: the page's heading
    """
    page = _render(results, title)
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Path(path)


class InlineReport(NamedTuple):
    """A report as a notebook displays it. The frame keeps its styles and script apart from the notebook's."""

    page: str

    def _repr_html_(self) -> str:
        look = 'style="width:100%;height:80vh;min-height:480px;border:0;resize:vertical"'
        return f'<iframe title="sb3_xrl" sandbox="allow-scripts" {look} srcdoc="{html.escape(self.page)}"></iframe>'

    def __repr__(self) -> str:
        return "<sb3_xrl report: it displays in a notebook; elsewhere, use write_report()>"


def show(results: Results, *, title: str = _TITLE) -> InlineReport | None:
    """Display the report inside a notebook. Outside IPython, return it for the notebook to display.

    :param results: as for ``write_report``
    :param title: the page's heading
    """
    report = InlineReport(_render(results, title))
    ipython = sys.modules.get("IPython")
    if ipython is None or ipython.get_ipython() is None:
        return report
    ipython.display.display(report)
    return None


def _render(results: Results, title: str) -> str:
    named: Mapping[str, Any] = results if isinstance(results, Mapping) else {"": results}
    groups = {name: list(group) if isinstance(group, Iterable) else [group] for name, group in named.items()}
    groups = {name: _with_parts(_without_unconfirmed_pulls(group)) for name, group in groups.items()}
    if not any(groups.values()):
        raise ValueError("There is nothing to report: pass at least one result.")
    views, data = Views(), []
    cards: list[_Card] = []
    for name, group in groups.items():
        made = [views.of(result) for result in group]
        for index, (result, view) in enumerate(zip(group, made, strict=True)):
            same = [other for other, each in enumerate(made) if each["kind"] == view["kind"]]
            label = f"{name} #{same.index(index) + 1}" if len(same) > 1 else str(name)
            if pair := result.settings.get("agents"):
                label = f"{name} {' and '.join(pair)}"
            cards.append(_Card(len(cards), label.strip(), view["kind"], result))
        data += made
    return _template().render(
        title=title,
        findings={name: findings_of(group) for name, group in groups.items()},
        cards=cards,
        data={"cards": data, "paints": views.paints()},
    )


def _without_unconfirmed_pulls(results: list[Any]) -> list[Any]:
    """Where the check does not bear the pulls out, clips keep the value of the action taken, and what was measured."""
    if all(each.contrast_verdict == "faithful" for each in results if isinstance(each, Faithfulness)):
        return results

    def without(result: Any) -> Any:
        if isinstance(result, Summary):
            return dataclasses.replace(result, clips=tuple(map(without, result.clips)))
        if not isinstance(result, Clip) or (why := result.step_decompositions) is None or why.moves is None:
            return result
        measured = result.what_if and dataclasses.replace(result.what_if, expected=None, beyond_limit=None)
        return dataclasses.replace(result, step_decompositions=why.without_pulls(), what_if=measured)

    return list(map(without, results))


def _with_parts(results: list[Any]) -> list[Any]:
    """A summary's outcomes and a comparison's clips get cards of their own."""
    has_outcomes, whole = any(isinstance(result, Outcomes) for result in results), list[Any]()
    for result in results:
        if isinstance(result, Summary) and result.outcomes is not None and not has_outcomes:
            whole.append(result.outcomes)
            has_outcomes = True
        whole.append(result)
        whole += [pair.summary for pair in result.pairs] if isinstance(result, Comparison) else []
    return whole


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sb3_xrl.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        video_uri=video_uri,
        thumbnail_uri=thumbnail_uri,
        about_unknown_errors=about_unknown_errors,
        counterfactual_video=counterfactual_video,
        measured_contrasts=measured_contrasts,
    )
    environment.filters.update(number="{:.3g}".format, with_margin=with_margin)
    return environment.get_template("report.html")
