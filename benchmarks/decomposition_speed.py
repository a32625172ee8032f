"""RDDQN's learn() beside stock DQN's, and explain() beside a forward pass and predict().

python benchmarks/decomposition_speed.py [--threads N]
"""

import argparse
import itertools
import time
import timeit

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, RewardComponents

# One component is always 0, which is where denormal numbers would slow training down.
COMPONENTS = {"upright": lambda step: 1.0 - abs(step.next_obs[2]), "never": lambda step: 0.0}
UPDATES, REPEATS = 200, 5


def cartpole():
    return RewardComponents(gym.make("CartPole-v1"), COMPONENTS, remainder="tilt")


def make(algorithm, width, batch_size=32, n_envs=1, train_freq=4):
    return algorithm(
        "MlpPolicy",
        make_vec_env(cartpole, n_envs) if n_envs > 1 else cartpole(),
        buffer_size=100_000,
        batch_size=batch_size,
        train_freq=train_freq,
        target_update_interval=500,
        exploration_initial_eps=0.05,
        policy_kwargs={"net_arch": [width, width]},
        seed=0,
        device="cpu",
    )


def learning():
    print("learn(), steps a second; the best of interleaved runs")
    print("width  batch  envs  train_freq      DQN    RDDQN  ratio")
    for width, batch_size, n_envs, train_freq in itertools.product((64, 256), (32, 256), (1, 8), (1, 4)):
        steps = UPDATES * n_envs * train_freq
        models = [make(kind, width, batch_size, n_envs, train_freq).learn(steps) for kind in (DQN, RDDQN)]
        seconds = np.empty((REPEATS, 2))
        for repeat, (index, model) in itertools.product(range(REPEATS), enumerate(models)):
            start = time.perf_counter()
            model.learn(steps, reset_num_timesteps=False)
            seconds[repeat, index] = time.perf_counter() - start
        stock, ours = steps / seconds.min(axis=0)
        print(
            f"{width:5} {batch_size:6} {n_envs:5} {train_freq:11} {stock:8,.0f} {ours:8,.0f} {ours / stock:6.2f}"
        )


def microseconds(function, number):
    return 1e6 * min(timeit.repeat(function, number=number, repeat=9)) / number


def explaining(width):
    model, stock = make(RDDQN, width).learn(200), make(DQN, width)
    for size in (256, 4_096, 65_536):
        batch = np.random.default_rng(0).normal(size=(size, 4)).astype(np.float32)

        def forward(batch=batch):
            with th.no_grad():
                return model.q_net(th.as_tensor(batch))

        number = max(20_000 // size, 1)
        bare, ours = (
            microseconds(forward, number),
            microseconds(lambda batch=batch: model.explain(batch), number),
        )
        print(
            f"{width:5} {size:6} states: forward {bare:8,.0f}, explain {ours:8,.0f}, ratio {ours / bare:.2f}"
        )
    one = batch[0]
    ours = microseconds(lambda: model.explain(one), 500)
    own, theirs = (microseconds(lambda m=m: m.predict(one, deterministic=True), 500) for m in (model, stock))
    print(f"{width:5}  one state: explain {ours:.0f}, its predict {own:.0f}, DQN's predict {theirs:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=th.get_num_threads(), help="torch's threads")
    th.set_num_threads(parser.parse_args().threads)
    learning()
    print("\nexplain(), microseconds")
    for width in (64, 256):
        explaining(width)
