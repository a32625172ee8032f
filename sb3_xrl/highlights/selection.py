"""Which states make the summary (Amir and Amir, 2018). Nothing here touches a model or an environment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import distance

Place = tuple[int, int]  # an episode and a step in it

DIVERSITY_SAMPLE = 1_000
_DIVERSITY_PERCENTILE = 3


def select_offline(
    priorities: Sequence[np.ndarray],
    k: int,
    spacing: int,
    resembles: Callable[[Place, list[Place]], bool] | None = None,
) -> list[Place]:
    """Take states by falling priority, the earlier of equal ones first.

    :param priorities: for each episode, each step's priority; NaN if the state is not eligible
    :param k: how many states to take at most
    :param spacing: the fewest steps from one taken state to another in the same episode
    :param resembles: given a state and those taken so far, whether to skip it as more of the same
    """
    flat = np.concatenate(priorities)
    starts = np.cumsum([0, *map(len, priorities)])
    chosen: list[Place] = []
    for index in np.argsort(-flat, kind="stable")[: np.count_nonzero(~np.isnan(flat))]:
        episode = int(np.searchsorted(starts, index, side="right")) - 1
        place = episode, int(index - starts[episode])
        if any(other == episode and abs(step - place[1]) < spacing for other, step in chosen):
            continue
        if chosen and resembles is not None and resembles(place, chosen):
            continue
        chosen.append(place)
        if len(chosen) == k:
            break
    return chosen


@dataclass
class OnlineSelection:
    """The best k states so far, for a stream that cannot be replayed.

    A state that enters starts a cool-down of ``spacing`` steps in its episode, during which none can enter.
    """

    k: int
    spacing: int
    chosen: dict[Place, float] = field(default_factory=dict)
    _last_entry: dict[int, int] = field(default_factory=dict)

    def offer(self, place: Place, priority: float, find_similar: Callable[[], list[Place]] = list) -> bool:
        """Let a state enter if there is room or it beats the weakest; return whether it did.

        :param find_similar: lists the chosen states that this one resembles. It must beat, and replaces, those
        """
        episode, step = place
        if np.isnan(priority) or step - self._last_entry.get(episode, -self.spacing) < self.spacing:
            return False
        weakest = []
        if len(self.chosen) == self.k:
            weakest = [min(reversed(self.chosen), key=self.chosen.__getitem__)]
            if priority <= self.chosen[weakest[0]]:
                return False
        rivals = find_similar() or weakest
        if any(priority <= self.chosen[rival] for rival in rivals):
            return False
        for rival in rivals:
            del self.chosen[rival]
        self.chosen[place], self._last_entry[episode] = priority, step
        return True


def diversity_threshold(sample: np.ndarray) -> float:
    """The distance below which two states count as alike: the 3rd percentile of those within the sample."""
    return float(np.percentile(distance.pdist(sample), _DIVERSITY_PERCENTILE)) if len(sample) > 1 else 0.0


def is_alike(state: np.ndarray, others: np.ndarray, threshold: float) -> bool:
    """Whether a state is nearer than the threshold to one of the others, or equal to one."""
    nearest = distance.cdist(state[None], others).min()
    return bool(nearest < threshold or nearest == 0)
