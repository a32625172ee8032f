"""Squared error at equal rollouts: the default estimator beside Algorithm 1 and beside shapiq's best.

Each game's futures are tabulated, so its true values are known exactly. shapiq's estimators know nothing of
seeds, so each is tried with a new seed for every rollout, and as a mean of runs that each keep one seed. The
best of these is picked for each kind of game on trials of its own, and then measured on new ones.

A second table has the coverage of the worst player's 95% interval. The least of many coverages is too low by
chance, so that player too is picked on some trials and measured on new ones.
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
import shapiq
from shapley_games import Chase

from sb3_xrl.estimators import Payoffs, Plan, Request, estimate
from sb3_xrl.estimators.exact import all_coalitions, shapley_values

TABLES = Path("runs/shapley_estimators")
GAMES = {
    "catch a fleeing prey": {"ends_at_catch": True, "prey_flees": True},
    "tag a fleeing prey": {"ends_at_catch": False, "prey_flees": True},
    "catch a random prey": {"ends_at_catch": True},
    "tag a random prey": {"ends_at_catch": False},
}
# The reward for a catch or a touch, which the explainer would find by playing other episodes.
CATCH = 10.0
SHAPIQ = {
    "KernelSHAP": shapiq.KernelSHAP,
    "paired KernelSHAP": functools.partial(shapiq.KernelSHAP, pairing_trick=True),
    "UnbiasedKernelSHAP": shapiq.UnbiasedKernelSHAP,
    "SVARM": shapiq.SVARM,
    "permutations": shapiq.PermutationSamplingSV,
    "stratified": shapiq.StratifiedSamplingSV,
}


class Table:
    """A game with a finite set of futures."""

    def __init__(self, name, n_players, layout):
        self.n_players, path = n_players, TABLES / f"{name} {n_players} {layout}.npy"
        if not path.exists():
            game, coalitions = Chase(n_players, layout, **GAMES[name]), all_coalitions(n_players)
            seeds = np.arange(max(128, 2**15 >> n_players))
            parts = np.array_split(seeds, len(seeds) * len(coalitions) // 1024)
            requests = (Request(np.tile(coalitions, (len(p), 1)), p.repeat(len(coalitions))) for p in parts)
            TABLES.mkdir(parents=True, exist_ok=True)
            np.save(path, np.concatenate([game(each).values for each in requests]).reshape(len(seeds), -1))
        self.payoffs = np.load(path)
        self.truth = shapley_values(self.payoffs.mean(axis=0)[None, :, None])[0, :, 0]

    def play(self, coalitions, seeds):
        return self.payoffs[seeds % len(self.payoffs), coalitions @ (1 << np.arange(self.n_players))]

    def __call__(self, request):
        return Payoffs(self.play(*request)[:, None], np.ones(len(request.seeds), dtype=bool))


def by_shapiq(table, name, run_size, shares_seed, budget, trial):
    rng, runs = np.random.default_rng(trial), []
    approximator = SHAPIQ[name](table.n_players, random_state=trial)
    for seed in rng.integers(2**31, size=budget // run_size):

        def game(coalitions, seed=seed):
            coalitions = np.atleast_2d(coalitions).astype(bool)
            return table.play(coalitions, seed if shares_seed else rng.integers(2**31, size=len(coalitions)))

        values = approximator.approximate(run_size, game)
        runs.append([values[(player,)] for player in range(table.n_players)])
    return np.mean(runs, axis=0)


def shapiq_variants(n_players, budget):
    largest = min(budget, 2**n_players)
    sizes = [size for size in (8, 16, 32, 128, 512) if n_players < size < largest] + [largest]
    return [(name, size, True) for name in SHAPIQ for size in sizes] + [
        (name, largest, False) for name in SHAPIQ
    ]


def shapiq_error(table, variant, budget, trials):
    return np.mean([np.square(by_shapiq(table, *variant, budget, trial) - table.truth) for trial in trials])


def own_trials(table, method, budget, trials):
    """The errors and the margins, each (trials, players)."""
    plan = Plan.choose(table.n_players, method, budget)
    results = [estimate(table, plan, trial, known_jump=CATCH) for trial in trials]
    errors = np.array([result.values[:, 0] - table.truth for result in results])
    return errors, np.array([result.margin for result in results])


def own_error(table, method, budget, n_trials):
    return np.mean(own_trials(table, method, budget, range(n_trials))[0] ** 2)


def coverage(name, n_players, budget, n_layouts, n_trials):
    tables, cells = [Table(name, n_players, layout) for layout in range(n_layouts)], []
    for method in ("exact", "regression", "paired"):
        if method == "exact" and 2 * 2**n_players > budget:
            cells.append("")
            continue
        trials = [own_trials(table, method, budget, range(n_trials)) for table in tables]
        held = np.array([np.mean(np.abs(errors) <= margins, axis=0) for errors, margins in trials])
        layout, player = np.unravel_index(held.argmin(), held.shape)
        errors, margins = own_trials(tables[layout], method, budget, range(n_trials, 5 * n_trials))
        cells.append(f"{np.mean(np.abs(errors) <= margins, axis=0)[player]:.0%} ({held.mean():.0%})")
    print(f"| {name} | {n_players} | {' | '.join(cells)} |", flush=True)


def least_error(table, budget):
    """The least squared error of any fixed, linear, unbiased estimator, given the payoffs' true covariance.

    It may play any sets of coalitions under one seed, and use any control variates. The best shares of the
    budget are a convex problem, solved by multiplicative updates. There are 2**2**n sets, so 3 players at most.
    """
    size = 2**table.n_players
    weights, covariance = shapley_values(np.eye(size)[None])[0], np.cov(table.payoffs.T)
    covariance += 1e-8 * covariance.trace() * np.eye(size)
    information = np.zeros((2**size - 1, size, size))
    for each, members in zip(information, all_coalitions(size)[1:], strict=True):
        block = np.ix_(members, members)
        each[block] = np.linalg.inv(covariance[block]) / members.sum()
    shares = np.full(len(information), 1 / len(information))
    for _ in range(3000):
        solved = np.linalg.solve(np.tensordot(shares, information, 1), weights.T)
        shares *= np.sqrt(np.maximum(np.tensordot(information, solved @ solved.T), 0))
        shares /= shares.sum()
    return np.trace(weights @ solved) / table.n_players / budget


def geometric_mean(numbers):
    return np.exp(np.mean(np.log(numbers)))


def compare(name, n_players, budget, n_layouts, n_trials):
    tables = [Table(name, n_players, layout) for layout in range(n_layouts)]
    variants = shapiq_variants(n_players, budget)
    for trials, keep in ((range(1000, 1003), 5), (range(2000, 2015), 1)):
        errors = [geometric_mean([shapiq_error(t, v, budget, trials) for t in tables]) for v in variants]
        variants = [variants[index] for index in np.argsort(errors)[:keep]]
    theirs = np.array([shapiq_error(table, variants[0], budget, range(n_trials)) for table in tables])
    paired, auto, regression = (
        np.array([own_error(table, method, budget, n_trials) for table in tables])
        for method in ("paired", "auto", "regression")
    )
    estimator, size, shares_seed = variants[0]
    ceiling = (
        f"{geometric_mean(paired / [least_error(t, budget) for t in tables]):.1f}" if n_players <= 3 else ""
    )
    print(
        f"| {name} | {n_players} | {geometric_mean(paired / auto):.1f} | {geometric_mean(paired / regression):.1f} "
        f"| {ceiling} | {geometric_mean(theirs / auto):.2f} "
        f"| {estimator}, runs of {size}, {'one seed each' if shares_seed else 'no shared seed'} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--players", type=int, nargs="+", default=[3, 6, 10])
    parser.add_argument("--games", nargs="+", default=list(GAMES), choices=GAMES)
    parser.add_argument("--budget", type=int, default=512)
    parser.add_argument("--layouts", type=int, default=4)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--tables", nargs="+", default=["error", "coverage"], choices=["error", "coverage"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    headers = {
        "error": "Algorithm 1 / auto | Algorithm 1 / regression | Algorithm 1 / best possible | shapiq / auto "
        "| shapiq's best",
        "coverage": "exact: worst player (mean) | regression | paired",
    }
    for table in args.tables:
        print(f"| game | players | {headers[table]} |")
        row = compare if table == "error" else coverage
        for name in args.games:
            for n_players in args.players:
                row(name, n_players, args.budget, args.layouts, args.trials)


if __name__ == "__main__":
    main()
