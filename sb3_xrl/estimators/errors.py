"""Standard errors that allow for rare events.

A sample that holds few of a rare event understates both its mean and its variance, so the usual interval is too
narrow just when it is most wrong. Agresti and Coull's remedy for a proportion is to count two more events. Here
the size of an event is unknown, and is read from the sample: the fourth cumulant over the variance is its square
for rare jumps, and 0 for normal noise. The payoffs, or the game itself, may show a larger jump than any that
moved a value. Two of those, in the samples where they would move a value the most, are the least error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_UNSEEN_EVENTS = 2
# Differences below this share of the payoffs are rounding.
ROUNDING = 1e-11


class Spread(NamedTuple):
    """What each of some independent strata adds to the error of the values.

    A residual is one sample's pull on the values, scaled so that a stratum's squares sum to its variance.

    :param squares: the sums of the residuals' squares, (strata, players, columns)
    :param fourths: the sums of their fourth powers
    :param counts: the number of residuals in each stratum
    :param leverages: for each stratum, the most that a jump of 1 in one sample's payoffs moves a value
    """

    squares: np.ndarray
    fourths: np.ndarray
    counts: np.ndarray
    leverages: np.ndarray

    @classmethod
    def jackknife(cls, without_each: np.ndarray, leverage: float) -> Spread:
        """One stratum, from the values that leave out each of its samples in turn."""
        count = len(without_each)
        shifted = without_each - without_each[0]  # so that equal values cancel exactly
        squares = np.square(shifted - shifted.mean(axis=0)) * (count - 1) / count
        fourths = np.square(squares).sum(axis=0)
        return cls(squares.sum(axis=0)[None], fourths[None], np.array([count]), np.array([leverage]))

    @classmethod
    def join(cls, spreads: list[Spread]) -> Spread:
        return cls(*map(np.concatenate, zip(*spreads, strict=True)))

    def scaled(self, factor: float) -> Spread:
        return Spread(
            self.squares * factor**2, self.fourths * factor**4, self.counts, self.leverages * factor
        )

    @property
    def dof(self) -> np.ndarray:
        """Welch and Satterthwaite's degrees of freedom for each player, in the first column."""
        squares, own = self.squares[..., 0], np.maximum(self.counts - 1, 1)
        spread = (squares**2 / own[:, None]).sum(axis=0)
        return np.divide(
            squares.sum(axis=0) ** 2, spread, out=np.full_like(spread, own.sum()), where=spread > 0
        )

    def stderr(self, scale: np.ndarray) -> np.ndarray:
        """(players, columns), and 0 in a column in which nothing varied by more than rounding.

        :param scale: the size of the payoffs in each column
        """
        variance, fourths = self.squares.sum(axis=0), self.fourths.sum(axis=0)
        varies = variance > np.square(ROUNDING * scale)
        typical = np.divide(fourths, variance, out=np.zeros_like(variance), where=varies)
        jump = np.maximum(typical - 3 * variance / self.counts.sum(), 0) * varies
        # What befell one player may yet befall another, above all one whose samples were all equal.
        event = np.where(varies, np.maximum(jump, jump.mean(axis=0)), typical.max(axis=0))
        return np.sqrt(variance * varies + _UNSEEN_EVENTS * event)

    def least_stderr(self, jump: np.ndarray) -> np.ndarray:
        """The error that is left if no sample holds a jump of this size, though the payoffs can make one."""
        return np.sqrt(_UNSEEN_EVENTS) * jump * self.leverages.max()


class Moments:
    """The mean of independent samples, its error and the size of their jumps, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        # Sums of the first four powers of the differences from the first sample, so that equal samples give 0.
        self._origin = self._sums = np.zeros(())

    def add(self, samples: np.ndarray) -> None:
        if not len(samples):
            return
        if not self.count:
            self._origin = samples[0].copy()
        first = samples - self._origin
        second = first * first
        self.count += len(samples)
        self._sums = self._sums + np.array([first, second, first * second, second * second]).sum(axis=1)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sums[0] / self.count

    @property
    def jump(self) -> np.ndarray:
        """The size of the samples' rare jumps; 0 if they are normal noise, or jump one time in five or more."""
        squares, fourths = self._central_sums()
        typical = np.divide(fourths, squares, out=np.zeros_like(squares), where=squares > 0)
        return np.sqrt(np.maximum(typical - 3 * squares / self.count, 0))

    def spread(self, weight: float = 1.0) -> Spread:
        """The mean as one stratum.

        :param weight: the most that a jump of 1 in the payoffs moves a sample
        """
        (squares, fourths), count = self._central_sums(), self.count
        pairs = max(count * (count - 1), 1)
        return Spread(
            squares[None] / pairs, fourths[None] / pairs**2, np.array([count]), np.array([weight / count])
        )

    def _central_sums(self) -> tuple[np.ndarray, np.ndarray]:
        first, second, third, fourth = self._sums
        shift = first / self.count
        fourths = fourth - shift * (4 * third - shift * (6 * second - 3 * shift * first))
        return np.maximum(second - shift * first, 0), np.maximum(fourths, 0)


def unseen_error(size: np.ndarray | float, n_rollouts: int, n_players: int) -> np.ndarray:
    """The standard error of samples that were all equal, if a future might change a return by ``size``.

    It is NaN, for unknown, where there is no size to go by. A sample of every player takes about n + 1 rollouts.
    """
    return (
        np.where(np.greater(size, 0), size, np.nan) * np.sqrt(_UNSEEN_EVENTS) * (n_players + 1) / n_rollouts
    )
