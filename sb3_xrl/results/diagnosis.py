"""What is worth knowing about an agent, and the results that show it."""

from __future__ import annotations

from dataclasses import dataclass, field

from sb3_xrl.results import files
from sb3_xrl.results.base import Result
from sb3_xrl.results.outcomes import Outcomes
from sb3_xrl.results.wording import counted, listed


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding(files.Storable):
    """One thing that the results show.

    :param kind: the rule that found it, such as "failures" or "ignored_input"
    :param topic: a heading of a few words
    :param text: what was found, with its numbers
    :param weight: how much it matters, beside other findings; every alarm ranks above all the rest
    :param subject: the feature, component or action that it is about
    :param is_alarm: whether harm was measured
    :param is_caveat: whether it limits how far other results can be trusted
    :param agent: whom it is about
    :param evidence: the index of the result that shows it
    """

    kind: str
    topic: str
    text: str
    weight: float = 0.0
    subject: str | None = None
    is_alarm: bool = False
    is_caveat: bool = False
    agent: str = ""
    evidence: int = 0

    def __str__(self) -> str:
        return f"{self.agent}: {self.text}" if self.agent else self.text


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnosis(Result):
    """Ranked findings about one agent.

    :param agent: its name
    :param findings: the weightiest first
    :param results: the evidence. ``result_of`` gives a finding's
    :param notes: what could not be measured, and why
    """

    agent: str
    findings: tuple[Finding, ...]
    results: tuple[Result, ...] = field(repr=False)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("findings", "results", "notes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if not all(0 <= finding.evidence < len(self.results) for finding in self.findings):
            raise ValueError("Each finding's evidence must be the index of one of the results.")

    @property
    def alarms(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.is_alarm)

    @property
    def verdict(self) -> str:
        """One sentence on the alarms."""
        if not self.alarms:
            rate = next((each.failure_rate for each in self.results if isinstance(each, Outcomes)), None)
            share = f"{rate:.0%}" if (rate or 0) >= 0.01 else "under 1%"
            return f"No alarm for {self.agent}{f', though it fails in {share} of its episodes' * bool(rate)}."
        topics = dict.fromkeys(alarm.topic[0].lower() + alarm.topic[1:] for alarm in self.alarms)
        return f"{counted(len(self.alarms), 'alarm')} for {self.agent}: {listed(topics)}."

    def result_of(self, finding: Finding) -> Result:
        """The result that shows a finding."""
        return self.results[finding.evidence]

    def __str__(self) -> str:
        lines = [
            f"{rank}. {'ALARM. ' * finding.is_alarm}{finding.topic}. {finding.text}"
            for rank, finding in enumerate(self.findings, 1)
        ]
        return "\n".join([self.verdict, *lines, *self.notes])
