"""The game's rules: who the players are, how each agent acts when present or absent, and what the team earns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_xrl.presets import preset_for
from sb3_xrl.rollouts.actors import Actor, BatchActor, Memory, ModelActor, Turn, make_policies
from sb3_xrl.rollouts.lanes import Move, actions_by_lane
from sb3_xrl.shapley.absence import Fixed, SilentNoOp, SwitchedOff, Teammate, make_absences


class Team:
    """See :class:`~sb3_xrl.shapley.ShapleyExplainer` for the arguments."""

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
            self.is_assumed = players is None and reward == "mean" and len(self.ids) > 1
        groups = _groups(players, self.ids)
        self.players = tuple(groups)
        self._membership = np.array([[agent in group for agent in self.ids] for group in groups.values()])
        members = np.flatnonzero(self._membership.any(axis=0)).tolist()
        self.policies = make_policies(policy, env, deterministic)
        self.absences = make_absences(absent, env, members)
        self.switched_off = np.array(
            [isinstance(self.absences.get(a), SwitchedOff) for a in range(len(self.ids))]
        )
        self.speakers = [actor for actor in self.absences.values() if isinstance(actor, SilentNoOp)]
        self.has_imitators = any(isinstance(actor, Teammate) for actor in self.absences.values())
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
        self.idle_actions = self._idle_actions(env) if deterministic and self.paid else None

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
    def models(self) -> list[Any]:
        """The SB3 models, once each."""
        return [actor.agent.model for actor in dict.fromkeys(self.policies) if isinstance(actor, ModelActor)]

    @property
    def user_code(self) -> list[Any]:
        """What may hold random generators of its own."""
        actors = [
            actor for actor in (*self.policies, *self.absences.values()) if not isinstance(actor, ModelActor)
        ]
        return [self.reward, *(getattr(a, "function", None) or getattr(a, "policy", None) for a in actors)]

    def present(self, coalitions: np.ndarray) -> np.ndarray:
        """(coalitions, agents): who follows its policy. Agents that belong to no player always do."""
        return ~(~coalitions @ self._membership)

    def watched(self, present: np.ndarray) -> list[set[int] | None]:
        """For each lane, the agents whose observations are needed."""
        return [set(np.flatnonzero(row).tolist()) for row in present | self._always_watched]

    def first_memory(self) -> Memory:
        """What each agent that has a memory holds at the start of an episode, as a batch of one."""
        return {
            agent: state
            for agent, actor in enumerate(self.policies)
            if isinstance(actor, ModelActor) and (state := actor.initial_memory()) is not None
        }

    def act(self, turn: Turn, present: np.ndarray, latest: list[dict[int, Any]]) -> list[Move]:
        """Every due agent's action.

        :param latest: the last action of each present agent in each lane, for teammates to copy; updated in place
        """
        due = turn.lanes.due()
        moves = self.ask_policies(turn, due & present)
        if self.has_imitators:
            for known, new in zip(latest, actions_by_lane(moves, len(latest)), strict=True):
                known.update(new)
        absent = due & ~present
        for agent in np.flatnonzero(absent.any(axis=0)).tolist():
            actor, lanes = self.absences[agent], np.flatnonzero(absent[:, agent])
            if isinstance(actor, Teammate):
                moves.append(actor.imitate(turn, agent, lanes, latest))
            else:
                moves += actor.act(turn, {agent: lanes})
        return moves

    def ask_policies(self, turn: Turn, acting: np.ndarray) -> list[Move]:
        return [move for actor, lanes in self.by_actor(acting).items() for move in actor.act(turn, lanes)]

    def by_actor(self, acting: np.ndarray) -> dict[Actor, dict[int, np.ndarray]]:
        """For each policy, the lanes in which each of its agents acts."""
        wanted: dict[Actor, dict[int, np.ndarray]] = {}
        for agent, column in enumerate(acting.T):
            if len(lanes := column.nonzero()[0]):
                wanted.setdefault(self.policies[agent], {})[agent] = lanes
        return wanted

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
