"""Statistics of predictions against returns, as pure functions of arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import linalg, special  # scipy.stats and scipy.signal would take half a second to import

# States are left out where a time limit would give the model's own estimate more weight than this.
_MOST_TAIL_WEIGHT = 0.05
# A small component is judged against this share of all returns, since nobody can read a smaller bar.
_LEAST_SCALE = 0.2
_LEAST_REPLAYS, _LEAST_EVENTS = 10, 5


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


def compare(
    predicted: np.ndarray, realised: np.ndarray, episode: np.ndarray, tail_weight: float, tolerance: float
) -> dict[str, Any]:
    """The statistics of ``Faithfulness``, for rows sorted by episode.

    A faithful head's residual has mean 0 given anything known in the state. So it is projected on features
    of the predictions: a bias, a wrong slope or curve, and a swap between heads all show in that projection.
    """
    residuals = predicted - realised
    # Where the model's estimate ends a return, that share of its error cancels.
    errors = residuals / (1 - tail_weight)
    bias, bias_margin = _mean_and_margin(errors, episode)
    square, square_margin = _mean_and_margin(residuals**2, episode)
    systematic = np.array(
        [
            _projection(_basis(predicted, head) * error[:, None], episode)
            for head, error in enumerate(errors.T)
        ]
    )
    # The bias is a part of the systematic error, and its own interval is the tighter one.
    systematic[:, 1] = np.maximum(systematic[:, 1], np.abs(bias) - bias_margin)
    systematic[:, 0] = np.maximum(systematic[:, 0], systematic[:, 1])
    sizes = np.sqrt(((predicted - errors) ** 2).mean(axis=0))
    sides = np.array([-1.0, 1.0])
    return {
        "bias": bias,
        "bias_interval": bias[:, None] + sides * bias_margin[:, None],
        "rmse": np.sqrt(square),
        "rmse_interval": np.sqrt(np.maximum(square[:, None] + sides * square_margin[:, None], 0)),
        "systematic_error": systematic[:, 0],
        "systematic_error_interval": systematic[:, 1:],
        "own_allowed_error": tolerance * sizes,
        "allowed_error": tolerance * np.maximum(sizes, _LEAST_SCALE * sizes.sum()),
    }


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
        < _LEAST_EVENTS
    )
    unseen = 300 / count * (predicted[:, is_rare] ** 2).sum() / (predicted**2).sum()
    slope = 1 + products.sum() / squares.sum()
    missed, missed_margin = np.divide(
        _mean_and_margin(errors, np.arange(count)), np.abs(predicted).sum() / count
    )
    return {
        "n_contrasts": count,
        "contrast_slope": float(slope),
        "contrast_interval": (float(slope - margin), float(slope + margin + unseen)),
        "contrast_bias_interval": (
            float((np.abs(missed) - missed_margin).max().clip(min=0)),
            float((np.abs(missed) + missed_margin).max()),
        ),
    }


def _basis(predicted: np.ndarray, head: int) -> np.ndarray:
    """Orthonormal features of the states: all heads' predictions, and in which fifth one head ranks them."""
    fifth = np.searchsorted(np.quantile(predicted[:, head], [0.2, 0.4, 0.6, 0.8]), predicted[:, head])
    features = np.column_stack([np.eye(5)[fifth], predicted / (np.abs(predicted).max() or 1.0)])
    return linalg.orth(features, rcond=1e-4) * np.sqrt(len(features))


def _deviations(values: np.ndarray, episode: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, rows whose Gram matrix is its cluster-robust covariance, and Student's 97.5% quantile."""
    mean = values.mean(axis=0)
    sums = np.add.reduceat(values - mean, np.unique(episode, return_index=True)[1], axis=0)
    count = len(sums)
    return mean, sums * np.sqrt(count / (count - 1)) / len(values), special.stdtrit(count - 1, 0.975)


def _mean_and_margin(values: np.ndarray, episode: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, deviations, quantile = _deviations(values, episode)
    return mean, quantile * np.linalg.norm(deviations, axis=0)


def _projection(products: np.ndarray, episode: np.ndarray) -> tuple[float, float, float]:
    """The length of the mean of ``products``, less what noise adds to it, and its interval."""
    coefficients, deviations, quantile = _deviations(products, episode)
    length, noise = float(np.linalg.norm(coefficients)), float(np.linalg.norm(deviations))
    estimate = float(np.sqrt(max(length**2 - noise**2, 0.0)))
    widest = float(np.linalg.norm(deviations, ord=2))
    return estimate, max(length - quantile * noise, 0.0), estimate + quantile * widest
