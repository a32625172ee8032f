"""The strata of the regression. Each is sampled in independent blocks, and a block is played under one seed."""

from __future__ import annotations

import numpy as np

from sb3_xrl.shapley.estimators.game import RunningMean

# A block loses one of its coalitions to its own intercept, which is too dear below this many.
_SMALLEST_BLOCK = 3


def beside_complements(coalitions: np.ndarray) -> np.ndarray:
    """Each coalition followed by its complement."""
    return np.stack([coalitions, ~coalitions], axis=1).reshape(-1, coalitions.shape[1])


def regression_rows(coalitions: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
    """[the coalition's 0/1 vector less its mean, a term for the effect of size alone, the payoffs]."""
    share = coalitions.mean(axis=1, keepdims=True)
    return np.hstack([coalitions - share, 1 - 2 * share, payoffs])


def half_differences(payoffs: np.ndarray) -> np.ndarray:
    """The part of the payoff that Shapley values depend on, from coalitions beside their complements."""
    return (payoffs[::2] - payoffs[1::2]) / 2


class Ends:
    """The full coalition beside the empty one."""

    cost = 2

    def __init__(self, n_players: int) -> None:
        self.n_players = n_players
        self.prior = 2 / n_players
        self.gain, self.baseline = RunningMean(), RunningMean()

    @property
    def count(self) -> int:
        return self.gain.count

    @property
    def dof(self) -> int:
        return self.count - 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return beside_complements(np.ones((count, self.n_players), dtype=bool))

    def add(self, coalitions: np.ndarray, payoffs: np.ndarray) -> None:
        self.gain.add(payoffs[::2] - payoffs[1::2])
        self.baseline.add(payoffs[1::2, 0])


class Band:
    """Coalitions of a few neighbouring sizes. Only sums are kept, in a fixed number of groups of blocks.

    :param weights: how many sizes each of ``sizes`` stands for
    :param cost: rollouts in a block
    """

    def __init__(self, n_players: int, sizes: np.ndarray, weights: np.ndarray, cost: int) -> None:
        self.n_players, self.sizes, self.weights, self.cost = n_players, sizes, weights, cost
        # The best share of the budget if all payoffs were equally noisy.
        self.prior = float((weights / np.sqrt(sizes * (n_players - sizes))).sum())
        self.count = 0
        self._counts = np.zeros(32 if n_players <= 64 else 8)
        self._sums = np.zeros(())

    @property
    def dof(self) -> int:
        return min(self.count, len(self._counts)) - 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The coalitions of ``count`` blocks."""
        raise NotImplementedError

    def add(self, coalitions: np.ndarray, payoffs: np.ndarray) -> None:
        blocks, n_groups = self._blocks(coalitions, payoffs), len(self._counts)
        blocks /= np.linalg.norm(blocks[..., : self.n_players], axis=(1, 2), keepdims=True)
        if not self.count:
            self._sums = np.zeros((n_groups, self.n_players + 1, blocks.shape[2]))
        for offset in range(min(len(blocks), n_groups)):
            group, members = (self.count + offset) % n_groups, blocks[offset::n_groups]
            rows = members.reshape(-1, blocks.shape[2])
            self._sums[group] += rows[:, : self.n_players + 1].T @ rows
            self._counts[group] += len(members)
        self.count += len(blocks)

    def equations(self) -> np.ndarray:
        """This band's part of the normal equations."""
        return self.weights.sum() * self._sums.sum(axis=0) / self.count

    def equations_without_each_group(self) -> np.ndarray:
        sums, counts = self._sums[: self.count], self._counts[: self.count, None, None]
        return self.weights.sum() * (sums.sum(axis=0) - sums) / (self.count - counts)

    def _blocks(self, coalitions: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _disjoint(self, count: int, each: int, rng: np.random.Generator) -> np.ndarray:
        sizes = rng.choice(self.sizes, (count, 1, 1), p=self.weights / self.weights.sum())
        places = rng.permuted(np.tile(np.arange(self.n_players), (count, 1, 1)), axis=2)
        return (places // sizes == np.arange(each)[:, None]).reshape(-1, self.n_players)


class Disjoint(Band):
    """A block is disjoint small coalitions, or their complements. Its own intercept takes out its luck."""

    def __init__(self, n_players: int, sizes: np.ndarray, cost: int, is_large: bool) -> None:
        super().__init__(n_players, sizes, np.ones(len(sizes)), cost)
        self._is_large = is_large

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._disjoint(count, self.cost, rng) ^ self._is_large

    def _blocks(self, coalitions: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
        blocks = regression_rows(coalitions, payoffs).reshape(len(payoffs) // self.cost, self.cost, -1)
        # Subtracting a member first makes equal payoffs cancel exactly, which their mean would not.
        blocks = blocks - blocks[:, :1]
        return blocks - blocks.mean(axis=1, keepdims=True)


class Complementary(Band):
    """A block is a coalition of about half the players, and its complement."""

    def __init__(self, n_players: int, sizes: np.ndarray) -> None:
        super().__init__(n_players, sizes, np.where(2 * sizes == n_players, 1, 2), cost=2)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return beside_complements(self._disjoint(count, 1, rng))

    def _blocks(self, coalitions: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
        return regression_rows(coalitions[::2], half_differences(payoffs))[:, None]


def make_bands(n_players: int, smallest: int, budget: int) -> list[Band]:
    """Bands for the sizes from ``smallest`` to n - ``smallest``: narrow at the edges, where payoffs change fastest."""
    bands: list[Band] = []
    while 2 * smallest <= n_players:
        sizes = np.arange(smallest, min(max(smallest + 1, smallest * 8 // 5), n_players // 2 + 1))
        # Small blocks when the budget is small, so that there are enough of them for the errors.
        cost = min(n_players // sizes[-1], max(budget // 48, _SMALLEST_BLOCK))
        if cost >= _SMALLEST_BLOCK:
            bands += [Disjoint(n_players, sizes, cost, is_large) for is_large in (False, True)]
        else:
            bands.append(Complementary(n_players, sizes))
        smallest = sizes[-1] + 1
    return bands
