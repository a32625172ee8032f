"""Environments, disks and processes that fail in mid-run."""

import multiprocessing
import resource
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest

from sb3_xrl import ShapleyExplainer, train_team
from tests.shapley.games import Lottery, Workshop, work


def raises_when_idle(working):
    if not working.any():
        raise KeyError("nobody came")
    return 1.0


def nan_when_idle(working):
    return 1.0 if working.any() else np.nan


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("pay", "error", "message"),
    [(raises_when_idle, KeyError, "nobody came"), (nan_when_idle, ValueError, "reward of NaN")],
)
def test_a_fault_that_only_rollouts_meet_keeps_its_cause(pay, error, message, n_jobs):
    team = ShapleyExplainer(Lottery(pay, steps=9), work, 0, n_jobs=n_jobs)
    # Threads take the same path to a worker and back, without the seconds that new processes need.
    with joblib.parallel_config(backend="threading"), pytest.raises(error, match=message):
        team.explain_episode()


def test_an_observation_of_nan_in_a_rollout_is_named():
    class Blinding(Workshop):
        def step(self, actions):
            observations, *rest = super().step(actions)
            factor = 1 if len(set(actions.values())) == 1 else np.nan
            return {agent: factor * seen for agent, seen in observations.items()}, *rest

    model = train_team(Workshop(), 0, n_envs=1, seed=0)
    with pytest.raises(ValueError, match="observation holds NaN"):
        ShapleyExplainer(Blinding(), model, "random").explain_episode(budget=32)


@pytest.mark.parametrize("room", [0, 20_000])
def test_a_full_disk_is_named_and_the_run_resumes(room, tmp_path):
    team, path = ShapleyExplainer(Lottery(), work, 0), tmp_path / "run"

    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(OSError, match=r"checkpoint .*run cannot be written"):
            team.explain_episode(checkpoint=path)

    child = multiprocessing.get_context("fork").Process(target=without_room)
    child.start()
    child.join()
    assert child.exitcode == 0
    np.testing.assert_equal(vars(team.explain_episode(checkpoint=path)), vars(team.explain_episode()))


ROOT = Path(__file__).parents[2]
KILLED_RUN = """
import psutil
from sb3_xrl import ShapleyExplainer
from tests.shapley.games import Lottery, work

team = ShapleyExplainer(Lottery(), work, 0, n_jobs=2)
team.explain_episode(budget=64)
print(*(child.pid for child in psutil.Process().children()), flush=True)
team.explain_global(10**5)
"""


def test_no_worker_outlives_a_killed_run():
    with subprocess.Popen([sys.executable, "-c", KILLED_RUN], stdout=subprocess.PIPE, cwd=ROOT) as run:
        workers = [psutil.Process(int(pid)) for pid in run.stdout.readline().split()]
        run.kill()
    assert len(workers) >= 2
    deadline = time.monotonic() + 20
    while (left := list(filter(is_at_work, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert not left


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
