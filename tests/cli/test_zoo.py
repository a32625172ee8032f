"""RL Zoo patches Gymnasium when it is imported, so it runs in processes of its own."""

import json
import re
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import mo_gymnasium
import pytest
import yaml
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, load, summarize
from tests.cli.old_files import age_model, age_statistics

EXAMPLE = Path(__file__).parents[2] / "examples" / "rl_zoo"
CONFIG = """
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 64
  n_steps: 64
  normalize: true
  frame_stack: 2
  env_wrapper: [gymnasium.wrappers.TimeAwareObservation]
"""


def run(folder, *arguments):
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True)


def test_rddqn_trains_under_rl_zoo_and_its_run_is_explained(tmp_path):
    options = (
        "--algo rddqn --env sb3_xrl/Highway-v0 --gym-packages sb3_xrl.envs -n 400 --eval-freq -1".split()
    )
    run(tmp_path, EXAMPLE / "train.py", *options, "--conf-file", EXAMPLE / "rddqn.yml")
    (folder,) = (tmp_path / "logs" / "rddqn").iterdir()
    model = RDDQN.load(next(folder.glob("*.zip")))
    assert (model.gamma, model.components) == (0.8, ("lane_change", "speed", "right_lane", "crash"))
    run(
        tmp_path,
        "-m",
        "sb3_xrl",
        "explain",
        folder,
        *"--episodes 5 --k 1 --max-steps 3 --budget 0 --no-frames --out out".split(),
    )
    assert load(tmp_path / "out" / "faithfulness.npz").components == model.components


def test_a_runs_wrappers_frame_stack_and_statistics_are_applied(tmp_path):
    (tmp_path / "ppo.yml").write_text(CONFIG)
    run(tmp_path, *"-m rl_zoo3.train --algo ppo --env CartPole-v1 --conf-file ppo.yml --eval-freq -1".split())
    folder = tmp_path / "logs" / "ppo" / "CartPole-v1_1"
    run(
        tmp_path,
        "-m",
        "sb3_xrl",
        "explain",
        folder,
        *"--episodes 3 --k 2 --no-frames --budget 0 --out out".split(),
    )
    env = DummyVecEnv([lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))])
    env = VecFrameStack(VecNormalize.load(folder / "CartPole-v1" / "vecnormalize.pkl", env), 2)
    expected = summarize(PPO.load(folder / "CartPole-v1.zip"), env, 3, 2, frames=False, budget=0)
    for ours, theirs in zip(load(tmp_path / "out" / "summary.npz").clips, expected.clips, strict=True):
        assert ours.observation == pytest.approx(theirs.observation)


def write_run(folder, env_id, model, arguments=(), **config):
    """A run's folder as RL Zoo writes it. Returns the folder of its settings."""
    settings = folder / env_id
    settings.mkdir(parents=True)
    model.save(folder / f"{env_id}.zip")
    files = {
        "args": {"env": env_id, "env_kwargs": None, **dict(arguments)},
        "config": {"policy": "MlpPolicy", **config},
    }
    for name, content in files.items():
        (settings / f"{name}.yml").write_text(yaml.dump(OrderedDict(content)))
    return settings


def explain_all(folder, *lines):
    """Each line's error, or "". One process runs them all."""
    script = (
        "import json, sys; from sb3_xrl.cli import main\n"
        "def error(line):\n"
        "    try: return main(f'explain {line} --episodes 5 --k 1 --max-steps 9 --no-frames'.split()) or ''\n"
        "    except SystemExit as exit: return str(exit)\n"
        "print(json.dumps([error(line) for line in sys.argv[1:]]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *lines], cwd=folder, text=True)
    return json.loads(output.splitlines()[-1])


def test_published_runs_open_or_name_the_remedy(tmp_path):
    def timed():
        return TimeFeatureWrapper(gym.make("Pendulum-v1"))

    env = VecNormalize(DummyVecEnv([timed]))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(64)
    old = write_run(
        tmp_path / "old",
        "Pendulum-v0",
        model,
        normalize=True,
        env_wrapper="utils.wrappers.TimeFeatureWrapper",
    )
    env.save(old / "vecnormalize.pkl")
    age_model(tmp_path / "old" / "Pendulum-v0.zip")
    age_statistics(old / "vecnormalize.pkl")
    cart = PPO("MlpPolicy", "CartPole-v1")
    write_run(tmp_path / "blind", "CartPoleNoVel-v1", cart)
    write_run(tmp_path / "lost", "CartPole-v1", cart, normalize=True)
    write_run(tmp_path / "own", "CartPole-v1", cart, env_wrapper="nowhere.Wrapper")
    (write_run(tmp_path / "empty", "CartPole-v1", cart) / "config.yml").write_text("")
    wrapper = {"sb3_xrl.RewardComponents": {"names": ["treasure", "time"]}}
    diver = PPO("MlpPolicy", mo_gymnasium.make("deep-sea-treasure-v0"))
    write_run(tmp_path / "diver", "deep-sea-treasure-v0", diver, env_wrapper=[wrapper])

    expected = {
        "old": "Pendulum-v0 is retired.*--env Pendulum-v1",
        "old --env Pendulum-v1": "^$",
        "old --env MountainCarContinuous-v0": "The run observes",
        "old --env Pendulum-v1 --critic-steps 100": "^$",
        "blind --remainder alive --critic-steps 100 --action-name left --action-name right": "^$",
        "lost": "vecnormalize.pkl is missing",
        "own": "Cannot find the env_wrapper",
        "empty": "config.yml is damaged",
        "diver --critic-steps 100": "^$",
        "diver --weight a=1 --weight b=2": "already weights",
    }
    for pattern, error in zip(expected.values(), explain_all(tmp_path, *expected), strict=True):
        assert re.search(pattern, error), error
    ours = load(tmp_path / "old-explained" / "summary.npz")
    assert ours.to_pandas().equals(summarize(model, timed(), 5, 1, max_steps=9, frames=False).to_pandas())
    (clip,) = load(tmp_path / "blind-explained" / "summary.npz").clips
    assert (clip.observation[1], clip.observation[3]) == (0, 0)
    assert clip.decomposition.action_names == ("left", "right")
    assert load(tmp_path / "diver-explained" / "faithfulness.npz").components == ("treasure", "time")
