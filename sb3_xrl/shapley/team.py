"""The game's rules: who the players are, how each agent acts when present or absent, and what the team earns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from sb3_xrl.presets import preset_for
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import Simulation
from sb3_xrl.rewind.snapshots import with_totals
from sb3_xrl.rollouts.actors import BatchActor, Memory, ModelActor, Turn, make_policies
from sb3_xrl.rollouts.intervention import Intervention
from sb3_xrl.rollouts.lanes import Move, SeparateLanes, actions_by_lane
from sb3_xrl.shapley.absence import Fixed, SilentNoOp, SwitchedOff, Teammate, make_absences
from sb3_xrl.shapley.direct import play_directly
from sb3_xrl.utils.wrappers import layer_with


class Team(Intervention):
    """Its variants are coalitions. The returns' columns are the team's return, its components, and last its ``gap``.

    See :class:`~sb3_xrl.shapley.ShapleyExplainer` for the arguments.
    """

    # If set, players are left out only for this many steps of a rollout.
    hold: int | None = None

    def __init__(
        self,
        env: Any,
        policy: Any,
        absent: Any,
        players: Any,
        reward: Any,
        deterministic: bool,
        components: bool,
    ) -> None:
        self.ids: list[Hashable] = list(env.possible_agents)
        # Whether all agents' rewards are averaged though neither the user nor a preset said that they are a team.
        self.is_assumed = False
        if players is None and reward in ("mean", "sum"):
            players = [agent for agent in preset_for(env).team(env.unwrapped) if agent in self.ids] or None
            self.is_assumed = players is None and len(self.ids) > 1
        groups = _groups(players, self.ids)
        self.players = tuple(groups)
        self._membership = np.array([[agent in group for agent in self.ids] for group in groups.values()])
        members = np.flatnonzero(self._membership.any(axis=0)).tolist()
        super().__init__(make_policies(policy, env, deterministic))
        self._takes_turns = isinstance(env, AECEnv)
        self.absences = make_absences(absent, env, members)
        self._has_switch = np.array(
            [isinstance(self.absences.get(a), SwitchedOff) for a in range(len(self.ids))]
        )
        self._speakers = [actor for actor in self.absences.values() if isinstance(actor, SilentNoOp)]
        self._has_imitators = any(isinstance(actor, Teammate) for actor in self.absences.values())
        self._always_watched = np.array(
            [
                agent not in self.absences
                or self.absences[agent].needs_observations
                or isinstance(env.observation_space(name), spaces.Dict)  # it may hold the action mask
                for agent, name in enumerate(self.ids)
            ]
        )
        self.reward = reward
        # The agents whose rewards are added up; none if a function computes the team's.
        self.paid = _paid_agents(reward, self.ids, members)
        self.splits_reward = components and bool(self.paid)
        self._idle = self._idle_actions(env) if deterministic and self.paid else None

    def _idle_actions(self, env: Any) -> np.ndarray | None:
        """Each agent's action when absent, if the game is plain enough for ``play_directly``."""
        actions = []
        for agent, (name, policy) in enumerate(zip(self.ids, self.policies, strict=True)):
            space, absence = env.action_space(name), self.absences.get(agent)
            is_plain_model = isinstance(policy, ModelActor) and policy.initial_memory() is None
            if not (
                isinstance(space, spaces.Discrete)
                and isinstance(env.observation_space(name), spaces.Box)
                and isinstance(absence, Fixed | SwitchedOff | None)
                and (is_plain_model or isinstance(policy, BatchActor))
            ):
                return None
            actions.append(absence.action if isinstance(absence, Fixed) else space.start)
        return np.array(actions, dtype=np.int64)

    @property
    def user_code(self) -> list[Any]:
        """What may hold random generators of its own."""
        actors = [
            actor for actor in (*self.policies, *self.absences.values()) if not isinstance(actor, ModelActor)
        ]
        return [self.reward, *(getattr(a, "function", None) or getattr(a, "policy", None) for a in actors)]

    @property
    def has_switch(self) -> bool:
        """Whether any player is left out by the environment's ``set_absent``."""
        return bool(self._has_switch.any())

    def remember(self, simulation: Simulation, memory: Memory, global_rngs: GlobalRngs) -> None:
        """Show the policies that have a memory the simulation's present observations."""
        if memory:
            lanes = SeparateLanes([simulation], global_rngs, [None])
            turn = Turn(lanes, 0, np.zeros(1, dtype=int), memory, np.zeros(1, dtype=bool), global_rngs)
            self._keep_watching(turn, lanes.due())

    def _keep_watching(self, turn: Turn, idle: np.ndarray) -> None:
        self.ask_policies(turn, idle & np.isin(np.arange(len(self.ids)), list(turn.memory)))

    def present(self, coalitions: np.ndarray) -> np.ndarray:
        """(coalitions, agents): who follows its policy. Agents that belong to no player always do."""
        return ~(~coalitions @ self._membership)

    def watched(self, variants: np.ndarray) -> list[set[int] | None]:
        if self.hold is not None:
            return super().watched(variants)
        return [set(np.flatnonzero(row).tolist()) for row in self.present(variants) | self._always_watched]

    def switched_off(self, variants: np.ndarray) -> np.ndarray:
        return self._has_switch & ~self.present(variants)

    def begin(self, variants: np.ndarray, simulations: Sequence[Simulation]) -> Callable[[Turn], list[Move]]:
        self._switch(simulations, self.switched_off(variants))
        present = self.present(variants)
        latest: list[dict[int, Any]] = [{} for _ in variants]

        n_steps = np.zeros(len(variants), int)

        def act(turn: Turn) -> list[Move]:
            if self.hold is not None:
                if (is_back := n_steps == self.hold).any():
                    present[is_back] = True
                    self._switch(simulations, self._has_switch & ~present)
                due = turn.lanes.due()
                n_steps[:] += due.any(axis=1)  # the turn in which an agent leaves is no step
                if turn.memory:  # they will act again
                    self._keep_watching(turn, due & ~present)
            return self._act(turn, present, latest)

        return act

    def _switch(self, simulations: Sequence[Simulation], switched_off: np.ndarray) -> None:
        for simulation, off in zip(simulations, switched_off, strict=False):
            for speaker in self._speakers:  # an environment's own set_state knows nothing of this
                speaker.set_silent(simulation.env, False)
            if self.has_switch:
                layer_with(simulation.env, "set_absent").set_absent(
                    [self.ids[a] for a in np.flatnonzero(off)]
                )

    def score(self, rewards: np.ndarray, step: int) -> np.ndarray:
        return np.column_stack([self.earn(rewards), self.gap(rewards[..., 0])])

    def play_batch(self, batch: Any, variants: np.ndarray, steps: Iterable[int], n_components: int) -> Any:
        if self._idle is None or self.hold is not None:
            return None
        parts, n_steps = play_directly(self, self.ids, self._idle, batch, self.present(variants), steps)
        return self.score(with_totals(parts, n_components), 0), n_steps

    def _act(self, turn: Turn, present: np.ndarray, latest: list[dict[int, Any]]) -> list[Move]:
        """:param latest: the last action of each present agent in each lane, for teammates to copy"""
        due = turn.lanes.due()
        moves = self.ask_policies(turn, due & present)
        if self._has_imitators:
            for known, new in zip(latest, actions_by_lane(moves, len(latest)), strict=True):
                if not self._takes_turns:  # agents that act together copy the same step
                    known.clear()
                known.update(new)
        absent = due & ~present
        for agent in np.flatnonzero(absent.any(axis=0)).tolist():
            actor, lanes = self.absences[agent], np.flatnonzero(absent[:, agent])
            if isinstance(actor, Teammate):
                moves.append(actor.imitate(turn, agent, lanes, latest))
            else:
                moves += actor.act(turn, {agent: lanes})
        return moves

    def earn(self, rewards: np.ndarray) -> np.ndarray:
        """The team's reward, (lanes, columns), from the agents', (lanes, agents, columns)."""
        if self.paid:
            return rewards[:, self.paid].sum(axis=1) / (len(self.paid) if self.reward == "mean" else 1)
        by_agent = [dict(zip(self.ids, row, strict=True)) for row in rewards[..., 0].tolist()]
        return np.array([float(self.reward(each)) for each in by_agent]).reshape(-1, 1)

    def gap(self, returns: np.ndarray) -> np.ndarray:
        """From the agents' returns, (lanes, agents): a number that moves when some gain at the others' cost."""
        weights = np.sqrt(np.arange(len(self.paid)))
        return (returns[:, self.paid] - returns[:, self.paid[:1]]) @ weights


def _groups(players: Any, ids: list[Hashable]) -> dict[Hashable, list[Hashable]]:
    """Each player's agents. An entry is an agent if it is one's id, even a tuple; else it is a group."""

    def is_group(entry: Any) -> bool:
        return entry not in ids and isinstance(entry, list | tuple | set | frozenset)

    if players is None:
        players = ids
    if isinstance(players, str):
        raise TypeError(f"players is a list of agents or a dict of groups; for one agent, use [{players!r}].")
    if isinstance(players, Mapping):
        entries = list(players.items())
    else:
        entries = [(" + ".join(map(str, each)) if is_group(each) else each, each) for each in players]
    groups = [(name, list(entry) if is_group(entry) else [entry]) for name, entry in entries]
    members = [agent for _, group in groups for agent in group]
    if unknown := [agent for agent in members if agent not in ids]:
        raise ValueError(f"players names {unknown}, but the agents are {ids}.")
    if len(set(members)) < len(members) or not groups or not all(group for _, group in groups):
        raise ValueError(f"players needs at least one agent in each player, and none twice; got {players}.")
    return dict(groups)


def _paid_agents(reward: Any, ids: list[Hashable], members: list[int]) -> list[int]:
    if reward in ("mean", "sum"):
        return members
    if reward in ids:
        return [ids.index(reward)]
    if callable(reward):
        return []
    raise ValueError(
        f"reward must be 'mean', 'sum', one of the agents {ids}, or a function of the dict of the agents' "
        f"rewards; got {reward!r}."
    )
