"""What other actions really earned in one state."""

from __future__ import annotations

import math

import numpy as np

from sb3_xrl.report import media
from sb3_xrl.report.blocks import Block, Pane, Picture, Player, Row, Select, Table, Text, Varying
from sb3_xrl.report.cards.card import FAINT_HINT, Card, Shared, View
from sb3_xrl.report.charts.parts import Scale
from sb3_xrl.report.charts.rows import Bar, bar_chart, largest_first
from sb3_xrl.report.measured_plots import status, titles
from sb3_xrl.results import Clip, Counterfactual, MeasuredContrast, WhatIf
from sb3_xrl.results.wording import with_margin

_GAP, _GAP_GREY = 6, 128


def _view(result: WhatIf | Counterfactual | MeasuredContrast, shared: Shared) -> View:
    if not (contrasts := contrasts_of(result)):
        return View([Text(str(result))])
    film = result if isinstance(result, Counterfactual) else getattr(result, "counterfactual", None)
    futures = scene = None
    if film is not None:
        futures = futures_pane(film, shared)
        scene = Picture(media.picture_uri(film.real.frames[0]), f"The state, at step {film.step}")
    blocks = [Row([measured_pane(contrasts, shared), futures]), measured_table(contrasts)]
    return View(blocks, {None: measured_picture(contrasts[0], shared)}, scene)


def contrasts_of(result: Clip | WhatIf | Counterfactual | MeasuredContrast) -> list[MeasuredContrast]:
    """One for each available alternative that was played, the most telling first."""
    match result:
        case Clip():
            found = (
                each for one in (result.what_if_held, result.what_if) if one for each in contrasts_of(one)
            )
            telling = getattr(result.reason, "alternative", None)
            return sorted(found, key=lambda each: each.alternative != telling)
        case WhatIf():
            rows = np.flatnonzero(result.available & (result.n_futures > 0)).tolist()
            return [result.why_not(row) for row in sorted(rows, key=lambda row: row != result.most_telling)]
    return [result.contrast if isinstance(result, Counterfactual) else result]


def measured_pane(
    contrasts: list[MeasuredContrast], shared: Shared, title: str = "What another action earns"
) -> Pane:
    """The agent's choice against an alternative that the reader picks."""
    blocks = [
        Select("alternative", "What if", [each.alternative for each in contrasts]),
        Text.following("alternative", [str(each) for each in contrasts]),
        *_chart(contrasts, shared),
    ]
    return Pane(title, blocks, "measured")


def measured_picture(contrast: MeasuredContrast, shared: Shared, place: str = "") -> Pane:
    """One alternative, without controls."""
    return Pane(f"Its choice{place}, against {contrast.alternative}", _chart([contrast], shared), "measured")


def _chart(contrasts: list[MeasuredContrast], shared: Shared) -> list[Block]:
    bars = [_bars(each, shared) for each in contrasts]
    scale = shared.scale("measured difference", contrasts[0].difference)
    hint = f"Bars to the right favour the agent's choice. {FAINT_HINT}"
    if any(each.expected for each in contrasts):
        hint += " A diamond is what the agent expects"
        hint += (
            ", in pink where replay contradicts it." if any(each.contradicted for each in contrasts) else "."
        )
    rows = Varying("alternative", bars)
    return [
        *bar_chart("measured difference", rows, scale, "difference in discounted return", sign="+"),
        Text(hint, "hint"),
    ]


def _bars(contrast: MeasuredContrast, shared: Shared) -> list[Bar]:
    paints = shared.paints(contrast.difference)
    parts = [
        Bar(
            name,
            value,
            contrast.margin[name],
            paints[name],
            is_faint=name not in contrast.clear,
            belief=math.nan if contrast.expected is None else contrast.expected[name],
            is_contradicted=name in contrast.contradicted,
        )
        for name, value in contrast.difference.items()
    ]
    total = sum(contrast.difference.values())
    whole = Bar("in total", total, contrast.total_margin, is_faint=not contrast.advantage, is_marked=True)
    return [whole, *largest_first(parts)] if parts[1:] else parts


def measured_table(contrasts: list[MeasuredContrast]) -> Table:
    """A row for each alternative."""
    rows = [
        (
            each.alternative,
            *(with_margin(value, each.margin[name], "+") for name, value in each.difference.items()),
            with_margin(sum(each.difference.values()), each.total_margin, "+"),
            f"{each.n_futures:,}",
        )
        for each in contrasts
    ]
    return Table(
        "What was measured, in numbers", ("Alternative", *contrasts[0].difference, "Total", "Futures"), rows
    )


def futures_pane(film: Counterfactual, shared: Shared) -> Pane:
    """The real future and the other in one video, above the reward that each adds up."""
    futures, names = (film.real, film.other), ("what happened", "what if")
    times = np.unique(np.concatenate([future.frame_times for future in futures]).round(6))
    steps, starts = np.unique(times.astype(int), return_index=True)
    height, width = np.max([future.frames.shape[1:3] for future in futures], axis=0).tolist()
    is_stacked = width >= 2 * height  # such as two roads
    down, across = (height + _GAP, 0) if is_stacked else (0, width + _GAP)

    def frame(time: float) -> np.ndarray:
        both = np.full((height + down, width + across, 3), _GAP_GREY, np.uint8)
        for side, future in enumerate(futures):
            scene = future.frames[np.searchsorted(future.frame_times, time + 1e-5, side="right") - 1]
            both[side * down :, side * across :][: scene.shape[0], : scene.shape[1]] = scene
        return both

    fps = film.steps_per_second * ((len(times) - 1) / times[-1] if times[-1] else 1)
    reached = [[min(step, len(future.rewards)) for step in steps.tolist()] for future in futures]
    captions = [
        [f"{title}\n{status(film, future, step)}" for step in own]
        for title, future, own in zip(titles(film), futures, reached, strict=True)
    ]
    player = Player(
        "fork",
        [f"Step {film.step + step}" for step in steps.tolist()],
        len(steps) - 1,
        media.video(map(frame, times), len(times), fps, starts.tolist(), frame(times[-1])),
        sides=[Text.following("fork", each, "caption", -1) for each in captions],
        is_stacked=is_stacked,
    )
    earned = [future.earned[own].round(9).tolist() for future, own in zip(futures, reached, strict=True)]
    bars = [
        [Bar(name, sum(parts), parts=parts) for name, parts in zip(names, both, strict=True)]
        for both in zip(*earned, strict=True)
    ]
    paints = shared.paints(film.components)
    chart = bar_chart(
        "reward so far", Varying("fork", bars), Scale(), f"reward since step {film.step}", paints, "+"
    )
    luck = (
        "Both play under the real episode's luck."
        if film.is_same_luck
        else "The other action does not always help. It fails under the real episode's luck, so here it has other luck."
    )
    return Pane("The two futures", [player, *chart, Text(luck, "hint")], "measured")


CARD = Card(
    id="what-if",
    heading="What if it had acted otherwise",
    lead="The simulator returned to one state, took other actions, and let the agent go on.",
    accepts=lambda result: isinstance(result, WhatIf | Counterfactual | MeasuredContrast),
    view=_view,
)
