from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_xrl import evaluate, load
from tests.counterfactuals.worlds import Corridor, jumper, table_model

CORRIDOR = "--env tests.counterfactuals.worlds:Corridor --episodes 2"


def test_compare_writes_its_numbers_video_and_report(command):
    jumper(Corridor()).save("early/model")
    table_model(Corridor(), np.tile([1.0, 0], (21, 1)), PPO).save("late/model")
    report = Path(command(f"compare early/model.zip late/model.zip {CORRIDOR}"))
    assert sorted(file.name for file in report.parent.iterdir()) == [
        "comparison.npz",
        "disagreements.mp4",
        "report.html",
    ]
    change = load(report.with_name("comparison.npz"))
    assert (change.names, change.summary.clips[0].step) == (("early", "late"), 13)
    assert '"late" earns 15.9 less than "early"' in command.stderr
    command(f"compare mine=late/model.zip early/model.zip early/model.zip {CORRIDOR} --no-frames --out more")
    assert list(load("more/comparison.npz").outcomes) == ["mine (1)", "early (2)", "early (3)"]
    command(f"explain late/model.zip {CORRIDOR} --method failures --critic-steps 0 --no-frames --out why")
    assert load("why/summary.npz").clips[0].step == 13


def test_each_agent_gets_its_own_statistics(command):
    venv = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    models = [
        PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64) for env in (venv, "Pendulum-v1")
    ]
    venv.save("statistics.pkl")
    for name, model in zip("ab", models, strict=True):
        model.save(name)
    line = "compare a.zip b.zip --env Pendulum-v1 --episodes 2 --budget 0 --vecnormalize statistics.pkl"
    with pytest.raises(SystemExit, match="once for each of the 2 agents, with none"):
        command(line)
    command(f"{line} --vecnormalize none")
    for model, outcomes in zip(models, load("comparison/comparison.npz").outcomes.values(), strict=True):
        assert outcomes.returns.tolist() == evaluate(model, gym.make("Pendulum-v1"), 2).returns.tolist()
    with pytest.raises(SystemExit, match="two or more agents"):
        command("compare a.zip --env Pendulum-v1")
