"""Which inputs an agent relies on."""

from __future__ import annotations

import dataclasses

import numpy as np

from sb3_xrl.report.blocks import Block, Blocks, Fold, Pane, Player, Row, Source, Table, Text, Varying
from sb3_xrl.report.cards.card import FAINT_HINT, Card, Shared, View
from sb3_xrl.report.charts.heat import Heat, heat_chart
from sb3_xrl.report.charts.rows import Bar, bar_chart, largest_first
from sb3_xrl.results import Attribution
from sb3_xrl.results.attribution import ACTION, PROBABILITY, VALUE
from sb3_xrl.results.wording import counted, listed, with_margin

_Z, _IN_PICTURE = 1.96, 6
# The most states that a slider goes through, and the most of their values in all.
_MOST_STATES, _MOST_VALUES = 200, 4_000
_MOVED = {PROBABILITY: "action probabilities", VALUE: "action values", ACTION: "actions"}


def _view(found: Attribution, shared: Shared) -> View:
    if not found.is_global:
        return View(_given_states(found, shared), {None: state_panes(found[0], shared, most=_IN_PICTURE)[0]})
    panes = [
        *_influence_maps(found),
        _worth_pane(found, shared),
        _influence_pane(found, shared),
        _worth_by_component_pane(found, shared),
        _beliefs_pane(found, shared),
    ]
    states = Fold("In single states", _given_states(found.states, shared)) if found.states else None
    picture = _worth_pane(found, shared, _IN_PICTURE) or _influence_pane(found, shared, _IN_PICTURE)
    return View(
        [
            Text(f"{found.about_influence} {found.about_worth}"),
            *(Text(note, "note") for note in found.notes),
            Row(panes),
            _table(found),
            states,
        ],
        {None: picture},
    )


def _played(found: Attribution) -> list[int]:
    """The features without which episodes were played: those that are clearly worth return first."""
    if found.return_lost is None:
        return []
    lost, clear = found.return_lost, found.clear
    return sorted(np.flatnonzero(~np.isnan(lost)).tolist(), key=lambda row: (not clear[row], -abs(lost[row])))


def _losses(found: Attribution) -> list[Bar]:
    if found.return_lost is None or found.return_margin is None:
        return []
    clear = found.clear
    return [
        Bar(found.features[row], found.return_lost[row], found.return_margin[row], is_faint=not clear[row])
        for row in _played(found)
    ]


def _worth_pane(found: Attribution, shared: Shared, most: int | None = None) -> Pane | None:
    if not (bars := _losses(found)):
        return None
    hint = f"Episodes were played with one input always taken from another visited state. {FAINT_HINT}"
    if most is None and found.blind_lost is not None:
        hint += f" With all inputs replaced, it loses {with_margin(*found.blind_lost)}."
    if most is None and (left := len(found.features) - len(bars)):
        hint += f" Not played: {counted(left, 'input')}."
    chart = bar_chart(
        "return lost", bars[:most], shared.scale("return lost", found.components), "return lost in an episode"
    )
    return Pane("What it loses without each input", [*chart, Text(hint, "hint")], "measured")


def _worth_by_component_pane(found: Attribution, shared: Shared) -> Pane | None:
    lost, margins = found.component_lost, found.component_margin
    if lost is None or margins is None or len(found.components) < 2 or not _played(found):
        return None
    bars = [
        bar._replace(parts=lost[row].tolist(), part_margins=margins[row].tolist())
        for row, bar in zip(_played(found), _losses(found), strict=True)
    ]
    scale, paints = (
        shared.scale("return lost by component", found.components),
        shared.paints(found.components),
    )
    chart = bar_chart("return lost by component", bars, scale, "return lost in an episode", paints)
    hint = "Losses stack to the right of 0 and gains to the left. The dot is their sum."
    return Pane("Which rewards it loses", [*chart, Text(hint, "hint")], "measured")


def _influence_pane(found: Attribution, shared: Shared, most: int | None = None) -> Pane:
    bars = largest_first(list(map(Bar, found.features, found.values, found.margin)))[:most]
    scale, moved = shared.scale(f"influence on {found.explains}", found.outputs), _MOVED[found.explains]
    hint = "The mean size of each input's Shapley value. An input can move the agent and still be worth no return."
    if most is None and found.is_constant is not None and found.is_constant.any():
        names = listed(name for name, same in zip(found.features, found.is_constant, strict=True) if same)
        hint += f" The same in every visited state, and so untested: {names}."
    chart = bar_chart("influence", bars, scale, f"mean effect on its {moved}")
    return Pane(f"How far each input moves its {moved}", [*chart, Text(hint, "hint")], _source(found))


def _source(found: Attribution) -> Source:
    """Action values are learned. A policy's other outputs are simply what it does."""
    return "belief" if found.explains == VALUE else None


def _has_beliefs(states: Attribution | None) -> bool:
    return states is not None and states.component_values is not None and len(states.components) > 1


def _beliefs_pane(found: Attribution, shared: Shared) -> Pane | None:
    if (states := found.states) is None or not _has_beliefs(states):
        return None
    sizes = np.abs([states.component_table(state) for state in range(len(states.values))])
    totals = sizes.sum(axis=2)
    margins = _Z * totals.std(axis=0, ddof=1) / np.sqrt(len(sizes)) if len(sizes) > 1 else np.nan * totals[0]
    bars = [
        Bar(name, sum(parts), margin, parts=parts)
        for name, parts, margin in zip(found.features, sizes.mean(axis=0).tolist(), margins, strict=True)
    ]
    scale, paints = shared.scale("influence on beliefs", states.components), shared.paints(states.components)
    chart = bar_chart(
        "influence by component", largest_first(bars), scale, "mean effect on expected return", paints
    )
    hint = f"How far each input moves what it expects from the action taken, over {counted(len(sizes), 'state')}."
    return Pane("Which expectations each input moves", [*chart, Text(hint, "hint")], "belief")


def _influence_maps(found: Attribution) -> list[Pane]:
    panes = []
    for name, image in (found.states.images if found.states else {}).items():
        heat = Heat(image.frames.mean(axis=0).round().astype(np.uint8), found.values, found.margin)
        images = counted(len(image.frames), "image")
        hint = f"Each patch's mean effect on its {_MOVED[found.explains]}, laid over the mean of {images}."
        chart = heat_chart("influence of patches", heat, image.patches, found.features, is_signed=False)
        panes.append(Pane(f"Where it looks in “{name}”", [chart, Text(hint, "hint")]))
    return panes


def _table(found: Attribution) -> Table:
    lost = {bar.name: with_margin(bar.value, bar.margin) for bar in _losses(found)}
    rows = [
        (
            name := found.features[row],
            with_margin(found.values[row], found.margin[row]),
            lost.get(name, "not played"),
        )
        for row in found.ranking
    ]
    return Table("The inputs in numbers", ("Input", "Mean effect", "Return lost"), rows)


def _given_states(found: Attribution, shared: Shared) -> Blocks:
    count = len(found.values)
    shown = min(count, _MOST_STATES, max(_MOST_VALUES // len(found.features), 5))
    return [
        *(Text(note, "note") for note in found.notes),
        shown < count
        and Text(f"These are the first {shown} of {count:,} states. For others, pass a slice.", "hint"),
        shown > 1 and Player("state", [f"State {state}" for state in range(shown)]),
        Row(state_panes(found[:shown], shared)),
    ]


def state_panes(found: Attribution, shared: Shared, place: str = "", most: int | None = None) -> list[Pane]:
    """For the state that the nearest slider is at, or for the only one."""
    states = range(len(found.values))
    toward = [found.toward_choice(state) for state in states]
    labels = [[found.feature_label(row, state) for row in range(len(found.features))] for state in states]
    bars = [
        largest_first(
            [Bar(*row, is_faint=abs(row[1]) <= row[2]) for row in zip(names, values, margins, strict=True)]
        )[:most]
        for names, (values, margins, _) in zip(labels, toward, strict=True)
    ]
    scale = shared.scale(f"effect on {found.explains}", found.outputs)
    blocks: list[Block] = [
        Text.following("state", [found.about_state(state) for state in states]),
        *bar_chart("effect of inputs", Varying("state", bars), scale, "Shapley value", sign="+"),
        Text.following(
            "state",
            [f"Bars to the right raise {what}. Faint ones are not clear of 0." for *_, what in toward],
            "hint",
        ),
    ]
    if found.is_recurrent:
        blocks.append(Text("This leaves out what it remembers of earlier inputs.", "hint"))
    panes = [
        Pane(
            f"Which inputs move its choice{place}",
            blocks[most is not None :],
            _source(found),
        )
    ]
    for name, image in found.images.items():
        heat = Varying(
            "state", [Heat(frame, *each[:2]) for frame, each in zip(image.frames, toward, strict=True)]
        )
        chart = heat_chart("effect of patches", heat, image.patches, found.features, is_signed=True)
        hint = Text.following(
            "state", [f"Green patches raise {what}, and violet ones lower it." for *_, what in toward], "hint"
        )
        panes.append(
            dataclasses.replace(panes[0], title=f"Where it looks in “{name}”{place}", blocks=[chart, hint])
        )
    if _has_beliefs(found):
        panes.append(_state_beliefs_pane(found, labels, shared, place))
    return panes


def _state_beliefs_pane(found: Attribution, labels: list[list[str]], shared: Shared, place: str) -> Pane:
    def bars(state: int) -> list[Bar]:
        table, taken = found.component_table(state), 0 if found.actions is None else found.actions[state]
        errors = (
            np.nan * table if found.component_stderr is None else _Z * found.component_stderr[state, :, taken]
        )
        return [
            # The sum of the parts' margins bounds that of their sum.
            Bar(
                labels[state][row],
                table[row].sum(),
                errors[row].sum(),
                parts=table[row].tolist(),
                part_margins=errors[row].tolist(),
            )
            for row in np.argsort(-np.abs(table).sum(axis=1), kind="stable").tolist()
        ]

    rows = Varying("state", [bars(state) for state in range(len(labels))])
    scale, paints = shared.scale("effect on beliefs", found.components), shared.paints(found.components)
    chart = bar_chart("effect by component", rows, scale, "effect on expected return", paints, "+")
    hint = "How each input moves what it expects from the action taken, by component. The dot is their sum."
    return Pane(f"Which expectations each input moves{place}", [*chart, Text(hint, "hint")], "belief")


CARD = Card(
    id="inputs",
    heading="Which inputs it relies on",
    lead="An input is left out by giving it the value that it had in another state. Its Shapley value is how much it "
    "changes the agent's output, on average over which other inputs are left out.",
    accepts=lambda result: isinstance(result, Attribution),
    view=_view,
)
