"""Figures 3 to 7 of the paper on rollout Shapley values, and how well SQDDPG learns, over three seeds.

    python benchmarks/team_study.py [--output runs/team_study] [--jobs 2]

It writes team_*.png and tables.md. Each finished piece is kept, so after a stop the same command goes on from there.
Delete the folder to start afresh.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import numpy as np
import team_figures
import torch as th
from joblib import Parallel, delayed
from team_training import (
    CHASES,
    LAYOUTS,
    SEEDS,
    SETTINGS,
    TEST_SEEDS,
    RandomPolicy,
    best_fixed_tilts,
    make_world,
    score,
    train,
)

from sb3_xrl import ShapleyExplainer
from sb3_xrl.envs.antenna_tilt import FixedTilts
from sb3_xrl.envs.predator_prey import Chasers
from sb3_xrl.estimators import Payoffs, Plan, estimate
from sb3_xrl.estimators.exact import all_coalitions, shapley_values
from sb3_xrl.marl.sqddpg import SQDDPG

SAMPLES = (1, 2, 4, 8, 16, 32, 64)
GLOBAL_EPISODES = {"chase": 500, "mixed": 500, "balanced": 100, "unbalanced": 100}


def load_team(folder, world, settings, seed):
    return SQDDPG.load(folder / f"{world}-{settings}-{seed}.zip")


def training(folder, world, settings, seed):
    start = time.process_time()
    model = train(world, settings, seed)
    seconds = time.process_time() - start
    model.save(folder / f"{world}-{settings}-{seed}.zip")
    return score(world, model) | {"steps": model.num_timesteps, "training_seconds": seconds}


def baselines(folder, world):
    if world in CHASES:
        return {"random": score(world, RandomPolicy(5)), "scripted": score(world, Chasers())}
    scores = {"random": score(world, RandomPolicy(3)), "scripted": score(world, FixedTilts(4))}
    return scores | {"best": best_fixed_tilts(world)}


def credit(folder, world, settings, seed):
    """Global values, and the catches or the users of those same episodes."""
    model = load_team(folder, world, settings, seed)
    team = ShapleyExplainer(make_world(world), model)
    values = team.explain_global(GLOBAL_EPISODES[world], step_budget=10**12, seed=seed)  # every state
    values.save(folder / f"credit-{world}-{settings}-{seed}.npz")
    counts = score(world, model, values.settings["episode_seeds"])["counts"]
    return {"values": values.values.tolist(), "counts": counts}


def episodes(folder):
    chase = ShapleyExplainer(make_world("chase"), load_team(folder, "chase", "paper", 0))
    chase.explain_episode(seed=TEST_SEEDS[0]).save(folder / "episode-chase.npz")
    antennas = ShapleyExplainer(make_world("uniform"), load_team(folder, "uniform", "tuned", 0))
    antennas.explain_episode(seed=TEST_SEEDS[0], options={"tilts": (0, 15, 2)}).save(
        folder / "episode-uniform.npz"
    )
    return {}


def coalition_returns(env, model, snapshots):
    """(states, 8): the return of each coalition from each state."""
    present = np.tile(all_coalitions(3), (len(snapshots), 1))
    rows, returns = np.arange(len(present)), np.zeros(len(present))
    states = [snapshot for snapshot in snapshots for _ in range(8)]
    batch = env.make_batch(states, [env.np_random] * len(rows), np.zeros_like(present))
    while len(rows):
        chosen = model.predict(batch.observe(), deterministic=True)[0]
        acting = zip(chosen, present[rows].T, strict=True)
        rewards, done = batch.step(
            {agent: np.where(acts, chosen[agent], env.noop_action) for agent, acts in acting}
        )
        returns[rows] += rewards[:, 0].sum(axis=1)
        batch.keep(np.flatnonzero(~done))
        rows = rows[~done]
    return returns.reshape(-1, 8)


def accuracy(folder):
    """Estimates of the local values at the start of each test episode.

    The world is deterministic, so a coalition's rollout is played once and the library's estimators look it up.
    """
    env, model = make_world("chase"), load_team(folder, "chase", "paper", 0)
    starts = [(env.reset(seed=seed)[0], env.get_state()) for seed in TEST_SEEDS]
    tables = coalition_returns(env, model, [snapshot for _, snapshot in starts])
    truth = shapley_values(tables[..., None])[..., 0]
    team = ShapleyExplainer(env, model)
    for seed, values in zip(TEST_SEEDS[:20], truth, strict=False):
        team.reset(seed=seed)
        np.testing.assert_allclose(team.explain().values, values, atol=1e-9)

    def estimates(method, m):
        def game(table):
            return lambda asked: Payoffs(
                table[asked.coalitions @ (1, 2, 4), None], np.zeros(len(asked.seeds), bool)
            )

        plan = Plan.choose(3, method, budget=6 * m)
        return [estimate(game(table), plan, seed=(row, m)).values[:, 0] for row, table in enumerate(tables)]

    joint = np.array([list(observations.values()) for observations, _ in starts])
    rng = np.random.default_rng(0)
    methods = {
        # At M = 1 there are 6 rollouts, fewer than the 8 coalitions, and the default refuses the budget.
        "our default": {m: estimates("auto", m) for m in SAMPLES[1:]},
        "Algorithm 1": {m: estimates("paired", m) for m in SAMPLES},
        "SQDDPG's learned": {m: model.learned_shapley_values(joint, n_orders=m, seed=m) for m in SAMPLES},
        "random": {m: rng.random(truth.shape) for m in SAMPLES},
        "equal split": dict.fromkeys(SAMPLES, truth.mean(axis=1, keepdims=True).repeat(3, axis=1)),
    }
    listed = {
        name: {m: np.array(each).tolist() for m, each in by_m.items()} for name, by_m in methods.items()
    }
    return {"truth": truth.tolist(), "estimates": listed}


def file_of(folder, piece):
    return folder / ("-".join(map(str, [piece[0].__name__, *piece[1:]])) + ".json")


def run(folder, piece):
    th.set_num_threads(1)
    start, path = time.process_time(), file_of(folder, piece)
    result = piece[0](folder, *piece[1:]) | {"cpu_seconds": time.process_time() - start}
    # Written last and in one move: a piece is done when this file is there.
    path.with_suffix(".part").write_text(json.dumps(result))
    path.with_suffix(".part").replace(path)
    print(f"{path.stem}: {result['cpu_seconds']:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("runs/team_study"))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    folder, worlds = arguments.output, [*CHASES, *LAYOUTS]
    folder.mkdir(parents=True, exist_ok=True)
    first = [*itertools.product([training], worlds, SETTINGS, SEEDS), *itertools.product([baselines], worlds)]
    second = [*itertools.product([credit], GLOBAL_EPISODES, SETTINGS, SEEDS), (episodes,), (accuracy,)]
    for pieces in (first, second):
        left = [piece for piece in pieces if not file_of(folder, piece).exists()]
        Parallel(arguments.jobs, batch_size=1)(delayed(run)(folder, piece) for piece in left)
    results = {
        path.stem: json.loads(path.read_text()) for path in (file_of(folder, p) for p in first + second)
    }
    team_figures.draw_all(folder, results)
    tables = team_figures.tables(results)
    (folder / "tables.md").write_text(tables)
    print(tables)


if __name__ == "__main__":
    main()
