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
    moments = Moments()
    moments.add(samples)
    errors = moments.spread().stderr(1e4 * np.abs(samples).max(axis=(0, 1)))  # rewards may be float32
    # A few equal draws do not show that a difference is certain: the rule of three.
    unseen = np.abs(moments.mean) * 3 / count * (count < _ENOUGH_EQUAL_SAMPLES)
    return np.where(errors > 0, stdtrit(count - 1, 0.975) * errors, unseen)


def strictness(counts: np.ndarray, n_compared: int) -> np.ndarray:
    """How many margins a mean of so many samples must lie from 0, if so many are looked at (Bonferroni)."""
    dof = np.maximum(counts, LEAST_SAMPLES) - 1
    return stdtrit(dof, 1 - 0.025 / max(n_compared, 1)) / stdtrit(dof, 0.975)
