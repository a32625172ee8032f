"""Clips around key states: of a summary, of failures and of disagreements."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv

from sb3_xrl.rendering.observations import draw_observations
from sb3_xrl.report import media
from sb3_xrl.report.blocks import (
    Block,
    Blocks,
    Column,
    Fold,
    Pane,
    Picture,
    Player,
    Row,
    Tab,
    Tabs,
    Text,
    Values,
)
from sb3_xrl.report.cards import attribution, beliefs, measured
from sb3_xrl.report.cards.card import Card, Shared, View
from sb3_xrl.report.charts.lines import Line, step_chart
from sb3_xrl.report.charts.parts import ALARM, Paint, Scale
from sb3_xrl.results import Clip, Outcomes, Result, Summary
from sb3_xrl.results.wording import counted, number

_MOST_VALUES, _MOST_NUMBERS = 24, 400


def _view(result: Summary | Clip, shared: Shared) -> View:
    clips = result.clips if isinstance(result, Summary) else (result,)
    blocks = _introduction(result) if isinstance(result, Summary) else []
    label = " and ".join(result.settings.get("agents", ()))
    if not clips:
        return View(blocks, label=label)
    first = clips[0]
    pictures: dict[str | None, Pane] = {}
    if contrasts := measured.contrasts_of(first):
        pictures[None] = measured.measured_picture(contrasts[0], shared, f" at step {first.step}")
    elif first.decomposition is not None:
        pictures[None] = beliefs.values_pane([first.decomposition], 0, shared)
    scene = None
    if first.frames is not None:
        scene = Picture(media.picture_uri(first.frames[first.key_frame]), _caption(first))
    return View(
        [*blocks, Tabs([_tab(clip, shared, getattr(result, "measure", None)) for clip in clips])],
        pictures,
        scene,
        label=label,
    )


def _introduction(summary: Summary) -> list[Block]:
    count = len(summary.clips)
    watched = f"{counted(summary.n_states, 'state')} in {counted(summary.n_episodes, 'episode')}"
    if not count:
        text = f"There is no clip to show from {watched}."
    elif summary.method == "failures":
        text = f"{counted(count, 'clip')} of bad episodes, from {summary.n_episodes:,} that were watched."
    elif summary.method == "frequency":
        text = f"{counted(count, 'clip')}, drawn at random from {watched}."
    else:
        text = f"{counted(count, 'clip')}, chosen from {watched}. Importance is {summary.measure}."
    return [Text(text, "hint" if count else "sentence"), *(Text(note, "note") for note in summary.notes)]


def _place(clip: Clip) -> str:
    return f"E{clip.place[1:]}, step {clip.step}"


def _caption(clip: Clip) -> str:
    if clip.failure and clip.failure.rescue:
        return f"The last chance that was found to save {clip.place}, at step {clip.step}"
    return f"At step {clip.step} of {clip.place}, it takes {clip.action_name}"


def _tab(clip: Clip, shared: Shared, measure: str | None) -> Tab:
    contrasts, why = measured.contrasts_of(clip), clip.step_decompositions
    values = why_not = None
    if why is not None:
        states = beliefs.states_of(why)
        values = beliefs.values_pane(states, clip.key_index, shared)
        why_not = beliefs.why_not_pane(states, clip.key_index, shared, is_measured=bool(contrasts))
    at = f"at step {clip.step}"
    effect = (
        measured.measured_pane(contrasts, shared, f"What another action earns {at}") if contrasts else None
    )
    futures = measured.futures_pane(clip.counterfactual, shared) if clip.counterfactual else None
    inputs = attribution.state_panes(clip.attribution, shared, f" {at}") if clip.attribution else []
    # What follows the video stands beside it, and each belief next to what was measured of it.
    reasons: Blocks = [Column([effect, why_not]), futures] if futures else [effect, why_not]
    beside = [_risk_pane(clip), values]
    if inputs and not any(beside):
        beside = [inputs.pop(0)]
    key = clip.decomposition
    blocks: Blocks = [
        Text(clip.failure.told(clip.step)) if clip.failure else None,
        Row([_stage(clip, shared, measure), Column(beside), *reasons, *inputs]),
        not contrasts and Text("What another action would have changed here is unmeasured.", "hint"),
        bool(contrasts) and measured.measured_table(contrasts),
        beliefs.values_table("What it expects in the key state, in numbers", key) if key else None,
    ]
    thumbnail = None if clip.frames is None else media.thumbnail_uri(clip.frames[clip.key_frame])
    return Tab(
        f"Episode {clip.episode}",
        clip.failure.verdict if clip.failure else clip.agent or clip.action_name,
        thumbnail,
        blocks,
    )


def _steps(clip: Clip) -> range:
    return range(clip.first_step, clip.first_step + len(clip.step_labels))


def _stage(clip: Clip, shared: Shared, measure: str | None) -> Pane:
    labels = [
        f"Step {step}{' (key state)' * (step == clip.step)}: {label}"
        for step, label in zip(_steps(clip), clip.step_labels, strict=True)
    ]
    video = None
    if clip.frames is not None and clip.step_frames is not None and clip.fps:
        still = clip.frames[clip.key_frame]
        video = media.video(clip.frames, len(clip.frames), clip.fps, clip.step_frames.tolist(), still)
    blocks = [] if video else [*_state(clip)]
    blocks.append(Player("step", labels, clip.key_index, video, has_key=True))
    if not clip.is_ranked_by_stakes:
        line, scale = Line("importance", clip.step_importance), shared.scale(f"importance as {measure}", ())
        blocks += [
            step_chart(
                "importance",
                _steps(clip),
                [line],
                scale,
                "importance",
                key=clip.step,
                cursor=_steps(clip),
                height=130,
            ),
            Text(
                "The importance of each step, which is not measured by replay.",
                "hint",
            ),
        ]
    return Pane(_place(clip), blocks)


def _state(clip: Clip) -> Blocks:
    """The key state's inputs, for a clip that has no frames."""
    found, named = clip.attribution, []
    if found is not None and found.feature_values is not None:
        # A group of several numbers has no value of its own.
        named = [
            each
            for each in zip(found.features, found.feature_values[0], strict=True)
            if not np.isnan(each[1])
        ]
    seen = "The key state, as the policy saw it"
    if found is None or not named:
        return [Text(f"{seen}:", "hint"), *_observation(clip.observation)]
    rest = len(named) < len(found.features) and Fold(seen, _observation(clip.observation))
    return [Text("The key state, in the environment's units:", "hint"), *_values(named), rest]


def _observation(observation: Any) -> Blocks:
    parts = observation if isinstance(observation, Mapping) else {"observation": observation}
    if sum(np.size(part) for part in parts.values()) > _MOST_NUMBERS:
        return [Picture(media.pixels_uri(draw_observations([observation], None)[0]), "")]
    return _values(
        [
            (f"{name}{list(index) or ''}", value)
            for name, part in parts.items()
            for index, value in np.ndenumerate(part)
        ]
    )


def _values(items: Sequence[tuple[str, Any]]) -> Blocks:
    texts = [(name, number(float(value), digits=5)) for name, value in items]
    rest = texts[_MOST_VALUES:]
    return [
        Values(texts[:_MOST_VALUES]),
        bool(rest) and Fold(counted(len(rest), "more input"), [Values(rest)]),
    ]


def _risk_pane(clip: Clip) -> Pane | None:
    if (failure := clip.failure) is None or not failure.risk:
        return None
    shares = np.array(list(failure.risk.values()))
    counts = np.array([failure.risk_futures.get(step, 0) for step in failure.risk])
    # Clopper and Pearson's interval, which holds for a few futures too.
    bad = np.rint(shares * counts)
    low = np.where(bad > 0, betaincinv(bad, counts - bad + 1, 0.025), 0)
    high = np.where(bad < counts, betaincinv(bad + 1, counts - bad, 0.975), 1)
    line = Line(
        "share of futures", shares, Paint(ALARM), np.array([shares - low, high - shares]) * (counts > 0)
    )
    (scale := Scale()).include([1])
    key = clip.step if failure.rescue else None
    chart = step_chart(
        "risk",
        list(failure.risk),
        [line],
        scale,
        line.name,
        key=key,
        cursor=_steps(clip),
        height=220,
        tick_format=".0%",
        has_gaps=True,
    )
    hint = "From each step that was tried, the agent played on as usual. "
    if counts.any():
        hint += "Lines through the dots are 95% intervals."
    else:
        hint += "Nothing is left to chance." if failure.risk_futures else "The errors were not recorded."
    danger = "failing" if failure.poor_return is None else "ending as poorly"
    return Pane(f"The chance of {danger}", [chart, Text(hint, "hint")], "measured")


def _outcomes(result: Summary | Clip, others: Sequence[Result]) -> list[Outcomes]:
    """The episodes that a summary watched, unless the agent has other ones."""
    outcomes = getattr(result, "outcomes", None)
    return [] if outcomes is None or any(isinstance(other, Outcomes) for other in others) else [outcomes]


def _section(result: Result) -> str | None:
    if not isinstance(result, Summary | Clip):
        return None
    method = getattr(result, "method", None)
    return method if method in ("failures", "disagreements") else "moments"


_card = functools.partial(Card, view=_view, parts=_outcomes)
FAILURES = _card(
    id="failures",
    heading="Where it went wrong",
    lead="Bad episodes, each with the last step at which another action would have saved it, if one was found.",
    accepts=lambda result: _section(result) == "failures",
)
MOMENTS = _card(
    id="moments",
    heading="Key moments",
    lead="Short clips of what it does, each around one state: its key state.",
    accepts=lambda result: _section(result) == "moments",
)
DISAGREEMENTS = _card(
    id="disagreements",
    heading="Where they disagree",
    lead="States in which two agents act differently.",
    accepts=lambda result: _section(result) == "disagreements",
)
