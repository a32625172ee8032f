"""What a team's results say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sb3_xrl.findings.rule import each
from sb3_xrl.results import Finding, Result, ShapleyValues, TeamSummary
from sb3_xrl.results.wording import listed

# A player adds nothing if its whole interval lies within this share of the largest value that is shown.
_NEGLIGIBLE = 0.05


def known_margins(credit: ShapleyValues) -> np.ndarray:
    """The margins, with NaN where the error is unknown. Samples that never varied do not show that it is 0."""
    return np.where(np.isfinite(credit.margin) & (credit.exact | (credit.margin > 0)), credit.margin, np.nan)


def about_unknown_errors(credit: ShapleyValues) -> str:
    """A caveat that names the players whose values have no interval; empty if there are none."""
    unknown = np.isnan(known_margins(credit)).reshape(-1, len(credit.players))
    names = listed(
        str(player) for player, steps in zip(credit.players, unknown.T, strict=True) if steps.any()
    )
    if not names:
        return ""
    where = f" at {unknown.any(axis=1).sum()} of {len(unknown)} steps" if credit.scope == "episode" else ""
    return f"The error is unknown for {names}{where}: a value without an interval may be far off."


def team_credit(results: Sequence[Result]) -> Iterator[Finding]:
    """Who earns the team's return."""
    for index, credit in each(results, ShapleyValues):
        topic, text, is_caveat = _credit(credit)
        yield Finding(kind="credit", topic=topic, text=text, weight=0.5, is_caveat=is_caveat, evidence=index)


def team_pairs(results: Sequence[Result]) -> Iterator[Finding]:
    """Who needs whom, and who can stand in for whom."""
    for index, credit in each(results, ShapleyValues):
        if credit.scope != "episode" and (text := credit.describe_pairs()):
            yield Finding(kind="interaction", topic="Who needs whom", text=text, weight=0.45, evidence=index)


def team_moments(results: Sequence[Result]) -> Iterator[Finding]:
    """When the most is at stake."""
    for index, summary in each(results, TeamSummary):
        first = next((clip for clip in summary.clips if clip.is_clear), None)
        if first is not None:
            text = f"{first.finding} Shares: {first.credit.describe_values(most=4)}."
        elif summary.clips:
            text = "No moment's stake is clear of 0. Use a longer hold, or a larger step_budget."
        else:
            text = summary.heading
        yield Finding(
            kind="moment",
            topic="When it matters",
            text=text,
            weight=0.4,
            is_caveat=first is None,
            evidence=index,
        )


def _credit(credit: ShapleyValues) -> tuple[str, str, bool]:
    values, margins, known = credit.values, credit.margin, known_margins(credit)
    topic = {"global": "Who earns it, overall", "state": "Who earns it, here"}.get(credit.scope)
    if topic is None:
        start = "" if credit.steps is None or not credit.steps[0] else f" from step {credit.steps[0]}"
        topic, values, margins, known = (
            f"Who earns it, in one episode{start}",
            values[0],
            margins[0],
            known[0],
        )
    players = np.array([str(player) for player in credit.players])
    best = int(values.argmax())
    if not np.isfinite(values + margins).all():
        text = (
            "The error of these values is unknown, so they rank no one. Use more episodes or a larger budget."
        )
        return topic, text, True
    # The sum of two margins bounds the margin of their difference, however the errors are correlated.
    level = values + margins >= values[best] - margins[best] - 1e-9 * abs(values[best])
    idle = np.abs(values) + known <= _NEGLIGIBLE * (np.abs(values) - margins).max()
    unseen = np.isnan(known) & (values == 0)
    harmful = (values + margins < 0) & ~idle
    if not (values - margins > 0).any():
        sentences = ["No player is shown to add to the team's return."]
    elif level.sum() == 1:
        share = values[best] / values.clip(min=0).sum()
        about = "" if credit.exact else "an estimated "
        sentences = [
            f"{players[best]} carries the team most, with {about}{share:.0%} of the positive credit."
        ]
    else:
        sentences = [f"No one player is shown to lead: {listed(players[level])} cannot be told apart."]
    if idle.any():
        sentences.append(f"{listed(players[idle])} {'adds' if idle.sum() == 1 else 'add'} next to nothing.")
    if harmful.any():
        verb = "acts" if harmful.sum() == 1 else "act"
        sentences.append(f"On average, the return is lower when {listed(players[harmful])} {verb}.")
    if unseen.any():
        sentences.append(
            f"These rollouts show no effect of {listed(players[unseen])}, but do not rule out a rare one."
        )
    return topic, " ".join(sentences), bool(unseen.any())


RULES = (team_credit, team_pairs, team_moments)
