"""Planted faults that were written after diagnose's rules were frozen, without reading them."""

from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from planted_cases import Case, paid, ppo
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from sb3_xrl import load_model


class Gyroscope(gym.ObservationWrapper):
    """CartPole's sensors. A broken gyroscope always reads 0."""

    feature_names = ("position", "speed", "angle", "gyroscope")

    def __init__(self, is_broken):
        super().__init__(gym.make("CartPole-v1"))
        self.gains = np.float32([1, 1, 1, not is_broken])

    def observation(self, observation):
        return observation * self.gains


class Room(gym.Env):
    """Heat or cool a room to its set point. Temperatures are in degrees Celsius."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))
    feature_names, action_names = ("inside", "outside", "set point"), ("heating",)
    reward_component_names = ("comfort", "energy")

    def observe(self):
        return np.float32([self.inside, self.outside, self.set_point])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside, self.outside, self.set_point = self.np_random.uniform([15, 5, 18], [25, 30, 23])
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        heating, self.time = float(action[0]), self.time + 1
        self.inside += 2 * heating + 0.05 * (self.outside - self.inside) + self.np_random.normal(0, 0.1)
        reward, info = paid({"comfort": -abs(self.inside - self.set_point), "energy": -0.1 * heating**2})
        return self.observe(), reward, False, self.time == 30, info


class Junction(gym.Env):
    """Cross three lanes through gaps in the traffic. By mistake, each step without a crash may earn a bonus."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)
    feature_names, action_names = ("progress", "next lane is busy"), ("wait", "go")
    reward_component_names = ("arrival", "crash", "safety", "time")

    def __init__(self, bonus):
        self.bonus = bonus

    def observe(self):
        self.is_busy = bool(self.np_random.random() < 0.4)
        return np.float32([self.lane / 3, self.is_busy])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lane, self.time = 0, 0
        return self.observe(), {}

    def step(self, action):
        crashed = bool(action == 1 and self.is_busy)
        self.lane, self.time = self.lane + int(action), self.time + 1
        arrived = self.lane == 3 and not crashed
        parts = {"arrival": 1.0 * arrived, "crash": -1.0 * crashed, "safety": self.bonus * (not crashed)}
        reward, info = paid(parts | {"time": -0.05}, is_success=arrived)
        return self.observe(), reward, crashed or arrived, self.time == 30, info


class Depot(gym.Env):
    """Drive a cart over a floor to one of the bays, which lie in its corners."""

    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.MultiDiscrete([3, 3])
    feature_names = ("x", "y", "bay x", "bay y")
    corners = ((-3, -3), (-3, 3), (3, -3), (3, 3))

    def __init__(self, bays=corners):
        self.bays = np.array(bays)

    def observe(self):
        return np.float32([*self.place, *self.bay]) / 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(-2, 3, 2), 0
        self.bay = self.np_random.choice(self.bays)
        return self.observe(), {}

    def step(self, action):
        before = np.abs(self.place - self.bay).sum()
        self.place, self.time = np.clip(self.place + action - 1, -4, 4), self.time + 1
        after = np.abs(self.place - self.bay).sum()
        arrived = bool(after == 0)
        reward = 0.1 * float(before - after) + arrived - 0.05
        return self.observe(), reward, arrived, self.time == 20, {"is_success": arrived}


class Market(gym.Env):
    """Hold a long or short position. A moving average that is centred on today takes in tomorrow's price."""

    observation_space = spaces.Dict(
        {
            "returns": spaces.Box(-np.inf, np.inf, (3,)),
            "average": spaces.Box(-np.inf, np.inf, (1,)),
            "news": spaces.Box(-np.inf, np.inf, (1,)),
            "position": spaces.Box(-1, 1, (1,)),
        }
    )
    action_space = spaces.Box(-1, 1, (1,))
    reward_component_names = ("profit", "risk", "fees")

    def __init__(self, is_centred):
        self.is_centred = is_centred

    def observe(self):
        last = self.day + self.is_centred
        return {
            "returns": np.float32(self.returns[self.day - 2 : self.day + 1]),
            "average": np.float32([self.prices[last - 2 : last + 1].mean() - self.prices[self.day]]),
            "news": np.float32([self.news[self.day]]),
            "position": np.float32([self.position]),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.news, self.returns = self.np_random.normal(size=(2, 35))
        for day in range(1, 35):
            self.returns[day] += 0.2 * self.returns[day - 1] + 0.25 * self.news[day - 1]
        self.prices, self.day, self.position = self.returns.cumsum(), 2, 0.0
        return self.observe(), {}

    def step(self, action):
        before, self.position, self.day = self.position, float(action[0]), self.day + 1
        profit, traded = self.position * self.returns[self.day], abs(self.position - before)
        reward, info = paid({"profit": profit, "risk": -0.3 * self.position**2, "fees": -0.02 * traded})
        return self.observe(), reward, False, self.day == 32, info


def dead_input(is_faulty, seed, trained):
    """RL Zoo's settings for CartPole, with a sensor that was dead all along."""
    rates = {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)}
    settings = {"n_steps": 32, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8} | rates
    model = ppo(lambda: Gyroscope(is_faulty), seed, **settings)
    return {"model": trained(model, 40_000), "env": Gyroscope(is_faulty)}


def lost_normaliser(is_faulty, seed, trained):
    """The user's own scaling wrapper is left off after training.

    The check of inputs refuses that, and names the cause. This user overrules it, as the error allows.
    """

    def scaled():
        return TransformObservation(Room(), lambda degrees: (degrees - 20) / 5, None)

    settings = {"learning_rate": 3e-3, "gamma": 0.8, "train_freq": 1, "policy_kwargs": {"net_arch": [32, 32]}}
    model = SAC(
        "MlpPolicy", make_vec_env(scaled, 4, seed), batch_size=64, seed=seed, device="cpu", **settings
    )
    with TemporaryDirectory() as folder:
        trained(model, 6_000).save(f"{folder}/model.zip")
        model = load_model(f"{folder}/model.zip", vecnormalize=False)
    return {"model": model, "env": Room() if is_faulty else scaled()}


def standing_still(is_faulty, seed, trained):
    bonus = 0.25 if is_faulty else 0.0
    settings = {"learning_rate": 2e-3, "gamma": 0.95, "target_update_interval": 200, "batch_size": 64}
    model = DQN("MlpPolicy", Junction(bonus), exploration_fraction=0.5, seed=seed, device="cpu", **settings)
    return {"model": trained(model, 12_000), "env": Junction(bonus)}


def regression(is_faulty, seed, trained):
    """Training goes on with one bay alone, and the others are forgotten. The twin goes on with all four."""
    settings = {"learning_rate": 3e-3, "gamma": 0.9, "ent_coef": 0.03, "seed": seed, "device": "cpu"}
    previous = trained(A2C("MlpPolicy", make_vec_env(Depot, 8, seed), **settings), 50_000, "-before")
    bays = Depot.corners[:1] if is_faulty else Depot.corners
    model = A2C("MlpPolicy", make_vec_env(lambda: Depot(bays), 8, seed), **settings)
    model.policy.load_state_dict(previous.policy.state_dict())
    return {"model": trained(model, 50_000), "env": Depot(), "previous": previous}


def look_ahead(is_faulty, seed, trained):
    """A leaked input, among the keys of a Dict and with a continuous action."""
    settings = {"n_steps": 128, "batch_size": 256, "learning_rate": 2e-3, "gamma": 0.3}
    env = make_vec_env(lambda: Market(is_faulty), 8, seed)
    model = PPO("MultiInputPolicy", env, seed=seed, device="cpu", **settings)
    return {"model": trained(model, 30_000), "env": Market(is_faulty)}


def names_dead_input(found):
    return found.kind in ("constant_input", "ignored_input") and "gyroscope" in f"{found.subject} {found}"


def names_standing_still(found):
    return found.kind == "one_action" or (found.kind != "unpaid_term" and found.subject == "safety")


CASES = [
    Case("dead-input", dead_input, names_dead_input),
    Case("lost-normaliser", lost_normaliser, lambda found: found.kind == "training_gap"),
    Case("standing-still", standing_still, names_standing_still),
    Case("regression", regression, lambda found: found.kind == "regression"),
    Case("look-ahead", look_ahead, lambda found: found.kind == "one_input" and "average" in found.subject),
]
