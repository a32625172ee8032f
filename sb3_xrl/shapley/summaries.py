"""From the estimates of single states to results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sb3_xrl.estimators import Estimate
from sb3_xrl.estimators.errors import Spread


def local_fields(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """The arrays of a result with one row for each state."""
    values, stderr = (
        np.array([each.values for each in estimates]),
        np.array([each.stderr for each in estimates]),
    )
    return _split_columns(values, stderr) | {
        "margin": np.array([each.margin for each in estimates]),
        "baseline": np.array([each.baseline for each in estimates]),
        "total": np.array([each.total for each in estimates]),
    }


class GlobalMean:
    """The mean over the states of several episodes. States of one episode are not independent; episodes are."""

    def __init__(self) -> None:
        self._sums: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    def add_episode(self, estimates: Sequence[Estimate]) -> None:
        self._sums.append(np.sum([each.values for each in estimates], axis=0))
        self._ends.append(np.sum([(each.baseline, each.total) for each in estimates], axis=0))
        self._lengths.append(len(estimates))

    def fields(self, known_jump: Callable[[], np.ndarray]) -> dict[str, Any]:
        """:param known_jump: gives the size of a rare reward in each column, which these episodes may lack"""
        # A component that first appears in a later episode was 0 before.
        width = self._sums[-1].shape[1]
        sums = np.array([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in self._sums])
        lengths, count = np.array(self._lengths), len(self)
        values = sums.sum(axis=0) / lengths.sum()
        stderr = np.full_like(values, np.nan)
        if count > 1:
            # A jackknife, since the mean is a ratio when episodes differ in length.
            without_one = (sums.sum(axis=0) - sums) / (lengths.sum() - lengths)[:, None, None]
            spread = Spread.jackknife(without_one, 1 / count)
            stderr = spread.stderr(np.abs(values).max(axis=0))
            # Episodes that all agree say nothing of how far another may differ.
            stderr[stderr == 0] = np.nan
            if not np.isnan(stderr).all():
                # The episodes already vary by half their range. A rare reward may reach further.
                beyond = known_jump() - np.ptp(sums / lengths[:, None, None], axis=0) / 2
                stderr = np.maximum(stderr, spread.least_stderr(beyond))
        baseline, total = np.sum(self._ends, axis=0) / lengths.sum()
        margin = stdtrit(count - 1, 0.975) * stderr[:, 0]
        return _split_columns(values, stderr) | {"margin": margin, "baseline": baseline, "total": total}


def _split_columns(values: np.ndarray, stderr: np.ndarray) -> dict[str, Any]:
    fields = {"values": values[..., 0], "stderr": stderr[..., 0]}
    if values.shape[-1] > 1:
        fields |= {"component_values": values[..., 1:], "component_stderr": stderr[..., 1:]}
    return fields
