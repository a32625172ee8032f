"""The values along one episode: at every step, at chosen ones, or at a stride that is refined where they change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sb3_xrl.estimators import Estimate
from sb3_xrl.shapley.costs import SURVEY_SHARE, too_few_steps
from sb3_xrl.shapley.episodes import Episode
from sb3_xrl.shapley.run import Run
from sb3_xrl.utils.checks import whole_number

Stride = int | Literal["auto"] | None
# An automatic stride lowers each state's budget to afford this many states, and never takes fewer than the least.
_WANTED_STATES, _LEAST_STATES = 12, 4


def checked_choice(steps: Any, stride: Any, refine: Any, step_budget: Any) -> dict[str, Any]:
    """The arguments that choose the steps, as plain data."""
    if steps is not None and stride is not None:
        raise ValueError("Pass steps or stride, not both.")
    if steps is not None:
        if isinstance(steps, str) or not np.iterable(steps) or not len(steps := list(steps)):
            raise ValueError(f"steps is a list of at least one step, such as [0, 50]; got {steps!r}.")
        steps = sorted({whole_number("Each of steps", step, 0) for step in steps})
    if stride not in (None, "auto"):
        stride = whole_number('stride, unless it is "auto",', stride, 1)
    if (
        refine is not None
        and (refine := whole_number("refine", refine, 0))
        and steps is None
        and stride in (None, 1)
    ):
        raise ValueError(
            "refine adds steps between those of steps or stride. Pass one of them, or leave it out."
        )
    if step_budget is not None and stride != "auto":
        raise ValueError('step_budget decides the stride, so it needs stride="auto".')
    step_budget = None if step_budget is None else whole_number("step_budget", step_budget, 1)
    return {"steps": steps, "stride": stride, "refine": refine, "step_budget": step_budget}


def explain_steps(run: Run, episode: Episode, may_lower_budget: bool) -> dict[int, Estimate]:
    """The estimates at the steps that the run's settings choose, in order."""
    steps, stride, refine = (run.settings[name] for name in ("steps", "stride", "refine"))
    if stride == "auto":
        stride, refine = _fitting_stride(run, episode, refine, may_lower_budget)
    if steps is not None and steps[-1] >= len(episode):
        raise ValueError(f"steps names {steps[-1]}, but this episode's steps are 0 to {len(episode) - 1}.")
    found: dict[int, Estimate] = {}

    def wanted(episode: Episode) -> Sequence[int]:
        return steps or sorted({*range(0, len(episode), stride or 1), len(episode) - 1})

    n_left = refine or 0
    while steps != []:
        run.expect_states(len(episode), [*wanted(episode), *[len(episode) // 2] * n_left])
        states = run.states([episode], wanted)
        run.refuse_hidden_generators()
        (estimates,) = run.estimate([episode], states)
        episode.commit()
        found = dict(sorted((found | dict(zip(wanted(episode), estimates, strict=True))).items()))
        steps = _between_largest_changes(found, n_left)
        n_left -= len(steps)
    return found


def _fitting_stride(
    run: Run, episode: Episode, refine: int | None, may_lower_budget: bool
) -> tuple[int, int]:
    """The stride and the number of further steps that fit the budget of steps."""
    given = run.settings["step_budget"]
    run.forecast.expect(lambda: (given or run.default_step_budget(counts_batches=False)) - run.spent)
    costs, length, step_budget = run.costs(episode), len(episode), given or run.default_step_budget()
    run.limit_survey(step_budget, length)
    room = (1 - SURVEY_SHARE) * step_budget - run.spent
    if may_lower_budget:
        run.plan = costs.affordable(run.plan, costs.rollout(length), room / min(_WANTED_STATES, length))
        run.settings["budget"] = run.plan.budget
    each, least = costs.state(run.plan, length), min(_LEAST_STATES + (refine or 0), length)
    if given and room < least * each:
        raise too_few_steps(given, least * each + run.spent, f"{least} states")
    if (count := max(int(room / each), least)) >= length:
        return 1, 0
    refine = count // 3 if refine is None else refine
    return math.ceil((length - 1) / (count - refine - 1)), refine


def _between_largest_changes(found: dict[int, Estimate], most: int) -> list[int]:
    """The middles of the gaps over which the values change most, beyond what their errors explain."""
    if not most:
        return []
    steps = np.array(list(found))
    values = np.array([each.values[:, 0] for each in found.values()])
    margins = np.nan_to_num([each.margin for each in found.values()])
    changes = np.abs(np.diff(values, axis=0)) - np.hypot(margins[1:], margins[:-1])
    changes = changes.clip(min=0).sum(axis=1) * (np.diff(steps) > 1)
    # Only those near the largest, so that a jump is followed down to its step before lesser changes get a turn.
    gaps = np.argsort(-changes, kind="stable")[:most]
    gaps = gaps[changes[gaps] > max(changes.max(initial=0) / 2, 1e-9 * np.abs(values).max())]
    return sorted(((steps[gaps] + steps[gaps + 1]) // 2).tolist())
