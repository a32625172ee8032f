"""Logged component returns are those of whole episodes."""

import sys

import gymnasium as gym
import pytest
from sb3_contrib import ARS
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import RDDQN, ComponentLogger, ResumeCallback


class Salary(gym.Env):
    """Every episode pays 20, in parts that grow over its steps."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    reward_component_names = ("pay",)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        pay = 40 * self.time / (self.length * (self.length + 1))
        return 0, pay, False, self.time == self.length, {"reward_components": {"pay": pay}}


class Recorded(Logger):
    def __init__(self, model):
        super().__init__(None, [])
        self.returns = []
        model.set_logger(self)

    def record(self, key, value, exclude=None):
        if key == "component_return/pay":
            self.returns.append(round(value, 4))


MODELS = {
    "PPO": lambda: PPO("MlpPolicy", Salary(), n_steps=8, batch_size=8, n_epochs=1, seed=0),
    "DQN": lambda: DQN("MlpPolicy", Salary(), buffer_size=99, seed=0),
}


@pytest.mark.parametrize("algorithm", MODELS)
@pytest.mark.parametrize(
    ("between", "episodes"),
    [("nothing", 4), ("new logger", 3), ("unlogged", 3), ("set_env", 3), ("reset", 3)],
)
def test_a_second_call_of_learn_logs_no_part_of_an_episode(algorithm, between, episodes):
    model, callback = MODELS[algorithm](), ComponentLogger()
    log = Recorded(model)
    model.learn(16, callback)
    if between == "new logger":
        callback = ComponentLogger()
    elif between == "unlogged":
        model.learn(16, reset_num_timesteps=False)
    elif between == "set_env":
        model.set_env(model.get_env())
    model.learn(24, callback, reset_num_timesteps=between == "reset")
    assert log.returns == [20] * episodes


@pytest.mark.parametrize("algorithm", [DQN, RDDQN])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_stop_in_mid_episode_logs_no_part_of_it(algorithm, resumes, tmp_path):
    model = algorithm("MlpPolicy", Salary(), buffer_size=99, seed=0)

    def learn(model, stop, **kwargs):
        callbacks = [ComponentLogger()] * (algorithm is DQN) + [ResumeCallback(tmp_path / "run", 0)] * resumes
        callbacks.append(ConvertCallback(lambda *_: model.num_timesteps != stop))
        model.learn(40, callbacks, log_interval=1, **kwargs)

    learn(model, 15)
    if resumes:
        model = algorithm("MlpPolicy", Salary(), buffer_size=99, seed=0)
    log = Recorded(model)
    learn(model, None, reset_num_timesteps=resumes)
    assert set(log.returns) == {20}


@pytest.mark.parametrize("wrapper", [lambda env: env, lambda env: VecNormalize(env, norm_obs=False)])
def test_ars_logs_whole_episodes_though_it_cuts_others_short(wrapper):
    lengths = [3, 7]
    env = wrapper(make_vec_env(lambda: Salary(lengths.pop()), 2))
    log = Recorded(model := ARS("LinearPolicy", env, n_delta=2, n_eval_episodes=3))
    model.learn(50, ComponentLogger())
    assert set(log.returns) == {20}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_ars_in_other_processes_is_refused():
    model = ARS("LinearPolicy", Salary(), n_delta=2)
    workers = AsyncEval([lambda: make_vec_env(Salary)], model.policy, start_method="fork")
    try:
        with pytest.raises(ValueError, match="async_eval"):
            model.learn(50, ComponentLogger(), async_eval=workers)
    finally:
        workers.close()
