"""HighwayVecEnv against SB3's DummyVecEnv over single roads."""

import copy
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from sb3_xrl import RDDQN
from sb3_xrl.envs.highway import DriverReward, HighwayVecEnv, make_paper_vec_env
from sb3_xrl.rewards import COMPONENTS_KEY, RewardComponents

CONFIG = {"vehicles_count": 30, "duration": 6}
THREADED = 40  # enough roads for several threads


def roll(venv, steps=15):
    results = []
    for actions in np.random.default_rng(0).integers(5, size=(steps, venv.num_envs)):
        results.append((venv.step(actions), list(venv.reset_infos), venv.env_method("get_available_actions")))
    return results


def final_observations(n_envs):
    venv = HighwayVecEnv(n_envs, CONFIG, seed=0, n_threads=2)
    venv.reset()
    return roll(venv, 3)[-1][0][0]


@pytest.mark.parametrize(
    ("n_envs", "config", "pay"),
    [
        (4, CONFIG, {}),
        (
            4,
            CONFIG | {"observation": {"type": "Kinematics", "order": "shuffled"}},
            {"driver": "Good Citizen"},
        ),
        (THREADED, CONFIG, {"driver": {"lane_change": -1, "speed": 2}, "normalize": True}),
    ],
)
def test_equals_separate_roads(n_envs, config, pay):
    def make():
        road = gym.make("sb3_xrl/Highway-v0", config=config)
        return DriverReward(road, **pay) if pay else RewardComponents(road)

    ours, theirs = HighwayVecEnv(n_envs, config, n_threads=3, **pay), DummyVecEnv([make] * n_envs)
    assert ours.seed(7) == theirs.seed(7)
    for _ in range(2):  # the second reset is unseeded
        np.testing.assert_array_equal(ours.reset(), theirs.reset())
        results = roll(ours)
        np.testing.assert_equal(results, roll(theirs))
    endings = {i["TimeLimit.truncated"] for r in results for i in r[0][3] if "terminal_observation" in i}
    assert endings == {False, True}
    assert [array.dtype for array in results[0][0][:3]] == [np.float32, np.float32, bool]
    for name in ("reward_component_names", "action_names", "config"):
        assert ours.get_attr(name, [0, 2]) == theirs.get_attr(name, [0, 2])
    for name in ("get_available_actions", "action_masks"):
        assert ours.has_attr(name) == theirs.has_attr(name)


def test_unseeded_roads_differ():
    assert len({obs.tobytes() for obs in HighwayVecEnv(4).reset()}) == 4


def test_monitor_and_normalize_wrap_it():
    venv = VecNormalize(VecMonitor(make_paper_vec_env("Good Citizen", 3, steps=5, seed=0)))
    venv.reset()
    returns, episodes = np.zeros(3), 0
    for (_, _, dones, infos), *_ in roll(venv):
        returns += [sum(info[COMPONENTS_KEY].values()) for info in infos]
        for road in np.flatnonzero(dones):
            assert infos[road]["episode"]["r"] == pytest.approx(returns[road], rel=1e-5)
            returns[road], episodes = 0, episodes + 1
    assert episodes >= 9
    assert venv.get_attr("reward_component_names") == [("lane_change", "speed", "right_lane", "crash")] * 3


def test_rddqn_learns_to_keep_right():
    venv = VecMonitor(make_paper_vec_env("Basic", 16, steps=10, config={"vehicles_count": 0}))
    model = RDDQN("RDMlpPolicy", venv, 5e-3, gamma=0.5, train_freq=1, target_update_interval=200, seed=0)
    model.learn(8_000)
    # From the leftmost lane, the best return is 5 + 10 + 8 * 15; a random driver averages about 75.
    assert evaluate_policy(model, venv, 32)[0] >= 135


def test_rddqn_learns_the_stock_rewards_components():
    venv = HighwayVecEnv(16, {"vehicles_count": 0, "duration": 10})
    model = RDDQN("RDMlpPolicy", venv, 2e-3, gamma=0.5, train_freq=1, target_update_interval=200, seed=0)
    why = model.learn(8_000).explain(venv.reset()[0])
    # Nothing can be hit, so survival pays 2/3 at every step, and time limits are bootstrapped through.
    survival = why.q_values[why.action, why.components.index("survival")]
    assert survival == pytest.approx((2 / 3) / (1 - 0.5), abs=0.1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda venv: pickle.loads(pickle.dumps(venv))])
def test_copies_continue_from_the_real_state(duplicate):
    venv = make_paper_vec_env("Dazed and Confused", THREADED, seed=0, render_mode="rgb_array")
    venv.reset()
    roll(venv, 2)
    venv.env_method("render", indices=0)
    np.testing.assert_equal(roll(duplicate(venv)), roll(venv))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_worker_processes_after_the_parent_has_used_threads(start_method):
    expected = final_observations(THREADED)
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        result = pool.apply_async(final_observations, [THREADED]).get(timeout=120)
        # Leaving the block sends SIGTERM, which a fork of a process that has started SDL ignores.
        pool.close()
        pool.join()
    np.testing.assert_array_equal(result, expected)


def test_images_are_each_roads_own():
    venv = HighwayVecEnv(2, seed=4, render_mode="rgb_array")
    venv.reset()
    road = gym.make("sb3_xrl/Highway-v0", render_mode="rgb_array")
    road.reset(seed=5)
    np.testing.assert_array_equal(venv.get_images()[1], road.render())
    assert venv.render().shape == (300, 600, 3)


def test_options_change_every_road_or_none():
    venv = HighwayVecEnv(2, seed=0)
    venv.set_options({"config": {"lanes_count": 2}})
    np.testing.assert_array_equal(venv.reset(), HighwayVecEnv(2, {"lanes_count": 2}, seed=0).reset())
    venv.set_options([{"config": {"lanes_count": 3}}, {}])
    with pytest.raises(ValueError, match="share one configuration"):
        venv.reset()
    venv.set_options({"config": {"observation": {"type": "Kinematics", "vehicles_count": 2}}})
    with pytest.raises(ValueError, match="fixed"):
        venv.reset()
    assert venv.config["lanes_count"] == 2


def test_misuse_is_refused():
    venv = HighwayVecEnv(2)
    with pytest.raises(gym.error.ResetNeeded):
        venv.step(np.array([1, 1]))
    venv.reset()
    for actions in ([1], [1, 5], [-1, 1], [0.5, 1]):
        with pytest.raises(ValueError, match="action"):
            venv.step(np.array(actions))
    with pytest.raises(AttributeError, match="set_options"):
        venv.set_attr("config", {})
    with pytest.raises(ValueError, match="n_envs"):
        HighwayVecEnv(0)
    with pytest.raises(ValueError, match="normalize_reward"):
        HighwayVecEnv(normalize=True)
    with pytest.raises(ValueError, match="stock highway-v0"):
        HighwayVecEnv(config={"controlled_vehicles": 2})
