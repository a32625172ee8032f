"""Random numbers that are a pure function of a seed and a position, for whole batches at once."""

from __future__ import annotations

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(seeds: np.ndarray, *position: int | np.ndarray) -> np.ndarray:
    """A new 64-bit seed for each seed and position, by the SplitMix64 finaliser."""
    bits = seeds.astype(np.uint64)
    for index in position:
        bits = (bits ^ np.asarray(index, dtype=np.uint64)) + _GOLDEN
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def uniform(seeds: np.ndarray, size: int) -> np.ndarray:
    """(seeds, size) numbers in [0, 1)."""
    return (mix(seeds[:, None], np.arange(size)) >> np.uint64(11)) * 2.0**-53
