"""The default explain_global beside that of release 0.2.0, which explained every state of 20 episodes.

python benchmarks/global_credit.py error [--players 6] [--lengths 25 100 200]
python benchmarks/global_credit.py stock [pursuit multiwalker pistonball pistonball_cnn] [--n-episodes N]
python benchmarks/global_credit.py coverage
"""

import argparse
import functools
import time
from pathlib import Path

import numpy as np
import pettingzoo
import supersuit
from gymnasium import spaces
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.shapley.global_values import Sampling

OLD_EPISODES = 20


def old_steps(lengths, n_players, has_chance, is_replayed):
    """The simulator steps of 0.2.0's default, if rollouts last as long as the real episodes."""
    budget = 128 * max(n_players, 16) // 16
    rollouts = budget if has_chance else min(2**n_players, budget)
    lengths = np.asarray(lengths, dtype=float)
    each = lengths**2 if is_replayed else lengths * (lengths + 1) / 2
    return OLD_EPISODES * np.mean(lengths + (rollouts + 1) * each)


def spread_team(n_players, folder):
    path = Path(folder, f"spread_{n_players}.zip")
    if not path.exists():
        settings = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 256, "n_epochs": 4}
        train_team(simple_spread_v4.parallel_env(N=n_players), 200_000, seed=0, **settings).save(path)
    return PPO.load(path)


def old_error(team, length, n_episodes, budget):
    """The old error, from how much the means of many episodes differ.

    Each mean is estimated twice, from independent samples of 8 steps. Their covariance is the variance of the true
    means. The policies are deterministic, so the old method had no other error.
    """
    means = []
    for number in range(n_episodes):
        for half in range(2):
            weights = Sampling(half, min(8 / length, 1), 10).weights(number, length)
            found = team.explain_episode(steps=weights, seed=10**6 + number, budget=budget)
            means.append(list(weights.values()) @ found.values)
    one, other = (np.array(means[half::2]) - np.mean(means[half::2], axis=0) for half in range(2))
    return np.sqrt((one * other).sum(axis=0).mean() / (n_episodes - 1) / OLD_EPISODES)


def error(arguments):
    n_players, model = arguments.players, spread_team(arguments.players, arguments.models)
    print("| Players | Steps | Old: steps | error | Default: steps | error | Fewer steps to the old error |")
    for length in arguments.lengths:
        env = simple_spread_v4.parallel_env(N=n_players, max_cycles=length)
        team = ShapleyExplainer(env, model)
        steps, count = old_steps([length], n_players, False, False), arguments.episodes
        if steps < 10**6:  # cheap enough to run the old method itself
            every_state = team.explain_global(count, step_budget=10**12, seed=1, progress_bar=False)
            before = np.sqrt(np.mean(every_state.stderr**2) * count / OLD_EPISODES)
        else:
            before = old_error(team, length, count, 2**n_players)
        result = team.explain_global(step_budget=arguments.step_budget, progress_bar=False)
        after = np.sqrt(np.mean(result.stderr**2))
        gain = steps * before**2 / (result.n_steps * after**2)
        print(
            f"| {n_players} | {length} | {steps:,.0f} | {before:.3g} | {result.n_steps:,} | {after:.3g} |",
            f"{gain:.1f}x |",
            f"{result.method}, {len(result.settings['episode_seeds'])} episodes",
            flush=True,
        )


def pistons():
    """The pipeline of PettingZoo's tutorial. Without a render_mode, the agents would not see the ball."""
    env = pettingzoo.make("parallel", "butterfly/pistonball-v6", render_mode="rgb_array")
    return supersuit.frame_stack_v1(supersuit.resize_v1(supersuit.color_reduction_v0(env, "B"), 84, 84), 3)


def stand_still(agent, observation):
    """An untrained walker falls within 100 steps. This one keeps its legs straight, and lasts for all 500."""
    angles, speeds = observation[[4, 6, 9, 11]], observation[[5, 7, 10, 12]]
    return np.clip(2 * (np.array([0.35, 0.9, -0.35, 0.9]) - angles) - 0.25 * speeds, -1, 1).astype(np.float32)


WORLDS = {
    "pursuit": functools.partial(pettingzoo.make, "parallel", "sisl/pursuit-v6"),
    "multiwalker": functools.partial(pettingzoo.make, "parallel", "sisl/multiwalker-v10"),
    "pistonball": functools.partial(
        pettingzoo.make, "parallel", "butterfly/pistonball-v6", render_mode="rgb_array"
    ),
    "pistonball_cnn": pistons,
}


def push_the_ball(agent, observation):
    """Rise if the ball is to the left, and else sink."""
    ball = (observation[250:385:8, ::8, 2] == 221).sum(axis=0) > 2
    return np.array([1 if ball[:7].sum() > ball[8:].sum() else -1], dtype=np.float32)


def stock(arguments):
    print("| World | Restored by | Episodes | Steps | Minutes | Old: steps | hours, estimated |")
    for name in arguments.worlds:
        make = WORLDS[name]
        policy = {"multiwalker": stand_still, "pistonball": push_the_ball}.get(name)
        policy = policy or train_team(make, 0, n_envs=1, n_steps=16, seed=0)
        team, start = ShapleyExplainer(make, policy), time.perf_counter()
        result = team.explain_global(arguments.n_episodes, step_budget=arguments.step_budget)
        seconds = time.perf_counter() - start
        lengths = result.settings["episode_lengths"]
        steps = old_steps(lengths, len(team.players), True, result.restore == "replay")
        print(
            f"| {name} | {result.restore} | {len(lengths)} of {np.mean(lengths):.0f} steps | {result.n_steps:,} | "
            f"{seconds / 60:.1f} | {steps:,.0f} | {steps * seconds / result.n_steps / 3600:.0f} |\n{result}",
            f"\n{result.values.round(2)}\n{result.margin.round(2)}",
            flush=True,
        )


class Relay(pettingzoo.ParallelEnv):
    """A game whose global values are known. Episodes are short or long, and most of the pay is a rare prize.

    Each step pays 1 if player 0 and either of 1 and 2 work. The last step of one episode in four also pays 20 if
    three quarters of the team work.
    """

    metadata = {"name": "relay"}  # noqa: RUF012
    LENGTHS = (4, 16)

    def __init__(self, n_players):
        self.possible_agents = list(range(n_players))

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def get_state(self):
        return self.state_row.copy(), self.agents

    def set_state(self, state):
        self.state_row, self.agents = state[0].copy(), state[1]

    def reset(self, seed=None, options=None):
        rng, self.agents = np.random.default_rng(seed), self.possible_agents
        self.state_row = np.array([[rng.choice(self.LENGTHS), rng.random() < 0.25]])
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards, done = RelayBatch(self.state_row).step({agent: [each] for agent, each in actions.items()})
        agents, self.agents = self.agents, [] if done[0] else self.agents
        parts = np.zeros(1, np.float32), rewards[0, 0], bool(done[0]), False, {}
        return tuple(dict.fromkeys(agents, each) for each in parts)

    def make_batch(self, states, rngs, absent):
        return RelayBatch(np.vstack([row for row, _ in states]), len(self.possible_agents))

    def truth(self):
        lengths, n_players = np.array(self.LENGTHS), len(self.possible_agents)
        to_go = (lengths * (lengths + 1) / 2).sum() / lengths.sum()
        values = np.full(n_players, 5 / n_players) + to_go * np.pad([4 / 6, 1 / 6, 1 / 6], (0, n_players - 3))
        pairs = np.pad([[0, 0.5, 0.5], [0.5, 0, -0.5], [0.5, -0.5, 0]], (0, n_players - 3))
        # The prize depends on a coalition's size alone, and needs neither 1 player nor all, so it adds no interaction.
        return values, to_go * pairs


class RelayBatch:
    def __init__(self, rows, n_players=0):
        self.rows, self.n_players = rows, n_players

    def observe(self):
        return dict.fromkeys(range(self.n_players), np.zeros((len(self.rows), 1), np.float32))

    def step(self, actions):
        working = np.array(list(actions.values()))
        self.rows[:, 0] -= 1
        done = self.rows[:, 0] == 0
        pay = working[0] * (working[1] | working[2]) + 20.0 * done * self.rows[:, 1] * (
            working.mean(axis=0) >= 0.75
        )
        return pay[:, None].repeat(len(working), axis=1), done

    def keep(self, rows):
        self.rows = self.rows[rows]


class Working:
    def act_batch(self, agent, observations, noise):
        return np.ones(len(observations), dtype=int)


def coverage(arguments):
    print("| Players | Episodes | Values: all, worst player | Bias / error | Interactions: all, worst pair |")
    for n_players, step_budget in ((20, 3200), (8, 10_000)):
        env = Relay(n_players)
        team, (values, pairs) = ShapleyExplainer(env, Working(), 0, players=env.possible_agents), env.truth()
        results = [
            team.explain_global(step_budget=step_budget, seed=seed) for seed in range(arguments.trials)
        ]
        errors = np.array([each.values - values for each in results])
        held = np.mean(np.abs(errors) <= [each.margin for each in results], axis=0)
        told = [
            np.abs(r.interactions - pairs) <= r.interaction_margin
            for r in results
            if r.interactions is not None
        ]
        pairs_held = np.mean(told, axis=0)[np.triu_indices(n_players, 1)] if told else np.full(1, np.nan)
        print(
            f"| {n_players} | {np.mean([len(each.settings['episode_seeds']) for each in results]):.0f} | "
            f"{held.mean():.0%}, {held.min():.0%} | {np.abs(errors.mean(axis=0) / errors.std(axis=0)).max():.2f} | "
            f"{pairs_held.mean():.0%}, {pairs_held.min():.0%} of {len(told)} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["error", "stock", "coverage"])
    parser.add_argument("worlds", nargs="*", default=["pursuit", "multiwalker", "pistonball"])
    parser.add_argument("--players", type=int, default=6)
    parser.add_argument("--lengths", type=int, nargs="+", default=[25, 100, 200])
    parser.add_argument("--episodes", type=int, default=40, help="from which the old error is estimated")
    parser.add_argument("--n-episodes", type=int, help="of the stock worlds; by default as the budget allows")
    parser.add_argument("--step-budget", type=int)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--models", default="runs/global_credit", help="where to keep trained models")
    arguments = parser.parse_args()
    {"error": error, "stock": stock, "coverage": coverage}[arguments.table](arguments)
