"""Many futures of the fast road at once, for rollouts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics
from stable_baselines3.common.monitor import Monitor

from sb3_xrl.envs.highway.drivers import DriverPay, DriverReward
from sb3_xrl.envs.highway.roads import Roads
from sb3_xrl.presets.highway_rewards import highway_components
from sb3_xrl.rewards import RewardComponents
from sb3_xrl.rewind.simulation import GYM_AGENT
from sb3_xrl.utils.wrappers import layers

if TYPE_CHECKING:
    from sb3_xrl.envs.highway.env import FastHighwayEnv

_HARMLESS = (OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, Monitor)
_ARRAYS = ("cars", "orders", "outcomes", "observations", "commands")


class RoadBatches(NamedTuple):
    """Makes batches of a road, with its driver's reward if it has one."""

    road: FastHighwayEnv
    pay: DriverPay | None
    possible_agents: tuple[str, ...] = (GYM_AGENT,)

    @classmethod
    def of(cls, env: gym.Env) -> RoadBatches | None:
        """None if a wrapper may change what the road does or pays."""
        *wrappers, road = layers(env)
        pay = None
        for wrapper in reversed(wrappers):
            if type(wrapper) is DriverReward:
                pay = wrapper.pay
            elif type(wrapper) not in _HARMLESS and not _only_reports(wrapper):
                return None
        return cls(road, pay)

    @property
    def np_random(self) -> np.random.Generator:
        return self.road.np_random

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.road.roads, name) for name in _ARRAYS}

    def make_batch(self, states: Sequence[Any], rngs: Sequence[Any], absent: np.ndarray) -> RoadBatch:
        roads = Roads(self.road.roads.config, len(states))
        for name in _ARRAYS:
            array = getattr(roads, name)
            for row, state in enumerate(states):
                array[row] = state[name][0]
        return RoadBatch(roads, self.pay, rngs)


class RoadBatch:
    """One road in each row. ``terminated`` and ``failed`` say what the last step did to each."""

    def __init__(self, roads: Roads, pay: DriverPay | None, rngs: Sequence[Any]) -> None:
        self._roads, self._pay, self._rngs = roads, pay, rngs
        self._first_rows = np.arange(len(roads.cars))

    def observe(self) -> dict[str, np.ndarray]:
        return {GYM_AGENT: self._roads.observations}

    def step(self, actions: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        roads, outcomes = self._roads, self._roads.outcomes
        before = {"right_lane_reward": outcomes["right_lane"].copy()}
        roads.commands[:] = roads.command_of_action[actions[GYM_AGENT]]
        roads.advance(0, len(outcomes), roads.frames, roads.seconds)
        for row, first in enumerate(self._first_rows.tolist() if roads.is_shuffled else ()):
            roads.shuffle(row, self._rngs[first])
        features: Any = {
            "collision_reward": outcomes["crashed"],
            "right_lane_reward": outcomes["right_lane"],
            "high_speed_reward": outcomes["high_speed"],
            "on_road_reward": outcomes["on_road"],
        }
        pay = self._pay
        parts = (
            highway_components(features, roads.config) if pay is None else pay.components(before, features)
        )
        rewards = np.empty((len(outcomes), 1, len(parts)))
        for column, part in enumerate(parts.values()):
            rewards[:, 0, column] = part
        self.terminated, self.failed = outcomes["terminated"], outcomes["crashed"]
        return rewards, self.terminated | outcomes["truncated"]

    def keep(self, rows: np.ndarray) -> None:
        self._first_rows = self._first_rows[rows]
        for name in _ARRAYS:
            setattr(self._roads, name, getattr(self._roads, name).take(rows, axis=0))


def _only_reports(wrapper: Any) -> bool:
    """Whether it is a ``RewardComponents`` that passes on the road's own components."""
    arguments = wrapper._saved_kwargs if type(wrapper) is RewardComponents else None
    return arguments is not None and arguments["components"] is None and arguments["remainder"] is None
