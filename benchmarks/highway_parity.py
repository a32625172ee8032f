"""Drive the fast road and stock highway-v0 with the same seeds and actions, and report how far they differ.

    python benchmarks/highway_parity.py --first 0 --episodes 120

Episode i has seed i, and takes its setting and its way of driving in turn from the lists below.
"""

import argparse
import math
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

import sb3_xrl.envs  # noqa: F401

TOLERANCE = 1e-5
FEATURES = ["presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h", "long_off", "lat_off", "ang_off"]
SETTINGS = {
    "paper": {"vehicles_count": 30, "duration": 80},
    "default": {"duration": 15},
    "one lane": {"lanes_count": 1, "vehicles_count": 5, "duration": 20},
    "two lanes, dense": {"lanes_count": 2, "vehicles_count": 12, "vehicles_density": 2.5, "duration": 20},
    "six lanes, dense": {"lanes_count": 6, "vehicles_count": 25, "vehicles_density": 2, "duration": 15},
    "sparse, long": {"lanes_count": 3, "vehicles_count": 6, "vehicles_density": 0.5, "duration": 80},
    "5 Hz": {"lanes_count": 3, "vehicles_count": 20, "simulation_frequency": 5, "ego_spacing": 1.5},
    "15 decisions a second": {"vehicles_count": 15, "policy_frequency": 15, "duration": 10},
    "uneven frequencies": {
        "vehicles_count": 10,
        "simulation_frequency": 10,
        "policy_frequency": 3,
        "duration": 12,
    },
    "other speeds and rewards": {
        "vehicles_count": 12,
        "duration": 20,
        "initial_lane_id": 3,
        "action": {"type": "DiscreteMetaAction", "target_speeds": [0, 15, 30, 45]},
        "reward_speed_range": [10, 35],
        "collision_reward": -4,
        "normalize_reward": False,
        "offroad_terminal": True,
    },
    "raw observation": {
        "vehicles_count": 12,
        "duration": 20,
        "observation": {
            "type": "Kinematics",
            "vehicles_count": 10,
            "features": FEATURES,
            "normalize": False,
            "see_behind": True,
            "order": "shuffled",
        },
    },
}
# The chance of LANE_LEFT, IDLE, LANE_RIGHT, FASTER and SLOWER.
STYLES = {
    "random": (0.2, 0.2, 0.2, 0.2, 0.2),
    "slow": (0.04, 0.3, 0.04, 0.02, 0.6),
    "fast": (0.1, 0.2, 0.1, 0.6, 0.0),
    "left edge": (0.5, 0.0, 0.05, 0.0, 0.45),
    "right edge": (0.05, 0.0, 0.5, 0.0, 0.45),
}


@dataclass
class Tally:
    episodes: int = 0
    steps: int = 0
    crashes: int = 0
    edge_requests: int = 0
    observation_error: float = 0.0
    reward_error: float = 0.0
    info_error: float = 0.0
    position_error: float = 0.0
    mismatches: int = 0  # of endings, available actions, info keys, and any vehicle's lane or crash

    @property
    def agrees(self) -> bool:
        errors = (self.observation_error, self.reward_error, self.info_error, self.position_error)
        return self.mismatches == 0 and all(error <= TOLERANCE for error in errors)

    def record(self, name: str, ours, theirs) -> None:
        error = float(np.max(np.abs(np.subtract(ours, theirs))))
        setattr(self, name, max(getattr(self, name), math.inf if math.isnan(error) else error))

    def compare_states(self, fast, stock, ours, theirs) -> None:
        """``ours`` and ``theirs`` are what ``reset`` or ``step`` returned."""
        self.record("observation_error", ours[0], theirs[0])
        infos = [
            {"speed": i["speed"], "crashed": i["crashed"], **i["rewards"]} for i in (ours[-1], theirs[-1])
        ]
        self.record("info_error", [infos[0][key] for key in infos[1]], list(infos[1].values()))
        cars, vehicles = fast.unwrapped.vehicles, stock.unwrapped.road.vehicles
        self.record("position_error", cars[["x", "y"]].tolist(), [vehicle.position for vehicle in vehicles])
        self.mismatches += (
            cars[["lane", "target_lane", "crashed"]].tolist()
            != [(v.lane_index[2], v.target_lane_index[2], v.crashed) for v in vehicles]
            or fast.unwrapped.get_available_actions() != stock.unwrapped.get_available_actions()
            or ours[-1].keys() != theirs[-1].keys()
            or infos[0].keys() != infos[1].keys()
        )

    def compare_step(self, fast, stock, action) -> bool:
        """Step both roads, and return whether the episode is over."""
        ours, theirs = fast.step(action), stock.step(action)
        self.steps += 1
        self.compare_states(fast, stock, ours, theirs)
        self.record("reward_error", ours[1], theirs[1])
        self.mismatches += ours[2:4] != theirs[2:4] or ours[4]["action"] != theirs[4]["action"]
        return theirs[2] or theirs[3]

    def compare_episode(self, fast, stock, seed, actions) -> None:
        self.compare_states(fast, stock, fast.reset(seed=seed), stock.reset(seed=seed))
        for action in actions:
            is_lane_change = fast.unwrapped.action_names[action].startswith("LANE")
            self.edge_requests += is_lane_change and action not in stock.unwrapped.get_available_actions()
            if self.compare_step(fast, stock, action):
                break
        self.episodes += 1
        self.crashes += stock.unwrapped.vehicle.crashed


def make_pair(config, **kwargs):
    return [
        gym.make(name, config=config, **kwargs) for name in ("sb3_xrl/Highway-v0", "highway_env:highway-v0")
    ]


def random_actions(seed, style, count=1000):
    return np.random.default_rng(seed).choice(5, size=count, p=STYLES[style])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=120)
    args = parser.parse_args()
    tallies = {name: Tally() for name in SETTINGS}
    for seed in range(args.first, args.first + args.episodes):
        name, style = list(SETTINGS)[seed % len(SETTINGS)], list(STYLES)[seed % len(STYLES)]
        tallies[name].compare_episode(*make_pair(SETTINGS[name]), seed, random_actions(seed, style))
    print(f"{'setting':26}" + "".join(f"{field:>18}" for field in vars(Tally())))
    for name, tally in tallies.items():
        print(f"{name:26}" + "".join(f"{value:>18.4g}" for value in vars(tally).values()))
    sys.exit(
        0 if all(tally.agrees for tally in tallies.values()) else f"The roads differ by over {TOLERANCE}."
    )


if __name__ == "__main__":
    main()
