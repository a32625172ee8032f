"""The strata of the regression. Each is sampled in independent blocks, and a block is played under one seed."""

from __future__ import annotations

import numpy as np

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


class Stratum:
    """Only weighted sums are kept, in a fixed number of groups of blocks.

    :param cost: rollouts in a block
    :param prior: the best share of the budget if all payoffs were equally noisy
    """

    def __init__(self, n_players: int, cost: int, prior: float) -> None:
        self.n_players, self.cost, self.prior, self.count = n_players, cost, prior, 0
        self._weights = np.zeros(32 if n_players <= 64 else 8)
        self._sums = np.zeros(())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The coalitions of ``count`` blocks."""
        raise NotImplementedError

    @property
    def leverage(self) -> float:
        """The most that a jump of 1 in one payoff moves a value."""
        raise NotImplementedError

    def add(self, coalitions: np.ndarray, payoffs: np.ndarray, weight: float) -> None:
        """Add a round of blocks, which together have this weight."""
        left, right = self._factors(coalitions, payoffs)
        n_groups, each = len(self._weights), weight / len(left)
        if not self.count:
            self._sums = np.zeros((n_groups, left.shape[2], right.shape[2]))
        for start in range(0, len(left), n_groups):
            part = slice(start, start + n_groups)
            groups = (self.count + np.arange(len(left))[part]) % n_groups
            self._sums[groups] += each * left[part].transpose(0, 2, 1) @ right[part]
            self._weights[groups] += each
        self.count += len(left)

    def mean(self) -> np.ndarray:
        return self._sums.sum(axis=0) / self._weights.sum()

    def group_shares(self) -> np.ndarray:
        return self._weights[: self.count] / self._weights.sum()

    def means_without_each_group(self) -> np.ndarray:
        sums, weights = self._sums[: self.count], self._weights[: self.count, None, None]
        return (sums.sum(axis=0) - sums) / (weights.sum() - weights)

    def _factors(self, coalitions: np.ndarray, payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two matrices for each block. The first, transposed, times the second is the block's sample."""
        raise NotImplementedError


class Ends(Stratum):
    """The full coalition beside the empty one. A sample is the difference of their payoffs, above the baseline."""

    def __init__(self, n_players: int) -> None:
        super().__init__(n_players, cost=2, prior=2 / n_players)

    @property
    def leverage(self) -> float:
        return 1 / (self.n_players * self.count)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return beside_complements(np.ones((count, self.n_players), dtype=bool))

    def _factors(self, coalitions: np.ndarray, payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = payoffs.reshape(len(payoffs) // 2, 2, -1)
        return np.broadcast_to([[1.0, 0.0], [-1.0, 1.0]], (len(pairs), 2, 2)), pairs


class Band(Stratum):
    """Coalitions of a few neighbouring sizes. A sample is the band's part of the normal equations.

    :param weights: how many sizes each of ``sizes`` stands for
    """

    def __init__(self, n_players: int, sizes: np.ndarray, weights: np.ndarray, cost: int) -> None:
        super().__init__(n_players, cost, prior=float((weights / np.sqrt(sizes * (n_players - sizes))).sum()))
        self.sizes, self.weights = sizes, weights

    @property
    def leverage(self) -> float:
        # Each size has 1 / n of a player's value, which rests on the size / n of its rollouts that hold the player.
        return self.weights.sum() / (self.sizes[0] * self.count * self.cost)

    def _factors(self, coalitions: np.ndarray, payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = self._blocks(coalitions, payoffs)
        traces = np.square(blocks[..., : self.n_players]).sum(axis=(1, 2), keepdims=True)
        return blocks[..., : self.n_players + 1] * (self.weights.sum() / traces), blocks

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
