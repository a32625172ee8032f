"""A training run that is stopped, and goes on from its ResumeCallback's file."""

import multiprocessing
import signal
import subprocess
import sys
import time

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
import torch as th
from mpe2 import simple_spread_v4
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, SQDDPG, ComponentLogger, ResumeCallback, RewardComponents, decompose, train_team
from sb3_xrl.envs.highway import make_paper_vec_env
from tests.worlds import Pictures, mine, weights

SMALL = {"buffer_size": 90, "learning_starts": 20, "batch_size": 8, "seed": 0}
ROLLOUTS = {"n_steps": 8, "batch_size": 16, "n_epochs": 1, "seed": 0}


def rddqn(env=None, policy="MlpPolicy", **arguments):
    return RDDQN(policy, env or mine(), **SMALL | {"learning_rate": LinearSchedule(1e-2, 0, 1)} | arguments)


def stock_road():
    return RewardComponents(
        gym.make("highway_env:highway-fast-v0", config={"vehicles_count": 1, "duration": 7})
    )


def spread():
    return simple_spread_v4.parallel_env(N=2, max_cycles=7)


def compiled(model):
    model.policy = th.compile(model.policy, backend="eager")
    return model


RUNS = {
    "batches drawn ahead": lambda c: rddqn(buffer_size=500, train_freq=1, target_update_interval=25).learn(
        80, c
    ),
    "compiled RDDQN": lambda c: compiled(rddqn()).learn(60, c),
    "compiled DQN": lambda c: compiled(DQN("MlpPolicy", mine(), **SMALL)).learn(60, c),
    "RDDQN": lambda c: rddqn(n_steps=3, optimize_memory_usage=True).learn(160, c),
    "normalised": lambda c: rddqn(VecNormalize(VecFrameStack(make_vec_env(mine, 2), 2))).learn(160, c),
    "Dict": lambda c: rddqn(Pictures(as_dict=True), "MultiInputPolicy").learn(60, c),
    "fast road": lambda c: rddqn(make_paper_vec_env("Basic", 2, n_threads=1)).learn(160, c),
    "stock road": lambda c: rddqn(stock_road()).learn(60, c),
    "decompose": lambda c: decompose(PPO("MlpPolicy", mine(), seed=0), mine(), 160, callback=c),
    "minecart": lambda c: rddqn(RewardComponents(mo_gymnasium.make("minecart-v0"))).learn(60, c),
    "SAC": lambda c: SAC(
        "MlpPolicy", "Pendulum-v1", **SMALL, use_sde=True, policy_kwargs={"net_arch": [8]}
    ).learn(60, c),
    "gSDE": lambda c: PPO("MlpPolicy", make_vec_env("Pendulum-v1", 2), use_sde=True, **ROLLOUTS).learn(
        160, c
    ),
    "RecurrentPPO": lambda c: RecurrentPPO(
        "MlpLstmPolicy", make_vec_env(mine, 2), **ROLLOUTS, policy_kwargs={"lstm_hidden_size": 4}
    ).learn(160, c),
    "train_team": lambda c: train_team(spread(), 160, n_envs=1, callback=c, **ROLLOUTS),
    "SQDDPG": lambda c: SQDDPG(
        "MlpPolicy", spread(), n_envs=2, update_interval=10, learning_starts=20, batch_size=8, seed=0
    ).learn(n_episodes=23, callback=c),
}


class Stopped(ResumeCallback):
    """Saves before every rollout, and counts its own steps."""

    def __init__(self, path, after=None):
        super().__init__(path, seconds=0)
        self.after, self.steps = after, 0

    def _on_step(self):
        self.steps += 1
        if self.steps == self.after:
            raise KeyboardInterrupt
        return True


def stop(run, path, after):
    with pytest.raises(KeyboardInterrupt):
        run(Stopped(path, after))


@pytest.mark.filterwarnings("error:The environment.s state")
@pytest.mark.parametrize("run", RUNS)
def test_a_resumed_run_equals_one_without_the_callback(run, tmp_path):
    whole = RUNS[run](None)
    stop(RUNS[run], tmp_path / "rün 1", 43)
    resumed = RUNS[run](callback := Stopped(tmp_path / "rün 1"))
    assert callback.steps <= whole.num_timesteps // whole.n_envs - 40
    assert weights(resumed) == weights(whole)
    if run == "normalised":
        kept = dict(resumed.observation_pipeline)["normalize"]["obs_rms"]
        assert kept.mean.tolist() == whole.get_env().obs_rms.mean.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_kills_at_random_points_change_nothing_and_leave_no_scratch_file(tmp_path):
    def train(callback=None):
        return rddqn().learn(1_200, callback)

    whole, exits = weights(train()), []
    for delay in np.random.default_rng(0).uniform(0.02, 0.25, 6):
        process = multiprocessing.get_context("fork").Process(target=train, args=[Stopped(tmp_path / "run")])
        process.start()
        time.sleep(delay)
        process.kill()
        process.join()
        exits.append(process.exitcode)
    assert signal.SIGKILL in np.negative(exits)
    assert weights(train(ResumeCallback(tmp_path / "run"))) == whole
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


SCRIPT = """
import enum, sys, gymnasium as gym
from stable_baselines3.common.callbacks import ConvertCallback
from sb3_xrl import RDDQN, ResumeCallback, RewardComponents

class Side(enum.Enum):
    LEFT, RIGHT = range(2)

class Tilt(gym.Wrapper):
    def __init__(self, level):
        super().__init__(gym.make("CartPole-v1"))
        self.level, self.side = level, Side.LEFT

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.cost, self.side = -self.level["cost"] * (self.side is Side.RIGHT), Side(int(action))
        return observation, reward + self.cost, *rest

def run(path, stop=None):
    global mine
    mine = Tilt(level := {"cost": 0.0})
    env = RewardComponents(mine, {"tilt": lambda step: mine.cost}, remainder="alive")
    model = RDDQN("MlpPolicy", env, buffer_size=200, learning_starts=20, seed=0)
    harder = ConvertCallback(lambda *_: level.update(cost=level["cost"] + 0.01) or model.num_timesteps != stop)
    model.learn(120, [ResumeCallback(path, 0), harder])
    return model.replay_buffer.component_rewards.tolist(), model.policy.parameters_to_vector().tolist(), level

if sys.argv[1] == "stop":
    run("run", 50)
else:
    assert run("run") == run("whole")
"""


def test_a_scripts_own_classes_and_variables_stay_live_in_a_new_process(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    for mode in ("stop", "resume"):
        subprocess.run([sys.executable, "-W", "error:The env", "train.py", mode], cwd=tmp_path, check=True)


def test_the_file_of_another_agents_critic_or_of_another_clip_range_is_refused(tmp_path):
    def fit(seed):
        decompose(PPO("MlpPolicy", mine(), seed=seed), mine(), 100, callback=ResumeCallback(tmp_path / "a"))

    def train(clip):
        PPO("MlpPolicy", make_vec_env(mine, 2), clip_range=clip, **ROLLOUTS).learn(
            16, ResumeCallback(tmp_path / "b")
        )

    for run, message in ((fit, "explained model"), (train, "clip_range was")):
        run(1)
        with pytest.raises(ValueError, match=message):
            run(2)


def test_the_critic_of_a_compiled_policy_is_that_of_the_plain_one(tmp_path):
    def fit(change, callback=None):
        return decompose(change(PPO("MlpPolicy", mine(), seed=0)), mine(), 100, callback=callback)

    stop(lambda callback: fit(compiled, callback), tmp_path / "run", 43)
    assert weights(fit(compiled, ResumeCallback(tmp_path / "run"))) == weights(fit(lambda model: model))


def test_an_eval_callback_keeps_its_history_and_its_best_score(tmp_path):
    def run(*callbacks):
        env = make_vec_env(mine, seed=0)
        judge = EvalCallback(env, eval_freq=30, n_eval_episodes=1, log_path=tmp_path, verbose=0)
        with Monitor(mine(), str(tmp_path)) as monitored:
            rddqn(monitored).learn(120, [*callbacks, judge])
        return judge

    stop(run, tmp_path / "run", 70)
    judge = run(ComponentLogger(), ResumeCallback(tmp_path / "run"))
    assert judge.evaluations_timesteps == [30, 60, 90, 120]
    assert judge.best_mean_reward == np.max(judge.evaluations_results)


@pytest.mark.parametrize("algorithm", [RDDQN, DQN])
def test_an_environment_in_other_processes_resumes_with_new_episodes_and_its_statistics(algorithm, tmp_path):
    def run(callback):
        env = VecNormalize(
            SubprocVecEnv(
                [
                    lambda: (
                        gym.wrappers.NormalizeReward(Pictures(True)) if algorithm is DQN else Pictures(True)
                    )
                ],
                "fork",
            )
        )
        try:
            model = algorithm("MultiInputPolicy", env, **SMALL | {"learning_starts": 99}).learn(60, callback)
            assert algorithm is RDDQN or env.get_attr("return_rms")[0].count == pytest.approx(60, abs=0.1)
            return model
        finally:
            env.close()

    stop(run, tmp_path / "run", 34)
    with pytest.warns(UserWarning, match="new episodes"):
        model = run(callback := Stopped(tmp_path / "run"))
    assert callback.steps == 28
    assert model.get_env().obs_rms["clock"].count == pytest.approx(62, abs=0.1)
    assert model.replay_buffer.observations["clock"][30:34].ravel().tolist() == [0, 1, 0, 1]
    assert model.replay_buffer.dones[31] == model.replay_buffer.timeouts[31] == 1


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda path: rddqn(gamma=0.5).learn(60, ResumeCallback(path)), r"gamma was 0\.99, not 0\.5"),
        (lambda path: rddqn(learning_rate=1e-2).learn(60, ResumeCallback(path)), "lr_schedule was"),
        (lambda path: rddqn().learn(61, ResumeCallback(path)), "total_timesteps was 60"),
        (lambda path: rddqn().learn(60, ResumeCallback(path, settings="icy")), "icy"),
        (lambda path: rddqn().learn(30).learn(60, ResumeCallback(path)), "earlier updates.*path of its own"),
    ],
)
def test_a_file_from_another_run_is_refused_and_kept(other, message, tmp_path):
    rddqn().learn(60, ResumeCallback(path := tmp_path / "run"))
    earlier = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        other(path)
    assert path.read_bytes() == earlier


@pytest.mark.parametrize("length", [5, 500])
def test_a_damaged_file_is_refused(length, tmp_path):
    rddqn().learn(60, ResumeCallback(path := tmp_path / "run"))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match="damaged"):
        rddqn().learn(60, ResumeCallback(path))
