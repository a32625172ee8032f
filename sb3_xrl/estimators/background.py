"""Shapley values of a function's inputs, where an absent input is taken from a row of a background.

Unlike a team's game, all of the luck is in that row, and the mean of every input over the rows is known. So each
sampled order has a row of its own, and what the sample's means miss is regressed out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sb3_xrl.estimators.exact import all_coalitions, shapley_values

# Given (n, k, players) coalitions and the n background rows to play them with, the (n, k, columns) payoffs.
BackgroundGame = Callable[[np.ndarray, np.ndarray], np.ndarray]
# An exact answer is worth this many times the calls of a sampled one.
_WORTH_ENUMERATING, _MOST_TO_ENUMERATE = 4, 12
# Of the payoffs' size: networks sum in float32.
_ROUNDING = 2e-6


class InputValues(NamedTuple):
    """:param deviations: (samples, players, columns): the root of their squares' sum is the standard error, of any
    sum of columns too
    """

    values: np.ndarray
    deviations: np.ndarray
    exact: bool


def alike_together(levels: np.ndarray) -> np.ndarray:
    """An order of the background's rows in which an even sample of them errs less."""
    return KDTree(levels / np.maximum(levels.std(axis=0), np.finfo(float).tiny ** 0.25), leafsize=4).indices


def input_values(
    game: BackgroundGame,
    levels: np.ndarray,
    whole: np.ndarray,
    alone: np.ndarray | None,
    n_pairs: int,
    calls_at_a_time: int,
    rng: np.random.Generator,
) -> InputValues:
    """
    :param levels: (rows, players): a number for each input in each row, with which its effect may vary.
        The sample is spread evenly along the rows
    :param whole: (columns,): the payoff with all players
    :param alone: (rows, columns): each row's with none, if known. The values then sum to ``whole`` less their mean
    :param n_pairs: about how many orders to sample, each of which is also played backwards
    """
    n_rows, n_players = levels.shape
    size = np.abs(whole) if alone is None else np.maximum(np.abs(whole), np.abs(alone).mean(axis=0))
    is_cheap = (
        n_players <= _MOST_TO_ENUMERATE
        and n_rows * 2**n_players <= _WORTH_ENUMERATING * 2 * n_pairs * n_players
    )
    if is_cheap or n_players == 1:
        values = _enumerated(game, n_rows, n_players, calls_at_a_time)
        return InputValues(_rounded(values, size), np.zeros((1, *values.shape)), True)
    repeats = -(-n_pairs // n_rows)
    if is_stratified := n_rows <= n_pairs:
        rows = np.tile(np.arange(n_rows), max(repeats, 2))
    else:
        rows = ((np.arange(n_pairs) + rng.random(n_pairs)) * n_rows / n_pairs).astype(int)
    step = max(calls_at_a_time // (2 * n_players), 1)
    gains = np.concatenate(
        [
            _gains(game, rows[first : first + step], n_players, whole, alone, rng)
            for first in range(0, len(rows), step)
        ]
    )
    gains = _rounded(gains, size)
    if is_stratified:
        by_row = gains.reshape(-1, n_rows, *gains.shape[1:])
        spread = (by_row - by_row.mean(axis=0)).reshape(gains.shape)
        values, deviations = gains.mean(axis=0), spread / np.sqrt(len(rows) * (len(rows) - n_rows))
    else:
        values, deviations = _regressed(gains, levels[rows] - levels.mean(axis=0))
        if alone is not None:
            values, deviations = _summing_to(whole - alone.mean(axis=0, dtype=float), values, deviations)
    return InputValues(values, deviations, False)


def _enumerated(game: BackgroundGame, n_rows: int, n_players: int, calls_at_a_time: int) -> np.ndarray:
    coalitions, step = all_coalitions(n_players), max(calls_at_a_time // 2**n_players, 1)
    parts = (np.arange(first, min(first + step, n_rows)) for first in range(0, n_rows, step))
    table = sum(
        game(np.broadcast_to(coalitions, (len(rows), *coalitions.shape)), rows).sum(axis=0, dtype=float)
        for rows in parts
    )
    return shapley_values(np.asarray(table)[None] / n_rows)[0]


def _gains(
    game: BackgroundGame,
    rows: np.ndarray,
    n_players: int,
    whole: np.ndarray,
    alone: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """(rows, players, columns): what each player adds in a random order and in its reverse, on average."""
    places = rng.random((len(rows), n_players)).argsort(axis=1)
    early = places[:, None] < np.arange(n_players)[:, None]
    # Both orders share their two ends.
    payoffs = game(np.concatenate([early[:, int(alone is not None) :], ~early[:, 1:]], axis=1), rows)
    none = payoffs[:, :1] if alone is None else alone[rows, None]
    forward, backward = np.split(payoffs[:, int(alone is None) :], 2, axis=1)
    gaps = np.concatenate([none - whole, forward - backward, whole - none], axis=1)
    return np.diff(gaps, axis=1)[np.arange(len(rows))[:, None], places] / 2


def _regressed(gains: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each player's gains as a line in its own level, read off at 0. That is exact for a linear function."""
    count, drift = len(gains), levels.mean(axis=0)
    centred = levels - drift
    squares = (centred**2).sum(axis=0)
    # Too few rows unlike the rest would set the slope by themselves.
    is_sound = (centred**2).max(axis=0) < 0.5 * squares
    leverage = np.divide(centred, squares, out=np.zeros_like(centred), where=is_sound)
    mean, slope = gains.mean(axis=0), np.einsum("np,npc->pc", leverage, gains)
    weights = (1 / count - drift * leverage) / (1 - 1 / count - centred * leverage)
    return mean - drift[:, None] * slope, weights[..., None] * (gains - mean - centred[..., None] * slope)


def _summing_to(
    total: np.ndarray, values: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Share out what is missing by how uncertain each value is, so that a player who never matters keeps 0."""
    variances = np.einsum("npc,npc->pc", deviations, deviations)
    relative = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
    shares = relative.sum(axis=1, keepdims=True) * (variances > 0)
    shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    return values + shares * (total - values.sum(axis=0)), deviations - shares * deviations.sum(axis=1)[
        :, None
    ]


def _rounded(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) > _ROUNDING * size, values, 0.0)
