"""The moments at which the most credit is at stake.

A moment is a few steps. Its game leaves players out for those steps alone, and its stake is what the team then loses
without all of them. Moments are chosen under some seeds and measured under others, so no stake is overstated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_xrl.estimators.differences import strictness
from sb3_xrl.estimators.errors import ROUNDING
from sb3_xrl.estimators.game import draw_seeds
from sb3_xrl.results import TeamClip, TeamSummary
from sb3_xrl.results.wording import counted
from sb3_xrl.rewind.pool import State
from sb3_xrl.rollouts.engine import Unit
from sb3_xrl.shapley.costs import SURVEY_SHARE, Costs, too_few_steps
from sb3_xrl.shapley.episodes import Episode
from sb3_xrl.shapley.run import Run
from sb3_xrl.shapley.summaries import local_fields

_HOLDS_IN_AN_EPISODE = 10
# Of the budget: for a first look at many moments, and for each of the closer looks that chance calls for.
_FIRST_LOOK, _CLOSER_LOOK, _CLOSER_LOOKS = 0.25, 0.1, 2
_MOST_SEEDS_IN_A_LOOK = 32


class Moment(NamedTuple):
    episode: Episode
    step: int
    state: State


def summarize_team(run: Run, may_lower_budget: bool, frames: bool) -> TeamSummary:
    """See ``ShapleyExplainer.summarize``."""
    settings, k = run.settings, run.settings["k"]
    run.forecast.expect(lambda: (settings["step_budget"] or run.default_step_budget(False)) - run.spent)
    episodes = [
        run.played(run.episode(settings["seed"] + number)) for number in range(settings["n_episodes"])
    ]
    if frames:  # a fault in drawing must not wait for the rollouts
        episodes[0].draw(range(0))
    length = float(np.mean([len(episode) for episode in episodes]))
    hold = settings["hold"] or max(round(length / _HOLDS_IN_AN_EPISODE), run.engine.turns_per_step)
    run.team.hold = settings["hold"] = hold
    costs = run.costs(episodes[0])
    step_budget = settings["step_budget"] or run.default_step_budget()
    run.limit_survey(step_budget, length)
    room, rollout = (1 - SURVEY_SHARE) * step_budget - run.spent, costs.rollout(length)
    last_look = 1 - _FIRST_LOOK - _CLOSER_LOOK * _CLOSER_LOOKS
    if may_lower_budget:
        run.plan = costs.affordable(run.plan, rollout, last_look * room / k)
        settings["budget"] = run.plan.budget
    measuring = k * costs.state(run.plan, length)
    if settings["step_budget"] and measuring > last_look * room:
        raise too_few_steps(step_budget, measuring / last_look + run.spent, counted(k, "clip"))
    looking = _FIRST_LOOK * room if costs.has_chance else max(room - measuring, _FIRST_LOOK * room)
    steps = _candidates(episodes, hold, max(int(looking / (3 * rollout)), 2 * k), settings["seed"])
    total = run.spent + 3 * rollout * sum(map(len, steps.values())) + measuring
    run.forecast.expect(lambda: total + costs.has_chance * _CLOSER_LOOKS * _CLOSER_LOOK * room - run.spent)
    tried = [episode for episode in episodes if steps[episode.seed]]
    states = run.states(tried, lambda episode: [step for step in steps[episode.seed] if step < len(episode)])
    run.refuse_hidden_generators()
    run.note(tried)
    moments = [
        Moment(episode, *each)
        for episode, own in zip(tried, states, strict=True)
        for each in zip(steps[episode.seed], own, strict=False)
    ]
    chosen = _choose(run, moments, costs, _CLOSER_LOOK * room / (2 * rollout))
    clips = _measure(run, chosen, frames) if chosen else []
    return TeamSummary(
        clips=tuple(sorted(clips, key=lambda clip: (not clip.is_clear, -abs(clip.stake)))),
        n_episodes=len(episodes),
        n_candidates=len(moments),
        n_steps=run.n_steps,
        settings=settings,
    )


def _candidates(episodes: Sequence[Episode], hold: int, most: int, seed: int) -> dict[int, list[int]]:
    """By episode's seed, the first steps of moments that overlap by half; a random few if they are too many."""
    places = [(e.seed, step) for e in episodes for step in range(0, len(e), max(hold // 2, 1))]
    kept = np.sort(np.random.default_rng([seed, 3]).permutation(len(places))[:most])
    return {e.seed: [places[i][1] for i in kept if places[i][0] == e.seed] for e in episodes}


def _check_switching_on(run: Run, states: list[State]) -> None:
    """Players that are switched off and at once on again must earn what they do when left alone."""
    if not run.team.has_switch:
        return
    hold, run.team.hold = run.team.hold, 0
    returns = run.engine.roll_out(_all_and_none(states, np.arange(len(states)), run)).values[:, 0]
    run.team.hold = hold
    if not np.allclose(returns[::2], returns[1::2]):
        raise ValueError(
            "A summary leaves players out for a few steps, so set_absent([]) must switch them on again. This "
            "environment's does not: let each call replace the last, or pass absent=."
        )


def _all_and_none(states: list[State], seeds: np.ndarray, run: Run) -> Unit:
    coalitions = np.tile([[True], [False]], (len(states), run.plan.n_players))
    return Unit([state for state in states for _ in range(2)], coalitions, seeds.repeat(2))


def _choose(run: Run, moments: list[Moment], costs: Costs, pairs_in_a_look: float) -> list[Moment]:
    """Up to k moments. With chance, the most promising are looked at again."""
    k, hold, rng = run.settings["k"], run.settings["hold"], np.random.default_rng([run.settings["seed"], 4])
    sums, counts = np.zeros(len(moments)), np.zeros(len(moments))
    ranked, n_seeds, scale = np.arange(len(moments)), 1, 0.0
    for look in range(1 + _CLOSER_LOOKS):
        rows = ranked.repeat(n_seeds)
        returns = run.play(
            _all_and_none([moments[row].state for row in rows], draw_seeds(rng, len(rows)), run)
        )
        sums += np.bincount(rows, returns.values[::2, 0] - returns.values[1::2, 0], len(moments))
        counts += np.bincount(rows, minlength=len(moments))
        scale = max(scale, np.abs(returns.values[:, 0]).max())
        ranked = ranked[np.argsort(-np.abs(sums / counts)[ranked], kind="stable")]
        if look == _CLOSER_LOOKS or not (costs.has_chance or returns.sampled.any()):
            break
        promising = {*ranked[: len(ranked) // 4].tolist(), *_apart(moments, ranked, hold, 2 * k)}
        ranked = np.array([row for row in ranked if row in promising])
        n_seeds = int(np.clip(pairs_in_a_look / len(ranked), 1, _MOST_SEEDS_IN_A_LOOK))
    ranked = ranked[np.abs(sums / counts)[ranked] > ROUNDING * scale]
    return [moments[row] for row in _apart(moments, ranked, hold, k)]


def _apart(moments: list[Moment], ranked: np.ndarray, hold: int, most: int) -> list[int]:
    """The first of the ranked moments that do not lie in each other's clips."""
    rows: list[int] = []
    for row in ranked.tolist():
        episode, step, _ = moments[row]
        near = (moments[other].step for other in rows if moments[other].episode is episode)
        if len(rows) < most and all(abs(other - step) >= hold + 2 * _lead_in(hold) for other in near):
            rows.append(row)
    return rows


def _lead_in(hold: int) -> int:
    """The steps that a clip shows before its moment. It shows twice as many after."""
    return max(hold // 2, 2)


def _measure(run: Run, moments: list[Moment], frames: bool) -> list[TeamClip]:
    _check_switching_on(run, [moment.state for moment in moments])
    found = run.estimate([moment.episode for moment in moments], [[moment.state] for moment in moments])
    hold, clips = run.settings["hold"], []
    for (episode, step, _), (estimate,) in zip(moments, found, strict=True):
        fields: dict[str, Any] = {name: rows[0] for name, rows in local_fields([estimate]).items()}
        fields |= {"n_rollouts": estimate.n_rollouts, "n_steps": None, "method": estimate.method}
        shown = range(max(step - _lead_in(hold), 0), min(step + hold + 2 * _lead_in(hold), len(episode)))
        clips.append(
            TeamClip(
                seed=episode.seed,
                step=step,
                hold=min(hold, len(episode) - step),
                credit=run.result("state", exact=estimate.exact and episode.is_in_sight, **fields),
                stake_margin=estimate.gain_margin,
                strictness=float(strictness(np.array(estimate.gain_dof + 1), len(moments))),
                first_step=shown.start,
                rewards=episode.earned()[shown],
                frames=episode.draw(shown) if frames else None,
                fps=run.fps if frames else None,
                settings=run.settings,
            )
        )
    return clips
