"""Commands that are killed at random points, and given again."""

import multiprocessing
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from sb3_xrl import load
from sb3_xrl.agents.loading import load_model
from sb3_xrl.cli import main
from tests.worlds import stakes_model, weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
TEAM = "--env mpe2.simple_spread_v4 -e max_cycles=5 -e N=2"


def run_with_kills(command, line, more=""):
    """Run it into ``whole``, then into ``killed`` with three kills on the way."""
    command(f"{line} --out warm-up")
    start = time.perf_counter()
    command(f"{line} --out whole")
    duration, line, exits = time.perf_counter() - start, f"{line} --out killed --overwrite {more}", []
    for delay in np.random.default_rng(0).uniform(0.1, 0.9, 3) * duration:
        process = multiprocessing.get_context("fork").Process(target=main, args=[line.split()])
        process.start()
        time.sleep(delay)
        process.kill()
        process.join()
        exits.append(process.exitcode)
        for file in Path("killed").glob("[!.]*.npz"):
            load(file)
    assert -signal.SIGKILL in exits
    assert set(exits) <= {0, -signal.SIGKILL}
    command(line)


def assert_same_tables(*names):
    for name in names:
        assert load(f"killed/{name}.npz").to_pandas().equals(load(f"whole/{name}.npz").to_pandas())


@pytest.mark.parametrize(
    "what", ["--env tests.worlds:mine --n-envs 2", f"--team {TEAM} --n-envs 1 --set n_steps=32"]
)
def test_train(command, what):
    run_with_kills(command, f"train {what} --timesteps 600", "--checkpoint progress")
    assert weights(load_model(Path("killed.zip"))) == weights(load_model(Path("whole.zip")))
    assert not Path("progress").exists()


def test_explain(command):
    stakes_model().save("agent")
    run_with_kills(command, "explain agent.zip --env tests.worlds:Painted --episodes 100 --k 1")
    assert_same_tables("summary", "faithfulness")
    assert Path("killed/summary.mp4").read_bytes() == Path("whole/summary.mp4").read_bytes()


def test_credit(command):
    command(f"train --team {TEAM} --timesteps 64 --n-envs 1 --set n_steps=32 --out team.zip")
    line = f"credit team.zip {TEAM} --episodes 6 --budget 64 --no-deterministic --no-frames"
    run_with_kills(command, line, "--checkpoint progress")
    assert_same_tables("episode", "global")
