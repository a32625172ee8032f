"""Workers, clusters and checkpoints."""

import functools
import multiprocessing
import os
import runpy
import signal
import sqlite3
from pathlib import Path

import joblib
import numpy as np
import pytest
from gymnasium import spaces

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.rollouts.engine import RolloutEngine
from tests.shapley.brute_force import advance
from tests.shapley.games import BatchMine, Lottery, Workshop, work
from tests.shapley.test_conformance import CASES, spread

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_any_number_of_workers_gives_the_same_values():
    class Local(Lottery):
        """Like a class in a script, no worker can import it."""

        @functools.cache  # noqa: B019
        def action_space(self, agent):
            return spaces.Discrete(2)

    model, env, rng = train_team(spread(), 0, n_envs=1, seed=0), Local(), np.random.default_rng(0)
    make_pistons, piston_policy, _, _, piston_arguments, _ = CASES["pistonball"]
    explainers = [
        (ShapleyExplainer(spread(max_cycles=3), model, deterministic=False, restore="capture"), 96),
        (ShapleyExplainer(spread(), model, deterministic=False), 512),
        (
            ShapleyExplainer(
                env, lambda agent, _: env.action_space(agent).sample() * (rng.random() < 0.9), 0
            ),
            96,
        ),
        (ShapleyExplainer(BatchMine(is_random=True), work), 1024),
        (ShapleyExplainer(make_pistons(max_cycles=9), piston_policy, **piston_arguments), None),
    ]
    for team, budget in explainers:
        alone = team.explain_episode(budget=budget, stride=2)
        team.n_jobs = 2
        together = team.explain_episode(budget=budget, stride=2)
        np.testing.assert_equal(vars(together), vars(alone))


@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
def test_each_of_joblibs_backends_gives_the_same_values(backend):
    team = ShapleyExplainer(Lottery(), lambda agent, _: int(np.random.random() < 0.9), 0)
    alone, before = team.explain_episode(budget=96), np.random.get_state()
    with joblib.parallel_config(backend=backend, n_jobs=2):
        np.testing.assert_equal(vars(team.explain_episode(budget=96)), vars(alone))
    np.testing.assert_equal(np.random.get_state(), before)


def test_workers_that_lack_a_patched_class_are_found_out(monkeypatch):
    monkeypatch.setattr(Lottery, "earn", lambda self, working: 10 * self.draw())
    team = ShapleyExplainer(Lottery(), work, 0, n_jobs=2)
    team.reset(seed=0)
    with pytest.raises(ValueError, match="changed at run time"):
        team.explain()


class Fatal(Lottery):
    """Kills the first worker that steps it."""

    def __init__(self, marker):
        super().__init__()
        self.marker, self.home = marker, os.getpid()

    def draw(self):
        if os.getpid() != self.home:
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return super().draw()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().draw()


def test_a_dask_cluster_gives_the_same_values_though_a_worker_is_killed(tmp_path):
    from dask.distributed import Client, LocalCluster

    team = ShapleyExplainer(Fatal(tmp_path / "killed"), work, absent=0)
    alone = team.explain_episode(budget=96)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
        "silence_logs": 50,
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        together = team.explain_episode(budget=96)
    assert (tmp_path / "killed").exists()
    np.testing.assert_equal(vars(together), vars(alone))


def test_what_cannot_reach_a_worker_is_named():
    database = sqlite3.connect(":memory:")
    team = ShapleyExplainer(Lottery(), lambda agent, observation: int(bool(database)), 0, n_jobs=2)
    with pytest.raises(ValueError, match="cannot be sent to a worker"):
        team.explain_episode()
    database.close()


class Stopper:
    """Counts the units of rollouts that are really played, and can stop the run at one of them."""

    def __init__(self, monkeypatch):
        self.count, self.stop_at, self.stop = 0, None, None
        roll_out = RolloutEngine.roll_out

        def counted(engine, unit, log=None):
            if log is not None or len(unit.seeds) == 4:  # the survey's, or the trial of the costs
                return roll_out(engine, unit, log)
            self.count += 1
            if self.count == self.stop_at:
                self.stop()
            return roll_out(engine, unit)

        monkeypatch.setattr(RolloutEngine, "roll_out", counted)


CALLS = {
    "state": lambda team, **more: team.explain(budget=400, method="regression", **more),
    "episode": lambda team, **more: team.explain_episode(budget=160, **more),
    "global": lambda team, **more: team.explain_global(3, budget=64, **more),
}


@pytest.mark.parametrize("scope", CALLS)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_result(scope, stop, tmp_path, monkeypatch):
    team, stopper = ShapleyExplainer(Lottery(), work, absent=0), Stopper(monkeypatch)
    advance(team, work, 1)
    whole = CALLS[scope](team)
    n_units, stopper.count = stopper.count, 0

    def stopped_run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stopper.stop_at, stopper.stop = 9, lambda: signal.raise_signal(stop)
        CALLS[scope](team, checkpoint=tmp_path / "run")

    child = multiprocessing.get_context("fork").Process(target=stopped_run)
    child.start()
    child.join()
    assert child.exitcode != 0
    np.testing.assert_equal(vars(CALLS[scope](team, checkpoint=tmp_path / "run")), vars(whole))
    assert stopper.count == n_units - 8 + 4  # four of the eight are played again, as a check


def test_a_checkpoint_from_other_settings_is_refused_and_kept(tmp_path):
    def explain(env=None, policy=work, absent=0, **arguments):
        team = ShapleyExplainer(env or Lottery(), policy, absent)
        return team.explain_episode(**{"budget": 32, "checkpoint": tmp_path / "run"} | arguments)

    first = explain()
    changes = [
        ({"seed": 1}, "seed was 0, not 1"),
        ({"budget": 64}, "budget was 32"),
        ({"absent": "random"}, "absent was 0"),
        ({"env": Lottery(steps=4)}, "other states"),
        ({"env": Lottery(lambda working: 6.0 * working.all())}, "other returns"),
    ]
    for change, message in changes:
        with pytest.raises(ValueError, match=message):
            explain(**change)
    np.testing.assert_array_equal(explain().values, first.values)


def test_a_checkpoint_from_other_weights_is_refused(tmp_path):
    model = train_team(Workshop(), 0, n_envs=1, seed=0)
    ShapleyExplainer(Workshop(), model, 0).explain_episode(checkpoint=tmp_path / "run")
    model.learn(1)
    with pytest.raises(ValueError, match="weights was"):
        ShapleyExplainer(Workshop(), model, 0).explain_episode(checkpoint=tmp_path / "run")


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("Some notes of mine.")
    with pytest.raises(ValueError, match="not an sb3_xrl checkpoint"):
        ShapleyExplainer(Workshop(), work, 0).explain_episode(checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "Some notes of mine."


@pytest.mark.parametrize("name", ["team_credit", "team_credit_cluster"])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](timesteps=1, n_episodes=2)
    assert result.values.sum() == pytest.approx(result.total - result.baseline)
    assert (tmp_path / "team_credit.npz").exists()
