"""How often a stock zip, given neither statistics nor a word on them, is rightly run or refused.

Each model is trained with and without normalised observations, saved at several points, loaded, and summarised on
the plain environment. On-policy models are under VecNormalize either way, as the plain case needs no judgement.
"""

import argparse
import copy
import io
import warnings
from collections import Counter

import gymnasium as gym
import torch as th
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import summarize

TASKS = {
    "CartPole-v1": (PPO, A2C, DQN),
    "Acrobot-v1": (PPO, DQN),
    "MountainCar-v0": (PPO, DQN),
    "LunarLander-v3": (PPO, DQN),
    "Pendulum-v1": (PPO, SAC),
    "BipedalWalker-v3": (PPO, TD3),
    "InvertedPendulum-v5": (PPO, SAC),
}
# Small and quick to learn, so that a policy changes much within a short run.
OFF_POLICY = {
    "train_freq": 2,
    "batch_size": 64,
    "learning_rate": 2e-3,
    "policy_kwargs": {"net_arch": [32, 32]},
}
SETTINGS = {
    PPO: {"n_steps": 64, "batch_size": 128, "n_epochs": 5, "learning_rate": 2e-3},
    A2C: {},
    DQN: OFF_POLICY | {"target_update_interval": 200},
    SAC: OFF_POLICY,
    TD3: OFF_POLICY,
}
STRETCHES = (500, 1_500, 3_000, 5_000, 10_000)


def is_refused(model, env_id):
    model.save(saved := io.BytesIO())
    saved.seek(0)
    try:
        summarize(type(model).load(saved), gym.make(env_id), 1, 1, frames=False, max_steps=1)
    except ValueError as error:
        if "vecnormalize" not in str(error):
            raise
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=4)
    seed, refused, zips = parser.parse_args().seed, Counter(), Counter()
    for env_id, algorithms in TASKS.items():
        for algorithm in algorithms:
            for normalized in (False, True):
                is_on_policy, venv = algorithm in (PPO, A2C), make_vec_env(env_id, 4, seed=seed)
                if normalized or is_on_policy:
                    venv = VecNormalize(venv, norm_obs=normalized)
                model = algorithm(
                    "MlpPolicy", venv, seed=seed, device="cpu", **copy.deepcopy(SETTINGS[algorithm])
                )
                # One environment's last observation tells less than four.
                answers = []
                for steps in STRETCHES:
                    model.learn(steps, reset_num_timesteps=False)
                    whole = model._last_obs, model._last_original_obs
                    model._last_obs, model._last_original_obs = (each[:1] for each in whole)
                    answers.append(is_refused(model, env_id))
                    model._last_obs, model._last_original_obs = whole
                kind = "on-policy" if is_on_policy else "off-policy", "normalised" if normalized else "raw"
                refused[kind] += sum(answers)
                zips[kind] += len(answers)
                print(env_id, algorithm.__name__, kind[1], "refused:", *map(int, answers), flush=True)
    print("\n| Model | Trained on observations | Refused |\n|---|---|---|")
    for kind in sorted(zips):
        print(f"| {kind[0]} | {kind[1]} | {refused[kind]} of {zips[kind]} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    th.set_num_threads(1)
    main()
