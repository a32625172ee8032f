"""The moments at which a team's play matters most."""

from __future__ import annotations

from collections.abc import Sequence

from sb3_xrl.findings.team import about_unknown_errors
from sb3_xrl.report import media
from sb3_xrl.report.blocks import Column, Pane, Picture, Player, Row, Tab, Tabs, Text
from sb3_xrl.report.cards.card import Card, Shared, View
from sb3_xrl.report.cards.credit import credit_pane, credit_table, pairs_pane, player_paints
from sb3_xrl.report.charts.lines import Line, step_chart
from sb3_xrl.results import TeamClip, TeamSummary
from sb3_xrl.results.wording import with_margin


def _clips(result: TeamSummary | TeamClip) -> Sequence[TeamClip]:
    return result.clips if isinstance(result, TeamSummary) else [result]


def _view(result: TeamSummary | TeamClip, shared: Shared) -> View:
    clips = _clips(result)
    heading = (
        Text(result.heading, "hint" if clips else "sentence") if isinstance(result, TeamSummary) else None
    )
    if not clips:
        return View([heading])
    first, scene = clips[0], None
    if first.frames is not None:
        scene = Picture(
            media.picture_uri(first.frames[first.step - first.first_step]), f"Before {first.place}"
        )
    picture = credit_pane(first.credit, shared, f"Credit for {first.place}", is_picture=True)
    return View([heading, Tabs([_tab(clip, shared) for clip in clips])], {None: picture}, scene)


def _tab(clip: TeamClip, shared: Shared) -> Tab:
    steps, key = range(clip.first_step, clip.first_step + len(clip.rewards)), clip.step - clip.first_step
    labels = [f"Step {step}{' (at stake)' * (0 <= step - clip.step < clip.hold)}" for step in steps]
    video = thumbnail = None
    if clip.frames is not None:
        video = media.video(clip.frames, len(clip.frames), clip.fps, range(len(steps)), clip.frames[key])
        thumbnail = media.thumbnail_uri(clip.frames[key])
    scale = shared.scale("team reward", clip.credit.components)
    rewards = step_chart(
        "reward by step",
        steps,
        [Line("reward", clip.rewards)],
        scale,
        "team's reward",
        key=clip.step,
        cursor=steps,
        height=130,
    )
    stage = Pane(
        f"Seed {clip.seed}, step {clip.step}", [Player("step", labels, key, video, has_key=True), rewards]
    )
    shares = credit_pane(clip.credit, shared, "Each player's share of it")
    caveat = about_unknown_errors(clip.credit)
    blocks = [
        Text(clip.finding),
        bool(caveat) and Text(caveat, "note"),
        Row([stage, Column([shares, pairs_pane(clip.credit, shared)])]),
        # Percentages of a stake that may be 0 would mean nothing.
        credit_table(clip.credit, has_shares=clip.is_clear),
    ]
    return Tab(
        f"Seed {clip.seed}, step {clip.step}",
        f"{with_margin(clip.stake, clip.stake_margin)} at stake",
        thumbnail,
        blocks,
    )


CARD = Card(
    id="team-moments",
    heading="The team's key moments",
    lead="The simulator returned to each of these moments, left some players out for a few steps, and played on.",
    accepts=lambda result: isinstance(result, TeamSummary | TeamClip),
    view=_view,
    reserve=lambda result, shared: [player_paints(clip.credit, shared) for clip in _clips(result)],
)
