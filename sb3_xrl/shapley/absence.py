"""What an agent does while it is left out of a coalition."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from sb3_xrl.agents.sampling import choose
from sb3_xrl.presets import preset_for
from sb3_xrl.rewind.graph import package_of
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.tuple_agents import as_team
from sb3_xrl.rollouts.actors import Actor, FunctionActor, Turn
from sb3_xrl.rollouts.lanes import Move, SeparateLanes
from sb3_xrl.utils.wrappers import layer_with, layers


class Fixed:
    """Always the same action."""

    def __init__(self, action: Any, name: Hashable, space: spaces.Space) -> None:
        self._name, self._is_discrete = name, isinstance(space, spaces.Discrete)
        self._start = getattr(space, "start", 0)
        self.action = _fit(action, space)
        if self.action is None:
            raise ValueError(
                f"absent={action!r} is not in the action space of {name!r}, {space}. For a way of doing nothing "
                "that is not an action, give the environment a set_absent(agents) method and leave absent out."
            )
        # Only to see the mask, if the observation holds it.
        self.needs_observations = False

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        ((agent, lanes),) = wanted.items()
        masks = turn.lanes.masks(agent, lanes) if self._is_discrete else None
        if masks is not None and not masks[:, self.action - self._start].all():
            raise ValueError(
                f"absent={self.action!r} was illegal for {self._name!r} in a rollout. Use absent='random', which "
                "obeys action masks, or a function absent(agent, observation) -> action."
            )
        if isinstance(self.action, dict | tuple):
            return [Move(agent, lanes, [self.action] * len(lanes))]
        return [Move(agent, lanes, np.asarray(self.action)[None].repeat(len(lanes), axis=0))]


class KnownNoOp(Fixed):
    """The no-op of the environment inside the wrappers, which the user did not name."""


class SilentNoOp(KnownNoOp):
    """A speaker's no-op. Every action is also a word, so its message is switched off from its next action on."""

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        (lanes,) = wanted.values()
        assert isinstance(turn.lanes, SeparateLanes), "A batch cannot silence a speaker. Pass absent=."
        for lane in lanes.tolist():
            self.set_silent(turn.lanes.simulations[lane].env, True)
        return super().act(turn, wanted)

    def set_silent(self, env: Any, is_silent: bool) -> None:
        set_silent = preset_for(env).set_silent
        assert set_silent is not None
        set_silent(env.unwrapped, self._name, is_silent)


class Random:
    """A legal action at random."""

    needs_observations = False

    def __init__(self, space: spaces.Space) -> None:
        self.space = copy.deepcopy(space)

    def act(self, turn: Turn, wanted: dict[int, np.ndarray]) -> list[Move]:
        ((agent, lanes),) = wanted.items()
        space, masks = self.space, turn.lanes.masks(agent, lanes)
        if isinstance(space, spaces.Discrete):
            weights = np.ones((len(lanes), space.n)) if masks is None else masks
            return [
                Move(agent, lanes, space.start + choose(weights, self._noise(turn, agent, lanes, 1)[:, 0]))
            ]
        if isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f":
            uniform = self._noise(turn, agent, lanes, space.low.size).reshape(-1, *space.shape)
            return [Move(agent, lanes, (space.low + uniform * (space.high - space.low)).astype(space.dtype))]
        actions = []
        for row, uniform in enumerate(self._noise(turn, agent, lanes, 1)[:, 0]):
            space.seed(int(uniform * 2**53))
            if masks is not None and isinstance(space, spaces.MultiDiscrete):
                actions.append(
                    space.sample(tuple(np.split(masks[row].astype(np.int8), space.nvec.cumsum()[:-1])))
                )
            else:
                actions.append(space.sample())
        return [Move(agent, lanes, actions)]

    def _noise(self, turn: Turn, agent: int, lanes: np.ndarray, size: int) -> np.ndarray:
        return turn.noise(agent, lanes, size)


class SwitchedOff(Random):
    """The environment's ``set_absent`` has switched the agent off; it is given the first legal action."""

    def _noise(self, turn: Turn, agent: int, lanes: np.ndarray, size: int) -> np.ndarray:
        return np.zeros((len(lanes), size))


class Teammate(Random):
    """The latest action of a present teammate, picked at random; a random action where there is none to copy."""

    def __init__(self, space: spaces.Space, teammates: list[int]) -> None:
        super().__init__(space)
        self._teammates = teammates

    def imitate(self, turn: Turn, agent: int, lanes: np.ndarray, latest: list[dict[int, Any]]) -> Move:
        was_sampled = turn.sampled[lanes]
        actions = list(self.act(turn, {agent: lanes})[0].actions)
        picks, masks = turn.noise(agent, lanes, 1)[:, 0], turn.lanes.masks(agent, lanes)
        for row, lane in enumerate(lanes.tolist()):
            offered = [latest[lane][other] for other in self._teammates if other in latest[lane]]
            if masks is not None and isinstance(self.space, spaces.Discrete):
                offered = [action for action in offered if masks[row, action - self.space.start]]
            if offered:
                actions[row] = offered[int(picks[row] * len(offered))]
            turn.sampled[lane] = was_sampled[row] or len(offered) != 1
        return Move(agent, lanes, actions)


def make_absences(absent: Any, env: Any, members: Sequence[int]) -> dict[int, Actor]:
    """The actor that stands in for each agent that belongs to a player."""
    ids = list(env.possible_agents)
    is_by_agent = isinstance(absent, Mapping) and any(key in ids for key in absent)
    if is_by_agent and (missing := [ids[agent] for agent in members if ids[agent] not in absent]):
        raise ValueError(f"absent has no entry for {missing}.")
    actors: dict[int, Actor] = {}
    speakers = preset_for(env).speakers(env.unwrapped)
    for agent in members:
        name, space = ids[agent], env.action_space(ids[agent])
        rule = absent[name] if is_by_agent else absent
        if rule is None and layer_with(env, "set_absent") is not None:
            actors[agent] = SwitchedOff(space)
        elif rule is None:
            kind = SilentNoOp if name in speakers else KnownNoOp
            actors[agent] = kind(_known_no_op(env, name), name, space)
        elif callable(rule):
            actors[agent] = FunctionActor(rule, ids)
        elif isinstance(rule, str) and rule == "random":
            actors[agent] = Random(space)
        elif isinstance(rule, str) and rule == "teammate":
            actors[agent] = Teammate(
                space, [other for other in members if env.action_space(ids[other]) == space]
            )
        else:
            actors[agent] = Fixed(rule, name, space)
    return actors


def _known_no_op(env: Any, agent: Hashable) -> Any:
    action = preset_for(env).no_op
    if action is None:
        action = getattr(env.unwrapped, "noop_action", None)
    elif not isinstance(env.action_space(agent), spaces.Discrete):
        action = 0
    elif callable(action):
        action = action(env.unwrapped, agent)
    if action is None or _fit(action, env.action_space(agent)) is None:
        raise _unknown_no_op(env)
    return action


def check_known_no_ops(env: Any, absences: dict[int, Actor], pool: EnvPool) -> None:
    """Send the no-ops through the wrappers of a scratch environment, and see that they arrive as no-ops."""
    known = {agent: actor.action for agent, actor in absences.items() if isinstance(actor, KnownNoOp)}
    if not known or all(package_of(type(wrapper)) == "pettingzoo" for wrapper in layers(env)[:-1]):
        return
    with pool.isolated():
        simulation = Recording.begin(pool, 0).simulation
        core, ids = simulation.env.unwrapped, simulation.ids
        step, bare = core.step, as_team(core)
        watched = {ids[agent]: _known_no_op(bare, ids[agent]) for agent in known}

        def checked_step(given: Any) -> Any:
            if isinstance(core, AECEnv):
                actions = {core.agent_selection: given}
            else:
                actions = given if isinstance(core, ParallelEnv) else dict(zip(ids, given, strict=True))
            for name, action in actions.items():
                if name in watched and action is not None and np.any(action != watched[name]):
                    raise _unknown_no_op(env)
            return step(given)

        core.step = checked_step
        for _ in ids:
            if not simulation.is_over:
                simulation.step(
                    {a: known[a] if a in known else simulation.any_action(a) for a in simulation.due}
                )


def _unknown_no_op(env: Any) -> ValueError:
    return ValueError(
        f"sb3_xrl does not know which action of {env} does nothing, and will not guess. Pass absent=: that "
        "action, a dict of them by agent, a function absent(agent, observation), 'random' or 'teammate'."
    )


def _fit(action: Any, space: spaces.Space) -> Any:
    """The action in the space's own type, one number standing for an array of them; None if it is not in it."""
    if space.shape is not None and not isinstance(space, spaces.Text):
        try:
            given = np.broadcast_to(np.asarray(action, dtype=float), space.shape)
        except (TypeError, ValueError):
            return None
        action = given.astype(space.dtype)
        if action.dtype.kind != "f" and (action != given).any():
            return None
        action = int(action) if isinstance(space, spaces.Discrete) else action
    return action if space.contains(action) else None
