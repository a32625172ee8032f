"""RL Zoo patches Gymnasium when it is imported, so it runs in processes of its own."""

import json
import re
import shutil
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
import yaml
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, load, summarize
from sb3_xrl.envs.highway import DriverReward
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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds runs that RL Zoo itself has trained: the example's, and one with wrappers."""
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "ppo.yml").write_text(CONFIG)
    script = (
        "import runpy, sys\n"
        "for line in sys.argv[2:]:\n"
        "    sys.argv[1:] = line.split()\n"
        f"    runpy.run_path({str(EXAMPLE / 'train.py')!r}, run_name='__main__')"
    )
    shutil.copy(EXAMPLE / "rddqn.yml", folder)
    lines = (
        "--algo rddqn --env sb3_xrl/Highway-v0 --gym-packages sb3_xrl.envs -n 80 --eval-freq 80 --seed 0 "
        "--conf-file rddqn.yml",
        "--algo ppo --env CartPole-v1 --conf-file ppo.yml --eval-freq -1",
    )
    subprocess.run([sys.executable, "-c", script, "-", *lines], cwd=folder, check=True)
    return folder


def test_the_example_chooses_its_best_model_by_the_drivers_reward(folder):
    (path,) = folder.glob("logs/rddqn/*/evaluations.npz")
    model = RDDQN.load(path.with_name("best_model.zip"))
    assert (model.gamma, model.components) == (0.8, ("lane_change", "speed", "right_lane", "crash"))
    env = make_vec_env(lambda: DriverReward(gym.make("sb3_xrl/Highway-v0"), "Good Citizen"), seed=0)
    with np.load(path) as evaluations:
        assert evaluations["results"].mean() == pytest.approx(evaluate_policy(model, env, 5)[0])


def assert_explained_as_trained(folder):
    assert load(folder / "driver" / "faithfulness.npz").components == (
        "lane_change",
        "speed",
        "right_lane",
        "crash",
    )
    run = folder / "logs" / "ppo" / "CartPole-v1_1"
    env = DummyVecEnv([lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))])
    env = VecFrameStack(VecNormalize.load(run / "CartPole-v1" / "vecnormalize.pkl", env), 2)
    (theirs,) = summarize(
        PPO.load(run / "CartPole-v1.zip"), env, 5, 1, frames=False, budget=0, max_steps=9
    ).clips
    (ours,) = load(folder / "cart" / "summary.npz").clips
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


def test_runs_are_explained_as_trained_and_published_ones_open_or_name_the_remedy(folder):
    def timed():
        return TimeFeatureWrapper(gym.make("Pendulum-v1"))

    env = VecNormalize(DummyVecEnv([timed]))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(64)
    old = write_run(
        folder / "old",
        "Pendulum-v0",
        model,
        normalize=True,
        env_wrapper="utils.wrappers.TimeFeatureWrapper",
    )
    env.save(old / "vecnormalize.pkl")
    age_model(folder / "old" / "Pendulum-v0.zip")
    age_statistics(old / "vecnormalize.pkl")
    cart = PPO("MlpPolicy", "CartPole-v1")
    write_run(folder / "blind", "CartPoleNoVel-v1", cart)
    write_run(folder / "lost", "CartPole-v1", cart, normalize=True)
    write_run(folder / "own", "CartPole-v1", cart, env_wrapper="nowhere.Wrapper")
    (write_run(folder / "empty", "CartPole-v1", cart) / "config.yml").write_text("")
    wrapper = {"sb3_xrl.RewardComponents": {"names": ["treasure", "time"]}}
    diver = PPO("MlpPolicy", mo_gymnasium.make("deep-sea-treasure-v0"))
    write_run(folder / "diver", "deep-sea-treasure-v0", diver, env_wrapper=[wrapper])

    (driver,) = folder.glob("logs/rddqn/*")
    expected = {
        f"{driver.relative_to(folder)} --budget 0 --out driver": "^$",
        "logs/ppo/CartPole-v1_1 --budget 0 --out cart": "^$",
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
    for pattern, error in zip(expected.values(), explain_all(folder, *expected), strict=True):
        assert re.search(pattern, error), error
    assert_explained_as_trained(folder)
    ours = load(folder / "old-explained" / "summary.npz")
    assert ours.to_pandas().equals(
        summarize(model, timed(), 5, 1, 12, 12, max_steps=9, frames=False).to_pandas()
    )
    (clip,) = load(folder / "blind-explained" / "summary.npz").clips
    assert (clip.observation[1], clip.observation[3]) == (0, 0)
    assert clip.decomposition.action_names == ("left", "right")
    assert load(folder / "diver-explained" / "faithfulness.npz").components == ("treasure", "time")
