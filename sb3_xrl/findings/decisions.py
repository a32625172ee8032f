"""What was measured in single states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sb3_xrl.findings.rule import each
from sb3_xrl.results import Clip, Counterfactual, Finding, MeasuredContrast, Result, Summary, WhatIf
from sb3_xrl.results.wording import counted


def key_states(results: Sequence[Result]) -> Iterator[Finding]:
    """The most important state of a summary."""
    for index, summary in each(results, Summary):
        if summary.method in ("failures", "disagreements"):
            continue
        if not summary.clips:
            topic, text = "What it does", " ".join(summary.notes) or "No state was chosen."
        elif summary.method == "frequency":
            shown = counted(len(summary.clips), "random state")
            topic, text = "What it does", f"The clips show {shown} out of {summary.n_states:,}."
        else:
            topic, text = "When it matters", _key_state(summary, summary.clips[0])
        yield Finding(
            kind="key_state", topic=topic, text=text, weight=0.48, is_caveat=not summary.clips, evidence=index
        )


def other_actions(results: Sequence[Result]) -> Iterator[Finding]:
    """The most telling alternative of a ``what_if``."""
    for index, result in enumerate(results):
        if isinstance(result, WhatIf | MeasuredContrast | Counterfactual):
            text = str(result.why_not(result.most_telling) if isinstance(result, WhatIf) else result)
            yield Finding(
                kind="what_if", topic="What if it had acted otherwise", text=text, weight=0.48, evidence=index
            )


def _key_state(summary: Summary, first: Clip) -> str:
    place = f"step {first.step} of episode {first.episode}"
    text = (
        f"Of the states that were measured, the most seems to be at stake at {place}."
        if first.is_ranked_by_stakes
        else f"Of {summary.n_states:,} states, {place} has the highest importance ({summary.measure})."
    )
    reason = (
        "What another action would have changed is unmeasured."
        if first.reason is None
        else first.reason.with_discount
    )
    return f"{text} There it takes {first.action_name}. {reason}"


RULES = (key_states, other_actions)
