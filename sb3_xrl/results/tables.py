"""Results as pandas tables. Only ``to_pandas`` imports this, so results need NumPy alone."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from sb3_xrl.results import (
    Attribution,
    Clip,
    Comparison,
    Contrast,
    Counterfactual,
    Decomposition,
    Diagnosis,
    Faithfulness,
    MeasuredContrast,
    Outcomes,
    ShapleyValues,
    Summary,
    TeamClip,
    TeamSummary,
    WhatIf,
)


@functools.singledispatch
def table(result: Any) -> pd.DataFrame:
    """One row per value."""
    raise TypeError(f"There is no table of a {type(result).__name__}.")


@table.register
def _(why: Decomposition) -> pd.DataFrame:
    *state, action, component = np.indices(why.q_values.shape).reshape(why.q_values.ndim, -1)
    columns = {
        "action": np.take(why.action_names, action),
        "component": np.take(why.components, component),
        "value": why.q_values.reshape(-1),
        "taken": action == np.asarray(why.action)[*state],
        "available": why.open_actions[*state, action],
    }
    return pd.DataFrame({"state": state[0], **columns} if state else columns)


@table.register
def _(contrast: Contrast) -> pd.DataFrame:
    decisive = contrast.msx_plus + contrast.msx_minus
    rows = [(name, value, name in decisive) for name, value in contrast.difference.items()]
    frame = pd.DataFrame(rows, columns=["component", "difference", "in_msx"])
    if isinstance(contrast, MeasuredContrast):
        return frame.assign(
            margin=list(contrast.margin.values()), clear=frame["component"].isin(contrast.clear)
        )
    return frame


@table.register
def _(found: WhatIf) -> pd.DataFrame:
    action, component = np.indices(found.difference.shape).reshape(2, -1)
    names = (
        "difference",
        "margin",
        "clear",
        *(() if found.expected is None else ("expected", "contradicted")),
    )
    return pd.DataFrame(
        {
            "action": np.take(found.action_names, action),
            "component": np.take(found.components, component),
            **{name: getattr(found, name).reshape(-1) for name in names},
            "available": found.available[action],
            "n_futures": found.n_futures[action],
        }
    )


@table.register
def _(clip: Counterfactual) -> pd.DataFrame:
    rows = [
        (side, clip.step + step, future.step_labels[step], clip.components[component], reward)
        for side, future in (("real", clip.real), ("other", clip.other))
        for (step, component), reward in np.ndenumerate(future.rewards)
    ]
    return pd.DataFrame(rows, columns=["future", "step", "action", "component", "reward"])


@table.register
def _(outcomes: Outcomes) -> pd.DataFrame:
    columns = {
        "seed": outcomes.seeds,
        "return": outcomes.returns,
        "length": outcomes.lengths,
        "ending": outcomes.endings,
    }
    parts = _by_component(outcomes.components, outcomes.component_returns)
    return pd.DataFrame(columns | ({} if outcomes.failed is None else {"failed": outcomes.failed}) | parts)


@table.register
def _(change: Comparison) -> pd.DataFrame:
    rows = [
        (pair.names[1], *row)
        for pair in change.pairs
        for row in zip(pair.components, pair.difference, pair.margin, pair.clear, strict=True)
    ]
    return pd.DataFrame(rows, columns=["agent", "component", "difference", "margin", "clear"])


@table.register
def _(found: Attribution) -> pd.DataFrame:
    if found.is_global:
        columns: dict[str, Any] = {
            "feature": found.features,
            "influence": found.values,
            "stderr": found.stderr,
        }
        if found.component_lost is not None:
            columns |= {"return_lost": found.return_lost, "margin": found.return_margin, "clear": found.clear}
            columns |= _by_component(found.components, found.component_lost)
        return pd.DataFrame(columns).iloc[found.ranking].reset_index(drop=True)
    state, feature, output = np.indices(found.values.shape).reshape(3, -1)
    columns = {
        "state": state,
        "feature": np.take(found.features, feature),
        "feature_value": np.nan if found.feature_values is None else found.feature_values[state, feature],
        "output": np.take(found.outputs, output),
        "value": found.values.reshape(-1),
        "stderr": found.stderr.reshape(-1),
    }
    if found.component_values is not None:
        row = output * (found.actions is not None)
        columns |= _by_component(found.components, found.component_values[state, feature, row])
    return pd.DataFrame(columns)


@table.register
def _(diagnosis: Diagnosis) -> pd.DataFrame:
    names = ["kind", "subject", "is_alarm", "topic", "text"]
    return pd.DataFrame(
        [[getattr(each, name) for name in names] for each in diagnosis.findings], columns=names
    )


def _by_component(names: tuple[str, ...], values: np.ndarray) -> dict[str, Any]:
    return {f"component:{name}": part for name, part in zip(names, values.T, strict=True)}


@table.register
def _(trust: Faithfulness) -> pd.DataFrame:
    columns = {
        "component": trust.components,
        "verdict": list(trust.verdicts.values()),
        "mean_return": trust.mean_return,
    }
    for name in ("bias", "rmse", "systematic_error"):
        low, high = getattr(trust, f"{name}_interval").T
        columns |= {name: getattr(trust, name), f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(
        {**columns, "allowed_error": trust.allowed_error, "relative_error": trust.relative_error}
    )


@table.register
def _(clip: Clip) -> pd.DataFrame:
    steps = clip.first_step + np.arange(len(clip.step_labels))
    columns = {"step": steps, "action": clip.step_labels, "importance": clip.step_importance}
    return pd.DataFrame({"episode": clip.episode, **columns, "is_key": steps == clip.step})


@table.register
def _(summary: Summary) -> pd.DataFrame:
    rows = [(clip.episode, clip.step, clip.action_name, clip.importance) for clip in summary.clips]
    return pd.DataFrame(rows, columns=["episode", "step", "action", "importance"])


@table.register
def _(credit: ShapleyValues) -> pd.DataFrame:
    *step, player = np.indices(credit.values.shape).reshape(credit.values.ndim, -1)
    values = {
        "value": credit.values,
        "stderr": credit.stderr,
        "margin": credit.margin,
        "normalized": credit.normalized,
    }
    if credit.component_values is not None:
        parts = np.moveaxis(credit.component_values, -1, 0)
        values |= {f"component:{name}": part for name, part in zip(credit.components, parts, strict=True)}
    columns = {
        "player": [credit.players[p] for p in player],
        **{name: v.reshape(-1) for name, v in values.items()},
    }
    if credit.interactions is not None:
        others = np.moveaxis(credit.interactions, -1, 0).reshape(len(credit.players), -1)
        columns |= {f"with:{name}": each for name, each in zip(credit.players, others, strict=True)}
    return pd.DataFrame(columns if credit.steps is None else {"step": credit.steps[step[0]], **columns})


@table.register
def _(clip: TeamClip) -> pd.DataFrame:
    place = {name: getattr(clip, name) for name in ("seed", "step", "hold", "stake", "stake_margin")}
    shares = table(clip.credit)
    return shares.assign(**place)[[*place, *shares.columns]]


@table.register
def _(summary: TeamSummary) -> pd.DataFrame:
    tables = {number: table(clip) for number, clip in enumerate(summary.clips)}
    return (
        pd.concat(tables, names=["clip"]).reset_index("clip").reset_index(drop=True)
        if tables
        else pd.DataFrame()
    )
