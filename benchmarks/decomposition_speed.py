"""RDDQN's learn() beside stock DQN's, and explain() beside a forward pass and predict().

python benchmarks/decomposition_speed.py [--threads N] [--batch-sizes 32 256] [--repeats 6]
"""

import argparse
import functools
import itertools
import time
import timeit

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, RewardComponents
from sb3_xrl.agents.stepping import lean

# One component is always 0, which is where denormal numbers would slow training down.
COMPONENTS = {"upright": lambda step: 1.0 - abs(step.next_obs[2]), "never": lambda step: 0.0}
UPDATES = 400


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


def alternate(jobs, repeats):
    """Each job's least wall time and CPU time. The order turns round each time, so that drift favours none."""
    seconds = np.empty((repeats, len(jobs), 2))
    for repeat in range(repeats):
        for index in range(len(jobs))[:: (-1) ** repeat]:
            start = time.perf_counter(), time.process_time()
            jobs[index]()
            seconds[repeat, index] = np.subtract((time.perf_counter(), time.process_time()), start)
    return seconds.min(axis=0)


def compare(width, batch_size, n_envs, train_freq, repeats):
    steps = UPDATES * n_envs * train_freq
    stock, ours = (make(kind, width, batch_size, n_envs, train_freq).learn(steps) for kind in (DQN, RDDQN))
    env = lean(make_vec_env(cartpole, n_envs, seed=0))
    env.reset()
    actions = np.random.default_rng(0).integers(2, size=(UPDATES * train_freq, n_envs))

    def only_step():
        for row in actions:
            env.step(row)

    jobs = [functools.partial(model.learn, steps, reset_num_timesteps=False) for model in (stock, ours)]
    theirs, own, stepping = alternate([*jobs, only_step], repeats)
    return steps / theirs[0], steps / own[0], *theirs / own, theirs[0] / stepping[0]


def learning(batch_sizes, repeats):
    print("learn(), steps a second; the best of alternating runs")
    print("The bound is the ratio of a learner that took no time beyond the environments' steps.")
    print("width  batch  envs  train_freq      DQN    RDDQN  wall ratio  CPU ratio  bound")
    for case in itertools.product((64, 256), batch_sizes, (1, 8), (1, 4)):
        row = "{:5} {:6} {:5} {:11} {:8,.0f} {:8,.0f} {:11.2f} {:10.2f} {:6.1f}"
        print(row.format(*case, *compare(*case, repeats)), flush=True)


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
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=(32, 256))
    parser.add_argument("--repeats", type=int, default=6)
    options = parser.parse_args()
    th.set_num_threads(options.threads)
    learning(options.batch_sizes, options.repeats)
    print("\nexplain(), microseconds")
    for width in (64, 256):
        explaining(width)
