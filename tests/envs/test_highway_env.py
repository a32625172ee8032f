"""The fast road as a Gymnasium environment: checkers, refusals, copies and pictures."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pygame
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from benchmarks.highway_parity import make_pair
from sb3_xrl.envs.highway import make_paper_env
from sb3_xrl.envs.highway.drawing import Painter

ACTIONS = [4, 0, 1, 2, 2, 3]


def make(render_mode=None, **config):
    return gym.make("sb3_xrl/Highway-v0", config=config, render_mode=render_mode)


def trace(env):
    steps = [env.step(action) for action in ACTIONS]
    return [(obs.tolist(), *rest) for obs, *rest in steps], env.reset()[0].tolist()


@pytest.mark.filterwarnings("ignore:.*(infinity|unconventional shape)")
def test_checkers_pass(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    gymnasium_check_env(make("rgb_array").unwrapped)
    sb3_check_env(make("rgb_array"), skip_render_check=False)
    sb3_check_env(make_paper_env("Basic"))


def test_imports_stay_light():
    script = """
import sys, gymnasium, sb3_xrl.envs, sb3_xrl.envs.highway
assert gymnasium.spec("sb3_xrl/Highway-v0")
assert not {"numba", "torch", "highway_env"} & sys.modules.keys()
import sb3_xrl.envs.highway.env
assert not {"torch", "highway_env"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "config",
    [
        {"controlled_vehicles": 2},
        {"other_vehicles_type": "highway_env.vehicle.behavior.LinearVehicle"},
        {"manual_control": True},
        {"show_trajectories": True},
        {"lane_change_reward": -0.1},
        {"on_road_reward": 1},
        {"observation": {"type": "OccupancyGrid"}},
        {"observation": {"type": "Kinematics", "flatten": True}},
        {"observation": {"type": "Kinematics", "features": ["x", "on_road"]}},
        {"observation": {"type": "Kinematics", "order": "reversed"}},
        {"action": {"type": "ContinuousAction"}},
    ],
)
def test_what_is_not_implemented_is_refused_by_every_route(config):
    with pytest.raises(ValueError, match="stock highway-v0"):
        make(**config)
    env = make()
    with pytest.raises(ValueError, match="stock highway-v0"):
        env.reset(options={"config": config})
    env.reset()
    assert env.unwrapped.config == env.unwrapped.default_config()
    env.unwrapped.config.update(config)
    with pytest.raises(ValueError, match="stock highway-v0"):
        env.step(1)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"lane_count": 3}, "Did you mean 'lanes_count'"),
        ({"lanes_count": 0}, "lanes_count"),
        ({"vehicles_count": 2.5}, "vehicles_count"),
        ({"vehicles_density": 0}, "vehicles_density"),
        ({"initial_lane_id": 4}, "from 0 to 3"),
        ({"policy_frequency": 30}, "at most"),
        ({"duration": float("nan")}, "duration"),
        ({"reward_speed_range": [20, 20]}, "reward_speed_range"),
        ({"collision_reward": 0.5}, "to normalise"),
        ({"observation": {"vehicles_count": 3}}, "'type'"),
        ({"observation": {"type": "Kinematics", "vehicles_count": 0}}, "vehicles_count"),
        ({"observation": {"type": "Kinematics", "features_range": {"x": [1]}}}, "features_range"),
        ({"action": {"type": "DiscreteMetaAction", "target_speeds": [20]}}, "target_speeds"),
        ({"action": {"type": "DiscreteMetaAction", "lateral": False, "longitudinal": False}}, "lateral"),
    ],
)
def test_invalid_settings_are_named(config, message):
    with pytest.raises(ValueError, match=message):
        make(**config)


def test_settings_passed_as_bare_options_are_refused():
    with pytest.raises(ValueError, match="lanes_count"):
        make().reset(options={"lanes_count": 2})


@pytest.mark.parametrize("action", [-1, 5, 1.5, None, "IDLE", np.array([1, 2])])
def test_invalid_actions_are_refused(action):
    env = make().unwrapped
    with pytest.raises(ValueError, match="LANE_LEFT"):
        env.step(action)
    assert env.time == 0


@pytest.mark.parametrize("action", [np.int32(3), np.array(3), np.array([3])])
def test_actions_as_sb3_gives_them(action):
    env = make().unwrapped
    env.step(action)
    assert env.vehicles["target_speed"][0] == 30


def test_the_callers_config_is_not_shared():
    config = {"observation": {"type": "Kinematics"}}
    env = make(**config)
    env.unwrapped.config["observation"]["vehicles_count"] = 2
    assert config == {"observation": {"type": "Kinematics"}}


def test_a_seed_replays_on_a_used_road():
    fresh, used = make(vehicles_density=3), make(vehicles_density=3)
    used.reset(seed=9)
    for _ in range(30):
        used.step(3)
    assert used.unwrapped.vehicles["crashed"].any()
    fresh.reset(seed=1)
    used.reset(seed=1)
    assert trace(fresh) == trace(used)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copies_continue_from_the_real_state(duplicate):
    env = make_paper_env("Good Citizen", render_mode="rgb_array")
    env.reset(seed=3)
    env.step(0)
    picture, frames = env.render(), []
    env.unwrapped.on_frame = lambda frame: frames.append(frame)
    twin = duplicate(env)
    assert np.array_equal(twin.render(), picture)
    twins_trace = trace(twin)
    assert not frames
    env.unwrapped.on_frame = None
    assert trace(env) == twins_trace


def test_frames_match_stock_between_decisions_and_through_a_crash(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    config = {"lanes_count": 3, "vehicles_count": 8, "vehicles_density": 3, "simulation_frequency": 5}
    config |= {"scaling": 7, "screen_width": 501, "centering_position": [0.4, 0.6]}
    fast, stock = make_pair(config, render_mode="rgb_array")
    ours, theirs = [], []
    fast.unwrapped.on_frame = ours.append
    monkeypatch.setattr(stock.unwrapped, "_automatic_rendering", lambda: theirs.append(stock.render()))
    for env, frames in ((fast, ours), (stock, theirs)):
        env.reset(seed=0)
        frames.append(env.render())
        for action in (0, 3, 2, 3, 3):
            info = env.step(action)[4]
            frames.append(env.render())
        assert info["crashed"]
    assert len(ours) == 1 + 5 * 5
    assert np.array_equal(ours, theirs)
    assert all(
        frame.flags.c_contiguous and frame.flags.writeable and frame.dtype == np.uint8 for frame in ours
    )


def test_frames_are_real_under_the_dummy_driver_and_after_pygame_quits(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = make("rgb_array")
    env.reset(seed=0)
    frame = env.render()
    assert (frame == (50, 200, 0)).all(axis=-1).any()  # the driver's green
    pygame.quit()
    assert np.array_equal(env.render(), frame)


def test_drawing_changes_nothing():
    config = {"observation": {"type": "Kinematics", "order": "shuffled"}, "simulation_frequency": 6}
    plain, drawn = make(**config), make("rgb_array", **config)
    frames = []
    drawn.unwrapped.on_frame = frames.append
    plain.reset(seed=2)
    drawn.reset(seed=2)
    drawn.render()
    assert trace(plain) == trace(drawn)
    assert len(frames) == 5 * len(ACTIONS)


def test_nothing_is_drawn_unless_asked(monkeypatch):
    env = make("rgb_array")
    env.reset(seed=0)
    env.render()
    monkeypatch.setattr(Painter, "draw", lambda *_: pytest.fail("drew a hidden frame"))
    env.step(1)


def test_a_new_config_gets_a_new_picture_and_frame_rate():
    env, other = make("rgb_array"), make()
    env.reset(seed=0)
    env.render()
    env.reset(seed=0, options={"config": {"screen_width": 300, "vehicles_count": 2, "policy_frequency": 5}})
    assert env.render().shape == (150, 300, 3)
    assert (env.metadata["render_fps"], other.metadata["render_fps"]) == (5, 1)


def test_the_window_shows_the_current_state(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    window, array = make("human"), make("rgb_array")
    for env in (window, array):
        env.reset(seed=0)
        env.step(0)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    window.close()
    assert np.array_equal(shown, array.render())
