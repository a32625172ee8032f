"""Returns, and the statistics of differences between actions, as pure functions of arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import special  # scipy.stats and scipy.signal would take half a second to import

from sb3_xrl.results.bar_errors import LEAST_EVENTS, mean_and_interval, size_interval
from sb3_xrl.results.bar_errors import compare as compare

# States are left out where a time limit would give the model's own estimate more weight than this.
_MOST_TAIL_WEIGHT = 0.05
_LEAST_REPLAYS = 10


def discounted_returns(rewards: np.ndarray, tail: np.ndarray, gamma: float) -> np.ndarray:
    """G_t = r_t + gamma * G_(t+1) for (steps, components) rewards, with ``tail`` after the last step."""
    backwards = itertools.accumulate(
        rewards[::-1], lambda later, reward: reward + gamma * later, initial=tail
    )
    return np.array(list(backwards))[:0:-1]


def usable_steps(time_limit: int, gamma: float) -> int:
    """How many steps of each episode to judge: those far from the time limit, and at least the first half.

    The same count applies to episodes that ended sooner. Leaving out only the ends of surviving episodes
    would make crashes look more common than they are.
    """
    far_enough = gamma ** (time_limit - np.arange(time_limit)) <= _MOST_TAIL_WEIGHT
    return max(int(far_enough.sum()), (time_limit + 1) // 2)


def compare_differences(predicted: np.ndarray, realised: np.ndarray, tails: np.ndarray) -> dict[str, Any]:
    """The ``contrast_`` fields of ``Faithfulness``, from (replays, components) differences between two actions.

    Where bars are faithful, a realised difference is the predicted one plus chance. So its slope on the
    prediction is 1, not the 0 of noise, and no component has a mean difference that was not predicted.

    :param tails: the part of ``realised`` that is the model's own estimate of what a time limit cut off
    """
    count, errors = len(predicted), realised - predicted
    if count < _LEAST_REPLAYS:
        return {"n_contrasts": count}
    # The tails would confirm the model by itself, so the slope is that of the rest.
    squares, products = (predicted * (predicted - tails)).sum(axis=1), (predicted * errors).sum(axis=1)
    others = squares.sum() - squares
    if others.min() <= 1e-3 * (predicted**2).sum():
        return {"n_contrasts": count}
    # The jackknife, as a few replays may dominate.
    without_each = (products.sum() - products) / others
    margin = special.stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * without_each.var())
    # An event that these replays hardly saw adds nothing to that margin. One that comes once in 100 replays may
    # be all that a prediction stands for, and by the rule of three it takes 300 to rule that out.
    is_rare = (
        np.count_nonzero(np.abs(realised - tails) > 1e-3 * np.abs(predicted).mean(axis=0), axis=0)
        < LEAST_EVENTS
    )
    unseen = 300 / count * (predicted[:, is_rare] ** 2).sum() / (predicted**2).sum()
    slope = 1 + products.sum() / squares.sum()
    missed = size_interval(mean_and_interval(errors, np.arange(count))[1]) / (np.abs(predicted).sum() / count)
    chief = np.arange(count), np.abs(predicted).argmax(axis=1)
    expected, real = (predicted - tails)[chief], (realised - tails)[chief]
    return {
        "n_contrasts": count,
        "contrast_slope": float(slope),
        "contrast_interval": (float(slope - margin), float(slope + margin + unseen)),
        "contrast_bias_interval": tuple(missed.max(axis=0).tolist()),
        "n_contrasts_unmet": int((real * expected < 0.1 * expected**2).sum()),
    }
