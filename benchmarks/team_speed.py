"""Time exact local values for whole predator-prey episodes beside the paper's Algorithm 1 at M = 16.

    python benchmarks/team_speed.py [--model runs/team_study/chase-tuned-0.zip]

Both sides use the same environment, snapshots and SQDDPG networks, on one thread. The baseline plays one rollout at
a time, and asks the networks once per step for the whole coalition, or not at all if it is empty.
"""

import argparse
import statistics
import time

import numpy as np
import torch as th
from team_training import make_world, train

from sb3_xrl import ShapleyExplainer
from sb3_xrl.marl.sqddpg import SQDDPG

M = 16


def roll_out(env, model, snapshot, observations, coalition):
    env.set_state(snapshot)
    total = 0.0
    while env.agents:
        actions = dict.fromkeys(env.agents, env.noop_action)
        if coalition:
            actions |= model.predict({agent: observations[agent] for agent in coalition}, deterministic=True)[
                0
            ]
        observations, rewards, *_ = env.step(actions)
        total += rewards[env.possible_agents[0]]
    return total


def algorithm_1(env, model, seed):
    """Every step's values. The world is deterministic, so the two rollouts of a pair need no seed."""
    rng, values = np.random.default_rng(seed), []
    observations, _ = env.reset(seed=seed)
    while env.agents:
        snapshot, marginals = env.get_state(), np.zeros(len(env.agents))
        for index, agent in enumerate(env.possible_agents):
            for _ in range(M):
                order = rng.permutation(env.possible_agents).tolist()
                without = order[: order.index(agent)]
                marginals[index] += roll_out(env, model, snapshot, observations, [*without, agent])
                marginals[index] -= roll_out(env, model, snapshot, observations, without)
        values.append(marginals / M)
        env.set_state(snapshot)
        observations, *_ = env.step(model.predict(observations, deterministic=True)[0])
    return np.array(values)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", help="a saved SQDDPG team; by default one is trained first")
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    th.set_num_threads(1)
    model = SQDDPG.load(arguments.model) if arguments.model else train("chase", "tuned", seed=0)
    env = make_world("chase")

    def explain(seed):
        return ShapleyExplainer(env, model).explain_episode(seed=seed)

    print(f"The first call, which loads or compiles the kernels: {timed(explain, 1000)[1]:.2f} s")
    print("| Seed | Steps | Algorithm 1 (s) | Exact (ms) | Ratio | Algorithm 1's relative error |")
    print("|---|---|---|---|---|---|")
    totals = np.zeros(2)
    for seed in range(arguments.episodes):
        estimate, slow = timed(algorithm_1, make_world("chase"), model, seed)
        credit = explain(seed)
        fast = statistics.median(timed(explain, seed)[1] for _ in range(5))
        assert (credit.exact, credit.restore, credit.values.shape) == (True, "batch", estimate.shape)
        error = np.linalg.norm(estimate - credit.values) / np.linalg.norm(credit.values)
        print(
            f"| {seed} | {len(estimate)} | {slow:.2f} | {1000 * fast:.1f} | {slow / fast:.0f} | {error:.2f} |"
        )
        totals += slow, fast
    print(f"| all | | {totals[0]:.2f} | {1000 * totals[1]:.1f} | {totals[0] / totals[1]:.0f} | |")


if __name__ == "__main__":
    main()
