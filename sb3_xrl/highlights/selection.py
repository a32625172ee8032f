"""Which states make the summary (Amir and Amir, 2018). Nothing here touches a model or an environment."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from scipy.spatial import distance

Place = tuple[int, int]  # an episode and a step in it
# Given a state and those taken so far, whether to skip it as more of the same.
Resembles = Callable[[Place, list[Place]], bool]

DIVERSITY_SAMPLE = 1_000
_DIVERSITY_PERCENTILE = 3


def select_offline(
    priorities: Sequence[np.ndarray],
    k: int,
    spacing: int,
    resembles: Resembles | None = None,
    first: Sequence[Place] = (),
) -> list[Place]:
    """Take states by falling priority, the earlier of equal ones first.

    :param priorities: for each episode, each step's priority; NaN if the state is not eligible
    :param first: states that go before all others

    The other arguments are those of :func:`select`.
    """
    flat = np.concatenate(priorities)
    starts = np.cumsum([0, *map(len, priorities)])

    def place(index: int) -> Place:
        episode = int(np.searchsorted(starts, index, side="right")) - 1
        return episode, int(index - starts[episode])

    order = np.argsort(-flat, kind="stable")[: np.count_nonzero(~np.isnan(flat))]
    return select(itertools.chain(first, map(place, order)), k, spacing, resembles)


def select(ranked: Iterable[Place], k: int, spacing: int, resembles: Resembles | None = None) -> list[Place]:
    """Take the first states that are far enough from those already taken.

    :param k: how many states to take at most
    :param spacing: the fewest steps from one taken state to another in the same episode
    """
    chosen: list[Place] = []
    for place in ranked:
        if not _is_near(place, chosen, spacing) and not (chosen and resembles and resembles(place, chosen)):
            chosen.append(place)
            if len(chosen) == k:
                break
    return chosen


def contenders(
    ranked: Iterable[Place],
    k: int,
    spacing: int,
    latest: Mapping[int, int],
    resembles: Resembles | None = None,
) -> list[Place]:
    """The states that :func:`select` may still take, whatever states are to come.

    Without ``resembles``, dropping the others never changes its choice. With it, a later state can displace
    several at once, and those that they displaced are gone.

    :param latest: the latest step of each episode that is still running
    """
    kept: list[Place] = []
    settled: list[Place] = []  # no state to come can take their place in the episode
    apart: list[Place] = []  # each, or a better neighbour of it alone, will be taken
    contested: set[Place] = set()  # near a better state whose fate is open
    for place in ranked:
        if _is_near(place, settled, spacing) or (settled and resembles and resembles(place, settled)):
            continue
        episode, step = place
        kept.append(place)
        if place in contested or (episode in latest and latest[episode] + 1 - step < spacing):
            contested.update((episode, other) for other in range(step - spacing + 1, step + spacing))
        else:
            settled.append(place)
        if not _is_near(place, apart, 2 * spacing - 1):
            apart.append(place)
        if k in (len(settled), len(apart)):
            break
    return kept


def _is_near(place: Place, others: list[Place], spacing: int) -> bool:
    return any(episode == place[0] and abs(step - place[1]) < spacing for episode, step in others)


def diversity_threshold(sample: np.ndarray) -> float:
    """The distance below which two states count as alike: the 3rd percentile of those within the sample."""
    return float(np.percentile(distance.pdist(sample), _DIVERSITY_PERCENTILE)) if len(sample) > 1 else 0.0


def nearest(state: np.ndarray, others: np.ndarray) -> float:
    """The distance from a state to the nearest of the others."""
    return float(distance.cdist(state[None], others).min())


def is_alike(gap: float, threshold: float) -> bool:
    """Whether states this far apart are more of the same."""
    return gap < threshold or gap == 0
