import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl.agents.loading import load_model, load_vecnormalize
from tests.cli.old_files import OldRandomState, RandomNumberGenerator, age_model, age_statistics
from tests.worlds import weights


def every_space():
    env = gym.make("CartPole-v1")
    space = spaces.Dict(
        cart=env.observation_space, flags=spaces.MultiBinary(2), gears=spaces.MultiDiscrete([2, 3])
    )
    extras = {"flags": np.ones(2, np.int8), "gears": np.array([1, 2])}
    return gym.wrappers.TransformObservation(env, lambda cart: {"cart": cart, **extras}, space)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("generator", [OldRandomState, RandomNumberGenerator])
def test_files_from_the_days_of_gym_open_without_it(generator, tmp_path):
    env = VecNormalize(make_vec_env(every_space), norm_obs_keys=["cart"])
    model = PPO("MultiInputPolicy", env, n_steps=16, batch_size=16, n_epochs=1, device="cpu").learn(16)
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "statistics.pkl")
    age_model(
        tmp_path / "model.zip", generator, ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf")
    )
    age_statistics(tmp_path / "statistics.pkl", generator)
    with pytest.raises(ModuleNotFoundError, match="gym"):
        pickle.loads((tmp_path / "statistics.pkl").read_bytes())

    modules = dict(sys.modules)
    loaded, statistics = load_model(tmp_path / "model.zip"), load_vecnormalize(tmp_path / "statistics.pkl")
    assert sys.modules == modules
    assert weights(loaded) == weights(model)
    assert (loaded.observation_space, loaded.action_space) == (env.observation_space, env.action_space)
    assert not hasattr(statistics, "anything_else")
    statistics.set_venv(make_vec_env(every_space))
    raw = env.get_original_obs()
    assert np.array_equal(statistics.normalize_obs(raw)["cart"], env.normalize_obs(raw)["cart"])


def test_a_policy_is_never_built_without_its_settings(tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "model.zip")
    age_model(tmp_path / "model.zip", broken=["policy_kwargs"])
    with pytest.raises(ValueError, match="Cannot read the policy_kwargs"):
        load_model(tmp_path / "model.zip")


@pytest.mark.parametrize("content", [b"", b"notes", b"PK\x03\x04", pickle.dumps({"mean": 0})])
def test_another_file_is_not_taken_for_statistics(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=r"VecNormalize\.save"):
        load_vecnormalize(tmp_path / "file")
