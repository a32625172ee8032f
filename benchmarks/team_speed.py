"""Time exact local values for whole predator-prey episodes beside the paper's Algorithm 1 at M = 16.

    python benchmarks/team_speed.py [--teams paper tuned PPO] [--episodes 10]

Both sides use the same environment, snapshots and networks, on one thread. Algorithm 1 plays one rollout at a time.
It calls PPO's predict once for each present agent and step, and SQDDPG's once for the whole coalition.
"paper" and "tuned" are SQDDPG's settings. The teams are trained on the first run, and kept in runs/team_speed.
"""

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch as th
from stable_baselines3 import PPO
from team_training import make_world, train

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.marl.sqddpg import SQDDPG
from sb3_xrl.shapley.team import Team

M = 16
TEAMS = {"paper": SQDDPG, "tuned": SQDDPG, "PPO": PPO}


def load_team(name):
    path = Path(f"runs/team_speed/{name}.zip")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() and name == "PPO":
        settings = {
            "n_steps": 256,
            "batch_size": 1024,
            "learning_rate": 2e-3,
            "gamma": 0.95,
            "ent_coef": 0.01,
        }
        train_team(make_world("chase"), 1_000_000, n_envs=16, seed=0, **settings).save(path)
    elif not path.exists():
        train("chase", name, seed=0).save(path)
    return TEAMS[name].load(path, device="cpu")


def act(model, observations):
    if isinstance(model, SQDDPG) and observations:
        return model.predict(observations, deterministic=True)[0]
    return {agent: model.predict(seen, deterministic=True)[0] for agent, seen in observations.items()}


def roll_out(env, model, snapshot, observations, coalition):
    env.set_state(snapshot)
    total = 0.0
    while env.agents:
        actions = dict.fromkeys(env.agents, env.noop_action)
        actions |= act(model, {agent: observations[agent] for agent in coalition})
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
        observations, *_ = env.step(act(model, observations))
    return np.array(values)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare(name, n_episodes):
    env, model, times = make_world("chase"), load_team(name), []

    def explain(seed):
        return ShapleyExplainer(env, model).explain_episode(seed=seed)

    print(f"{name}. The first call, which loads the kernels, took {timed(explain, 1000)[1]:.2f} s.")
    for seed in range(n_episodes):
        estimate, slow = timed(algorithm_1, make_world("chase"), model, seed)
        credit = explain(seed)
        fast = statistics.median(timed(explain, seed)[1] for _ in range(5))
        with mock.patch.object(Team, "play_batch", return_value=None):
            general = statistics.median(timed(explain, seed)[1] for _ in range(5))
        assert (credit.exact, credit.restore, credit.values.shape) == (True, "batch", estimate.shape)
        error = np.linalg.norm(estimate - credit.values) / np.linalg.norm(credit.values)
        print(
            f"  seed {seed}, {len(estimate)} steps: Algorithm 1 {slow:.2f} s with relative error {error:.2f}, "
            f"exact {1000 * fast:.1f} ms, {slow / fast:.0f}x"
        )
        times.append((slow, fast, general))
    slow, fast, general = np.mean(times, axis=0)
    print(f"  mean: Algorithm 1 {slow:.2f} s, exact {1000 * fast:.1f} ms, {slow / fast:.0f}x")
    print(f"  through the general rollout loop it takes {general / fast:.2f}x as long")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--teams", nargs="+", choices=TEAMS, default=list(TEAMS))
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()
    th.set_num_threads(1)
    for name in arguments.teams:
        compare(name, arguments.episodes)


if __name__ == "__main__":
    main()
