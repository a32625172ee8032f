import gymnasium as gym
import numpy as np
import pytest
import torch as th
from highway_env.envs.common.graphics import EnvViewer
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import SubprocVecEnv

import sb3_xrl.envs  # noqa: F401
from sb3_xrl import summarize
from sb3_xrl.envs.highway import HighwayVecEnv

CONFIG = {"vehicles_count": 4, "duration": 6, "simulation_frequency": 5, "lanes_count": 2}


def road(name="highway-v0"):
    return gym.make(name, config=CONFIG, render_mode="rgb_array")


@pytest.fixture(scope="module")
def model():
    """Always values the actions LANE_LEFT, IDLE, LANE_RIGHT, FASTER and SLOWER at 9, 10, 0, 4 and 5."""
    model = DQN("MlpPolicy", road(), buffer_size=1, policy_kwargs={"net_arch": []})
    with th.no_grad():
        model.q_net.q_net[0].weight.zero_()
        model.q_net.q_net[0].bias.copy_(th.tensor([9.0, 10.0, 0.0, 4.0, 5.0]))
    return model


def test_clips_are_smooth_at_true_speed_and_nothing_else_is_drawn(model, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    drawn, display = [], EnvViewer.display
    monkeypatch.setattr(EnvViewer, "display", lambda viewer: (drawn.append(viewer.enabled), display(viewer)))
    summary = summarize(model, road(), 3, k=2, before=0, after=1, gap=0, budget=0)
    probes = 2
    assert sum(drawn) <= 2 * 11 + probes
    for clip in summary.clips:
        assert (clip.fps, clip.step_frames.tolist(), len(clip.frames)) == (5, [0, 5], 11)
        assert clip.frames.flags.c_contiguous
        assert all((a != b).any() for a, b in zip(clip.frames, clip.frames[1:], strict=False))


@pytest.mark.parametrize(
    "make", [lambda: road("sb3_xrl/Highway-v0"), lambda: HighwayVecEnv(2, CONFIG, render_mode="rgb_array")]
)
def test_the_fast_road_gives_the_stock_roads_clips(model, make):
    stock, fast = (summarize(model, env, 3, k=2, before=1, after=1) for env in (road(), make()))
    for ours, theirs in zip(fast.clips, stock.clips, strict=True):
        assert (ours.episode, ours.step, ours.fps, ours.action_name) == (
            theirs.episode,
            theirs.step,
            5,
            "IDLE",
        )
        assert np.mean(ours.frames != theirs.frames) < 1e-3


def test_an_unavailable_lane_change_is_left_out_of_importance(model):
    clips = summarize(model, road(), 8, k=8, importance="best_minus_second", frames=False).clips
    in_left_lane = [clip.observation[0, 2] == 0 for clip in clips]
    assert 0 < sum(in_left_lane) < 8
    assert [clip.importance for clip in clips] == [5 if left else 1 for left in in_left_lane]


def test_another_process_draws_without_a_display_or_names_the_cause(model, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = SubprocVecEnv([road], "fork")
    assert all(frame.any() for frame in summarize(model, env, 1, 1, frames=True).clips[0].frames)
    env.close()
    env = SubprocVecEnv([lambda: road().unwrapped], "fork")
    with pytest.raises(ValueError, match="SDL_VIDEODRIVER"):
        summarize(model, env, 1, frames=True)
    env.close()
