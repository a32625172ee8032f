"""A survey of the rewards of many episodes, for what the rollouts of a few states cannot show."""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_xrl.estimators.errors import Moments
from sb3_xrl.rewind.recording import first_states
from sb3_xrl.rewind.snapshots import RestoreMethod
from sb3_xrl.rollouts.engine import RolloutEngine, Unit
from sb3_xrl.rollouts.workers import run_all
from sb3_xrl.shapley.team import Team

_EPISODES_FOR_JUMPS, _EPISODES_FOR_SIDES = 128, 64
_AT_A_TIME, _AT_A_TIME_IN_A_BATCH = 32, 128
# Two agents are opposed if this share of their squared rewards cancels, with evidence of this many standard errors.
_CANCELLING, _EVIDENCE = 0.5, 3


class Survey:
    """Plays episodes from new resets when it is first asked, and keeps what they showed.

    :param options: for their ``reset``
    :param declared: the names of the reward's components, if the environment lists them
    """

    def __init__(
        self, team: Team, options: dict | None, declared: tuple[str, ...], n_jobs: int | None
    ) -> None:
        self._team, self._options, self._declared = team, copy.deepcopy(options), declared
        self._jumps: dict[tuple[int, tuple[str, ...]], np.ndarray] = {}
        self._is_one_team, self._n_jobs = False, n_jobs
        # The simulator steps behind each answer, and the answers that the present call has asked for.
        self._steps: Counter[Any] = Counter()
        self.asked: set[Any] = set()

    @property
    def n_steps(self) -> int:
        """The simulator steps behind the answers that were asked for, whichever call played them."""
        return sum(self._steps[question] for question in self.asked)

    @property
    def has_played(self) -> bool:
        return bool(self._jumps) or self._is_one_team

    def jump_sizes(
        self, engine: RolloutEngine, method: RestoreMethod, most: int, components: tuple[str, ...]
    ) -> np.ndarray:
        """The size of the team's rare rewards, such as a catch: in all, and then in each component.

        :param most: episodes to play
        """
        # Without a list of them, other episodes may pay other components. Each then gets the size of the whole.
        key = min(most, _EPISODES_FOR_JUMPS), components if components == self._declared else ()
        self.asked.add(key)
        if key not in self._jumps:
            self._steps[key] = 0
            moments = Moments()
            for rewards in self._episodes(engine, method, *key):
                moments.add(self._team.earn(rewards))
                self._steps[key] += len(rewards)
            self._jumps[key] = moments.jump if moments.count else np.zeros(1)
        return self._jumps[key]

    def check_sides(self, engine: RolloutEngine, method: RestoreMethod) -> None:
        """Raise if all agents were assumed to be one team, and one's gains are another's losses."""
        self.asked.add("sides")
        if self._is_one_team or not self._team.is_assumed:
            return
        episodes = list(self._episodes(engine, method, _EPISODES_FOR_SIDES, ()))
        self._steps["sides"] = sum(map(len, episodes))
        if pair := opposed_pair([rewards[..., 0] for rewards in episodes]):
            one, other = (self._team.ids[agent] for agent in pair)
            raise ValueError(
                f"{one!r} and {other!r} are opponents: in trial episodes, one lost when the other gained. Their "
                "rewards cancel in the mean, which is then nobody's goal. Pass players= with the agents of one "
                f"side, as in players=[{one!r}], or with all agents if they are one team (on the command line, "
                "--player)."
            )
        self._is_one_team = True

    def _episodes(
        self, engine: RolloutEngine, method: RestoreMethod, count: int, components: tuple[str, ...]
    ) -> Iterator[np.ndarray]:
        """Each episode's rewards, (steps, agents, columns). Every other episode leaves some players out."""
        rng = np.random.default_rng(0)
        seeds = rng.integers(2**31, size=count)
        coalitions = rng.random((count, len(self._team.players))) < 0.5
        coalitions[::2] = True
        size = _AT_A_TIME_IN_A_BATCH if method.name == "batch" else _AT_A_TIME
        parts = [(seeds[i : i + size], coalitions[i : i + size]) for i in range(0, count, size)]
        play = functools.partial(_play, method, self._options, components)
        for episodes in run_all(play, engine, parts, self._n_jobs):
            yield from episodes


def opposed_pair(episodes: list[np.ndarray]) -> tuple[int, int] | None:
    """Two agents whose rewards cancel at the steps at which one of them is paid something unusual.

    They must cancel as they are, since merely missing what a teammate took is no loss. They must also cancel as
    differences from the usual, since a steady cost to one agent is no loss from another's gain.

    :param episodes: the rewards of each, (steps, agents)
    """
    if not episodes:
        return None
    steps = np.concatenate(episodes)
    usual = np.median(steps, axis=0)
    # Any change at all; and only large ones, since other rewards at every step may hide those.
    for least in (0, 3 * steps.std(axis=0)):
        unusual = [np.abs(rewards - usual) > least for rewards in episodes]
        is_opposed = _cancel(episodes, unusual) & _cancel([rewards - usual for rewards in episodes], unusual)
        for one, other in np.argwhere(is_opposed | is_opposed.T).tolist():
            return one, other
    return None


def _cancel(episodes: list[np.ndarray], chosen: list[np.ndarray]) -> np.ndarray:
    """(agents, agents): whether their rewards cancel at the steps that are chosen for the first of them."""
    pairs = list(zip(episodes, chosen, strict=True))
    products = np.array([(rewards * steps).T @ rewards for rewards, steps in pairs])
    squares = np.sum([steps.T @ rewards**2 for rewards, steps in pairs], axis=0)
    cancelled = -products.sum(axis=0)
    is_large = 2 * cancelled > _CANCELLING * (squares + squares.diagonal()[:, None])
    # Episodes are independent, and their steps are not.
    return is_large & (cancelled > _EVIDENCE * np.linalg.norm(products, axis=0))


def _play(
    method: RestoreMethod,
    options: dict | None,
    components: tuple[str, ...],
    engine: RolloutEngine,
    part: tuple[np.ndarray, np.ndarray],
) -> list[np.ndarray]:
    seeds, coalitions = part
    memory = engine.intervention.first_memory()
    found = first_states(engine.pool, seeds.tolist(), options, method, memory)
    if not (rows := [row for row, state in enumerate(found) if state is not None]):
        return []
    log: list[Any] = []
    states, horizon = (
        [state for state in found if state is not None],
        engine.max_steps * engine.turns_per_step,
    )
    engine.roll_out(Unit(states, coalitions[rows], seeds[rows] + 2**31, components, horizon), log)
    lanes, rewards = map(np.concatenate, zip(*log, strict=True))
    return [rewards[lanes == lane] for lane in range(len(rows))]
