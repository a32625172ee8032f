"""Peak memory against the number of rollouts. Each game has a process of its own.

python benchmarks/shapley_memory.py [GAME ...]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

BUDGETS = (1000, 10_000)


def spread(n_agents=3):
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(N=n_agents, max_cycles=5)


def chase():
    from sb3_xrl.envs.predator_prey import PredatorPreyEnv

    return PredatorPreyEnv(max_cycles=5)


def walkers():
    from pettingzoo.sisl import multiwalker_v10

    return multiwalker_v10.parallel_env(n_walkers=2, max_cycles=2)


def pistons():
    """The pipeline of PettingZoo's tutorial."""
    import supersuit
    from pettingzoo.butterfly import pistonball_v6

    env = supersuit.color_reduction_v0(pistonball_v6.parallel_env(n_pistons=4, max_cycles=2), "B")
    return supersuit.frame_stack_v1(supersuit.resize_v1(env, 84, 84), 3)


# The function that makes the environment, and the first restore method to try.
GAMES = {
    "batch": (spread, "batch"),
    "snapshot": (chase, "snapshot"),
    "capture": (spread, "capture"),
    "replay": (spread, "replay"),
    "fifty": (lambda: spread(50), "batch"),
    "multiwalker": (walkers, "batch"),
    "pistonball": (pistons, "batch"),
}


def measure(game, budgets):
    from sb3_xrl import ShapleyExplainer, train_team

    make, restore = GAMES[game]
    team = ShapleyExplainer(make, train_team(make, 0, n_envs=1, seed=0), deterministic=False, restore=restore)
    team.reset(seed=0)
    for budget in budgets:
        start = time.perf_counter()
        result = team.explain(budget=budget)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{game:12} {result.restore:9} {result.n_rollouts:7,} rollouts: {time.perf_counter() - start:5.1f} s, "
            f"peak {megabytes:.0f} MB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES), help=", ".join(GAMES))
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    args = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for game in args.games:
            pool.submit(measure, game, args.budgets).result()


if __name__ == "__main__":
    main()
