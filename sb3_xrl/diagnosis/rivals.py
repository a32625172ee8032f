"""The agent beside simple policies, and beside itself with its actions picked in the other way.

These give the evidence of harm that an alarm needs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.diagnosis.comparing import paired
from sb3_xrl.estimators.differences import strictness
from sb3_xrl.outcomes.evaluating import Playing, play_episodes
from sb3_xrl.outcomes.failure import Failure
from sb3_xrl.outcomes.lockstep import Steer
from sb3_xrl.results import Comparison, Outcomes
from sb3_xrl.results.comparison import HALVED, OTHER_ACTIONS, SIMPLE_POLICIES
from sb3_xrl.utils import noise

_EPISODES, _MOST_ACTIONS, _MOST_DIMENSIONS = 30, 6, 3
# A simple policy may never end an episode that the agent does.
_TIMES_AS_LONG, _LEAST_STEPS = 10, 1_000
_WAYS = {True: "likeliest actions", False: "sampled actions"}


class Rivals:
    """:param outcomes: the agent's, of which the first episodes' seeds are shared"""

    def __init__(
        self, model: Any, env: Any, playing: Playing, failure: Failure | None, outcomes: Outcomes
    ) -> None:
        self._model, self._env, self._failure, self._outcomes = model, env, failure, outcomes
        self._playing = playing._replace(n_episodes=min(playing.n_episodes, _EPISODES))
        self._own = outcomes if self._playing == playing else self._play(self._playing)
        self.notes: list[str] = []

    def other_actions(self) -> Comparison:
        """Sampled ones if the agent takes its likeliest, and the reverse."""
        is_likeliest = self._playing.deterministic
        other = self._play(self._playing._replace(deterministic=not is_likeliest))
        return _against(OTHER_ACTIONS, {_WAYS[is_likeliest]: self._own, _WAYS[not is_likeliest]: other})

    def simple_policies(self, name: str, space: ActionSpace) -> Comparison | None:
        """None if none of them could be played to its end."""
        longest = max(_TIMES_AS_LONG * int(self._outcomes.lengths.max()), _LEAST_STEPS)
        playing, found = (
            self._playing._replace(max_steps=self._playing.max_steps or longest),
            {name: self._own},
        )
        for rival, steer in _simple_policies(space, self._outcomes):
            try:
                outcomes = self._play(playing, steer)
            except (
                Exception
            ) as error:  # an environment may refuse an action that the agent never takes in any way
                self.notes.append(f'"{rival}" could not be played: {error!r}')
                continue
            if self._playing.max_steps or "cut" not in outcomes.endings:
                found[rival] = outcomes
        return _against(SIMPLE_POLICIES, found) if len(found) > 1 else None

    def _play(self, playing: Playing, steer: Steer | None = None) -> Outcomes:
        return play_episodes(self._model, self._env, playing, self._failure, steer=steer, to_the_bit=False)


def _against(what: str, outcomes: dict[str, Outcomes]) -> Comparison:
    count = len(next(iter(outcomes.values())).seeds)
    return paired(outcomes, against=what, strictness=float(strictness(np.array(count), len(outcomes) - 1)))


def _simple_policies(space: ActionSpace, outcomes: Outcomes) -> Iterator[tuple[str, Steer]]:
    def changed(keep: Any, offset: Any) -> Steer:
        def steer(actions: np.ndarray, masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
            return space.as_actions(
                space.steer(actions.reshape(len(actions), -1), keep, offset, masks), actions
            )

        return steer

    def at_random(actions: np.ndarray, masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        if space.is_discrete and masks is not None:
            return (noise.uniform(luck, masks.shape[1]) + masks).argmax(axis=1)
        spread = noise.uniform(luck, space.size) * (space.high - space.low + (not space.is_continuous))
        return changed(0, space.low + (spread if space.is_continuous else np.floor(spread)))(
            actions, masks, luck
        )

    yield "random actions", at_random
    if space.is_discrete:
        # Of many actions, those that it favours and one that it shuns.
        order = np.argsort(-outcomes.action_shares, kind="stable").tolist()
        for action in sorted({*order[: _MOST_ACTIONS - 1], order[-1]}):
            if outcomes.action_shares[action] < 1:
                yield f"always {space.choices[action]}", changed(0, action)
        return
    yield "all zeros", changed(0, 0)
    if saturated := list(outcomes.saturated):
        middle = (space.low + space.high) / 2
        groups = {name: [name] for name in saturated[:_MOST_DIMENSIONS]}
        for name, members in (groups | ({"those actions": saturated} if len(saturated) > 1 else {})).items():
            keep = np.where(np.isin(space.dimensions, members), 0.5, 1)
            yield f"{name} {HALVED}", changed(keep, (1 - keep) * middle)
