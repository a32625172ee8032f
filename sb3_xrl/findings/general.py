"""What the results say, in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.results import (
    Clip,
    Comparison,
    Contrast,
    Counterfactual,
    Decomposition,
    Faithfulness,
    Finding,
    MeasuredContrast,
    Outcomes,
    Result,
    Summary,
    WhatIf,
)
from sb3_xrl.results.wording import UNMEASURED, counted, listed


def _finding(topic: str, text: str, is_caveat: bool = False) -> Finding:
    return Finding(kind=topic.lower().replace(" ", "_"), topic=topic, text=text, is_caveat=is_caveat)


def findings(results: Sequence[Result]) -> Iterator[Finding]:
    """The findings about one agent or team."""
    has_bars = False
    for result in results:
        if states := _states_with_bars(result):
            if not (has_bars and isinstance(result, Summary)):
                yield _priorities(states)
            has_bars = True
        match result:
            case Outcomes():
                yield _finding(
                    "How it does",
                    f"{result.about_returns} {result.about_failures}",
                    bool(result.failure_rate),
                )
            case Comparison():
                yield from (_finding("What changed", pair.sentence) for pair in result.pairs)
            case Summary(method="failures", clips=(first, *_)):
                yield _failures(result, first)
            case Summary(method="disagreements", clips=(first, *_)) if first.reason is not None:
                place = f"The largest effect was found at step {first.step} of {first.place}"
                yield _finding("Where they disagree", f"{place}: {first.reason.finding}")
            case Summary(method="failures" | "disagreements"):
                pass
            case Summary(clips=(first, *_)) if result.method != "frequency":
                yield _key_moment(result, first)
            case Summary(clips=()):
                yield _finding("What it does", " ".join(result.notes) or "No state was chosen.", True)
            case Summary():
                yield _finding(
                    "What it does",
                    f"The clips show {len(result.clips)} random states out of {result.n_states:,}.",
                )
            case WhatIf():
                yield _finding("What if it had acted otherwise", str(result.why_not(result.most_telling)))
            case MeasuredContrast() | Counterfactual():
                yield _finding("What if it had acted otherwise", str(result))
            case Contrast():
                yield _finding("What it expects", str(result))
            case Faithfulness():
                yield _finding("How far to trust it", result.about_bars, not result.bars_confirmed)
                is_doubtful = result.contrast_verdict != "faithful"
                yield _finding("How far to trust “why not”", result.about_contrasts, is_doubtful)
        if isinstance(result, Summary):
            yield from _beliefs(result)
    if has_bars and not any(isinstance(result, Faithfulness) for result in results):
        yield _finding(
            "How far to trust it",
            "The bars are what a network expects, and this report holds no check of them.",
            True,
        )


def _key_moment(summary: Summary, first: Clip) -> Finding:
    place = f"step {first.step} of episode {first.episode}"
    text = (
        f"Of the states that were measured, the most seems to be at stake at {place}."
        if first.is_ranked_by_stakes
        else f"Of {summary.n_states:,} states, {place} has the highest importance ({summary.measure})."
    )
    reason = (
        "What another action would have changed is unmeasured."
        if first.reason is None
        else first.reason.finding
    )
    return _finding("When it matters", f"{text} There the agent takes {first.action_name}. {reason}")


def _failures(summary: Summary, first: Clip) -> Finding:
    verdicts = Counter(clip.failure.verdict for clip in summary.clips if clip.failure)
    wording = {
        "avoidable": "could have been saved",
        "nothing helps": "could not be saved by anything that was tried",
    }
    tally = listed(
        f"{count} {wording.get(each, ('was ' if count == 1 else 'were ') + each)}"
        for each, count in verdicts.items()
    )
    text = f"Of {counted(len(summary.clips), 'bad episode')} shown, {tally}."
    if first.failure and first.failure.rescue and first.reason:
        text += (
            f" In {first.place}, the last chance found was at step {first.step}: {first.reason.alternative}."
        )
    return _finding("Where it went wrong", text)


def _beliefs(summary: Summary) -> Iterator[Finding]:
    """How the bars fared against replay, in the key states."""
    found = [clip.what_if for clip in summary.clips if clip.what_if and clip.what_if.expected is not None]
    if not (wrong := [each for each in found if each.contradicted.any()]):
        return
    counts = np.sum([each.contradicted.any(axis=0) for each in wrong], axis=0)
    yield _finding(
        "Where its beliefs are off",
        f"In {len(wrong)} of the {counted(len(found), 'key state')} that could be compared, replay contradicts what "
        f"the agent expects of another action, most often on {wrong[0].components[counts.argmax()]}. Its bars average "
        "over states that look alike; go by the measured values.",
        True,
    )


def _states_with_bars(result: Result) -> list[Decomposition]:
    if isinstance(result, Summary | Clip):
        return [why for clip in getattr(result, "clips", [result]) if (why := clip.decomposition) is not None]
    if isinstance(result, Decomposition):
        return [result[row] for row in range(len(result.action))] if result.is_batch else [result]
    return []


def _priorities(states: list[Decomposition]) -> Finding:
    names = states[0].components
    expected = np.mean([why.q_values[why.action] for why in states], axis=0)
    stakes = np.mean([np.ptp(why.q_values[why.open_actions], axis=0) for why in states], axis=0)
    where = "In this state" if len(states) == 1 else f"In these {len(states)} states"
    if not expected.any():
        return _finding(
            "What it cares about", f"{where} the agent expects nothing at all. Is it trained?", True
        )
    largest = int(np.abs(expected).argmax())
    text = (
        f"{where}, the largest part of what the agent expects is a {'gain' if expected[largest] > 0 else 'loss'} "
        f"from {names[largest]} ({abs(expected[largest]) / np.abs(expected).sum():.0%} of all parts)."
    )
    if stakes.any():
        text += f" It expects its actions to differ most in {names[stakes.argmax()]}."
    return _finding("What it cares about", f"{text} {UNMEASURED}")
