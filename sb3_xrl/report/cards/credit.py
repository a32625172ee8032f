"""Who in a team earned the reward."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sb3_xrl.findings.team import about_unknown_errors, known_margins
from sb3_xrl.report import media
from sb3_xrl.report.blocks import (
    Block,
    Blocks,
    Column,
    Pane,
    Picture,
    Player,
    Row,
    Select,
    Table,
    Text,
    Varying,
)
from sb3_xrl.report.cards.card import FAINT_HINT, STACK_HINT, Card, Shared, View
from sb3_xrl.report.charts.lines import Line, step_chart
from sb3_xrl.report.charts.parts import NEUTRAL, Paint
from sb3_xrl.report.charts.rows import MOST_ROWS, Bar, bar_chart, largest_first
from sb3_xrl.results import ShapleyValues
from sb3_xrl.results.wording import counted, with_margin
from sb3_xrl.utils.palette import COLOURS

_IN_PICTURE, _MOST_PAIRS = 6, 100
_AXIS = "Shapley value, in the team's return"
# By scope: of the card, and of its bars.
_TITLES = {
    "global": ("Over many episodes", "Credit overall"),
    "state": ("In one state", "Credit in this state"),
    "episode": ("Along one episode", "Credit from this step on"),
}


def _view(credit: ShapleyValues, shared: Shared) -> View:
    paints, caveat = player_paints(credit, shared), about_unknown_errors(credit)
    label, title = _TITLES[credit.scope]
    panes: Blocks = [
        credit_pane(credit, shared, title),
        _components_pane(credit, _bars(credit, paints), shared),
        pairs_pane(credit, shared),
    ]
    if credit.scope == "episode":
        panes = [Column([_stage(credit), _course_pane(credit, paints, shared)]), Column(panes)]
        title = f"Credit from step {_steps(credit)[0]} of one episode"
    blocks = [
        Text(_about_method(credit)),
        bool(caveat) and Text(caveat, "note"),
        Row(panes),
        credit_table(credit),
    ]
    scene = None
    if credit.frames is not None:
        scene = Picture(media.picture_uri(credit.frames[0]), "The team, at step 0")
    return View(blocks, {None: credit_pane(credit, shared, title, is_picture=True)}, scene, label=label)


def credit_pane(credit: ShapleyValues, shared: Shared, title: str, is_picture: bool = False) -> Pane:
    """A bar for each player, at the step that the nearest slider is at. A picture has the first few, at the start."""
    bars = _ranked(credit, _bars(credit, player_paints(credit, shared)))
    scale = shared.scale(f"{credit.scope} credit", credit.components)
    chart = bar_chart("credit", bars[0][:_IN_PICTURE] if is_picture else Varying("step", bars), scale, _AXIS)
    return Pane(title, [*chart, Text(_about_accuracy(credit), "hint")], "measured")


def player_paints(credit: ShapleyValues, shared: Shared) -> dict[str, Paint]:
    """An environment draws its agents in the palette's order, so they take their colours in that order."""
    names, agents = (
        list(map(str, credit.players)),
        credit.agents if len(credit.agents) <= len(COLOURS) else (),
    )
    drawn = tuple(paint.colour for paint in shared.paints(agents, "player").values())
    # A colour would point at the wrong agent if the order is unknown, colours repeat or another team has them.
    if not agents or drawn != COLOURS[: len(agents)]:
        return dict.fromkeys(names, NEUTRAL)
    return shared.paints(names, "player")


def _about_method(credit: ShapleyValues) -> str:
    text = f"Here, left out means {credit.absence}."
    if credit.scope == "episode":
        return f"{text} At each step, the credit is for the rest of the episode."
    what = "the team's return from this state"
    if credit.scope == "global":
        is_whole = credit.settings.get("states") == "initial"
        what = "the team's return " + (
            "of a whole episode" if is_whole else "still to come, from an average state"
        )
    return f"{text} The credit is for {what}."


def _about_accuracy(credit: ShapleyValues) -> str:
    rollouts = counted(credit.n_rollouts, "rollout")
    if credit.exact:
        return f"The values are exact, from {rollouts}."
    if np.isnan(known_margins(credit)).all():
        return f"These are estimates of unknown error, from {rollouts}."
    return f"Lines through the bars are 95% intervals, from {rollouts}."


def _order(credit: ShapleyValues) -> list[int]:
    """The players by the size of their credit, over all steps."""
    return np.argsort(-np.nansum(np.abs(np.atleast_2d(credit.values)), axis=0), kind="stable").tolist()


def _margins(credit: ShapleyValues) -> np.ndarray:
    return np.atleast_2d(known_margins(credit))


def _bars(credit: ShapleyValues, paints: Mapping[str, Paint]) -> list[list[Bar]]:
    """For each step, or for the one row of values, in the players' order."""
    names = list(map(str, credit.players))
    rows = zip(np.atleast_2d(credit.values).tolist(), _margins(credit).tolist(), strict=True)
    return [
        list(map(Bar, names, values, margins, map(paints.__getitem__, names))) for values, margins in rows
    ]


def _ranked(credit: ShapleyValues, rows: list[list[Bar]]) -> list[list[Bar]]:
    """The largest first. The players of a small team keep their places as the slider moves."""
    if len(credit.players) > MOST_ROWS:
        return list(map(largest_first, rows))
    order = _order(credit)
    return [[bars[player] for player in order] for bars in rows]


def _component_margins(credit: ShapleyValues) -> np.ndarray:
    """(steps, players, components): as many standard errors as the player's own margin has."""
    assert credit.component_stderr is not None
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = 1.0 if credit.exact else (known_margins(credit) / credit.stderr)[..., None]
    return (factors * credit.component_stderr).reshape(-1, len(credit.players), len(credit.components))


def _components_pane(credit: ShapleyValues, bars: list[list[Bar]], shared: Shared) -> Pane | None:
    if credit.component_values is None or len(credit.components) < 2:
        return None
    margins = _component_margins(credit)
    parts = credit.component_values.reshape(margins.shape)
    rows = [
        [bar._replace(parts=own, part_margins=error) for bar, own, error in zip(*step, strict=True)]
        for step in zip(bars, parts.tolist(), margins.tolist(), strict=True)
    ]
    scale = shared.scale(f"{credit.scope} credit by component", credit.components)
    paints = shared.paints(credit.components)
    chart = bar_chart("credit by component", Varying("step", _ranked(credit, rows)), scale, _AXIS, paints)
    return Pane("Credit by reward component", [*chart, Text(STACK_HINT, "hint")], "measured")


def pairs_pane(credit: ShapleyValues, shared: Shared) -> Pane | None:
    """The largest interactions, those that are clear of 0 first."""
    count = len(credit.players)
    if credit.interactions is None or count < 2:
        return None
    ones, others = np.triu_indices(count, 1)
    sizes, margins, clear = (
        np.reshape(np.asarray(each), (-1, count, count))[:, ones, others]
        for each in (credit.interactions, credit.interaction_margin, credit.interaction_clear)
    )
    # Samples that never varied do not show that the error is 0.
    margins = np.where(credit.exact | (margins > 0), margins, np.nan)
    names = [
        f"{credit.players[one]} with {credit.players[other]}" for one, other in zip(ones, others, strict=True)
    ]
    most, bars, sentences = _MOST_PAIRS if len(sizes) == 1 else MOST_ROWS, [], []
    for row, values in enumerate(sizes):
        order = [
            pair for pair in np.lexsort((-np.abs(values), ~clear[row]))[:most] if not np.isnan(values[pair])
        ]
        bars.append([Bar(names[p], values[p], margins[row, p], is_faint=not clear[row, p]) for p in order])
        nothing = (
            "No pair is shown to interact."
            if order
            else "These rollouts were too few to tell the interactions."
        )
        sentences.append(credit.describe_pairs(row) or nothing)
    scale = shared.scale(f"{credit.scope} interactions", credit.components)
    hint = (
        "Right of 0, two players earn more together than apart; left of it, one can stand in for the other."
    )
    hint += f" {FAINT_HINT}" + f" These are the largest {most} of {len(names):,} pairs." * (len(names) > most)
    blocks = [
        Text.following("step", sentences),
        *bar_chart(
            "interactions", Varying("step", bars), scale, "interaction, in the team's return", sign="+"
        ),
        Text(hint, "hint"),
    ]
    return Pane("Who needs whom", blocks, "measured")


def _steps(credit: ShapleyValues) -> list[int]:
    return np.asarray(credit.steps).tolist()


def _has_gaps(credit: ShapleyValues) -> bool:
    return credit.rewards is not None and len(credit.rewards) > len(credit.values)


def _stage(credit: ShapleyValues) -> Pane:
    steps, frames, video = _steps(credit), credit.frames, None
    if frames is not None:
        video = media.video(frames, len(frames), credit.fps, steps, frames[steps[0]])
    # Between two explained steps, the video goes on and the charts stay.
    label = "The charts are for step {}" if _has_gaps(credit) else "Step {}"
    return Pane("The episode", [Player("step", list(map(label.format, steps)), 0, video)])


def _course_pane(credit: ShapleyValues, paints: Mapping[str, Paint], shared: Shared) -> Pane:
    names, margins, steps = list(map(str, credit.players)), _margins(credit), _steps(credit)
    lines = [Line(names[p], credit.values[:, p], paints[names[p]], margins[:, p]) for p in _order(credit)]
    blocks: list[Block] = []
    shown: list[Line] | Varying = lines
    # Lines of one colour could not be told apart.
    if len(lines) > 1 and lines[0].paint is NEUTRAL:
        blocks.append(Select("player", "Follow", [line.name for line in lines]))
        shown = Varying("player", [[line] for line in lines])
    scale = shared.scale("episode credit", credit.components)
    chart = step_chart(
        "credit by step",
        steps,
        shown,
        scale,
        "Shapley value",
        cursor=steps,
        height=210,
        has_gaps=_has_gaps(credit),
    )
    hint = "Click to go to a step."
    if (margins > 0).any():
        hint = f"{'Upright lines' if _has_gaps(credit) else 'Bands'} are 95% intervals. {hint}"
    if _has_gaps(credit):
        hint = f"Only the dots were measured. {hint}"
    return Pane("Credit along the episode", [*blocks, chart, Text(hint, "hint")], "measured")


def credit_table(credit: ShapleyValues, has_shares: bool = True) -> Table:
    """Of an episode, for its first explained step."""
    values, margins = np.atleast_2d(credit.values)[0], _margins(credit)[0]
    columns = {"Shapley value": list(map(with_margin, values, margins))}
    if has_shares:
        percent = 100 / (np.abs(values).sum() or 1)
        columns["Share, in %"] = list(map(with_margin, percent * values, percent * margins))
    parts = []
    if credit.component_values is not None:
        errors = _component_margins(credit)
        both = zip(credit.component_values.reshape(errors.shape)[0].T, errors[0].T, strict=True)
        parts = [list(map(with_margin, *each)) for each in both]
    rows = list(zip(map(str, credit.players), *columns.values(), *parts, strict=True))
    caption = (
        f"The credit at step {_steps(credit)[0]}, in numbers"
        if credit.scope == "episode"
        else "The credit in numbers"
    )
    return Table(
        caption, ("Player", *columns, *credit.components), [rows[player] for player in _order(credit)]
    )


CARD = Card(
    id="team",
    heading="Who earned the reward",
    lead="The team was run again and again with some players left out. A player's credit, its Shapley value, is how "
    "much it adds to the team's return, on average over who else plays.",
    accepts=lambda result: isinstance(result, ShapleyValues),
    view=_view,
    reserve=player_paints,
)
