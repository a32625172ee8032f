"""What a rule is, and what rules share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from sb3_xrl.results import Comparison, Finding, Outcomes, Result, Summary
from sb3_xrl.results.comparison import SIMPLE_POLICIES

# A pure function of one agent's results. A finding's weight is about 1 for measured harm, 0.8 or more for something
# unusual that may explain it, 0.5 for what every reader wants to know, and less for the rest.
Rule = Callable[[Sequence[Result]], Iterable[Finding]]
_Kind = TypeVar("_Kind", bound=Result)
# Of the scale of the returns: a gap is harm only if its whole interval lies beyond this.
_HARM = 0.05


def each(results: Sequence[Result], kind: type[_Kind]) -> Iterator[tuple[int, _Kind]]:
    """The results of one kind, each with the index that a finding gives as its evidence."""
    return ((index, result) for index, result in enumerate(results) if isinstance(result, kind))


def each_outcomes(results: Sequence[Result]) -> list[tuple[int, Outcomes]]:
    """Those given, or else those of the first summary's episodes."""
    watched = [(index, summary.outcomes) for index, summary in each(results, Summary) if summary.outcomes]
    return list(each(results, Outcomes)) or watched[:1]


def pairs_against(results: Sequence[Result], what: str | None) -> list[tuple[int, Comparison]]:
    """The comparisons of the agent with this kind of rival; with None, those between agents."""
    found = each(results, Comparison)
    return [(index, pair) for index, whole in found if whole.against == what for pair in whole.pairs]


def simple_policies(results: Sequence[Result]) -> list[Comparison]:
    """Each against the agent, the best first."""
    return sorted(
        (pair for _, pair in pairs_against(results, SIMPLE_POLICIES)), key=lambda p: -p.total_difference
    )


def return_scale(results: Sequence[Result], *returns: float) -> float:
    """What to hold a gap against: these returns' size, or the agent's lead over a simple policy if that is more."""
    return max([*map(abs, returns), *(-pair.total_difference for pair in simple_policies(results)[:1])])


def is_harm(gap: float, margin: float, scale: float) -> bool:
    """Whether a loss of return is both certain and large enough to care about."""
    return bool(gap - margin > _HARM * scale > 0 or (scale == 0 < gap - margin))


def does_better(results: Sequence[Result], pair: Comparison) -> bool:
    """Whether the second of a pair earns more by enough to show harm, and not just by failing sooner."""
    first, second = (pair.outcomes[name].mean_return for name in pair.names)
    fails_more = (pair.failure_difference or 0) > (pair.failure_margin or 0)
    margin = pair.total_margin * pair.settings.get("strictness", 1)
    return not fails_more and is_harm(pair.total_difference, margin, return_scale(results, first, second))
