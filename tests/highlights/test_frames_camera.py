"""MuJoCo's camera follows the body, unless the user chose one."""

import ctypes.util
import os
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_xrl import HighlightsRecorder, summarize
from tests.highlights.test_frames import VECTORISE


class ShowsCamera(gym.Wrapper):
    """Its frames hold the id, plus 1, of the camera that MuJoCo would draw with. That needs no OpenGL."""

    def __init__(self, name="Hopper-v5", **arguments):
        super().__init__(gym.make(name, render_mode="rgb_array", max_episode_steps=3, **arguments))

    def render(self):
        return np.full((4, 4, 3), self.unwrapped.mujoco_renderer.camera_id + 1, np.uint8)


def cameras(frames):
    return set((np.ravel(frames).astype(int) - 1).tolist())


@pytest.mark.parametrize("kind", [*VECTORISE, "recorder"])
@pytest.mark.parametrize(
    ("arguments", "follows"),
    [
        ({}, True),
        ({"camera_id": -1}, False),
        ({"default_camera_config": {"distance": 9.0}}, False),
        ({"name": "InvertedPendulum-v5"}, False),  # it has no camera that follows
    ],
)
def test_the_camera_follows_unless_one_is_chosen_and_is_put_back(arguments, follows, kind):
    make = partial(ShowsCamera, **arguments)
    model, env = PPO("MlpPolicy", make(), n_steps=64), VECTORISE.get(kind, VECTORISE["plain"])(make)
    if kind == "recorder":
        env = HighlightsRecorder(env, model, k=1, method="frequency")
        env.reset(seed=0)
        env.step(env.action_space.sample())
        summary = env.summary()
    else:
        summary = summarize(model, env, 1, 1, method="frequency")
    own = make()
    expected = {own.unwrapped.model.camera("track").id} if follows else cameras(own.render())
    assert cameras(summary.clips[0].frames) == expected
    assert cameras(env.render() if isinstance(env, gym.Env) else env.env_method("render")) == cameras(
        own.render()
    )
    env.close()


DRAWS = """
import gymnasium as gym, numpy as np
from stable_baselines3 import PPO
from sb3_xrl import summarize

env = gym.make("Hopper-v5", render_mode="rgb_array", width=48, height=48, max_episode_steps=3)
env.reset(seed=0)
before = env.render()
model = PPO("MlpPolicy", env, seed=0)
clip, again = (summarize(model, env, 1, 1, 0, 0, budget=200).clips[0] for _ in range(2))
assert np.array_equal(env.render(), before)
assert np.array_equal(clip.counterfactual.real.frames[0], clip.frames[0])
assert np.array_equal(clip.frames, again.frames) and clip.frames.std() > 10
"""


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
def test_copies_that_draw_leave_the_users_environment_its_opengl_context():
    subprocess.run([sys.executable, "-c", DRAWS], env=os.environ | {"MUJOCO_GL": "osmesa"}, check=True)
