"""Kills, full disks, failing environments, and going on afterwards."""

import multiprocessing
import signal
import sys
import time

import numpy as np
import pytest
import torch as th
from mpe2 import simple_spread_v4
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.utils import LinearSchedule

from sb3_xrl import SQDDPG
from sb3_xrl.envs.antenna_tilt import AntennaTiltEnv
from sb3_xrl.envs.predator_prey import PredatorPreyEnv
from tests.marl.games import FAULTS, Clock
from tests.sqddpg.test_habits import weights

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")
SMALL = {
    "learning_rate": LinearSchedule(1e-2, 1e-3, 1),
    "policy_kwargs": {"net_arch": [8]},
    "n_envs": 4,
    "buffer_size": 120,
    "batch_size": 16,
    "learning_starts": 30,
    "update_interval": 20,
    "target_update_interval": 60,
    "gradient_steps": 2,
    "seed": 0,
}
WORLDS = {
    "chase": lambda: PredatorPreyEnv(n_predators=6, deterministic=False, max_cycles=12),
    "antennas": lambda: AntennaTiltEnv(n_users=20),
    "mpe2": lambda: simple_spread_v4.parallel_env(N=2, max_cycles=7),
}


def small(env, **changes):
    return SQDDPG("MlpPolicy", env, **SMALL | changes)


def resumed(folder, steps, env):
    model = SQDDPG.load(folder / f"rl_model_{steps}_steps.zip", env)
    model.load_replay_buffer(folder / f"rl_model_replay_buffer_{steps}_steps.pkl")
    return model


@pytest.mark.parametrize("world", WORLDS)
def test_a_resumed_run_equals_an_uninterrupted_one(world, tmp_path):
    env = WORLDS[world]()
    whole = small(env).learn(240, CheckpointCallback(1, str(tmp_path), save_replay_buffer=True))
    # Before learning starts, with a round of updates due, as episodes end, and once the buffer has wrapped.
    for steps in (12, 48, 80, 172):
        model = resumed(tmp_path, steps, env).learn(240 - steps, reset_num_timesteps=False)
        assert th.equal(weights(model), weights(whole))
        assert (model.num_episodes, model.ep_info_buffer) == (whole.num_episodes, whole.ep_info_buffer)


def test_a_run_counted_in_episodes_resumes_too_even_from_a_copy(tmp_path):
    env = WORLDS["chase"]()
    whole = small(env).learn(
        callback=CheckpointCallback(25, str(tmp_path), save_replay_buffer=True), n_episodes=30
    )
    checkpoint = tmp_path / "rl_model_100_steps.zip"
    SQDDPG.load(checkpoint).save(checkpoint)
    model = resumed(tmp_path, 100, env)
    model.learn(n_episodes=30 - model.num_episodes, reset_num_timesteps=False)
    assert th.equal(weights(model), weights(whole))


def test_a_stop_and_other_random_draws_change_nothing():
    env = WORLDS["chase"]()
    whole, model = small(env).learn(240), small(env)
    model.learn(240, callback=lambda *_: model.num_timesteps != 100)
    model.predict(np.zeros(model.observation_space.shape))
    np.random.seed(1)
    assert th.equal(weights(model.learn(140, reset_num_timesteps=False)), weights(whole))


def test_episodes_that_do_not_repeat_are_started_anew(tmp_path):
    small(Clock(length=50)).learn(40).save(tmp_path / "team")
    same, other = (SQDDPG.load(tmp_path / "team", Clock(length=50, speed=speed)) for speed in (1, 2))
    firsts = [
        model.learn(4, reset_num_timesteps=False).replay_buffer.observations[0] for model in (same, other)
    ]
    assert [np.unique(first).tolist() for first in firsts] == [[10], [0]]


def test_another_models_buffer_is_refused(tmp_path):
    small(Clock(), n_envs=2).save_replay_buffer(tmp_path / "buffer")
    model = small(Clock())
    with pytest.raises(ValueError, match="n_envs=4"):
        model.load_replay_buffer(tmp_path / "buffer")
    model.learn(60)


@pytest.mark.parametrize(("fault", "message"), FAULTS.items())
def test_a_failing_environment_is_named_at_once_and_training_can_go_on(fault, message):
    model = small(Clock(fault, at=15, length=20))
    with pytest.raises((ValueError, ZeroDivisionError), match=message):
        model.learn(1000)
    assert model.num_timesteps == 14 * 4
    assert weights(model.learn(40, reset_num_timesteps=False)).isfinite().all()
    buffer = model.replay_buffer
    assert (buffer.next_observations - buffer.observations)[: buffer.size()].ravel().tolist() == [1] * 96 * 2


def test_divergence_is_named_and_leaves_finite_weights():
    model = small(Clock(), learning_rate=1e15)
    with pytest.raises(ValueError, match="diverged"):
        model.learn(1000)
    assert weights(model).isfinite().all()


class Overwrite(BaseCallback):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def _on_step(self):
        self.model.save(self.folder / "team")
        self.model.save_replay_buffer(self.folder / "buffer")
        return True


@needs_fork
def test_a_kill_at_any_point_leaves_whole_files(tmp_path):
    model = small(Clock()).learn(60, Overwrite(tmp_path))
    for delay in np.random.default_rng(0).uniform(0.02, 0.15, 6):
        trainer = multiprocessing.get_context("fork").Process(
            target=model.learn, args=(10**9, Overwrite(tmp_path))
        )
        trainer.start()
        time.sleep(delay)
        trainer.kill()
        trainer.join()
        assert trainer.exitcode == -signal.SIGKILL
        loaded = SQDDPG.load(tmp_path / "team", Clock())
        loaded.load_replay_buffer(tmp_path / "buffer")
        loaded.learn(20, reset_num_timesteps=False)


@needs_fork
@pytest.mark.parametrize(("method", "name"), [("save", "team.zip"), ("save_replay_buffer", "buffer.pkl")])
def test_a_full_disk_is_an_error_that_leaves_the_earlier_file(method, name, tmp_path):
    def write_without_room():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))
        with pytest.raises(OSError, match="too large"):
            getattr(small(Clock()), method)(tmp_path / name)

    (tmp_path / name).write_text("earlier")
    writer = multiprocessing.get_context("fork").Process(target=write_without_room)
    writer.start()
    writer.join()
    assert writer.exitcode == 0
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
