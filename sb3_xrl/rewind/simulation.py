"""One way to step Gymnasium, parallel and turn-based environments. Agents are numbered as in ``possible_agents``."""

from __future__ import annotations

import copy
from collections.abc import Container, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

from sb3_xrl.presets.preset import COMPONENTS_KEY
from sb3_xrl.rewind.objectives import weighted_objectives
from sb3_xrl.utils.wrappers import layers

GYM_AGENT = "agent"
_ATOMS = frozenset({int, float, bool, str, type(None), np.int64})
_SEQUENCES = (np.ndarray, list, tuple)
_CHECKING_WRAPPERS = (wrappers.AssertOutOfBoundsWrapper, wrappers.ClipOutOfBoundsWrapper)
_RESTARTING_WRAPPERS = (wrappers.MultiEpisodeEnv, wrappers.MultiEpisodeParallelEnv)


def find_mask(observation: Any, info: Any) -> Any:
    """PettingZoo puts the legal actions in the observation or in the info."""
    holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
    return holder.get("action_mask") if isinstance(holder, (dict, Mapping)) else None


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


class End(NamedTuple):
    """What an agent is shown as it leaves. ``is_time_limit``: it was truncated and not terminated."""

    observation: Any
    info: Mapping
    is_time_limit: bool


class _EndWatcher(wrappers.BaseParallelWrapper):
    """Lies under black_death, which hides who was terminated and who was truncated."""

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        self.terminated: dict = {}
        self.truncated: dict = {}
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: dict) -> Any:
        outcome = _, _, terminated, truncated, _ = self.env.step(actions)
        self.terminated |= terminated
        self.truncated |= truncated
        return outcome


class Simulation:
    """An environment, with what its agents are about to act on.

    ``due`` lists the agents that choose an action now; ``observations`` and ``masks`` are theirs.
    ``rewards`` and ``components`` are those of the last step.

    What only training needs is not stored, so that snapshots stay small: ``views`` and ``ends`` read it from the
    ``outcome`` that the last ``reset`` or ``step`` returned. They are for PettingZoo environments.
    """

    is_turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self.ids = [GYM_AGENT] if isinstance(env, gym.Env) else list(env.possible_agents)
        self.numbers = {agent: number for number, agent in enumerate(self.ids)}
        # black_death keeps the dead among the agents, and plays one more step when all are dead.
        keeper = _black_death(env)
        self._living = None if keeper is None else keeper.env
        self._may_restart = any(isinstance(layer, _RESTARTING_WRAPPERS) for layer in layers(env))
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

    def skip(self, actions: dict[int, Any]) -> None:
        """Take a step at which nobody looks. Another must follow."""
        self.step(actions)

    def playing(self) -> list[Hashable]:
        """The agents that have not been shown their end."""
        return [self.ids[number] for number in self.due]

    def views(self, agents: Container[Hashable], outcome: Any) -> tuple[dict, Mapping]:
        """The observations on which those of these agents that play on will act next, and the infos."""
        raise NotImplementedError

    def ends(self, agents: Iterable[Hashable], outcome: Any) -> dict[Hashable, End]:
        """Those of these agents that have just left. Call ``watch_ends`` before the reset."""
        raise NotImplementedError

    def watch_ends(self) -> None:
        """This may add a layer to the environment, so it is not for the user's own."""
        if (keeper := _black_death(self.env)) is not None:
            self._living = keeper.env = _EndWatcher(keeper.env)

    def _end(
        self, agent: Hashable, seen: Any, terminated: Mapping, truncated: Mapping, infos: Mapping
    ) -> End:
        if self._living is not None:
            terminated, truncated = self._living.terminated, self._living.truncated
        is_time_limit = bool(truncated.get(agent)) and not terminated.get(agent)
        return End(copy_data(seen), dict(infos.get(agent, {})), is_time_limit)

    def _note_rewards(self, rewards: Mapping, infos: Mapping) -> None:
        numbers = self.numbers
        self.components = {
            numbers[a]: info[COMPONENTS_KEY]
            for a, info in infos.items()
            if a in numbers and COMPONENTS_KEY in info
        }
        self.rewards = {
            numbers[a]: self._weighted(a, reward) if isinstance(reward, _SEQUENCES) else float(reward)
            for a, reward in rewards.items()
            if a in numbers
        }

    def _weighted(self, agent: Hashable, reward: Any) -> float:
        """A team's vector reward as a number; its entries become the agent's components."""
        if np.size(reward) == 1 or isinstance(self.env, gym.Env):
            return as_number(reward)
        parts = self.components[self.numbers[agent]] = weighted_objectives(reward, self.env)
        return sum(parts.values())

    def _note_due(self, agents: list, observations: Mapping, infos: Mapping) -> None:
        self.due = [self.numbers[agent] for agent in agents]
        self.observations, self.masks = {}, {}
        for agent, number in zip(agents, self.due, strict=True):
            self.observations[number] = observation = observations.get(agent)
            if (mask := find_mask(observation, infos.get(agent))) is not None:
                self.masks[number] = mask

    def action_space(self, number: int) -> gym.Space:
        return self.env.action_space(self.ids[number])

    def any_action(self, number: int) -> Any:
        """A legal action that nothing depends on, as for a dead agent that black_death asks for and drops."""
        space, mask = copy.deepcopy(self.action_space(number)), self.masks.get(number)
        space.seed(0)
        return space.sample(np.asarray(mask, np.int8) if mask is not None and space.shape == () else None)


class GymSimulation(Simulation):
    """A Gymnasium environment, as a team of one. Its mask is what ``action_masks()`` gives, as in sb3-contrib."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._has_masks = env.has_wrapper_attr("action_masks")

    def action_space(self, number: int) -> gym.Space:
        return self.env.action_space

    def reset(self, seed: int | None, options: dict | None) -> Any:
        for layer in layers(self.env):
            if seed is not None and isinstance(layer, EpisodicLifeEnv):
                layer.was_real_done = True  # or it would go on with the game, and ignore the seed
        outcome = observation, _ = self.env.reset(seed=seed, options=options)
        self.rewards, self.components = {}, {}
        self._note_state(observation, is_over=False)
        return outcome

    def step(self, actions: dict[int, Any], watched: Container[int] | None = None) -> Any:
        outcome = observation, reward, terminated, truncated, info = self.env.step(copy_data(actions[0]))
        self._note_rewards({GYM_AGENT: reward}, {GYM_AGENT: info})
        self._note_state(observation, bool(terminated or truncated))
        return outcome

    def skip(self, actions: dict[int, Any]) -> None:
        self.env.step(copy_data(actions[0]))
        if self._has_masks:  # reading them may change the environment
            self.env.get_wrapper_attr("action_masks")()

    def _note_state(self, observation: Any, is_over: bool) -> None:
        self.is_over = is_over
        self.due, self.observations, self.masks = ([], {}, {}) if is_over else ([0], {0: observation}, {})
        if self._has_masks and not is_over:
            self.masks[0] = np.array(self.env.get_wrapper_attr("action_masks")(), dtype=bool)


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
        self.is_over = not self.due and not (self._may_restart and self.env.agents and not agents)

    def views(self, agents: Container[Hashable], outcome: Any) -> tuple[dict, Mapping]:
        ids = self.ids
        return {ids[n]: seen for n, seen in self.observations.items() if ids[n] in agents}, outcome[-1]

    def ends(self, agents: Iterable[Hashable], outcome: Any) -> dict[Hashable, End]:
        observations, _, *rest = outcome
        left = [agent for agent in agents if self.numbers[agent] not in self.observations]
        return {agent: self._end(agent, observations.get(agent), *rest) for agent in left}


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

    def skip(self, actions: dict[int, Any]) -> None:
        self.step(actions, watched=())


class TurnSimulation(Simulation):
    """A step is one turn. Nobody is due on the turn in which an agent that has left is removed.

    The episode ends when ``agents`` is empty, as ``agent_iter`` does: the last removal may start another game.
    """

    def __init__(self, env: AECEnv) -> None:
        super().__init__(env)
        self.is_turn_based = not getattr(env, "metadata", {}).get("is_parallelizable")
        self._remembering = tuple(each for each in layers(env) if type(each).__name__ == "shared_wrapper_aec")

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
        playing, agent = self.playing(), env.agent_selection
        self.is_over = not env.agents or not (playing or self._may_restart)
        is_due = agent in playing and not (self.is_over or env.terminations[agent] or env.truncations[agent])
        self._note_due([agent] if is_due else [], {agent: env.observe(agent)} if is_due else {}, env.infos)

    def playing(self) -> list[Hashable]:
        return (self.env if self._living is None else self._living).agents

    def views(self, agents: Container[Hashable], outcome: Any) -> tuple[dict, Mapping]:
        playing = [] if self.is_over else self.playing()
        return {agent: self._next_observation(agent) for agent in playing if agent in agents}, self.env.infos

    def ends(self, agents: Iterable[Hashable], outcome: Any) -> dict[Hashable, End]:
        env, playing = self.env, set(self.playing())
        if not self.due:
            playing.discard(env.agent_selection)
        left = {a: self._next_observation(a) if a in env.agents else None for a in agents if a not in playing}
        return {
            a: self._end(a, seen, env.terminations, env.truncations, env.infos) for a, seen in left.items()
        }

    def _next_observation(self, agent: Hashable) -> Any:
        """What the agent would see if its turn came now.

        SuperSuit's wrappers take in an agent's observation only as its turn comes, so copies of their memory do.
        """
        if agent == self.env.agent_selection:
            return self.observations[self.due[0]] if self.due else self.env.observe(agent)
        memories = [(layer, layer.modifiers[agent]) for layer in self._remembering]
        try:
            for layer, memory in reversed(memories):
                layer.modifiers[agent] = copy.deepcopy(memory)
                layer.modifiers[agent].modify_obs(layer.env.observe(agent))
            return self.env.observe(agent)
        finally:
            for layer, memory in memories:
                layer.modifiers[agent] = memory


def simulate(env: Any) -> Simulation:
    if isinstance(env, gym.Env):
        return GymSimulation(env)
    return TurnSimulation(env) if isinstance(env, AECEnv) else ParallelSimulation(env)


def _black_death(env: Any) -> Any:
    return next(
        (each for each in reversed(layers(env)) if type(each).__name__.startswith("black_death")), None
    )


def as_number(reward: Any) -> float:
    """A reward, which may come as an array of one."""
    if not isinstance(reward, _SEQUENCES):
        return float(reward)
    if np.size(reward) != 1:
        raise ValueError(f"The reward is the vector {reward}. Wrap the environment in RewardComponents.")
    return float(np.ravel(reward)[0])
