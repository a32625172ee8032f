"""RL Zoo patches Gymnasium when it is imported, so it runs in processes of its own."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, load, summarize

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
    run(tmp_path, "-m", "sb3_xrl", "explain", folder, *"--episodes 5 --k 1 --max-steps 3 --out out".split())
    assert load(tmp_path / "out" / "faithfulness.npz").components == model.components


def test_a_runs_wrappers_frame_stack_and_statistics_are_applied(tmp_path):
    (tmp_path / "ppo.yml").write_text(CONFIG)
    run(tmp_path, *"-m rl_zoo3.train --algo ppo --env CartPole-v1 --conf-file ppo.yml --eval-freq -1".split())
    folder = tmp_path / "logs" / "ppo" / "CartPole-v1_1"
    run(tmp_path, "-m", "sb3_xrl", "explain", folder, *"--episodes 3 --k 2 --no-frames --out out".split())
    env = DummyVecEnv([lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))])
    env = VecFrameStack(VecNormalize.load(folder / "CartPole-v1" / "vecnormalize.pkl", env), 2)
    expected = summarize(PPO.load(folder / "CartPole-v1.zip"), env, 3, 2, frames=False)
    for ours, theirs in zip(load(tmp_path / "out" / "summary.npz").clips, expected.clips, strict=True):
        assert ours.observation == pytest.approx(theirs.observation)
