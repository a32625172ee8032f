"""The examples, briefly, and the README's snippets as they stand."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import matplotlib as mpl
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_xrl import RDDQN
from sb3_xrl.envs.highway import DriverReward

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    mpl.use("agg")
    monkeypatch.chdir(tmp_path)


def run(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "512"])
    return runpy.run_path(str(ROOT / "examples" / name))


def test_own_environment(monkeypatch):
    why = run("own_environment.py", monkeypatch)["why"]
    assert why.q_values[:, 1].argmin() == why.action_names.index("right")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "clips"), [("existing_ppo.py", 3), ("highlights_callback.py", 4)])
def test_examples_that_write_a_report(name, clips, monkeypatch):
    run(name, monkeypatch)
    assert (
        Path("report.html").read_text(encoding="utf-8").count("<video") == 2 * clips
    )  # each with its counterfactual


def test_rl_zoo_chooses_the_best_model_by_the_drivers_reward():
    example = ROOT / "examples" / "rl_zoo"
    options = (
        "--algo rddqn --env sb3_xrl/Highway-v0 --gym-packages sb3_xrl.envs -n 80 --eval-freq 80 --seed 0"
    )
    # RL Zoo patches Gymnasium when it is imported.
    command = [sys.executable, example / "train.py", *options.split(), "--conf-file", example / "rddqn.yml"]
    subprocess.run(command, check=True)
    (path,) = Path().glob("logs/rddqn/*/evaluations.npz")
    model = RDDQN.load(path.with_name("best_model.zip"))
    env = make_vec_env(lambda: DriverReward(gym.make("sb3_xrl/Highway-v0"), "Good Citizen"), seed=0)
    with np.load(path) as evaluations:
        assert evaluations["results"].mean() == pytest.approx(evaluate_policy(model, env, 5)[0])


def test_the_readmes_snippets():
    code = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    )
    # Only the amounts of work are cut down.
    exec(re.sub(r"\b\d+_000\b", "256", code), {})
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(f'id="{section}"' in page for section in ("moments", "trust", "team"))
