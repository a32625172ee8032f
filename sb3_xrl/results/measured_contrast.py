"""The measured difference between two actions, in words. Only here does a sentence say "because"."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sb3_xrl.results.decomposition import Contrast
from sb3_xrl.results.wording import counted, listed, number, with_margin

_PLURALS = {"terminates": "terminate", "fails": "fail", "ends poorly": "end poorly"}


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredContrast(Contrast):
    """What one action really earns over another. ``msx_plus`` and ``msx_minus`` name only clear components.

    ``advantage`` is 0 unless the total is clear of 0. The other fields are as in ``WhatIf``, for this alternative.

    :param clear: the components whose difference is clear of 0
    :param risks: the share of futures that meet the ``danger`` after each of the two; None unless they clearly differ
    :param contradicted: the components of which the agent expects something far off
    """

    margin: Mapping[str, float]
    total_margin: float
    clear: tuple[str, ...]
    risks: tuple[float, float] | None = None
    danger: str = "terminates"
    agent: str | None = None
    hold: int | None
    horizon: int | None = None
    exact: bool
    n_futures: int
    action_noise: float = 0.0
    expected: Mapping[str, float] | None = None
    contradicted: tuple[str, ...] = ()

    @property
    def _gains(self) -> dict[str, float]:
        return {name: value for name, value in super()._gains.items() if name in self.clear}

    @property
    def _losses(self) -> dict[str, float]:
        return {name: value for name, value in super()._losses.items() if name in self.clear}

    @property
    def alternative(self) -> str:
        """The other action, with how long it was kept up."""
        return self.other + self._duration

    @property
    def _duration(self) -> str:
        return "" if self.hold == 1 else " from here on" if self.hold is None else f" for {self.hold} steps"

    @property
    def _sides(self) -> tuple[str, str]:
        """The agent's choice and the alternative, as a sentence names them."""
        if self.agent is not None:
            own = f'{self.agent}\'s "{self.action}"' if self.hold == 1 else f"{self.agent}'s own play"
            return own, self.other + "'s play" * (self.hold != 1) + self._duration
        # No one name covers several steps, or a row of numbers.
        own = "the agent's action" if self.action.startswith("[") else f'"{self.action}"'
        return own if self.hold == 1 else "the agent's own play", f'"{self.other}"{self._duration}'

    @property
    def finding(self) -> str:
        """What was measured, without saying how."""
        own, other = self._sides
        if self.action == self.other and self.hold == 1 and not self.other_available:
            return f'"{self.action}" is the action that the agent takes.'
        if not self.other_available:
            return f'"{self.other}" is not available in this state, or changes nothing.'
        if math.isinf(self.total_margin):
            return f"Too few futures were played to tell {own} from {other}. Raise the budget."
        text = " ".join(filter(None, [self._about_returns(own, other), self._about_risk(other)]))
        return text if self.agent else text[0].upper() + text[1:]

    @property
    def about_belief(self) -> str:
        """Where the agent's bars are far from what was measured; empty if nowhere."""
        if self.expected is None or not self.contradicted:
            return ""
        parts = (
            f"{number(self.expected[name], '+')} on {name}, where replay gives {self._amount(name)}"
            for name in self.contradicted
        )
        return f"The agent's belief is off: it expects {'; and '.join(parts)}."

    @property
    def source(self) -> str:
        """How it was measured."""
        if self.exact:
            return "Measured by replay, exactly."
        noise = ", and with a little action noise, as the system is chaotic" if self.action_noise else ""
        if self.total_margin == 0:
            return (
                f"All {counted(self.n_futures, 'future')} gave the same difference; an event with a chance below "
                f"{number(300 / self.n_futures)}% may have been missed."
            )
        return f"Measured over {counted(self.n_futures, 'future')}, with 95% intervals{noise}."

    @property
    def with_discount(self) -> str:
        """The finding, for where it stands beside whole episodes' returns."""
        gamma = self.settings.get("gamma", 1)
        return self.finding + f" These returns are discounted by {gamma:g} a step." * (gamma < 1)

    def __str__(self) -> str:
        is_measured = self.other_available and math.isfinite(self.total_margin)
        parts = (self.finding, self.about_belief, self.source) if is_measured else (self.finding,)
        return " ".join(filter(None, parts))

    def _about_returns(self, own: str, other: str) -> str:
        total, is_split = sum(self.difference.values()), len(self.difference) > 1
        gap = with_margin(abs(total), self.total_margin)
        gains, losses = self._amounts(self.msx_plus), self._amounts(self.msx_minus)
        if self.advantage > 0:
            sentence = f"{own} earns {gap} more than {other}"
            against = self._amounts(self.msx_minus or self._losses)
            because = f", because of {gains}" + (f", despite a loss on {against}" if against else "")
            return sentence + because * (is_split and bool(gains)) + "."
        if self.advantage < 0:
            sentence = f"{self.agent or 'The agent'} would have earned {gap} more with {other}"
            against = self._amounts(self._gains)
            because = f", because {own} loses on {losses}" + (
                f", despite a gain on {against}" if against else ""
            )
            return sentence + because * (is_split and bool(losses)) + "."
        luck = ", which among so many comparisons may be luck" * (abs(total) > self.total_margin)
        amount = "" if self.exact else f" ({with_margin(total, self.total_margin, '+')}{luck})"
        if not self.clear:
            amount = " in return" * bool(self.risks) + amount
            return f"Choosing {own} over {other} made no measurable difference{amount}."
        sides = {"gains on": self._amounts(self._gains), "loses on": self._amounts(self._losses)}
        trade = " and ".join(f"{verb} {amounts}" for verb, amounts in sides.items() if amounts)
        return f"Against {other}, {own} {trade}, but in total that made no measurable difference{amount}."

    def _about_risk(self, other: str) -> str:
        if self.risks is None:
            return ""
        (own, risk), verb = self.risks, self.danger
        within = "" if self.horizon is None else f" within {counted(self.horizon, 'step')}"
        if self.exact:
            return f"With {other} the episode {'' if risk else 'no longer '}{verb}{within}."
        return f"With {other}, {risk:.0%} of {self.n_futures:,} futures {_PLURALS[verb]}{within}, against {own:.0%}."

    def _amounts(self, names: Iterable[str]) -> str:
        return listed(f"{name} ({self._amount(name)})" for name in names)

    def _amount(self, name: str) -> str:
        return with_margin(self.difference[name], self.margin[name], "+")
