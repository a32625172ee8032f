"""Intervals for the mean of paired differences."""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

from sb3_xrl.estimators.errors import Moments

LEAST_SAMPLES = 4
_ENOUGH_EQUAL_SAMPLES = 16


def margins(samples: np.ndarray) -> np.ndarray:
    """Half the 95% interval of each mean of (samples, rows, columns); infinite with too few samples.

    Rare jumps widen it, in every row of a column in which one was seen.
    """
    count = len(samples)
    if count < LEAST_SAMPLES:
        return np.full(samples.shape[1:], np.inf)
    found = mean_margins(samples)
    # A few equal draws do not show that a difference is certain: the rule of three.
    return np.where(found > 0, found, np.abs(samples[0]) * 3 / count * (count < _ENOUGH_EQUAL_SAMPLES))


def mean_margins(samples: np.ndarray) -> np.ndarray:
    """The same for (samples, columns) too, with 0 for samples that are all equal; infinite for a single one."""
    if len(samples) < 2:
        return np.full(samples.shape[1:], np.inf)
    moments = Moments()
    moments.add(rows := samples.reshape(len(samples), -1, samples.shape[-1]))
    errors = moments.spread().stderr(1e4 * np.abs(rows).max(axis=(0, 1)))  # rewards may be float32
    return stdtrit(len(samples) - 1, 0.975) * errors.reshape(samples.shape[1:])


def strictness(counts: np.ndarray, n_compared: int) -> np.ndarray:
    """How many margins a mean of so many samples must lie from 0, if so many are looked at (Bonferroni)."""
    dof = np.maximum(counts, LEAST_SAMPLES) - 1
    return stdtrit(dof, 1 - 0.025 / max(n_compared, 1)) / stdtrit(dof, 0.975)
