"""A batch of roads: the state arrays that the kernels work on, for the single environment and the VecEnv."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_xrl.envs.highway import kernels
from sb3_xrl.envs.highway.config import ACTION_DEFAULTS, OBSERVATION_DEFAULTS


def _record(dtype: np.dtype, **fields: Any) -> np.ndarray:
    return np.array([tuple(fields[name] for name in dtype.names or ())], dtype)


def _columns(observation: Mapping[str, Any], lanes: int) -> np.ndarray:
    limits = {"x": kernels.PERCEPTION_DISTANCE, "y": kernels.LANE_WIDTH * lanes}
    limits["vx"] = limits["vy"] = 2 * kernels.MAX_SPEED
    ranges = observation["features_range"] or {name: (-limit, limit) for name, limit in limits.items()}
    rows = [
        (
            *ranges.get(name, (-1, 1)),
            kernels.FEATURES.index(name),
            observation["normalize"] and name in ranges,
        )
        for name in observation["features"] or kernels.FEATURES[:5]
    ]
    return np.array(rows, kernels.COLUMN)


def _action_names(action: Mapping[str, Any]) -> tuple[str, ...]:
    if not action["lateral"]:
        return ("SLOWER", "IDLE", "FASTER")
    return kernels.COMMANDS if action["longitudinal"] else kernels.COMMANDS[:3]


class Roads:
    """Independent roads with one configuration.

    :param config: a configuration from ``updated_config``
    :param count: the number of roads
    """

    def __init__(self, config: dict[str, Any], count: int) -> None:
        observation = OBSERVATION_DEFAULTS | config["observation"]
        action = ACTION_DEFAULTS | config["action"]
        self.lanes: int = config["lanes_count"]
        self.is_shuffled: bool = observation["order"] == "shuffled"
        self.layout = _record(
            kernels.LAYOUT,
            lanes=self.lanes,
            initial_lane=-1 if config["initial_lane_id"] is None else config["initial_lane_id"],
            ego_spacing=config["ego_spacing"],
            spacing=1 / config["vehicles_density"],
            lane_factor=np.exp(-self.lanes / 8),
            sorted=not self.is_shuffled,
            **{key: observation[key] for key in ("absolute", "see_behind", "clip")},
        )
        self.columns = _columns(observation, self.lanes)
        self.target_speeds = np.array(action["target_speeds"] or (20, 25, 30), np.float64)
        self.action_names = _action_names(action)
        self.command_of_action = np.array(
            [kernels.COMMANDS.index(name) for name in self.action_names], np.int64
        )
        shape = (observation["vehicles_count"], len(self.columns))
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space: spaces.Space = spaces.Discrete(len(self.action_names))

        self.cars = np.zeros((count, 1 + config["vehicles_count"]), kernels.CAR)
        self.orders = np.zeros(self.cars.shape, np.int64)
        self.commands = np.zeros(count, np.int64)
        self.outcomes = np.zeros(count, kernels.OUTCOME)
        self.observations = np.zeros((count, *shape), np.float32)
        self.set_rules(config)

    def set_rules(self, config: dict[str, Any]) -> None:
        """Take the settings that apply at once, even in the middle of an episode."""
        self.config = config
        self.frames = int(config["simulation_frequency"] // config["policy_frequency"])
        self.seconds = float(1 / config["policy_frequency"])
        slow, fast = config["reward_speed_range"]
        self.rules = _record(
            kernels.RULES,
            dt=1 / config["simulation_frequency"],
            duration=config["duration"],
            slow=slow,
            fast=fast,
            offroad_terminal=config["offroad_terminal"],
        )

    def reset(self, road: int, rng: np.random.Generator) -> dict[str, Any]:
        """Start an episode on one road, and return its info. The observation is in ``observations``."""
        kernels.populate(rng, self.cars, self.orders, road, self.layout, self.target_speeds)
        self.outcomes["time"][road] = 0.0
        self.commands[road] = kernels.IDLE
        self.advance(road, road + 1, 0, 0.0)
        self.shuffle(road, rng)
        return report(self.outcomes.item(road), self.action_names.index("IDLE"))[2]

    def advance(self, start: int, stop: int, frames: int, seconds: float) -> None:
        """Obey ``commands`` on a range of roads and simulate. Threads may run ranges that do not overlap."""
        kernels.advance(
            self.cars,
            self.orders,
            self.outcomes,
            self.observations,
            self.layout,
            self.rules,
            self.target_speeds,
            self.columns,
            self.commands,
            start,
            stop,
            frames,
            seconds,
        )

    def shuffle(self, road: int, rng: np.random.Generator) -> None:
        """Shuffle the other vehicles' rows, if the observation asks for it."""
        if self.is_shuffled:
            rng.shuffle(self.observations[road, 1:])

    def available_actions(self, road: int) -> list[int]:
        """The actions that highway-env would call available, in its order."""
        ego = self.cars[road, 0]
        lane, speed_index = ego["lane"], ego["speed_index"]
        is_available = {
            "IDLE": True,
            "LANE_LEFT": kernels.can_reach(ego, lane - 1, self.lanes),
            "LANE_RIGHT": kernels.can_reach(ego, lane + 1, self.lanes),
            "FASTER": speed_index < len(self.target_speeds) - 1,
            "SLOWER": speed_index > 0,
        }
        names = self.action_names
        return [names.index(name) for name, available in is_available.items() if available and name in names]

    def invalid_action(self, action: Any) -> ValueError:
        """The error for an action outside the action space."""
        return ValueError(
            f"An action is one of the integers in {dict(enumerate(self.action_names))}, not {action!r}."
        )


def report(outcome: tuple[Any, ...], action: Any) -> tuple[bool, bool, dict[str, Any]]:
    """``terminated``, ``truncated`` and highway-env's info, from one row of ``Roads.outcomes``."""
    _, speed, right_lane, high_speed, crashed, on_road, terminated, truncated = outcome
    features = {
        "collision_reward": 1.0 if crashed else 0.0,
        "right_lane_reward": right_lane,
        "high_speed_reward": high_speed,
        "on_road_reward": 1.0 if on_road else 0.0,
    }
    return terminated, truncated, {"speed": speed, "crashed": crashed, "action": action, "rewards": features}
