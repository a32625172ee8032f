"""What results say, in ranked sentences. The rules read results, never a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sb3_xrl.findings import actions, beliefs, decisions, inputs, performance, rewards, team
from sb3_xrl.findings.rule import Rule
from sb3_xrl.results import Finding, Result

RULES: tuple[Rule, ...] = (
    *performance.RULES,
    *actions.RULES,
    *rewards.RULES,
    *inputs.RULES,
    *decisions.RULES,
    *beliefs.RULES,
    *team.RULES,
)


def findings_of(results: Sequence[Result], agent: str = "") -> list[Finding]:
    """What every rule finds in one agent's or team's results: alarms first, and then by weight."""
    found = (dataclasses.replace(finding, agent=agent) for rule in RULES for finding in rule(results))
    return sorted(found, key=lambda finding: (not finding.is_alarm, -finding.weight))
