"""Wall time to equal error on unmodified mpe2 environments, beside Algorithm 1 as a user would write it.

The baseline calls ``predict`` once for each agent and step, and is given the explainer's own fast restore.
Both estimators are unbiased, so the squared error is the variance, and the time to a given error is
proportional to time x variance. Ratios are geometric means over the states.
"""

import argparse
import functools
import time
from pathlib import Path

import numpy as np
import torch as th
from joblib import delayed
from mpe2 import simple_spread_v4, simple_tag_v4
from stable_baselines3 import PPO

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.rewind.capture import Capture
from sb3_xrl.rollouts.workers import pool

MODELS = Path("runs/shapley_speed")


def make_env(name, n_players):
    if name == "simple_spread":
        return simple_spread_v4.parallel_env(N=n_players)
    return simple_tag_v4.parallel_env(num_adversaries=n_players)


@functools.cache
def load_models(name, n_players, timesteps):
    """A PPO for each agent. The prey learns against standing predators, and then they learn against it."""
    env, models = make_env(name, n_players), {}
    agents = env.possible_agents

    def others(agent, observation):
        return models[agent].predict(observation)[0] if agent in models else 0

    MODELS.mkdir(parents=True, exist_ok=True)
    for side in [agents] if name == "simple_spread" else [agents[-1:], agents[:-1]]:
        path = MODELS / f"{name}_{n_players}_{side[0]}_{timesteps}.zip"
        if not path.exists():
            steps = timesteps * len(side) // n_players
            settings = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 256, "n_epochs": 4, "seed": 0}
            train_team(env, steps, agents=side, others=others, **settings).save(path)
        models.update(dict.fromkeys(side, PPO.load(path, device="cpu")))
    return models


def algorithm_1(setup, capture, samples, deterministic):
    """Each player's marginal contribution under each sample's seed: (samples, players)."""
    th.set_num_threads(1)
    models, players, shells = load_models(*setup), make_env(*setup[:2]).possible_agents[: setup[1]], {}

    def roll_out(absent, seed):
        (env, observations), _ = capture.restore(shells)
        th.default_generator.manual_seed(seed)
        earned = 0.0
        while env.agents:
            actions = {
                agent: 0
                if agent in absent
                else models[agent].predict(observations[agent], None, None, deterministic)[0]
                for agent in env.agents
            }
            observations, rewards, *_ = env.step(actions)
            earned += sum(rewards[player] for player in players) / len(players)
        return earned

    marginals = np.zeros((len(samples), len(players)))
    for row, seed in enumerate(samples):
        rng = np.random.default_rng(seed)
        for column, player in enumerate(players):
            order = rng.permutation(players).tolist()
            absent = order[order.index(player) + 1 :]
            marginals[row, column] = roll_out(absent, seed) - roll_out([*absent, player], seed)
    return marginals


def measure(setup, episode, deterministic, budget, n_jobs, restore):
    """Seconds and squared error of the baseline, then of the explainer, in one state; and the values."""
    env, models = make_env(*setup[:2]), load_models(*setup)
    players = env.possible_agents[: setup[1]]
    team = ShapleyExplainer(
        env, models, players=players, deterministic=deterministic, n_jobs=n_jobs, restore=restore
    )
    observations, _ = team.reset(seed=episode)
    for _ in range(episode * 3 % 12):
        observations, *_ = team.step(
            {a: models[a].predict(observations[a], deterministic=True)[0] for a in team.agents}
        )

    start = time.perf_counter()
    capture = Capture((env, observations), share_surfaces=True)
    samples = np.array_split(1000 * episode + np.arange(budget // (2 * len(players))), n_jobs)
    parts = pool(n_jobs)(
        delayed(algorithm_1)(setup, capture, each.tolist(), deterministic) for each in samples
    )
    marginals, middle = np.concatenate(list(parts)), time.perf_counter()
    result = team.explain(budget=budget, seed=episode)
    seconds = time.perf_counter() - middle
    paired_error = marginals.var(axis=0, ddof=1).mean() / len(marginals)
    return middle - start, paired_error, seconds, np.mean(result.stderr**2), np.mean(result.values**2)


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=["simple_spread", "simple_tag"])
    parser.add_argument("--players", type=int, default=3)
    parser.add_argument("--states", type=int, default=8)
    parser.add_argument("--budget", type=int, default=512)
    parser.add_argument("--jobs", type=int, default=2, help="workers, for both methods")
    parser.add_argument(
        "--timesteps", type=int, default=300_000, help=f"of training; models are kept in {MODELS}"
    )
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument(
        "--restore", default="batch", help="'capture' steps mpe2 itself, as for any environment"
    )
    args = parser.parse_args()
    th.set_num_threads(1)
    setup = (args.env, args.players, args.timesteps)
    load_models(*setup)
    if not args.states:
        return
    start = time.perf_counter()
    measure(setup, 100, False, 128, args.jobs, args.restore)
    print(
        f"{args.env}, {args.players} players, {args.jobs} workers; warm-up: {time.perf_counter() - start:.1f} s"
    )
    rows = np.array(
        [
            measure(setup, e, args.deterministic, args.budget, args.jobs, args.restore)
            for e in range(args.states)
        ]
    )
    rows = rows[(rows[:, 1] > 0) & (rows[:, 4] > 0)]
    paired_seconds, paired_error, seconds, error, size = rows.T
    print(f"states with any credit to give: {len(rows)} of {args.states}")
    print(f"seconds per state: Algorithm 1 {paired_seconds.mean():.2f}, explainer {seconds.mean():.3f}")
    print(f"relative error: Algorithm 1 {np.median(np.sqrt(paired_error / size)):.1%} (median)")
    if not error.any():
        for target in (0.10, 0.01):
            # A median: where one player alone matters, Algorithm 1 is exact too, and its ratio is 0.
            ratios = paired_seconds * paired_error / (target**2 * size) / seconds
            print(f"ours is exact; Algorithm 1 takes {np.median(ratios):,.0f}x as long to reach {target:.0%}")
        return
    ratios = paired_seconds * paired_error / (seconds * error)
    print(f"squared error at equal rollouts: {geometric_mean(paired_error / error):.1f}x lower")
    print(f"time for equal rollouts: {geometric_mean(paired_seconds / seconds):.1f}x less")
    print(
        f"time to equal error: {geometric_mean(ratios):.1f}x less (states: {ratios.min():.1f} to {ratios.max():.1f})"
    )


if __name__ == "__main__":
    import shapley_speed  # so that the baseline's workers import this file, and load the models once

    shapley_speed.main()
