"""What a page holds, and in which order: its cards by section, and its first screen."""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sb3_xrl.findings import findings_of
from sb3_xrl.report import cards
from sb3_xrl.report.blocks import Pane, Picture
from sb3_xrl.report.cards.card import Card, Entry, Figure, Shared, View
from sb3_xrl.results import Clip, Diagnosis, Faithfulness, Finding, Result, Summary

Results = Result | Iterable[Result] | Mapping[str, Result | Iterable[Result]]
# Of the findings on the first screen. Alarms may push it up to the second number.
_FEW, _MOST = 3, 5


class Shown(NamedTuple):
    """A card on the page. ``agent`` is empty unless it is about one of several."""

    anchor: str
    agent: str
    view: View

    @property
    def whose(self) -> str:
        """What goes before anything of it that stands elsewhere."""
        return f"{self.agent}: " if self.agent else ""


class Section(NamedTuple):
    card: Card
    shown: list[Shown]
    is_side_by_side: bool


class Linked(NamedTuple):
    finding: Finding
    evidence: Shown


class Verdict(NamedTuple):
    text: str
    is_alarm: bool = False
    evidence: Shown | None = None


class Contents(NamedTuple):
    verdicts: list[Verdict]
    figures: Sequence[Figure]
    first_findings: list[Linked]
    more_findings: list[Linked]
    notes: list[str]
    picture: Pane | None
    scene: Picture | None
    sections: list[Section]
    entries: list[Entry]
    has_several_agents: bool


class _Agent:
    """One agent's results with their parts, and the findings that point at them."""

    def __init__(self, name: str, results: Sequence[Result], diagnosis: Diagnosis | None = None) -> None:
        self.name, self.diagnosis = name, diagnosis
        whole = _without_unconfirmed_pulls(results)
        for result in tuple(whole):
            whole += cards.card_of(result).parts(result, whole)
        self.entries = [Entry(result, name) for result in whole]
        found = findings_of(whole, name) if diagnosis is None else diagnosis.findings
        self.findings = [
            (dataclasses.replace(each, agent=name), self.entries[each.evidence]) for each in found
        ]

    @property
    def verdict(self) -> Verdict | None:
        """Loose results were not searched for every fault, so they cannot give an all-clear."""
        findings = tuple(finding for finding, _ in self.findings)
        has_alarm = any(finding.is_alarm for finding in findings)
        if self.diagnosis is None and not has_alarm:
            return None
        results = tuple(entry.result for entry in self.entries)
        return Verdict(
            Diagnosis(agent=self.name or "this agent", findings=findings, results=results).verdict, has_alarm
        )


def contents_of(results: Results) -> Contents:
    """Lay out one agent's results, or several agents' by name."""
    agents = _agents(results)
    entries = [entry for agent in agents for entry in agent.entries]
    if not agents:
        raise ValueError("There is nothing to report: pass at least one result.")
    has_several_agents = len({agent.name for agent in agents}) > 1
    sections, places = _sections(entries, has_several_agents)
    # Each agent's own order stays. Between equal weights, the agents take turns.
    ranked = heapq.merge(
        *(enumerate(Linked(finding, places[entry]) for finding, entry in agent.findings) for agent in agents),
        key=lambda item: (not item[1].finding.is_alarm, -item[1].finding.weight, item[0]),
    )
    findings = [linked for _, linked in ranked]
    everything = [shown for section in sections for shown in section.shown]
    between = [Verdict(shown.view.verdict, evidence=shown) for shown in everything if shown.view.verdict]
    verdicts = [verdict for agent in agents if (verdict := agent.verdict)] + between
    # Pictures come from the evidence of what is said first.
    alarms = [each for each in findings if each.finding.is_alarm]
    picture, scene = _pictures(
        [
            *alarms,
            *((None, shown) for *_, shown in between if shown),
            *findings,
            *((None, shown) for shown in everything),
        ]
    )
    if findings and not verdicts:
        first, evidence = findings.pop(0)
        verdicts = [Verdict(str(first) if has_several_agents else first.text, evidence=evidence)]
    count = min(max(sum(each.finding.is_alarm for each in findings), _FEW), _MOST)
    return Contents(
        verdicts=verdicts,
        figures=[
            figure._replace(name=shown.whose + figure.name)
            for shown in everything
            for figure in shown.view.figures
        ],
        first_findings=findings[:count],
        more_findings=findings[count:],
        notes=[
            f"{agent.name}: {note}" if has_several_agents else note
            for agent in agents
            for note in (agent.diagnosis.notes if agent.diagnosis else ())
        ],
        picture=picture,
        scene=scene,
        sections=sections,
        entries=entries,
        has_several_agents=has_several_agents,
    )


def _pictures(offers: list[tuple[Finding | None, Shown]]) -> tuple[Pane | None, Picture | None]:
    """The first chart and the first scene that these cards have for these findings."""
    picture = scene = None
    for finding, shown in reversed(offers):
        view, whose = shown.view, shown.whose
        keys = (finding.kind, finding.subject, None) if finding else (None,)
        if pane := next(filter(None, map(view.pictures.get, keys)), None):
            picture = dataclasses.replace(pane, title=whose + pane.title)
        if view.scene:
            scene = dataclasses.replace(view.scene, caption=whose + view.scene.caption)
    return picture, scene


def _agents(results: Results) -> list[_Agent]:
    """A diagnosis counts as one, apart from any loose results beside it, which may be about another."""
    named: Mapping[Any, Any] = results if isinstance(results, Mapping) else {"": results}
    agents = []
    for name, given in named.items():
        group = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        agents += [
            _Agent(str(name) or each.agent, each.results, each)
            for each in group
            if isinstance(each, Diagnosis)
        ]
        if loose := [each for each in group if not isinstance(each, Diagnosis)]:
            agents.append(_Agent(str(name), loose))
    return agents


def _sections(entries: list[Entry], has_several_agents: bool) -> tuple[list[Section], dict[Entry, Shown]]:
    """The sections, and where each entry is shown."""
    by_card = {
        card: [entry for entry in entries if cards.card_of(entry.result) is card] for card in cards.CARDS
    }
    sections: list[Section] = []
    places: dict[Entry, Shown] = {}
    shared = Shared()
    for card, own in by_card.items():
        for entry in own:
            card.reserve(entry.result, shared)
    for card, own in by_card.items():
        shown: list[Shown] = []
        is_side_by_side = len({entry.agent for entry in own}) > 1 and not card.is_joint
        shared.is_comparing = is_side_by_side
        for group in [own] if card.is_joint and own else [[entry] for entry in own]:
            view = card.view(group if card.is_joint else group[0].result, shared)
            is_named = has_several_agents and len({entry.agent for entry in group}) == 1
            shown.append(Shown(f"{card.id}-{len(shown) + 1}", group[0].agent * is_named, view))
            places |= dict.fromkeys(group, shown[-1])
        if shown:
            sections.append(Section(card, shown, is_side_by_side))
    return sections, places


def _without_unconfirmed_pulls(results: Sequence[Any]) -> list[Any]:
    """Where the check does not bear the pulls out, clips keep the value of the action taken, and what was measured."""
    if all(each.contrast_verdict == "faithful" for each in results if isinstance(each, Faithfulness)):
        return list(results)

    def without(result: Any) -> Any:
        if isinstance(result, Summary):
            return dataclasses.replace(result, clips=tuple(map(without, result.clips)))
        if not isinstance(result, Clip) or (why := result.step_decompositions) is None or why.moves is None:
            return result
        measured = result.what_if and dataclasses.replace(result.what_if, expected=None, beyond_limit=None)
        return dataclasses.replace(result, step_decompositions=why.without_pulls(), what_if=measured)

    return list(map(without, results))
