"""What changed between two agents."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.outcomes import Outcomes
from sb3_xrl.results.summary import Summary
from sb3_xrl.results.wording import counted, listed, number, with_margin

# Fewer tosses of a coin all fall alike more than once in 20 times.
_LEAST_ALIKE = 6
SIMPLE_POLICIES, OTHER_ACTIONS = "simple policies", "other actions"
# Ends the name of a simple policy that softens the agent's own actions.
HALVED = "halved"


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison(Result):
    """The second agent less the first, on the same seeds. A margin is half the 95% interval of a paired difference.

    :param outcomes: every agent's, by name
    :param difference: (components,): in the mean undiscounted return
    :param strictness: a component's difference is clear of 0 only beyond this many margins, as several are looked at
    :param failure_difference: in the rate of failure; None if failure is not defined
    :param summary: clips of the disagreements that matter most
    :param others: the same for each further agent against the first; ``comparison[name]`` finds any
    """

    outcomes: Mapping[str, Outcomes] = field(repr=False)
    components: tuple[str, ...]
    difference: np.ndarray
    margin: np.ndarray
    total_margin: float
    strictness: float = field(repr=False)
    failure_difference: float | None
    failure_margin: float | None
    summary: Summary = field(repr=False)
    others: tuple[Comparison, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        for name in ("difference", "margin"):
            freeze_array(self, name, (len(self.components),), float)

    @property
    def names(self) -> tuple[str, str]:
        """Of the first agent and of the second."""
        first, second, *_ = self.outcomes
        return first, second

    @property
    def against(self) -> str | None:
        """In a diagnosis, "simple policies", or "other actions" for sampled against likeliest; None between agents."""
        return self.settings.get("against")

    @property
    def total_difference(self) -> float:
        return float(self.difference.sum())

    @property
    def clear(self) -> np.ndarray:
        """(components,): which differences are clear of 0."""
        return np.abs(self.difference) > np.maximum(self.strictness * self.margin, self._rounding)

    @property
    def total_clear(self) -> bool:
        return abs(self.total_difference) > max(self.total_margin, self._rounding)

    @property
    def _rounding(self) -> float:
        return 1e-6 * float(np.abs(self.outcomes[self.names[0]].component_returns).sum(axis=1).mean())

    @property
    def pairs(self) -> tuple[Comparison, ...]:
        """This comparison and then ``others``."""
        return self, *self.others

    def __getitem__(self, name: str) -> Comparison:
        """That agent against the first."""
        for pair in self.pairs:
            if pair.names[1] == name:
                return pair
        raise KeyError(
            f"{name!r} is not among the agents that were compared with the first: {list(self.outcomes)[1:]}."
        )

    @property
    def sentence(self) -> str:
        """What changed from the first agent to the second."""
        (first, second), total = self.names, self.total_difference
        old, new = self.outcomes[first], self.outcomes[second]
        seeds, means = (
            counted(len(old.returns), "shared seed"),
            f"{number(new.mean_return)} against {number(old.mean_return)}",
        )
        if self.total_clear:
            gap = f"{with_margin(abs(total), self.total_margin)} {'more' if total > 0 else 'less'}"
            text = f'On {seeds}, "{second}" earns {gap} than "{first}" in an episode: {means}.'
            if not self.total_margin and len(old.returns) < _LEAST_ALIKE:
                text += " So few seeds may agree by luck."
        elif np.array_equal(old.returns, new.returns):
            text = f'"{second}" and "{first}" earn the same on each of {seeds}: {number(old.mean_return)} on average.'
        else:
            gap = with_margin(total, self.total_margin, "+")
            text = f'On {seeds}, no difference in return between "{second}" and "{first}" was shown: {means} ({gap}).'
        return " ".join(filter(None, [text, self._about_components(), self._about_failures(old, new)]))

    def __str__(self) -> str:
        return "\n".join(pair.sentence for pair in self.pairs)

    def _about_components(self) -> str:
        order = [index for index in np.argsort(-np.abs(self.difference), kind="stable") if self.clear[index]]
        sides = (
            f"{verb} {amounts}"
            for verb, sign in (("gains on", 1), ("loses on", -1))
            if (
                amounts := listed(
                    f"{self.components[i]} ({with_margin(self.difference[i], self.margin[i], '+')})"
                    for i in order
                    if sign * self.difference[i] > 0
                )
            )
        )
        return f'"{self.names[1]}" {", and ".join(sides)}.' if order and len(self.components) > 1 else ""

    def _about_failures(self, old: Outcomes, new: Outcomes) -> str:
        if self.failure_difference is None or self.failure_margin is None:
            return ""
        if not (old.failure_rate or new.failure_rate):
            return "Neither fails."
        margin = self.failure_margin or float(len(old.returns) < _LEAST_ALIKE)
        is_doubtful = 0 < abs(self.failure_difference) <= margin
        doubt = ", a difference that may be luck" * is_doubtful
        return f'"{self.names[1]}" fails in {new.failure_rate:.0%} of episodes, against {old.failure_rate:.0%}{doubt}.'
