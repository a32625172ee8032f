"""mpe2's simple_spread and simple_tag as a batch, since nine tenths of a rollout there is mpe2's own step.

It serves only an environment that is stock in every way that matters, and like any batch it is checked
against the real episode before it is used.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Hashable, Mapping, Sequence
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

_KNOWN_VERSION = "1.2."
_SPREAD, _TAG = "mpe2.simple_spread.simple_spread", "mpe2.simple_tag.simple_tag"
_STOCK_WRAPPERS = (
    ["aec_to_parallel_wrapper", "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"],
    ["aec_to_parallel_wrapper", "OrderEnforcingWrapper", "ClipOutOfBoundsWrapper"],
)
_DIRECTIONS = np.array([[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, -1.0], [0.0, 1.0]])


class Rules(NamedTuple):
    """What stays the same during an episode. Arrays run over the agents; ``sizes`` goes on over the landmarks."""

    ids: tuple[Hashable, ...]
    sizes: np.ndarray
    collides: np.ndarray
    masses: np.ndarray
    accelerations: np.ndarray
    top_speeds: np.ndarray
    hunts: np.ndarray | None
    local_ratio: float
    is_continuous: bool
    max_cycles: int
    message_size: int
    dt: float
    damping: float
    contact_force: float
    contact_margin: float


class ParticleState(NamedTuple):
    rules: Rules
    positions: np.ndarray
    velocities: np.ndarray
    steps: int


class Mpe2Batches:
    """Gives an mpe2 environment the methods of :class:`~sb3_xrl.shapley.hooks.HasBatches`."""

    def __init__(self, env: Any) -> None:
        self._core = env.unwrapped
        self.possible_agents = env.possible_agents

    @staticmethod
    def fits(env: Any) -> bool:
        from sb3_xrl.utils.wrappers import layers  # it imports torch, which the environments do without

        *wrappers, core = layers(env)
        if type(core).__module__ not in (_SPREAD, _TAG) or not _is_known_version():
            return False
        scenario, world = core.scenario, core.world
        options = (scenario.num_agent_neighbors, scenario.num_landmark_neighbors, scenario.radius)
        return (
            [type(wrapper).__name__ for wrapper in wrappers] in _STOCK_WRAPPERS
            and all(map(_is_stock, (*wrappers, core, scenario, world, *world.entities)))
            and type(scenario).__module__ == type(core).__module__
            and options == (None, None, None)
            and not (scenario.curriculum or scenario.terminate_on_success)
            and all(
                agent.movable and agent.collide and agent.silent and not agent.u_noise
                for agent in world.agents
            )
            and not any(
                landmark.movable or getattr(landmark, "boundary", False) for landmark in world.landmarks
            )
        )

    def get_state(self) -> ParticleState:
        core, world = self._core, self._core.world
        agents = world.agents
        rules = Rules(
            ids=tuple(self.possible_agents),
            sizes=np.array([entity.size for entity in world.entities]),
            collides=np.array([entity.collide for entity in world.entities]),
            masses=np.array([[agent.mass] for agent in agents]),
            accelerations=np.array([[5.0 if agent.accel is None else agent.accel] for agent in agents]),
            top_speeds=np.array(
                [[np.inf if agent.max_speed is None else agent.max_speed] for agent in agents]
            ),
            hunts=np.array([agent.adversary for agent in agents]) if type(core).__module__ == _TAG else None,
            local_ratio=core.local_ratio,
            is_continuous=core.continuous_actions,
            max_cycles=core.max_cycles,
            message_size=world.dim_c,
            dt=world.dt,
            damping=world.damping,
            contact_force=world.contact_force,
            contact_margin=world.contact_margin,
        )
        positions = np.array([entity.state.p_pos for entity in world.entities])
        return ParticleState(rules, positions, np.array([agent.state.p_vel for agent in agents]), core.steps)

    def make_batch(self, states: Sequence[ParticleState], rngs: Any, absent: np.ndarray) -> ParticleBatch:
        return ParticleBatch(states)


class ParticleBatch:
    """Sums and products come in mpe2's order: collisions would magnify any difference in rounding."""

    def __init__(self, states: Sequence[ParticleState]) -> None:
        self._rules = states[0].rules
        self._n_agents = len(self._rules.ids)
        # Rows come last, so that every operation runs along one long axis: (entities, x and y, rows).
        self._positions = np.stack([state.positions for state in states], axis=-1)
        self._velocities = np.stack([state.velocities for state in states], axis=-1)
        self._steps = np.array([state.steps for state in states])

    def keep(self, rows: np.ndarray) -> None:
        self._positions, self._velocities = self._positions.take(rows, 2), self._velocities.take(rows, 2)
        self._steps = self._steps[rows]

    def observe(self) -> dict[Hashable, np.ndarray]:
        rules, n_agents, positions = self._rules, self._n_agents, self._positions
        observations = {}
        for agent, name in enumerate(rules.ids):
            others = np.delete(np.arange(n_agents), agent)
            offsets = positions[[*range(n_agents, len(positions)), *others]] - positions[agent]
            if rules.hunts is None:
                rest = np.zeros((len(others), rules.message_size, len(self._steps)))
            else:
                rest = self._velocities[others[~rules.hunts[others]]]
            parts = (self._velocities[agent], positions[agent], *offsets, *rest)
            observations[name] = np.concatenate(parts, dtype=np.float32).T
        return observations

    def step(self, actions: Mapping[Hashable, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        rules, agents = self._rules, slice(self._n_agents)
        forces = (
            np.stack([self._thrust(actions[name]).T for name in rules.ids]) * rules.accelerations[..., None]
        )
        for entity in np.flatnonzero(rules.collides):
            offsets = self._positions[agents] - self._positions[entity]
            distances = _lengths(offsets)
            distances[entity : entity + 1] = np.inf  # nothing pushes itself
            overlap = (
                -(distances - (rules.sizes[agents] + rules.sizes[entity])[:, None]) / rules.contact_margin
            )
            depth = np.logaddexp(0, overlap) * rules.contact_margin
            forces += rules.contact_force * offsets / distances[:, None] * depth[:, None]
        self._positions[agents] += self._velocities * rules.dt
        velocities = self._velocities * (1 - rules.damping) + forces / rules.masses[..., None] * rules.dt
        speeds = _lengths(velocities)
        too_fast = speeds > rules.top_speeds
        velocities /= np.where(too_fast, speeds, 1)[:, None]
        self._velocities = velocities * np.where(too_fast, rules.top_speeds, 1)[:, None]
        self._steps = self._steps + 1
        return self._rewards().T, self._steps >= rules.max_cycles

    def _thrust(self, actions: np.ndarray) -> np.ndarray:
        if self._rules.is_continuous:
            actions = np.clip(actions, 0, 1)
            return actions[:, [2, 4]] - actions[:, [1, 3]]
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(_DIRECTIONS):
            raise ValueError(
                f"An action in a rollout was not in Discrete(5); they were {np.unique(actions)}."
            )
        return _DIRECTIONS[actions]

    def _rewards(self) -> np.ndarray:
        rules, n_agents = self._rules, self._n_agents
        agents, sizes = self._positions[:n_agents], rules.sizes[:n_agents]
        touches = _lengths(agents[:, None] - agents) < (sizes[:, None] + sizes)[..., None]
        touches[np.arange(n_agents), np.arange(n_agents)] = False
        if rules.hunts is None:
            uncovered = _lengths(self._positions[n_agents:, None] - agents).min(axis=1).sum(axis=0)
            return -uncovered * (1 - rules.local_ratio) - touches.sum(axis=1) * rules.local_ratio
        caught = touches[:, rules.hunts].sum(axis=1)
        reach = np.abs(agents)
        straying = np.where(
            reach < 1, np.maximum(reach - 0.9, 0) * 10, np.exp(np.minimum(2 * reach - 2, 3)).clip(max=10)
        )
        prey_rewards = -10 * caught - straying.sum(axis=1)
        return np.where(rules.hunts[:, None], 10 * caught[~rules.hunts].sum(axis=0), prey_rewards)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors[..., 0, :]) + np.square(vectors[..., 1, :]))


@functools.cache
def _is_known_version() -> bool:
    return metadata.version("mpe2").startswith(_KNOWN_VERSION)


def _is_stock(obj: Any) -> bool:
    """Whether no method has been replaced, on the object or in its classes."""
    kinds = type(obj).__mro__[:-1]
    methods = [
        value for kind in kinds for value in vars(kind).values() if isinstance(value, types.FunctionType)
    ]
    modules = {each.__module__.partition(".")[0] for each in (*kinds, *methods)}
    return modules <= {"mpe2", "pettingzoo", "gymnasium", "typing", "abc"} and not any(
        map(callable, vars(obj).values())
    )
