"""The errors of bars against the returns that followed, as pure functions of arrays.

They live beside the result, which judges a stored check anew from its states.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special  # scipy.stats would take half a second to import

# Small components are judged against equal parts of this share of the net return. However many there are, the
# errors that this excuses add up to no more than the tolerance of that share.
_SMALL_SHARE = 0.3
# A component that pays in fewer episodes or replays than this is rare.
LEAST_EVENTS = 5
# A component that never paid may still be worth this many times its bar, unless that takes an event this many
# times the largest return seen.
_MOST_UNPAID_VALUE, _LARGEST_EVENT = 3, 20
# Intervals make room for this many episodes that the sample missed. By the rule of three, 3 is enough.
_UNSEEN_EPISODES = 2.8
# That room stops growing below this many episodes, or a short check could not tell a bar that is a third off.
_FEW_EPISODES = 35


def compare(
    predicted: np.ndarray,
    realised: np.ndarray,
    episode: np.ndarray,
    tail_weight: float,
    tolerance: float,
    peaks: np.ndarray | None = None,
) -> dict[str, Any]:
    """The statistics of ``Faithfulness``, for rows sorted by episode.

    A faithful head's residual has mean 0 given anything known in the state. So it is projected on features
    of the predictions: a bias, a wrong slope or curve, and a swap between heads all show in that projection.

    :param peaks: (episodes, components), the size of the largest reward; by default, of the largest return
    """
    starts = np.unique(episode, return_index=True)[1]
    residuals = predicted - realised
    # Where the model's estimate ends a return, that share of its error cancels.
    errors = residuals / (1 - tail_weight)
    returns = predicted - errors
    peaks = np.maximum.reduceat(np.abs(realised), starts) if peaks is None else peaks
    event, share = _unseen_event(predicted, realised, peaks)
    unseen = share * event / (1 - tail_weight)
    bias, bias_interval = mean_and_interval(errors, starts, unseen)
    square, square_interval = mean_and_interval(
        residuals**2, starts, share * event * (event + 2 * np.abs(residuals).mean(axis=0))
    )
    square_interval[~peaks.any(axis=0), 1] = np.inf  # nothing bounds the spread of what never paid
    systematic, sizes = np.empty((len(bias), 3)), np.empty(len(bias))
    for head, bars in enumerate(predicted.T):
        basis = _basis(predicted, bars)
        systematic[head] = _projection(basis, errors[:, head], starts, unseen[head])
        sizes[head] = _projection(basis, returns[:, head], starts)[0]
    # The bias is a part of the systematic error.
    systematic[:, 1:] = np.maximum(systematic[:, 1:], size_interval(bias_interval))
    systematic[:, 0] = np.maximum(systematic[:, 0], systematic[:, 1])
    net_size = _projection(_basis(predicted, predicted.sum(axis=1)), returns.sum(axis=1), starts)[0]
    return {
        "bias": bias,
        "bias_interval": bias_interval,
        "rmse": np.sqrt(square),
        "rmse_interval": np.sqrt(square_interval.clip(min=0)),
        "systematic_error": systematic[:, 0],
        "systematic_error_interval": systematic[:, 1:],
        "return_size": sizes,
        "own_allowed_error": tolerance * sizes,
        "allowed_error": tolerance * np.maximum(sizes, _SMALL_SHARE * net_size / len(sizes)),
    }


def mean_and_interval(
    values: np.ndarray, starts: np.ndarray, unseen: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and its 95% interval, (columns, 2), where episodes begin at the rows ``starts``.

    A sample that is short of a rare event understates both the mean and the variance. So each side's variance
    counts its most extreme episode twice more, and its margin is at least ``unseen``.
    """
    mean, deviations, quantile = _deviations(values, starts)
    extremes = np.array([deviations.min(axis=0), deviations.max(axis=0)])
    margins = np.hypot(quantile * np.sqrt((deviations**2).sum(axis=0) + 2 * extremes**2), unseen)
    return mean, mean[:, None] + [-1, 1] * margins.T


def size_interval(intervals: np.ndarray) -> np.ndarray:
    """The intervals, (n, 2), of the absolute values."""
    low, high = intervals.T
    return np.column_stack([np.maximum(low, -high).clip(min=0), np.maximum(-low, high)])


def _unseen_event(
    predicted: np.ndarray, realised: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each component, the size of an event that the episodes may have missed, and its share of them.

    A rare component may pay once more, and a common one may fail to pay.
    """
    is_rare = np.count_nonzero(peaks, axis=0) < min(LEAST_EVENTS, len(peaks))
    share = _UNSEEN_EPISODES / np.where(is_rare, len(peaks), max(len(peaks), _FEW_EPISODES))
    largest = _LARGEST_EVENT * np.abs(realised).max() if peaks.any() else np.inf
    guess = np.minimum(_MOST_UNPAID_VALUE * np.abs(predicted).mean(axis=0) / share, largest)
    payment = np.where(peaks.any(axis=0), peaks.max(axis=0), np.maximum(guess, peaks.max()))
    return np.where(is_rare, payment, np.abs(realised).mean(axis=0)), share


def _basis(predicted: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Orthonormal features of the states: all heads' predictions, and in which fifth ``bars`` ranks them."""
    fifth = np.searchsorted(np.quantile(bars, [0.2, 0.4, 0.6, 0.8]), bars)
    features = np.column_stack([np.eye(5)[fifth], predicted / (np.abs(predicted).max() or 1.0)])
    return linalg.orth(features, rcond=1e-4) * np.sqrt(len(features))


def _deviations(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, rows whose Gram matrix is its cluster-robust covariance, and Student's 97.5% quantile."""
    mean, count = values.mean(axis=0), len(starts)
    sums = np.add.reduceat(values - mean, starts, axis=0)
    return mean, sums * np.sqrt(count / (count - 1)) / len(values), special.stdtrit(count - 1, 0.975)


def _projection(
    basis: np.ndarray, values: np.ndarray, starts: np.ndarray, unseen: float = 0.0
) -> tuple[float, float, float]:
    """The root mean square of the part of ``values`` that the basis predicts, less noise, and its interval."""
    coefficients, deviations, quantile = _deviations(basis * values[:, None], starts)
    length, noise = np.linalg.norm(coefficients), np.linalg.norm(deviations)
    estimate = max(np.sqrt(max(length**2 - noise**2, 0.0)), abs(values.mean()))
    extreme = np.sqrt(2) * np.linalg.norm(deviations, axis=1).max()
    spreads = np.hypot([noise, np.linalg.norm(deviations, ord=2)], extreme)
    below, above = np.hypot(quantile * spreads, unseen)
    return estimate, max(length - below, 0.0), estimate + above
