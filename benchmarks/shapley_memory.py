"""Peak memory against the budget, for 50 agents of simple_spread with a PPO policy. One process for each budget."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor


def measure(n_agents, steps, budget):
    from mpe2 import simple_spread_v4

    from sb3_xrl import ShapleyExplainer, train_team

    env = simple_spread_v4.parallel_env(N=n_agents, max_cycles=steps)
    team = ShapleyExplainer(env, train_team(env, 0, n_envs=1, seed=0), deterministic=False)
    team.reset(seed=0)
    start = time.perf_counter()
    result = team.explain(budget=budget)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{result.n_rollouts:7,} rollouts: {time.perf_counter() - start:5.1f} s, peak {megabytes:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=50)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--budgets", type=int, nargs="+", default=[1600, 6400, 25_600])
    args = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for budget in args.budgets:
            print(pool.submit(measure, args.agents, args.steps, budget).result(), flush=True)


if __name__ == "__main__":
    main()
