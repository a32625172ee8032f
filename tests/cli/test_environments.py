"""Environments as users name them."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from minigrid import wrappers
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

from sb3_xrl import load, summarize
from tests.worlds import Painted, stakes_model

QUICK = "--episodes 5 --k 1 --max-steps 6 --out out"
ROOM = "MiniGrid-Empty-5x5-v0"
events = []


class Watched(Painted):
    def __init__(self):
        super().__init__()
        self.render_mode = None
        events.append("made")

    def close(self):
        events.append("closed")


def passes_everything_on(**kwargs):
    return Watched(**kwargs)


def team_that_cannot_draw(**kwargs):
    return (lambda: simple_spread_v4.parallel_env(N=2, max_cycles=2))(**kwargs)


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.FlatObsWrapper,
        wrappers.ImgObsWrapper,
        lambda env: wrappers.ImgObsWrapper(wrappers.FullyObsWrapper(env)),
    ],
)
def test_minigrid_gets_the_wrappers_that_fit_the_model(wrap, command):
    model = PPO("MlpPolicy", wrap(gym.make(ROOM)), n_steps=64)
    model.save("agent")
    command(f"explain agent --env {ROOM} {QUICK} --no-frames")
    expected = summarize(model, wrap(gym.make(ROOM)), 5, 1, max_steps=6, frames=False)
    assert load("out/summary.npz").to_pandas().equals(expected.to_pandas())


def test_minigrids_wrappers_are_not_guessed_where_two_fit(command):
    room = "MiniGrid-LavaGapS7-v0"  # as large as the agent's view
    PPO("MlpPolicy", wrappers.ImgObsWrapper(gym.make(room)), n_steps=64).save("agent")
    with pytest.raises(SystemExit, match=r"--wrapper.*ImgObsWrapper"):
        command(f"explain agent --env {room}")


def test_minigrid_trains_and_is_explained_by_its_id(command):
    command(f"train --env {ROOM} --remainder goal --timesteps 8 --n-envs 1 --set buffer_size=9")
    command(f"explain model --env {ROOM} --remainder goal {QUICK} --no-frames")
    assert load("out/summary.npz").clips[0].decomposition.action_names[:2] == ("left", "right")


def test_a_factory_that_refuses_render_mode_still_gets_its_report(command):
    stakes_model().save("agent")
    line = f"explain agent --env {__name__}:passes_everything_on {QUICK}"
    with pytest.raises(SystemExit, match=r"does not take render_mode.*Leave out --frames"):
        command(f"{line} --frames")
    assert "show observations" in Path(command(line)).read_text(encoding="utf-8")


def test_a_team_that_cannot_draw_still_gets_its_report(command):
    env = f"--env {__name__}:team_that_cannot_draw"
    command(f"train --team {env} --timesteps 8 --n-envs 1 --set n_steps=32")
    command(f"credit model {env} --episodes 2")
    assert "no video" in command.stderr
    assert load("credit/episode.npz").frames is None


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        (f"explain agent {QUICK}", False),
        ("explain agent --k 0", True),
        ("explain agent --action-name one", True),
        ("train --timesteps 8 --n-envs 2", False),
        ("train --set gama=1", True),
    ],
)
def test_environments_are_closed_however_the_command_ends(line, fails, command):
    stakes_model().save("agent")
    events.clear()
    try:
        command(f"{line} --env {__name__}:Watched")
    except SystemExit:
        assert fails
    else:
        assert not fails
    assert events.count("closed") == events.count("made") > 0


@pytest.mark.parametrize(("old", "new"), [("LunarLander-v2", "LunarLander-v3"), ("Hopper-v3", "Hopper-v5")])
def test_a_retired_id_names_its_successor(old, new, command):
    stakes_model().save("agent")
    with pytest.raises(SystemExit, match=f"{old} is retired.*--env {new}"):
        command(f"explain agent --env {old}")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
@pytest.mark.parametrize("backend", [{}, {"MUJOCO_GL": "glfw"}])
def test_mujoco_without_a_display_draws_or_names_the_remedy(backend, tmp_path):
    PPO("MlpPolicy", "Hopper-v5").save(tmp_path / "agent")
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    arguments = "-m sb3_xrl explain agent --env Hopper-v5 --episodes 1 --k 1 --max-steps 2 --budget 0".split()
    variables = {name: value for name, value in os.environ.items() if name not in unset} | backend
    run = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True, check=True
    )
    assert "Traceback" not in run.stderr
    if backend or ctypes.util.find_library("OSMesa"):
        assert ("libosmesa6" in run.stderr) == bool(backend)
        assert ("show observations" in Path(run.stdout.strip()).read_text(encoding="utf-8")) == bool(backend)
