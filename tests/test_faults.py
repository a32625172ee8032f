"""Kills, full disks and failing environments. tests/shapley covers those of rollouts."""

import multiprocessing
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_xrl import RDDQN, check_decomposition, decompose, load, summarize, write_report, write_video
from tests import samples
from tests.worlds import Painted, global_random_state, stakes_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")
FORK = multiprocessing.get_context("fork")
WRITERS = {
    "summary.npz": lambda path: samples.summary(size=(200, 200)).save(path),
    "summary.mp4": lambda path: write_video(samples.summary().clips[0], path),
    "report.html": lambda path: write_report(samples.decomposition(), path),
    "model.zip": lambda path: stakes_model().save(path),
}


def is_whole(path, earlier):
    if path.suffix == ".npz":
        return len(load(path).clips) == 2
    return (
        RDDQN.load(path).components == ("up", "down")
        if path.suffix == ".zip"
        else path.read_bytes() == earlier
    )


@pytest.mark.parametrize("name", WRITERS)
def test_a_kill_at_any_point_leaves_a_whole_file_and_no_process(name, tmp_path):
    path, write = tmp_path / name, WRITERS[name]
    start = time.perf_counter()
    write(path)
    earlier, duration = path.read_bytes(), min(time.perf_counter() - start, 0.5)

    def write_until_killed():
        for _ in range(1_000):
            write(path)

    for delay in np.random.default_rng(0).uniform(0, 1.5 * duration, 4):
        writer = FORK.Process(target=write_until_killed)
        writer.start()
        time.sleep(delay)
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        assert is_whole(path, earlier)
    encoders = [
        p for p in psutil.process_iter(["cmdline"]) if str(tmp_path) in " ".join(p.info["cmdline"] or ())
    ]
    running = psutil.wait_procs(encoders, timeout=3)[1]
    assert [process for process in running if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_an_error_that_leaves_the_earlier_file(name, tmp_path):
    def write_without_room():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))
        with pytest.raises(OSError, match=r"too large|ffmpeg could not write"):
            WRITERS[name](tmp_path / name)

    (tmp_path / name).write_text("earlier")
    writer = FORK.Process(target=write_without_room)
    writer.start()
    writer.join()
    assert writer.exitcode == 0
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


class Failing(gym.Wrapper):
    def __init__(self, fault):
        super().__init__(Painted(length=9))
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.unwrapped.time == 5:
            if self.fault == "raises":
                raise ZeroDivisionError("the simulator broke")
            observation, reward = (
                (observation * np.nan, reward) if self.fault == "observation" else (observation, np.nan)
            )
        return observation, reward, *rest


JOBS = {
    "summarize": lambda env: summarize(stakes_model(), env, 2),
    "summarize PPO": lambda env: summarize(PPO("MlpPolicy", Painted()), env, 2),
    "check": lambda env: check_decomposition(stakes_model(), env, 5),
    "decompose": lambda env: decompose(stakes_model(), env, 200),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("fault", "message"), [("raises", "the simulator broke"), ("observation", "NaN")])
def test_a_failing_environment_is_named_and_handed_back_as_it_was(job, fault, message):
    env = Failing(fault)
    with pytest.raises((ZeroDivisionError, ValueError), match=message):
        JOBS[job](env)
    assert env.unwrapped.resets == 0


def test_a_failure_leaves_the_global_random_state():
    model = stakes_model()
    before = global_random_state()
    with pytest.raises(ZeroDivisionError):
        summarize(model, Failing("raises"))
    assert global_random_state() == before


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_training_stops_at_nan_with_its_weights_intact(fault):
    model = RDDQN("RDMlpPolicy", Failing(fault), buffer_size=100, learning_starts=2)
    with pytest.raises(ValueError, match="finite"):
        model.learn(100)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


def test_a_process_can_still_be_terminated_after_drawing_a_summary(monkeypatch):
    monkeypatch.delenv("SDL_NO_SIGNAL_HANDLERS", raising=False)
    script = """if True:
        import os, signal, gymnasium, stable_baselines3, sb3_xrl
        env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
        sb3_xrl.summarize(stable_baselines3.PPO("MlpPolicy", env), env, 1, 1)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM


def test_a_dead_worker_is_named():
    env = SubprocVecEnv([lambda: Failing("raises")], "fork")
    with pytest.raises(RuntimeError, match="worker process died"):
        summarize(stakes_model(), env, 2)
    env.processes[0].join()
