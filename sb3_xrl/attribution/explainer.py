"""The Shapley values of the features, in given states."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.agent import Agent, evaluating
from sb3_xrl.agents.critics import Critic
from sb3_xrl.agents.visited import States
from sb3_xrl.attribution.features import Features
from sb3_xrl.estimators.background import alike_together, input_values
from sb3_xrl.results import Attribution
from sb3_xrl.results.attribution import ACTION, PROBABILITY, VALUE, sizes
from sb3_xrl.utils import batches

# So many rows at a time stay in the processor's cache.
_MOST_ROWS, _MOST_BYTES = 2048, 2**22
_LEAST_PAIRS, _MOST_PAIRS = 16, 512


class InputExplainer:
    """:param background: the observations, as the policy sees them, from which absent features are taken"""

    def __init__(
        self, agent: Agent, critic: Critic | None, space: ActionSpace, features: Features, background: Any
    ) -> None:
        self._agent, self._critic, self._space, self._features = copy.copy(agent), critic, space, features
        self._agent.to_the_bit = False
        order = alike_together(levels := features.levels(background))
        self._background, self._levels = batches.take(background, order), levels[order]
        self._at_a_time = min(max(_MOST_BYTES // batches.flatten(background)[0].nbytes, 1), _MOST_ROWS)
        self._has_own_bars = critic is not None and critic.policy is agent.policy and not agent.has_own_rule
        has_values = agent.q_network is not None and not agent.has_own_rule
        self._explains = ACTION if space.is_continuous else VALUE if has_values else PROBABILITY
        self._outputs = space.dimensions if space.is_continuous else space.choices
        self._extremes = batches.extremes(background)
        self._n_varying = max(int(features.varying(self._extremes).sum()), 1)
        self._alone: np.ndarray | None = None

    def pairs_for(self, n_calls: int) -> int:
        """How many orders, each with its reverse, take about so many calls of a network on vectors."""
        cost = 2 * self._n_varying * (16 if self._features.has_images else 1)
        return min(max(n_calls // cost, _LEAST_PAIRS), _MOST_PAIRS)

    def explain(
        self,
        states: States,
        n_pairs: int,
        rng: np.random.Generator,
        advance: Callable[[], object] = lambda: None,
    ) -> Attribution:
        with evaluating(self._agent.policy), evaluating((self._critic or self._agent).policy):
            found = []
            for row in range(len(states)):
                found.append(self._one(states.take([row]), n_pairs, rng))
                advance()
        fields: dict[str, Any] = {name: np.array([each[name] for each in found]) for name in found[0]}
        return Attribution(
            features=self._features.names,
            outputs=self._outputs,
            explains=self._explains,
            exact=bool(fields.pop("exact").all()),
            feature_values=self._features.values(states.observation),
            available=states.available if self._space.is_discrete else None,
            components=() if self._critic is None else self._critic.components,
            images=self._features.images(states.observation),
            is_recurrent=self._agent.is_recurrent,
            settings={"n_samples": 2 * n_pairs, "n_background": len(self._levels)},
            **fields,
        )

    def swings(self, states: States, extremes: Any) -> np.ndarray:
        """(features,): the most that the outputs move in these states as one goes from one extreme to the other."""
        agent, players = self._agent, np.flatnonzero(self._features.varying(extremes))
        found, ends = np.zeros(len(self._features)), batches.each(lambda array: array[:, None], extremes)
        with evaluating(agent.policy), evaluating((self._critic or agent).policy):
            for row, first in itertools.product(range(len(states)), range(0, len(players), self._at_a_time)):
                state, some = states.take([row]), players[first : first + self._at_a_time]
                masks, action = self._choice(state)
                mixed = self._features.mixed(some[:, None] != np.arange(len(found)), state.observation, ends)
                low, high = np.split(self._split(self._columns(mixed, state.memory, masks, action))[0], 2)
                found[some] = np.maximum(found[some], sizes(high - low, self._explains))
        return found

    def _choice(self, state: States) -> tuple[np.ndarray | None, np.ndarray]:
        """The mask that the agent obeys in a state, and its action there."""
        masks = state.available if self._agent.uses_masks else None
        return masks, self._agent.decide(state.observation, masks=masks, state=state.memory).actions

    def _one(self, state: States, n_pairs: int, rng: np.random.Generator) -> dict[str, Any]:
        own, (masks, action) = state.observation, self._choice(state)

        def outputs(observations: Any) -> np.ndarray:
            return self._columns(observations, state.memory, masks, action)

        # A feature that is the same in all these states can change nothing.
        is_player = self._features.varying(own, self._extremes)
        is_player[0] |= not is_player.any()
        players, place = np.flatnonzero(is_player), np.maximum(is_player.cumsum() - 1, 0)

        def game(coalitions: np.ndarray, rows: np.ndarray) -> np.ndarray:
            others = batches.each(lambda array: array[rows, None], self._background)
            kept = coalitions if is_player.all() else coalitions[..., place]
            return outputs(self._features.mixed(kept, own, others)).reshape(*coalitions.shape[:2], -1)

        # With a memory, a mask or an action of its own, each state would need a pass over the whole background.
        is_shared = (
            state.memory is None and masks is None and (self._critic is None or self._space.is_discrete)
        )
        if is_shared and self._alone is None:
            parts = np.array_split(np.arange(len(self._levels)), -(-len(self._levels) // self._at_a_time))
            self._alone = np.concatenate([outputs(batches.take(self._background, rows)) for rows in parts])
        whole, alone = outputs(own)[0], self._alone if is_shared else None
        levels = self._levels if is_player.all() else self._levels[:, players]
        values, deviations, exact = input_values(game, levels, whole, alone, n_pairs, self._at_a_time, rng)
        (whole, _), (values, parts), (deviations, part_deviations) = map(
            self._split, (whole, values, deviations)
        )
        found = {
            "values": values,
            "stderr": _norm(deviations),
            "baseline": whole - values.sum(axis=0),
            "exact": exact,
        }
        if self._space.is_discrete:
            taken = int(action[0])
            found |= {"actions": taken, "difference_stderr": _norm(deviations[..., [taken]] - deviations)}
        if parts is not None:
            found |= {"component_values": parts, "component_stderr": _norm(part_deviations)}
        for name in found.keys() - {"baseline", "exact", "actions"}:
            found[name] = (found[name][place].T * is_player).T + 0.0  # without negative zeros
        return found

    def _columns(self, observations: Any, memory: Any, masks: Any, action: np.ndarray) -> np.ndarray:
        """The outputs, and then any bars, for observations that all come with one memory and mask."""
        count, critic = batches.length(observations), self._critic
        if critic is not None and self._has_own_bars:
            return critic.component_values(observations, None).reshape(count, -1)
        memory, masks = (None if each is None else each.repeat(count, axis=0) for each in (memory, masks))
        decision = self._agent.decide(observations, masks=masks, state=memory)
        if self._explains == PROBABILITY:
            chances = None if self._agent.has_own_rule else decision.choice_probabilities
            outputs = self._space.one_hot(decision.actions) if chances is None else chances
        else:
            outputs = decision.actions.reshape(count, -1) if decision.q_values is None else decision.q_values
        if critic is None:
            return outputs
        if self._space.is_discrete:
            bars = critic.component_values(observations, decision.state)
        else:
            bars = critic.values_of(observations, decision.state, action[None].repeat(count, axis=0))
        return np.hstack([outputs, bars.reshape(count, -1)])

    def _split(self, columns: np.ndarray) -> tuple[np.ndarray, Any]:
        if self._critic is None:
            return columns, None
        width = 0 if self._has_own_bars else len(self._outputs)
        bars = columns[..., width:].reshape(*columns.shape[:-1], -1, len(self._critic.components))
        return columns[..., :width] if width else bars.sum(axis=-1), bars


def _norm(deviations: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("n...,n...->...", deviations, deviations))
