"""what_if beside a plain loop of reset, replay and predict, on one core. Run it on an idle machine.

python benchmarks/what_if_speed.py AGENTS [names ...]

Both are unbiased, so the time to a given error is proportional to time x variance. The plain loop gives each
rollout its own luck, or, as a careful user would, one seed to all the actions of a future.
"""

import argparse
import math
import time
import warnings

import numpy as np
import torch as th
from agents import PUBLISHED, actions_until, load_agent

from sb3_xrl import what_if

STATES = ((0, 10), (1, 60), (2, 150))


def plain_loop(agent, seed, step, actions, n_futures, action_noise):
    """Returns, (futures, the agent's own action and then the others)."""
    *past, taken = actions_until(agent, seed, step)
    env, gamma = agent.make(), agent.model.gamma
    returns, space = np.zeros((n_futures, 1 + len(actions))), env.action_space
    for future, column in np.ndindex(returns.shape):
        env.reset(seed=seed)
        for action in past:
            env.step(action)
        env.unwrapped.np_random, rng = np.random.default_rng([future, 0]), np.random.default_rng([future, 1])
        action = [taken, *actions][column]
        for since in range(math.ceil(math.log(1e-4, gamma))):
            if action_noise:
                action = np.clip(action + rng.normal(0, action_noise, space.shape), space.low, space.high)
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[future, column] += gamma**since * reward
            if terminated or truncated:
                break
            action = agent.act([observation])[0]
    return returns


def share_in_environment(agent, function):
    """Of the function's time, that inside the environment's own step and reset, wrappers included."""
    kind, spent, depth = type(agent.make()), [0.0], [0]

    def timed(method):
        def call(*args, **kwargs):
            start, depth[0] = time.perf_counter(), depth[0] + 1
            outcome = method(*args, **kwargs)
            depth[0] -= 1
            spent[0] += (time.perf_counter() - start) * (not depth[0])
            return outcome

        return call

    originals = kind.step, kind.reset
    kind.step, kind.reset = map(timed, originals)
    try:
        seconds = seconds_of(function)[0]
    finally:
        kind.step, kind.reset = originals
    return spent[0] / seconds


def seconds_of(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure(agent, seed, step, n_futures):
    def ours():
        return what_if(agent.model, agent.make(), seed, step)

    seconds, found = seconds_of(ours)
    actions = found.actions[found.available]
    theirs, returns = seconds_of(
        lambda: plain_loop(agent, seed, step, actions, n_futures, found.action_noise)
    )
    if found.exact:
        return seconds, *[theirs / n_futures / seconds] * 2, np.nan
    # With shared seeds both estimate the same differences, so they have the same variance for each future.
    per_future = theirs / n_futures / (seconds / found.n_futures[found.available].min())
    apart = (returns[:, :1].var(ddof=1) + returns[:, 1:].var(axis=0, ddof=1)).mean()
    shared = (returns[:, :1] - returns[:, 1:]).var(axis=0, ddof=1).mean()
    return seconds, per_future * apart / shared, per_future, share_in_environment(agent, ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of the published agents")
    parser.add_argument("names", nargs="*", default=["driver", *PUBLISHED])
    parser.add_argument("--futures", type=int, default=6, help="of the plain loop")
    parser.add_argument("--states", type=int, default=len(STATES))
    args = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("agent                 seconds   over the plain loop: own luck, shared seeds   in the environment")
    for name in args.names:
        agent = load_agent(args.folder, name)
        what_if(agent.model, agent.make(), gamma=0.1)
        states = [(seed, 5) for seed in range(10)] if name == "driver" else STATES[-args.states :]
        rows = np.array([measure(agent, *state, args.futures) for state in states])
        seconds, apart, shared, inside = np.exp(np.log(rows).mean(axis=0))
        print(f"{name:22}{seconds:7.3f}{apart:28.1f}x{shared:13.1f}x{inside:16.0%}", flush=True)


if __name__ == "__main__":
    main()
