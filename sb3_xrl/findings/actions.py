"""Actions that hardly vary. That is an alarm only where acting otherwise was shown to do better."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sb3_xrl.findings.performance import gain_of
from sb3_xrl.findings.rule import does_better, each_outcomes, simple_policies
from sb3_xrl.results import Comparison, Finding, Result
from sb3_xrl.results.comparison import HALVED
from sb3_xrl.results.outcomes import NEARLY_ALWAYS
from sb3_xrl.results.wording import listed


def one_action(results: Sequence[Result]) -> Iterator[Finding]:
    """One choice nearly always, in every dimension."""
    for index, outcomes in each_outcomes(results):
        shares = outcomes.action_shares
        usual = [row for row, share in enumerate(shares) if share >= NEARLY_ALWAYS]
        if outcomes.dimensions is None and len(usual) == round(shares.sum()) and len(shares) > 1:
            names = [outcomes.action_names[row] for row in usual]
            text = f"It takes {listed(names)} in {shares[usual].min():.0%} of its {outcomes.lengths.sum():,} steps."
            yield _judged(
                results,
                simple_policies(results),
                "one_action",
                "It always does the same",
                text,
                names[0],
                index,
            )


def at_the_bounds(results: Sequence[Result]) -> Iterator[Finding]:
    """Continuous dimensions that are nearly always at one bound or the other."""
    gentler = [pair for pair in simple_policies(results) if pair.names[1].endswith(HALVED)]
    for index, outcomes in each_outcomes(results):
        if saturated := outcomes.saturated:
            shares = listed(f"{name} in {share:.0%}" for name, share in saturated.items())
            text = f"Its action is at a bound in nearly every step: {shares}."
            yield _judged(
                results,
                gentler,
                "saturation",
                "Its actions stick at their bounds",
                text,
                next(iter(saturated)),
                index,
            )


def _judged(
    results: Sequence[Result],
    rivals: list[Comparison],
    kind: str,
    topic: str,
    text: str,
    subject: str,
    index: int,
) -> Finding:
    better = next((pair for pair in rivals if does_better(results, pair)), None)
    if better is not None:
        text += f" {gain_of(better)}"
    elif rivals:
        tried = listed(f'"{pair.names[1]}"' for pair in rivals)
        text += f" No harm in that was shown by trying {tried}."
    is_right = bool(rivals) and all(pair.total_clear and pair.total_difference < 0 for pair in rivals)
    weight = 1.0 if better else 0.4 if is_right else 0.88
    return Finding(
        kind=kind,
        topic=topic,
        text=text,
        weight=weight,
        subject=subject,
        is_alarm=better is not None,
        evidence=index,
    )


RULES = (one_action, at_the_bounds)
