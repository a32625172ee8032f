"""What the agent expects, and how far that can be trusted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.findings.rule import each
from sb3_xrl.results import (
    Clip,
    Contrast,
    Decomposition,
    Faithfulness,
    Finding,
    MeasuredContrast,
    Result,
    Summary,
)
from sb3_xrl.results.wording import UNMEASURED, counted


def expectations(results: Sequence[Result]) -> Iterator[Finding]:
    """Of states that the user chose. A summary's few extreme states would say little of the agent."""
    for index, why in each(results, Decomposition):
        states = [why[row] for row in range(len(why.action))] if why.is_batch else [why]
        if states := [state for state in states if np.isfinite(state.q_values).all()]:
            text, is_caveat = _priorities(states)
            yield Finding(
                kind="expectations",
                topic="What it cares about",
                text=text,
                weight=0.46,
                is_caveat=is_caveat,
                evidence=index,
            )
    for index, contrast in each(results, Contrast):
        if not isinstance(contrast, MeasuredContrast):
            yield Finding(
                kind="expectations", topic="What it expects", text=str(contrast), weight=0.46, evidence=index
            )


def contradicted(results: Sequence[Result]) -> Iterator[Finding]:
    """How its beliefs fared against replay, in the key states."""
    for index, summary in each(results, Summary):
        found = [clip.what_if for clip in summary.clips if clip.what_if and clip.what_if.expected is not None]
        if not (wrong := [each for each in found if each.contradicted.any()]):
            continue
        worst = max(wrong, key=lambda each: np.abs(each.expected - each.difference)[each.contradicted].max())
        gaps = np.where(worst.contradicted, np.abs(worst.expected - worst.difference), 0)
        row, part = np.unravel_index(gaps.argmax(), gaps.shape)
        states = counted(len(found), "key state") + " of bad episodes" * (summary.method == "failures")
        yield Finding(
            kind="contradicted_belief",
            topic="Where its beliefs are off",
            text=f"In {len(wrong)} of the {states} that could be compared, replay "
            f"contradicts what it expects of another action. {worst.why_not(int(row)).about_belief} Its values "
            "average over states that look alike; go by the measured ones.",
            weight=0.44,
            subject=worst.components[part],
            is_caveat=True,
            evidence=index,
        )


def checks(results: Sequence[Result]) -> Iterator[Finding]:
    """The verdicts of ``check_decomposition``."""
    for index, trust in each(results, Faithfulness):
        for topic, text, is_sound in (
            ("How far to trust its bars", trust.about_bars, trust.bars_confirmed),
            ("How far to trust “why not”", trust.about_contrasts, trust.contrast_verdict == "faithful"),
        ):
            yield Finding(
                kind="check", topic=topic, text=text, weight=0.42, is_caveat=not is_sound, evidence=index
            )


def unchecked(results: Sequence[Result]) -> Iterator[Finding]:
    """A check covers only the network that it was made of."""
    checked = {(trust.settings.get("network"), trust.components) for _, trust in each(results, Faithfulness)}
    for index, result in enumerate(results):
        clips = result.clips if isinstance(result, Summary) else [result] if isinstance(result, Clip) else []
        bars = [result] if isinstance(result, Decomposition) else [clip.step_decompositions for clip in clips]
        if any(
            why is not None and (why.settings.get("network"), why.components) not in checked for why in bars
        ):
            other = " The check here is of another network." * bool(checked)
            text = f"The bars are what a network expects, and this report holds no check of them.{other}"
            yield Finding(
                kind="unchecked",
                topic="How far to trust its bars",
                text=text,
                weight=0.43,
                is_caveat=True,
                evidence=index,
            )
            return


def _priorities(states: list[Decomposition]) -> tuple[str, bool]:
    names, taken = states[0].components, np.array([why.q_values[why.action] for why in states])
    stakes = np.mean([np.ptp(why.q_values[why.open_actions], axis=0) for why in states], axis=0)
    where = "In this state" if len(states) == 1 else f"In these {len(states)} states"
    if not taken.any():
        return f"{where} the agent expects nothing at all. Is it trained?", True
    sizes = np.abs(taken).mean(axis=0)
    largest = int(sizes.argmax())
    kinds = ["a gain"] * bool(taken[:, largest].max() > 0) + ["a loss"] * bool(taken[:, largest].min() < 0)
    text = (
        f"{where}, the largest part of what the agent expects is {' or '.join(kinds)} from {names[largest]} "
        f"({sizes[largest] / sizes.sum():.0%} of all parts)."
    )
    if stakes.any():
        text += f" It expects its actions to differ most in {names[stakes.argmax()]}."
    return f"{text} {UNMEASURED}", False


RULES = (expectations, contradicted, checks, unchecked)
