"""Which inputs the agent relies on, and which it ignores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.findings.rule import each, is_harm, return_scale
from sb3_xrl.results import Attribution, Finding, Result
from sb3_xrl.results.wording import listed, number, with_margin

# Of the largest influence, and of the scale of the returns.
_NEGLIGIBLE, _SLIGHT, _MUCH = 0.05, 0.15, 0.4
_MOST_NAMED = 3


def relied_on(results: Sequence[Result]) -> Iterator[Finding]:
    """One input that is worth far more than any other stands out, as it may be a leak."""
    for index, found in each(results, Attribution):
        top = found.ranking[0]
        if found.return_lost is None or found.return_margin is None or found.blind_lost is None:
            yield _finding("inputs", "What it relies on", str(found), 0.5, found.features[top], index)
            continue
        lost, (blind, doubt) = found.return_lost, found.blind_lost
        second = np.delete(lost, top).max(initial=0)  # NaN unless all were measured
        if (
            found.clear[top]
            and len(lost) > 2
            and lost[top] > np.maximum(2 * second, _MUCH * _scale(results, found))
        ):
            name, loss = found.features[top], with_margin(lost[top], found.return_margin[top])
            text = (
                f"Without {name} it loses {loss} of its return of {number(found.mean_return or 0)}. Without all inputs "
                f"it loses {number(blind)}, and without any other one at most {number(second)}. Make sure that it "
                f"will have {name} in real use."
            )
            yield _finding("one_input", "It relies on one input", text, 0.87, found.features[top], index)
        elif abs(blind) <= doubt <= _NEGLIGIBLE * _scale(results, found):
            text = f"Given all its inputs from other states, its return changes by {with_margin(-blind, doubt, '+')}."
            yield _finding("no_input", "Its inputs earn it nothing", text, 0.6, None, index)
        else:
            text = f"{found.about_worth} {found.about_influence}"
            yield _finding("inputs", "What it relies on", text, 0.5, found.features[top], index)


def ignored(results: Sequence[Result]) -> Iterator[Finding]:
    """Inputs that vary, but move neither its actions nor its return."""
    for index, found in _over_all_states(results):
        is_ignored = (
            (found.values + found.margin <= _NEGLIGIBLE * found.values.max())
            & ~found.clear
            & ~_constant(found)
        )
        if found.swing is not None:  # a rare warning has little influence on average
            is_ignored &= found.swing <= _SLIGHT * found.swing.max()
        if found.is_recurrent:  # what it does not act on now, it may remember
            reach = np.inf if found.return_lost is None else np.abs(found.return_lost) + found.return_margin
            is_ignored &= reach <= _NEGLIGIBLE * _scale(results, found)
        if (
            names := np.compress(is_ignored & ~_patches(found), found.features).tolist()
        ) and found.values.any():
            share = (found.values + found.margin)[is_ignored].max() / found.values.max()
            text = (
                f"It all but ignores {listed(names)}: {'each has' if len(names) > 1 else 'that has'} at most "
                f"{share:.1%} of the influence of {found.features[int(found.values.argmax())]}."
            )
            yield _finding("ignored_input", "What it ignores", text, 0.45, names[0], index)


def constant(results: Sequence[Result]) -> Iterator[Finding]:
    """An input that never changes may be a dead sensor. Many of them are more likely by design."""
    for index, found in _over_all_states(results):
        if not len(rows := np.flatnonzero(_constant(found) & ~_patches(found))):
            continue
        labels, many = listed(map(found.feature_label, rows.tolist())), len(rows) > 1
        text = f"In all the states that it visited, {'these' if many else 'this'} never changed: {labels}."
        weight = 0.89 if len(rows) <= _MOST_NAMED else 0.45
        yield _finding(
            "constant_input", "An input never changes", text, weight, found.features[rows[0]], index
        )


def harmful(results: Sequence[Result]) -> Iterator[Finding]:
    """An alarm if it does better without an input, and not by failing more."""
    for index, found in _over_all_states(results):
        if found.return_lost is None or found.return_margin is None or found.strictness is None:
            continue
        row = int(np.nan_to_num(found.return_lost).argmin())
        gain, margin = -found.return_lost[row], found.return_margin[row]
        fails_more = found.failure_increase is not None and found.failure_increase[row] > 0
        if not fails_more and is_harm(gain, margin * found.strictness[row], _scale(results, found)):
            yield Finding(
                kind="harmful_input",
                topic="An input misleads it",
                text=f"It earns {with_margin(gain, margin)} more if it gets {found.features[row]} from other states, "
                f"on top of its {number(found.mean_return or 0)}.",
                weight=0.85,
                subject=found.features[row],
                is_alarm=True,
                evidence=index,
            )


def _over_all_states(results: Sequence[Result]) -> Iterator[tuple[int, Attribution]]:
    return ((index, found) for index, found in each(results, Attribution) if found.is_global)


def _constant(found: Attribution) -> np.ndarray:
    return np.zeros(len(found.features), bool) if found.is_constant is None else found.is_constant


def _patches(found: Attribution) -> np.ndarray:
    images = (found.states or found).images.values()
    return np.isin(
        np.arange(len(found.features)), [row for each in images for row in np.unique(each.patches)]
    )


def _scale(results: Sequence[Result], found: Attribution) -> float:
    return return_scale(results, found.mean_return or 0, (found.blind_lost or (0, 0))[0])


def _finding(kind: str, topic: str, text: str, weight: float, subject: str | None, evidence: int) -> Finding:
    return Finding(kind=kind, topic=topic, text=text, weight=weight, subject=subject, evidence=evidence)


RULES = (relied_on, ignored, constant, harmful)
