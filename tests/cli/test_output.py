"""Two commands never write to one place."""

import multiprocessing
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from sb3_xrl import load
from sb3_xrl.cli import main
from tests.worlds import stakes_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
EXPLAIN = "explain agent.zip --episodes 5 --k 1 --no-frames"
TRAIN = "train --timesteps 16"
ENV = "--env tests.worlds:Painted"
_started = None


def never_ready():
    _started.set()
    multiprocessing.Event().wait()


@contextmanager
def running(line):
    """Another command, which has written nothing yet, and is killed afterwards."""
    global _started
    fork = multiprocessing.get_context("fork")
    _started = fork.Event()
    process = fork.Process(target=main, args=[f"{line} --env {__name__}:never_ready".split()])
    process.start()
    try:
        assert _started.wait(60)
        yield
    finally:
        process.kill()
        process.join()


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        (f"{EXPLAIN} --out new/out", f"{EXPLAIN} --out new/out --overwrite", "new/out/report.html"),
        ("credit agent.zip --out out", f"{EXPLAIN} --out ./out/", "out/report.html"),
        (f"{TRAIN} --out new/model", f"{TRAIN} --out new/model.zip", "new/model.zip"),
        (f"{TRAIN} --out a --checkpoint run", f"{TRAIN} --out a --checkpoint run", "a.zip"),
        (f"{TRAIN} --checkpoint run", f"{TRAIN} --checkpoint run", "model.zip"),
    ],
)
def test_the_second_is_refused_until_the_first_is_killed(first, second, left, command):
    stakes_model().save("agent")
    with running(first), pytest.raises(SystemExit, match="Another sb3-xrl command is writing"):
        command(f"{second} {ENV}")
    assert Path(command(f"{second} {ENV}")).samefile(left)
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    ("line", "names"),
    [
        (EXPLAIN, ["agent-explained-2/report.html", "agent-explained/report.html"]),
        (TRAIN, ["model-2.zip", "model.zip"]),
    ],
)
def test_a_default_name_is_never_shared_and_a_killed_runs_is_free_again(line, names, command):
    stakes_model().save("agent")
    with running(line):
        assert Path(command(f"{line} {ENV}")).samefile(names[0])
    assert Path(command(f"{line} {ENV}")).samefile(names[1])


def test_a_report_goes_beside_results_and_never_over_a_folder(command):
    stakes_model().save("agent")
    command(f"{EXPLAIN} {ENV} --out out.html")
    assert load("out.html/summary.npz").n_episodes == 5
    with pytest.raises(SystemExit, match="is a folder"):
        command("report out.html --out out.html --overwrite")
