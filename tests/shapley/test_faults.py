"""Environments, disks and processes that fail in mid-run."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.rollouts import workers
from sb3_xrl.rollouts.checkpoint import Checkpoint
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


CALLS = {
    "episode": lambda team, path: team.explain_episode(budget=200, method="regression", checkpoint=path),
    "global": lambda team, path: team.explain_global(3, budget=64, checkpoint=path),
}


def forked(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    return child


def test_a_disk_that_fills_again_and_again_is_named_and_the_run_resumes(tmp_path):
    team, path = ShapleyExplainer(Lottery(), work, 0), tmp_path / "run"

    def without_room():
        for room in [0, *np.sort(np.random.default_rng(0).integers(24_000, size=6))]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            with pytest.raises(OSError, match=r"checkpoint .*run cannot be written"):
                CALLS["episode"](team, path)

    child = forked(without_room)
    child.join()
    assert child.exitcode == 0
    np.testing.assert_equal(vars(CALLS["episode"](team, path)), vars(CALLS["episode"](team, None)))


@pytest.mark.parametrize("scope", CALLS)
def test_a_run_stopped_at_random_points_resumes_to_the_same_result(scope, tmp_path):
    team, path = ShapleyExplainer(Lottery(), work, 0), tmp_path / "run"
    whole, rng = CALLS[scope](team, None), np.random.default_rng(0)

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        CALLS[scope](team, path)
        signal.pause()

    for stop in [signal.SIGKILL, signal.SIGINT] * 2:
        child, deadline = forked(run), time.monotonic() + 0.3
        # SQLite's journal exists while a write is under way.
        while not (tmp_path / "run-journal").exists() and time.monotonic() < deadline:
            time.sleep(1e-4)
        time.sleep(rng.choice([0, rng.uniform(0, 0.05)]))
        os.kill(child.pid, stop)
        child.join(0.5)
        child.kill()  # a process that is still starting may miss SIGINT
        child.join()
    np.testing.assert_equal(vars(CALLS[scope](team, path)), vars(whole))


def test_a_damaged_checkpoint_is_named(tmp_path):
    team, path = ShapleyExplainer(Lottery(), work, 0), tmp_path / "run"
    CALLS["episode"](team, path)
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(ValueError, match="is damaged"):
        CALLS["episode"](team, path)


def test_workers_stop_when_the_checkpoint_fails_though_the_error_is_kept(tmp_path, monkeypatch):
    played, work_on = [], workers._work

    def put(checkpoint, number, unit, payoffs):
        if number:
            raise OSError("no room")

    monkeypatch.setattr(workers, "_work", lambda parcel: played.append(1) or work_on(parcel))
    monkeypatch.setattr(Checkpoint, "put", put)
    team = ShapleyExplainer(Lottery(), work, 0, n_jobs=2)
    with joblib.parallel_config(backend="threading"), pytest.raises(OSError, match="no room") as kept:
        team.explain_episode(budget=4000, checkpoint=tmp_path / "run")
    time.sleep(0.1)
    count = len(played)
    time.sleep(0.3)
    assert kept.tb
    assert len(played) == count


ROOT = Path(__file__).parents[2]
KILLED_RUN = """
import sys, psutil
from joblib.externals.loky.backend import context
from sb3_xrl import ShapleyExplainer
from tests.shapley.games import Lottery, work

context.set_start_method("fork")  # the same workers, without importing torch in each
team = ShapleyExplainer(Lottery(), work, 0, n_jobs=2)
team.explain_episode(budget=64)
print(*(child.pid for child in psutil.Process().children()), flush=True)
team.explain_episode(budget=1000, checkpoint=sys.argv[1])
sys.stdin.read()
"""


def test_no_worker_outlives_a_killed_run_and_one_process_resumes_it(tmp_path):
    path = tmp_path / "run"
    command = [sys.executable, "-c", KILLED_RUN, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as run:
        children = [psutil.Process(int(pid)) for pid in run.stdout.readline().split()]
        deadline = time.monotonic() + 20
        while not (path.exists() and path.stat().st_size > 20_000) and time.monotonic() < deadline:
            time.sleep(0.001)
        run.kill()
        # Nobody has waited for the killed process yet, as when its owner reads its output to the end first.
        while (left := list(filter(is_at_work, children))) and time.monotonic() < deadline:
            time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert len(children) >= 2
    assert not left
    team = ShapleyExplainer(Lottery(), work, 0)
    resumed = team.explain_episode(budget=1000, checkpoint=path)
    np.testing.assert_equal(vars(resumed), vars(team.explain_episode(budget=1000)))


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
