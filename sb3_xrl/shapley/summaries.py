"""From the estimates of single states to results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sb3_xrl.estimators import Estimate
from sb3_xrl.estimators.errors import Spread
from sb3_xrl.estimators.game import Interactions
from sb3_xrl.estimators.interactions import from_jackknife


def local_fields(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """The arrays of a result with one row for each state."""
    values, stderr = (
        np.array([each.values for each in estimates]),
        np.array([each.stderr for each in estimates]),
    )
    fields = _split_columns(values, stderr)
    if any(each.interactions for each in estimates):
        blank = np.full((values.shape[1],) * 2, np.nan)
        unknown = Interactions(blank, blank, 1)
        rows = [_interaction_fields(each.interactions or unknown) for each in estimates]
        fields |= {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return fields | {
        "margin": np.array([each.margin for each in estimates]),
        "baseline": np.array([each.baseline for each in estimates]),
        "total": np.array([each.total for each in estimates]),
    }


class GlobalMean:
    """The mean over the states of several episodes. States of one episode are not independent.

    :param group: so many episodes in a row had their states chosen together; the groups are independent
    :param least_for_interactions: the fewest states from which to give interactions
    """

    def __init__(self, group: int = 1, least_for_interactions: int = 0) -> None:
        self._group, self._states_lacking = group, least_for_interactions
        self._means: list[np.ndarray] = []
        self._ends: list[np.ndarray] = []
        self._pairs: list[np.ndarray] = []
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def n_groups(self) -> int:
        return math.ceil(len(self) / self._group)

    def add_episode(self, estimates: Sequence[Estimate], weights: Sequence[float], length: int) -> None:
        """:param weights: the share of the episode that each estimate stands for
        :param length: how many states the episode has
        """
        self._means.append(np.tensordot(weights, [each.values for each in estimates], axes=1))
        self._ends.append(np.dot(weights, [(each.baseline, each.total, 1) for each in estimates]))
        pairs = [each.interactions.values for each in estimates if each.interactions]
        if len(pairs) == len(estimates):
            self._pairs.append(np.tensordot(weights, pairs, axes=1))
        self._lengths.append(length)
        self._states_lacking -= len(estimates)

    def fields(self, known_jump: Callable[[], np.ndarray]) -> dict[str, Any]:
        """:param known_jump: gives the size of a rare reward in each column, which these episodes may lack"""
        # A component that first appears in a later episode was 0 before.
        width = self._means[-1].shape[1]
        means = np.array([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in self._means])
        values, dof = self._mean(means), self.n_groups - 1
        stderr = np.full_like(values, np.nan)
        if dof:
            spread = Spread.jackknife(self._without_each_group(means), 1 / len(self))
            stderr = spread.stderr(np.abs(values).max(axis=0))
            # Episodes that all agree say nothing of how far another may differ.
            stderr[stderr == 0] = np.nan
            if not np.isnan(stderr).all():
                # The episodes already vary by half their range. A rare reward may reach further.
                stderr = np.maximum(stderr, spread.least_stderr(known_jump() - np.ptp(means, axis=0) / 2))
        nobody, everybody, weight = self._mean(np.array(self._ends))
        # A sample's weights sum to 1 only on average, which would scale what is paid whoever acts.
        baseline, total = ends = nobody / weight, nobody / weight + everybody - nobody
        margin = stdtrit(dof, 0.975) * stderr[:, 0]
        fields = _split_columns(values, stderr) | {"margin": margin, "baseline": baseline, "total": total}
        if dof and len(self._pairs) == len(self) and self._states_lacking <= 0:
            pairs, scale = np.array(self._pairs), np.abs([*ends, *values[:, 0]]).max()
            found = from_jackknife(
                self._mean(pairs), self._without_each_group(pairs), stderr[:, 0], dof, scale
            )
            fields |= _interaction_fields(found)
        return fields

    def _mean(self, by_episode: np.ndarray) -> np.ndarray:
        return np.tensordot(self._lengths, by_episode, axes=1) / sum(self._lengths)

    def _without_each_group(self, by_episode: np.ndarray) -> np.ndarray:
        """For a jackknife, since the mean is a ratio when episodes differ in length."""
        lengths, starts = np.array(self._lengths)[:, None, None], np.arange(0, len(self), self._group)
        sums, counts = (np.add.reduceat(each, starts) for each in (by_episode * lengths, lengths))
        return (sums.sum(axis=0) - sums) / (counts.sum() - counts)


def _interaction_fields(pairs: Interactions) -> dict[str, np.ndarray]:
    return {
        "interactions": pairs.values,
        "interaction_stderr": pairs.stderr,
        "interaction_margin": pairs.margin,
        "interaction_clear": pairs.is_clear,
    }


def _split_columns(values: np.ndarray, stderr: np.ndarray) -> dict[str, Any]:
    fields = {"values": values[..., 0], "stderr": stderr[..., 0]}
    if values.shape[-1] > 1:
        fields |= {"component_values": values[..., 1:], "component_stderr": stderr[..., 1:]}
    return fields
