"""Finding the states with the highest real stakes. Only a few can be measured, so it matters which are tried."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sb3_xrl.agents.alternatives import Alternative, alternatives_in
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.futures import ACTION_NOISE, Futures, Request, play_together
from sb3_xrl.counterfactuals.key_states import TELLING, some_of
from sb3_xrl.highlights import selection
from sb3_xrl.highlights.selection import Place

_MOST_ACTIONS, _MOST_MOVES = 8, 5
_MOST_FUTURES = 3
# Confirming a state takes longer rollouts, and perhaps a second hold.
_WHOLE_OVER_ROUGH = 3
# Under chance, this share of the budget is kept for measuring the winners afresh.
_FOR_CONFIRMING = 0.6
# Only a state with this many times the usual stakes draws the search to its like.
_STANDS_OUT = 2
_LARGEST_ROUND = 48


class Shortlist:
    """Tries states that the network proposes, random ones, and those that lie near the best so far.

    :param places: (states, 2): the episode and step of each eligible state, those that the network ranks highest first
    :param features: (states, numbers) that describe them
    :param forks: gives some steps of an episode
    """

    def __init__(
        self,
        brancher: Brancher,
        places: np.ndarray,
        features: np.ndarray,
        forks: Callable[[int, list[int]], list[Fork]],
        k: int,
        spacing: int,
        hold: int,
        seed: int,
    ) -> None:
        self._brancher, self._places, self._forks, self._k, self._spacing = (
            brancher,
            places,
            forks,
            k,
            spacing,
        )
        self._features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
        self._alternatives = [each.held(hold) for each in alternatives_in(brancher.space)]
        self._rng = np.random.default_rng([seed, 5])
        self._untried = np.ones(len(places), dtype=bool)
        self._looks: set[bytes] = set()
        self._stakes: dict[int, float] = {}
        self._shown: set[int] = set()
        self._futures: dict[int, tuple[Futures, list[Alternative]]] = {}
        self._is_sampled, self._n_tries = False, 0

    def ranked(self, budget: float) -> list[Place]:
        """The states that were shown to matter, by falling stakes. It leaves enough of the budget to confirm them."""
        brancher, start, self._budget = self._brancher, self._brancher.n_steps, budget
        proposed = self._spread_out(self._new_looks(range(len(self._places))))
        random = self._new_looks(self._rng.permutation(len(self._places)))
        rest = (int(row) for row in range(len(self._places)) if self._untried[row])
        sources = [proposed, self._similar(), random, self._adjacent(), self._similar(), self._doubtful()]
        turns, once, count = itertools.cycle(sources), 0, 1
        while rows := [
            row for _ in range(count) if (row := self._take(next(turns), random, rest)) is not None
        ]:
            self._try(list(dict.fromkeys(rows)))
            if not self._n_tries:  # the first state also pays for verifying the way back to it
                futures, tried = self._futures[rows[0]]
                first = (len(tried) + 1) * brancher.likely_steps(futures.fork)
                once = max(brancher.n_steps - start - first, 0)
            self._n_tries += len(rows)
            cost = (brancher.n_steps - start - once) / self._n_tries
            is_discrete = brancher.space.is_discrete
            whole = (
                cost
                * _WHOLE_OVER_ROUGH
                * max(len(self._alternatives) / (_MOST_ACTIONS if is_discrete else _MOST_MOVES), 1)
            )
            reserve = max(self._k * whole, _FOR_CONFIRMING * budget * self._is_sampled)
            left = budget - reserve - (brancher.n_steps - start)
            count = min(int(left / cost), 2 + self._n_tries // 4, _LARGEST_ROUND)
        if doubtful := [row for row in self._winners() if self._n_futures(row) == 1]:
            self._try(doubtful)
        return [self._place(row) for row in self._by_stakes() if row in self._shown]

    @property
    def n_tried(self) -> int:
        return len(self._stakes)

    def _n_futures(self, row: int) -> float:
        """Infinite where no more are to be had, or needed."""
        futures, tried = self._futures.get(row, (None, None))
        return futures.count(tried[0]) if futures and futures.is_sampled and tried else np.inf

    def _take(self, *sources: Iterator[int | None]) -> int | None:
        """A state from the first of the sources that has one."""
        for source in sources:
            if (row := next(source, None)) is not None:
                self._untried[row] = False
                self._looks.add(self._features[row].tobytes())
                return row
        return None

    def _try(self, rows: list[int]) -> None:
        by_episode: dict[int, list[int]] = defaultdict(list)
        for row in (row for row in rows if row not in self._futures):
            by_episode[self._place(row)[0]].append(row)
        for episode, own in by_episode.items():
            for row, fork in zip(
                own, self._forks(episode, [self._place(row)[1] for row in own]), strict=True
            ):
                futures = Futures(self._brancher, fork, 1, ACTION_NOISE * self._brancher.space.is_continuous)
                offered = futures.offered(self._alternatives)
                self._futures[row] = futures, some_of(offered, self._count_for(fork), fork)
        chosen = [self._futures[row] for row in rows]
        play_together([Request(futures, tried, futures.new_numbers(1)) for futures, tried in chosen])
        for row, (futures, tried) in zip(rows, chosen, strict=True):
            stakes = float(np.ptp([0, *(futures.mean(each).sum() for each in tried)]))
            count = futures.count(tried[0]) if tried else 1
            # One future overstates them more than several do.
            self._stakes[row] = stakes * count / (count + 1) if futures.is_sampled else stakes
            self._is_sampled |= futures.is_sampled
            (self._shown.add if _holds_up(futures, tried) else self._shown.discard)(row)
        # A snapshot can be large.
        self._futures = {
            row: self._futures[row] for row in self._by_stakes()[: 4 * self._k] if row in self._futures
        }

    def _count_for(self, fork: Fork) -> int:
        if self._brancher.space.is_discrete:
            return _MOST_ACTIONS
        affordable = (1 - _FOR_CONFIRMING) * self._budget / self._k / self._brancher.likely_steps(fork)
        return int(np.clip(affordable - 1, 1, _MOST_MOVES))

    def _place(self, row: int) -> Place:
        return int(self._places[row, 0]), int(self._places[row, 1])

    def _by_stakes(self) -> list[int]:
        return sorted(self._stakes, key=lambda row: (-self._stakes[row], row))

    def _winners(self) -> list[int]:
        rows = {self._place(row): row for row in self._by_stakes()}
        return [rows[place] for place in selection.select(rows, self._k, self._spacing)]

    def _leaders(self) -> list[int]:
        """The winners that stand out."""
        bar = _STANDS_OUT * np.median(list(self._stakes.values()) or [0])
        return [row for row in self._winners() if self._stakes[row] > bar]

    def _each_leader(self) -> Iterator[int | None]:
        """One after another without end, the better ones more often."""
        while True:
            leaders = self._leaders()
            yield leaders[int(len(leaders) * self._rng.random() ** 2)] if leaders else None

    def _new_looks(self, rows: Iterable[int]) -> Iterator[int]:
        return (
            int(row)
            for row in rows
            if self._untried[row] and self._features[row].tobytes() not in self._looks
        )

    def _spread_out(self, rows: Iterable[int]) -> Iterator[int]:
        """The network's ranking changes little from step to step."""
        taken: set[Place] = set()
        for row in rows:
            episode, step = self._place(row)
            if (episode, step) not in taken:
                taken.update(
                    (episode, step + offset) for offset in range(1 - self._spacing // 2, self._spacing // 2)
                )
                yield row

    def _near(self, row: int, distance: int) -> np.ndarray:
        episode, step = self._place(row)
        return (self._places[:, 0] == episode) & (np.abs(self._places[:, 1] - step) < distance)

    def _similar(self) -> Iterator[int | None]:
        """States that look like a leader, and could be a clip beside all of them."""
        for leader in self._each_leader():
            is_open = self._untried & (leader is not None)
            for row in self._leaders():
                is_open &= ~self._near(row, self._spacing)
            rows = np.flatnonzero(is_open)
            yield (
                int(rows[np.square(self._features[rows] - self._features[leader]).sum(axis=1).argmin()])
                if len(rows)
                else None
            )

    def _adjacent(self) -> Iterator[int | None]:
        for leader in self._each_leader():
            rows = () if leader is None else np.flatnonzero(self._untried & self._near(leader, 2))
            yield int(self._rng.choice(rows)) if len(rows) else None

    def _doubtful(self) -> Iterator[int | None]:
        """The best leader that may owe its place to luck."""
        while True:
            yield next((row for row in self._leaders() if self._n_futures(row) < _MOST_FUTURES), None)


def _holds_up(futures: Futures, tried: list[Alternative]) -> bool:
    """Whether later futures bear out the first one's largest effect. Noise must not overrule the network."""
    if not (futures.is_sampled and tried):
        return True
    first, *later = max((futures.totals(each) for each in tried), key=lambda totals: abs(totals[0]))
    if not later:
        return False
    again = np.mean(later) * np.sign(first)
    return bool(
        again > TELLING * np.abs(futures.own_return()).sum() or abs(again - abs(first)) < abs(first) / 4
    )
