"""A simulation in steps of the trained agents, as a ``VecEnv`` takes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_xrl.rewind.simulation import End, simulate

_LARGEST = float(np.finfo(np.float32).max)


class TeamStepper:
    """A step lasts until a trained agent needs a new action. ``others`` acts for the rest on the way.

    Of the trained agents, ``observations`` and ``infos`` hold those that play on, and ``ends`` those that left
    in the last step.
    """

    def __init__(
        self, env: Any, agents: Sequence[Hashable], others: Callable[[Any, Any], Any] | None
    ) -> None:
        self.simulation, self._others = simulate(env), others
        self.simulation.watch_ends()
        self._trained = {self.simulation.numbers[agent]: agent for agent in agents}

    def reset(self, seed: int | None, options: dict | None) -> None:
        outcome = self.simulation.reset(seed, options)
        self.observations: dict[Hashable, Any] = {}
        self._earned = dict.fromkeys(self._trained.values(), 0.0)
        self._play({}, set(self.simulation.numbers.values()), outcome)

    def step(self, actions: Mapping[Hashable, Any]) -> dict[Hashable, float]:
        """Play the actions of those that decide now, and drop the rest; the rewards."""
        simulation = self.simulation
        chosen = {simulation.numbers[agent]: actions[agent] for agent in self.observations}
        if simulation.is_turn_based:
            chosen = {number: chosen[number] for number in simulation.due if number in chosen}
        self._play(chosen, set(), None)
        earned, self._earned = self._earned, dict.fromkeys(self._earned, 0.0)
        return earned

    def _play(self, chosen: dict[int, Any], acted: set[int], outcome: Any) -> None:
        simulation, trained = self.simulation, self._trained
        ends: dict[Hashable, End] = {}
        while not (simulation.is_over or self._must_pause(chosen, acted)):
            actions = {n: chosen.pop(n) if n in trained else self._ask(n) for n in simulation.due}
            acted.update(actions)
            outcome = simulation.step(actions)
            for number, reward in simulation.rewards.items():
                if number in trained:
                    self._earned[trained[number]] += reward
            ends |= simulation.ends([agent for agent in self.observations if agent not in ends], outcome)
        self.observations, self.infos = simulation.views(self._earned, outcome)
        # One that plays on has been given a new game, as by PettingZoo's MultiEpisodeEnv.
        self.ends = {a: end for a, end in ends.items() if a not in self.observations}

    def _must_pause(self, chosen: dict[int, Any], acted: set[int]) -> bool:
        due = self.simulation.due
        if asked := self._trained.keys() & due:
            return not asked <= chosen.keys()
        # With no trained agent in play, the others might go on for ever.
        return not acted.isdisjoint(due) and self._earned.keys().isdisjoint(self.simulation.playing())

    def _ask(self, number: int) -> Any:
        assert self._others is not None
        return self._others(self.simulation.ids[number], self.simulation.observations[number])


def is_finite(values: Any) -> bool:
    """Whether numbers, or dicts and tuples of them, are all finite in float32, as the networks take them."""
    if isinstance(values, float):
        return abs(values) <= _LARGEST
    if isinstance(values, dict | tuple):
        return all(map(is_finite, values.values() if isinstance(values, dict) else values))
    array = np.asarray(values)
    return array.dtype.kind != "f" or float(np.abs(array).max(initial=0)) <= _LARGEST
