"""A result as a notebook shows it: its sentence and a few rows. Only a notebook's display imports this."""

from __future__ import annotations

import contextlib
import html
from typing import Any

import pandas as pd

from sb3_xrl.results import Clip, Decomposition, Outcomes
from sb3_xrl.results.wording import UNMEASURED, counted, isolated, numbers_apart

_MOST_ROWS, _MOST_COLUMNS = 8, 10


def preview(result: Any) -> dict[str, str]:
    """By MIME type, for a terminal and for a notebook."""
    sentence, (table, more) = _sentence(result), _small_table(result)
    text, markup = (
        ("", "") if table is None else (table.to_string(index=False), table.to_html(index=False, border=0))
    )
    # The classes keep MathJax from reading a name's dollars.
    page = (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f'<p style="white-space:pre-wrap">{html.escape(sentence)}</p>{markup}<small>{more}</small></div>'
    )
    return {"text/plain": "\n".join(filter(None, [sentence, text, more])), "text/html": isolated(page)}


def _sentence(result: Any) -> str:
    """What ``print`` gives, or for a result that has no words of its own, what it holds."""
    if isinstance(result, Decomposition):
        if result.is_batch:
            return f"What the agent expects from each action in {counted(len(result.action), 'state')}. {UNMEASURED}"
        return f"The agent takes {result.action_names[result.action]}. It expects these returns. {UNMEASURED}"
    if isinstance(result, Clip):
        choice = f"At step {result.step} of {result.place}, the agent takes {result.action_name}."
        return f"{choice} {result.finding}".strip()
    return str(result)


def _small_table(result: Any) -> tuple[pd.DataFrame | None, str]:
    """The first rows as text, and a note of what is left out."""
    if (whole := _table(result)) is None or whole.empty:
        return None, ""
    table = whole.iloc[:_MOST_ROWS, :_MOST_COLUMNS].apply(
        lambda column: numbers_apart(column) if column.dtype.kind == "f" else column
    )
    return table, "to_pandas() gives the whole table." * (table.shape != whole.shape)


def _table(result: Any) -> pd.DataFrame | None:
    if isinstance(result, Decomposition) and not result.is_batch:
        rows = zip(result.action_names, result.totals, *result.q_values.T, strict=True)
        return pd.DataFrame(list(rows), columns=["action", "total", *result.components])
    if isinstance(result, Outcomes):
        return pd.DataFrame(
            {
                "component": result.components,
                "mean": result.component_means,
                "margin": result.component_margin,
            }
        )
    with contextlib.suppress(TypeError):  # a result need not have a table
        return result.to_pandas()
    return None
