"""The agents' policies, each asked once per step for all the agents and lanes that it serves."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.agents.agent import Agent, Decision
from sb3_xrl.agents.preprocessing import Preprocessor
from sb3_xrl.agents.training_inputs import TrainingInputs
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import copy_data, simulate
from sb3_xrl.rollouts.lanes import Lanes, Move
from sb3_xrl.utils import batches, noise

Memory = dict[int, np.ndarray]


class BatchPolicy(Protocol):
    """A policy of your own that acts on many observations at once."""

    def act_batch(self, agent: Hashable, observations: Any, noise: np.ndarray | None) -> np.ndarray:
        """One agent's actions, for observations that have the batch first.

        :param noise: None for the deterministic actions; else (batch, ``noise_size``) numbers, uniform in
            [0, 1), to sample with. ``noise_size`` is this object's attribute, or 1.
        """


class Turn(NamedTuple):
    """One step of all the lanes, as those who choose actions see it.

    :param seeds: each lane's seed for this step
    :param memory: each agent's recurrent state and frame stack in each lane, if it has any; updated in place
    :param sampled: set in each lane where an action is drawn at random
    """

    lanes: Lanes
    step: int
    seeds: np.ndarray
    memory: Memory
    sampled: np.ndarray
    global_rngs: GlobalRngs

    def noise(self, agent: int, lanes: np.ndarray, size: int) -> np.ndarray:
        """The same numbers for the same seed, step and agent, whoever else acts."""
        self.sampled[lanes] = True
        return noise.uniform(noise.mix(self.seeds[lanes], agent), size)


class Actor(Protocol):
    needs_observations: bool

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        """Choose for each agent in its lanes."""


class ModelActor:
    """An SB3 model."""

    needs_observations = True

    def __init__(self, model: BaseAlgorithm, deterministic: bool) -> None:
        self.agent, self._model, self._deterministic = Agent(model), model, deterministic
        # If a list, it gets each batch that the model is shown.
        self.shown: list[Any] | None = None
        self.obeys_masks = True

    def serve(self, name: Hashable, observed: Any, actions: spaces.Space) -> None:
        """Fit the model to an agent's spaces, or raise."""
        expected, own = self.agent.model.observation_space, self.agent.action_space
        if isinstance(observed, spaces.Dict) and isinstance(expected, spaces.Dict):
            observed = spaces.Dict([(key, observed[key]) for key in expected if key in observed.spaces])
        elif isinstance(observed, spaces.Dict):
            observed = observed.spaces.get("observation", observed)
        try:
            if (own.shape, spaces.flatdim(own)) != (actions.shape, spaces.flatdim(actions)):
                raise ValueError(
                    f"It gives {own}, but that agent acts in {actions}. Wrap the environment as in training."
                )
            inputs = TrainingInputs(self._model, observed)
        except ValueError as error:
            raise ValueError(
                f"The model for {name!r} does not fit. {error} Agents that differ need a dict of policies by agent."
            ) from None
        self.see(inputs, observed)

    def see(self, inputs: TrainingInputs, observed: spaces.Space) -> None:
        """Show the model these inputs, made from observations of this space."""
        self.inputs, self.preprocess = inputs, Preprocessor(inputs.pipeline, observed)

    def initial_memory(self) -> np.ndarray | None:
        """What one agent remembers at the start of an episode, as a batch of one; None if it remembers nothing."""
        parts = {"state": self.agent.initial_state(1), "frames": self.preprocess.initial_frames(1)}
        fields = [(name, part.dtype, part.shape[1:]) for name, part in parts.items() if part is not None]
        return np.zeros(1, fields) if fields else None

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        model, pairs = self.agent, wanted.items()
        observations = _join([batches.stack(turn.lanes.observations(agent, lanes)) for agent, lanes in pairs])
        memory: Any = None
        if next(iter(wanted)) in turn.memory:
            memory = _join([turn.memory[agent][lanes] for agent, lanes in pairs])
        masks = {agent: turn.lanes.masks(agent, lanes) for agent, lanes in pairs}
        all_masks = uniform = None
        if any(mask is not None for mask in masks.values()):
            width = spaces.flatdim(model.action_space)
            all_masks = _join(
                [np.ones((len(wanted[a]), width), bool) if m is None else m for a, m in masks.items()]
            )
        if not self._deterministic:
            uniform = _join([turn.noise(agent, lanes, model.noise_size) for agent, lanes in pairs])
        decision = self.decide(observations, all_masks, memory, uniform)[1]
        moves, start = [], 0
        for agent, lanes in pairs:
            part = slice(start, start := start + len(lanes))
            moves.append(Move(agent, lanes, decision.actions[part]))
            if memory is not None:
                turn.memory[agent][lanes] = memory[part]
        return moves

    def decide(self, observations: Any, masks: Any, memory: Any, uniform: Any) -> tuple[Any, Decision]:
        """What the model sees of a batch, and what it does. The batch's memory is updated in place."""
        model = self.agent
        if isinstance(observations, dict):
            expected: Any = model.model.observation_space
            is_dict = isinstance(expected, spaces.Dict)
            observations = (
                {key: observations[key] for key in expected} if is_dict else observations["observation"]
            )
        has_frames = memory is not None and "frames" in memory.dtype.names
        observations = self.preprocess(observations, memory["frames"] if has_frames else None)
        if self.shown is not None:
            self.shown.append(observations)
        state = np.ascontiguousarray(memory["state"]) if model.is_recurrent else None
        decision = model.decide(
            observations, masks=masks if self.obeys_masks else None, state=state, noise=uniform
        )
        if decision.state is not None:
            memory["state"] = decision.state
        return observations, decision


class BatchActor:
    """An object with ``act_batch``."""

    needs_observations = True

    def __init__(self, policy: BatchPolicy, ids: Sequence[Hashable], deterministic: bool) -> None:
        self.policy, self._ids, self._deterministic = policy, ids, deterministic

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        moves, size = [], getattr(self.policy, "noise_size", 1)
        for agent, lanes in wanted.items():
            uniform = None if self._deterministic else turn.noise(agent, lanes, size)
            observations = batches.stack(turn.lanes.observations(agent, lanes))
            actions = self.policy.act_batch(self._ids[agent], observations, uniform)
            moves.append(Move(agent, lanes, np.asarray(actions)))
        return moves

    def answer(self, agent: Hashable, observation: Any) -> Any:
        """The action for one observation, under fixed noise."""
        uniform = None if self._deterministic else np.full((1, getattr(self.policy, "noise_size", 1)), 0.5)
        return np.asarray(self.policy.act_batch(agent, batches.stack([observation]), uniform))


class FunctionActor:
    """``function(agent, observation) -> action``."""

    needs_observations = True

    def __init__(self, function: Any, ids: Sequence[Hashable]) -> None:
        self.function, self._ids = function, ids

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        moves = []
        for agent, lanes in wanted.items():
            seeds = noise.mix(turn.seeds[lanes], agent).tolist() if turn.global_rngs.in_use else []
            actions = []
            for row, observation in enumerate(batches.unstack(turn.lanes.observations(agent, lanes))):
                if seeds:
                    turn.global_rngs.reseed(seeds[row])
                actions.append(copy_data(self.function(self._ids[agent], observation)))
            moves.append(Move(agent, lanes, actions))
        return moves


def make_policies(policy: Any, env: Any, deterministic: bool) -> list[Actor]:
    """Each agent's actor. Agents that share a policy share an actor."""
    simulation = simulate(env)
    ids = simulation.ids
    by_agent = policy if isinstance(policy, Mapping) else dict.fromkeys(ids, policy)
    if missing := [agent for agent in ids if agent not in by_agent]:
        raise ValueError(f"policy has no entry for {missing}. Every agent needs one, a player or not.")
    actors: dict[int, Actor] = {}
    for number, agent in enumerate(ids):
        own = by_agent[agent]
        if id(own) not in actors:
            actors[id(own)] = _make_actor(own, ids, deterministic)
        if isinstance(actor := actors[id(own)], ModelActor):
            observed = env.observation_space
            actor.serve(
                agent, observed(agent) if callable(observed) else observed, simulation.action_space(number)
            )
    return [actors[id(by_agent[agent])] for agent in ids]


def _make_actor(policy: Any, ids: list[Hashable], deterministic: bool) -> Actor:
    if hasattr(policy, "act_batch"):
        return BatchActor(policy, ids, deterministic)
    if isinstance(policy, BaseAlgorithm):
        return ModelActor(policy, deterministic)
    if callable(policy) and not hasattr(policy, "predict"):
        return FunctionActor(policy, ids)
    raise TypeError(
        "policy must be an SB3 model, a function policy(agent, observation) -> action, or a dict of these by "
        f"agent; got {type(policy).__name__}."
    )


def _join(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else batches.concatenate(parts)
