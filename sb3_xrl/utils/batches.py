"""Operations on a batch that is an array, a dict of arrays, or None."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def each(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply a function to the batches' corresponding arrays."""
    first = batches[0]
    if isinstance(first, dict):
        return {key: each(function, *(batch[key] for batch in batches)) for key in first}
    return None if first is None else function(*batches)


def length(batch: Any) -> int:
    """The number of rows."""
    return len(next(iter(batch.values())) if isinstance(batch, dict) else batch)


def take(batch: Any, rows: Any) -> Any:
    """A copy of some rows."""
    return each(lambda array: np.array(array[rows]), batch)


def concatenate(batches: Sequence[Any]) -> Any:
    """The batches' rows, one after the other."""
    return each(lambda *arrays: np.concatenate(arrays), *batches)


def extremes(batch: Any) -> Any:
    """A batch of two: the least and the greatest of each number."""
    return each(lambda array: np.array([array.min(axis=0), array.max(axis=0)]), batch)


def flatten(batch: Any) -> np.ndarray:
    """All the numbers of each row, as (rows, numbers)."""
    arrays = batch.values() if isinstance(batch, dict) else [batch]
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)


def with_terminal_observations(observations: Any, dones: np.ndarray, infos: Sequence[dict]) -> Any:
    """What a VecEnv's step led to: in finished rows, the last observation instead of the next episode's first."""
    if not dones.any():
        return observations
    observations = each(np.copy, observations)
    for row in np.flatnonzero(dones).tolist():
        each(
            lambda array, last, row=row: array.__setitem__(row, last),
            observations,
            infos[row]["terminal_observation"],
        )
    return observations


def of_one(observation: Any) -> Any:
    """One observation as a batch."""
    return each(lambda array: np.asarray(array)[None], observation)


def stack(observations: Any) -> Any:
    """A list of observations as a batch; a batch as it is."""
    if not isinstance(observations, list):
        return observations
    if isinstance(observations[0], dict):
        return {key: stack([one[key] for one in observations]) for key in observations[0]}
    return np.array(observations)


def unstack(observations: Any) -> list[Any]:
    """A batch as a list of observations."""
    if isinstance(observations, dict):
        columns = map(unstack, observations.values())
        return [dict(zip(observations, row, strict=True)) for row in zip(*columns, strict=True)]
    return list(observations)
