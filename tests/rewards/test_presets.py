"""The presets against the real rewards, and the calls that apply them unasked."""

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np
import pytest
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import (
    RDDQN,
    RewardComponents,
    check_decomposition,
    compare,
    decompose,
    evaluate,
    summarize,
    what_if,
)
from sb3_xrl.rewards.names import feature_names

MUJOCO = (
    "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum "
    "Pusher Reacher Swimmer Walker2d"
)
CASES = [
    *((f"{name}-v5", {}) for name in MUJOCO.split()),
    ("Ant-v5", {"ctrl_cost_weight": 2, "include_cfrc_ext_in_observation": False}),
    ("Hopper-v5", {"healthy_reward": 3, "exclude_current_positions_from_observation": False}),
    *((name, {}) for name in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "BipedalWalkerHardcore-v3")),
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("BipedalWalker-v3", {"max_episode_steps": 200}),
]
FEW_CARS = {"vehicles_count": 3, "other_vehicles": 1, "simulation_frequency": 5}


def paid(env, n_steps, policy=None):
    """Each component's total size. The parts must sum without the rounding that the wrapper would excuse."""
    env, totals = RewardComponents(env), {}
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(n_steps):
        action = env.action_space.sample() if policy is None else policy(observation)
        observation, _, terminated, truncated, info = env.step(action)
        for name, value in info["reward_components"].items():
            totals[name] = totals.get(name, 0) + abs(value)
        if terminated or truncated:
            observation, _ = env.reset()
    assert abs(env._history.gap) < 1e-6 * env._history.size
    return totals


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_the_parts_sum_and_all_has_a_name(name, arguments):
    env = gym.make(name, **arguments)
    totals = paid(env, 1100 if "Humanoid" in name else 2000)
    assert all(totals.values())
    assert len(set(feature_names(env))) == env.observation_space.shape[0]
    count = getattr(env.action_space, "n", None) or env.action_space.shape[0]
    assert len(RewardComponents(env).action_names) == count


@pytest.mark.parametrize("continuous", [False, True])
def test_the_lander_in_crashes_and_in_landings(continuous):
    env = gym.make("LunarLander-v3", continuous=continuous, enable_wind=True, wind_power=5.0, gravity=-9.0)
    assert paid(env, 1500)["crash"] > 0
    totals = paid(env, 1500, lambda observation: heuristic(env, observation))
    assert all(value for name, value in totals.items() if name != "crash")


def test_the_landers_parts_are_those_of_its_observations():
    env = RewardComponents(gym.make("LunarLander-v3"))
    before, _ = env.reset(seed=0)
    after, *_, info = env.step(2)
    parts = info["reward_components"]
    assert parts["distance"] == pytest.approx(100 * (np.hypot(*before[:2]) - np.hypot(*after[:2])), abs=1e-4)
    assert parts["speed"] == pytest.approx(100 * (np.hypot(*before[2:4]) - np.hypot(*after[2:4])), abs=1e-4)
    assert (parts["main_engine"], parts["side_engines"]) == (-0.3, 0)


def test_the_mountain_cars_reach_their_goal():
    assert paid(gym.make("MountainCar-v0"), 2000, lambda seen: 2 * int(seen[1] >= 0)) == {"time": 2000}
    totals = paid(gym.make("MountainCarContinuous-v0"), 2000, lambda seen: np.sign(seen[1:] + 1e-6))
    assert totals["goal"] >= 1000
    assert totals["effort"] == pytest.approx(200)


@pytest.mark.parametrize("name", ["BipedalWalker-v3", "LunarLanderContinuous-v3", "Pendulum-v1"])
def test_wrappers_of_observations_and_actions_change_nothing(name):
    env = gym.wrappers.NormalizeObservation(
        gym.wrappers.RescaleAction(gym.make(name), np.float32(0), np.float32(5))
    )
    assert len(paid(env, 300)) > 2
    assert RewardComponents(env).action_names == RewardComponents(gym.make(name)).action_names


@pytest.mark.parametrize(
    ("name", "config", "n_steps"),
    [
        ("two-way-v0", {"simulation_frequency": 2}, 60),
        ("u-turn-v1", {"simulation_frequency": 2}, 40),
        ("exit-v1", {**FEW_CARS, "high_speed_reward": 2, "collision_reward": -1}, 60),
        ("racetrack-v1", FEW_CARS, 80),
        ("lane-keeping-v0", {}, 220),
        ("parking-v0", {"simulation_frequency": 5}, 300),
    ],
)
def test_highway_envs_other_scenarios(name, config, n_steps):
    assert sum(map(bool, paid(gym.make(name, config=config), n_steps).values())) >= 2


@pytest.mark.parametrize("n_episodes", [1, 2])
def test_a_crash_is_a_failure_whatever_a_wrapper_pays_for_it(n_episodes):
    env = gym.wrappers.TransformReward(gym.make("LunarLander-v3"), abs)
    assert evaluate(PPO("MlpPolicy", env, seed=0), env, n_episodes).failure_rate == 1


def test_features_lose_their_names_where_a_wrapper_may_move_them():
    env = pendulum()
    assert feature_names(gym.wrappers.NormalizeObservation(env))[2] == "angular velocity"
    assert feature_names(gym.wrappers.TransformObservation(env, np.flip, None)) is None


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=10)


class Bonus(gym.Wrapper):
    """Changes the reward of an episode's last step alone."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward + 5 * truncated, terminated, truncated, info


CALLS = {
    "evaluate": lambda model, env: evaluate(model, env, 2),
    "what_if": lambda model, env: what_if(model=model, env=env, step=3),
    "summarize": lambda model, env: summarize(model, env, 1, 1, frames=False).clips[0].what_if,
    "compare": lambda model, env: compare([model, model], env, 2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", CALLS)
def test_a_preset_is_applied_unless_a_wrapper_changes_the_reward(call):
    model, venv = PPO("MlpPolicy", pendulum(), seed=0).learn(0), make_vec_env(pendulum, 2)
    inner = list(venv.envs)
    for env in (pendulum(), pendulum, VecNormalize(venv, norm_obs=False)):
        assert CALLS[call](model, env).components == ("angle", "speed", "torque")
    assert venv.envs == inner
    for env in (Bonus(pendulum()), gym.wrappers.TransformReward(pendulum(), np.sign)):
        assert CALLS[call](model, env).components == ("reward",)


def test_a_plain_reward_is_one_component_for_bars_too():
    env = gym.make("CartPole-v1")
    with pytest.warns(UserWarning, match="one bar for the whole reward"):
        model = RDDQN("RDMlpPolicy", env, buffer_size=200, learning_starts=50, seed=0).learn(100)
    assert model.components == decompose(model, env, 100).components == ("reward",)
    assert check_decomposition(model, env, 5).components == ("reward",)
