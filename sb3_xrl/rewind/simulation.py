"""One way to step parallel and turn-based environments. Agents are numbered as in ``possible_agents``."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from sb3_xrl.rewards.contract import COMPONENTS_KEY
from sb3_xrl.utils.wrappers import layer_with, layers  # noqa: F401

_ATOMS = frozenset({int, float, bool, str, type(None), np.int64})
_CHECKING_WRAPPERS = (wrappers.AssertOutOfBoundsWrapper, wrappers.ClipOutOfBoundsWrapper)


def find_mask(observation: Any, info: Any) -> Any:
    """PettingZoo puts the legal actions in the observation or in the info."""
    holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
    return holder.get("action_mask") if isinstance(holder, Mapping) else None


def copy_data(value: Any) -> Any:
    """``deepcopy`` for actions, observations and snapshots, at a fifth of its time.

    mpe2 writes into the action that it is given, and many environments into the observations that they gave.
    """
    kind = type(value)
    if kind in _ATOMS:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy(order="K")
    if kind is dict:
        return {key: copy_data(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(copy_data, value))
    return copy.deepcopy(value)


class Simulation:
    """An environment, with what its agents are about to act on.

    ``due`` lists the agents that choose an action now; ``observations`` and ``masks`` are theirs.
    ``rewards`` and ``components`` are those of the last step.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.ids = list(env.possible_agents)
        self.numbers = {agent: number for number, agent in enumerate(self.ids)}
        # black_death keeps the dead among the agents, and plays one more step when all are dead.
        keepers = [layer for layer in layers(env) if type(layer).__name__.startswith("black_death")]
        self._living = keepers[-1].env if keepers else None
        self.due: list[int] = []
        self.is_over = True
        self.observations: dict[int, Any] = {}
        self.masks: dict[int, Any] = {}
        self.rewards: dict[int, float] = {}
        self.components: dict[int, Mapping[str, float]] = {}

    def reset(self, seed: int | None, options: dict | None) -> Any:
        raise NotImplementedError

    def step(self, actions: dict[int, Any], watched: Container[int] | None = None) -> Any:
        """Play the due agents' actions. Only the watched agents are sure to be observed afterwards."""
        raise NotImplementedError

    def _note_rewards(self, rewards: Mapping, infos: Mapping) -> None:
        numbers = self.numbers
        self.rewards = {numbers[a]: _number(reward) for a, reward in rewards.items() if a in numbers}
        self.components = {
            numbers[a]: info[COMPONENTS_KEY]
            for a, info in infos.items()
            if a in numbers and COMPONENTS_KEY in info
        }

    def _note_due(self, agents: list, observations: Mapping, infos: Mapping) -> None:
        self.due = [self.numbers[agent] for agent in agents]
        self.observations, self.masks = {}, {}
        for agent, number in zip(agents, self.due, strict=True):
            self.observations[number] = observation = observations.get(agent)
            if (mask := find_mask(observation, infos.get(agent))) is not None:
                self.masks[number] = mask

    def any_action(self, number: int) -> Any:
        """A legal action that nothing depends on, as for a dead agent that black_death asks for and drops."""
        space, mask = copy.deepcopy(self.env.action_space(self.ids[number])), self.masks.get(number)
        space.seed(0)
        return space.sample(np.asarray(mask, np.int8) if mask is not None and space.shape == () else None)


class ParallelSimulation(Simulation):
    def reset(self, seed: int | None, options: dict | None) -> Any:
        outcome = observations, infos = self.env.reset(seed=seed, options=options)
        self.rewards, self.components = {}, {}
        self._note_state(observations, {}, {}, infos)
        return outcome

    def step(self, actions: dict[int, Any], watched: Container[int] | None = None) -> Any:
        named = {self.ids[number]: copy_data(action) for number, action in actions.items()}
        if self._living is not None:
            named |= {a: self.any_action(self.numbers[a]) for a in self.env.agents if a not in named}
        outcome = observations, rewards, terminated, truncated, infos = self.env.step(named)
        self._note_rewards(rewards, infos)
        self._note_state(observations, terminated, truncated, infos)
        return outcome

    def _note_state(self, observations: Any, terminated: Any, truncated: Any, infos: Any) -> None:
        agents = (self.env if self._living is None else self._living).agents
        self._note_due(
            [a for a in agents if not (terminated.get(a) or truncated.get(a))], observations, infos
        )
        self.is_over = not self.due


class CycleSimulation(ParallelSimulation):
    """A short cut through PettingZoo's AEC-to-parallel adapter, which observes every agent twice at each step."""

    @classmethod
    def fits(cls, simulation: Simulation) -> bool:
        return type(simulation.env) is aec_to_parallel_wrapper and simulation._living is None

    def __init__(self, simulation: Simulation) -> None:
        vars(self).update(vars(simulation))
        turns = simulation.env.aec_env
        self._turns = self._inner = turns.env if type(turns) is wrappers.OrderEnforcingWrapper else turns
        while type(self._inner) in _CHECKING_WRAPPERS:
            self._inner = self._inner.env

    def step(self, actions: dict[int, Any], watched: Container[int] | None = None) -> None:
        inner, numbers = self._inner, self.numbers
        rewards: dict[Any, Any] = {}
        for agent in tuple(inner.agents):
            if inner.agent_selection != agent:
                raise RuntimeError(f"{self.env} broke its cycle of agents. Explain its AEC form instead.")
            self._turns.step(copy_data(actions[numbers[agent]]))
            for paid, reward in inner.rewards.items():
                rewards[paid] = rewards.get(paid, 0) + reward
        infos = dict(inner.infos)
        self._note_rewards(rewards, infos)
        staying = [a for a in inner.agents if not (inner.terminations[a] or inner.truncations[a])]
        observed = {a: inner.observe(a) for a in staying if watched is None or numbers[a] in watched}
        self._note_due(staying, observed, infos)
        self.is_over = not staying
        while staying and inner.agent_selection not in staying:
            self._turns.step(None)


class TurnSimulation(Simulation):
    """A step is one turn. Nobody is due on the turn in which an agent that has left is removed."""

    def reset(self, seed: int | None, options: dict | None) -> None:
        self.env.reset(seed=seed, options=options)
        self.rewards, self.components, self._seen = {}, {}, {}  # type: ignore[var-annotated]
        self._note_state()

    def step(self, actions: dict[int, Any], watched: Container[int] | None = None) -> None:
        env = self.env
        agent = env.agent_selection
        if self.numbers[agent] in actions:
            env.step(copy_data(actions[self.numbers[agent]]))
        else:
            has_left = env.terminations[agent] or env.truncations[agent]
            env.step(None if has_left else self.any_action(self.numbers[agent]))
        self._note_rewards(env.rewards, env.infos)
        # An info outlives the turn that wrote it, while the reward is cleared.
        found, self.components = self.components, {}
        for number, parts in found.items():
            if self.rewards.get(number) or (
                parts is not self._seen.get(number) and abs(sum(parts.values())) < 1e-9
            ):
                self.components[number] = parts
        self._seen = found
        self._note_state()

    def _note_state(self) -> None:
        env = self.env
        agents = (env if self._living is None else self._living).agents
        staying = [a for a in agents if not (env.terminations[a] or env.truncations[a])]
        self.is_over = not staying
        due = [env.agent_selection] if staying and env.agent_selection in staying else []
        self._note_due(due, {agent: env.observe(agent) for agent in due}, env.infos)


def simulate(env: Any) -> Simulation:
    return TurnSimulation(env) if isinstance(env, AECEnv) else ParallelSimulation(env)


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
