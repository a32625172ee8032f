"""How often each player's 95% interval holds the truth in real environments whose large rewards are rare.

The truth is a far longer run with another seed. A missing interval (NaN) is counted apart.
"""

import argparse

import numpy as np
import pettingzoo
from mpe2 import simple_tag_v4

import sb3_xrl.envs  # noqa: F401 (registers the environments)
from sb3_xrl import ShapleyExplainer

METHODS = ("exact", "regression", "paired")


class RandomMoves:
    def act_batch(self, agent, observations, noise):
        return (noise[:, 0] * 5).astype(int)


class ChaseAndFlee:
    """In simple_tag, the prey is touched in few episodes."""

    def act_batch(self, agent, observations, noise):
        heading = observations[:, 12:14]
        if not agent.startswith("adversary"):
            offsets = observations[:, 8:14].reshape(-1, 3, 2)
            heading = -(offsets / np.square(offsets).sum(axis=2, keepdims=True) ** 2).sum(axis=1)
        return 1 + (heading @ [[-1, 1, 0, 0], [0, 0, -1, 1]]).argmax(axis=1)


def report(name, truth, results):
    errors = np.abs([result.values - truth.values for result in results])
    margins = np.array([result.margin for result in results])
    given = ~np.isnan(margins)
    held = ", ".join(f"{share:.0%}" for share in (errors <= margins).sum(axis=0) / given.sum(axis=0))
    print(f"| {name} | {held} | {1 - given.mean():.0%} | {np.nanmedian(margins):.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--global-trials", type=int, default=40)
    args = parser.parse_args()
    print("| run | each player's coverage | no interval | median margin |")
    env = pettingzoo.make("parallel", "sb3_xrl/predator_prey_v0", deterministic=False, max_cycles=10)
    team = ShapleyExplainer(env, RandomMoves(), deterministic=False)
    for start in (0, 7):
        team.reset(seed=start)
        truth = team.explain(budget=200_000, seed=10**6)
        for method in METHODS:
            results = [team.explain(method=method, seed=seed) for seed in range(args.trials)]
            report(f"predator-prey, state {start}, {method}", truth, results)
    seeds = range(args.global_trials)
    truth = team.explain_global(1000, states="initial", seed=10**6)
    for method in METHODS:
        results = [team.explain_global(states="initial", method=method, seed=seed) for seed in seeds]
        report(f"predator-prey, global, {method}", truth, results)
    team = ShapleyExplainer(simple_tag_v4.parallel_env(), ChaseAndFlee())
    truth = team.explain_global(400, seed=10**6)
    report("simple_tag, global", truth, [team.explain_global(seed=seed) for seed in seeds])


if __name__ == "__main__":
    main()
