"""The worlds and SQDDPG settings of the team study, and how a policy is scored in each."""

import itertools

import numpy as np
import pettingzoo
from stable_baselines3.common.utils import LinearSchedule

import sb3_xrl.envs  # noqa: F401
from sb3_xrl.marl.sqddpg import SQDDPG

CHASES = {"chase": {}, "mixed": {"max_speeds": (0.2, 0.8, 2.0)}}
LAYOUTS = ("uniform", "balanced", "unbalanced")
SETTINGS, SEEDS = ("paper", "tuned"), (0, 1, 2)
# Apart from the episodes of training, and from those on which the settings were chosen.
TEST_SEEDS = range(2_000_000, 2_001_000)

_TUNED = {"tau": 0.5, "ent_coef": 0.05, "n_envs": 50}
TUNED_CHASE = _TUNED | {
    "learning_rate": 2e-3,
    "actor_learning_rate": 1e-3,
    "gamma": 0.95,
    "gradient_steps": 5,
    "actor_gradient_steps": 2,
}
TUNED_ANTENNAS = _TUNED | {
    "learning_rate": LinearSchedule(5e-3, 0, 1),
    "actor_learning_rate": LinearSchedule(1e-3, 0, 1),
    "gamma": 0.8,
}


def make_world(world, **settings):
    if world in CHASES:
        return pettingzoo.make("parallel", "sb3_xrl/predator_prey_v0", **CHASES[world], **settings)
    return pettingzoo.make("parallel", "sb3_xrl/antenna_tilt_v0", layout=world, **settings)


def train(world, settings, seed):
    """5,000 episodes, with the "paper" settings (SQDDPG's defaults) or the "tuned" ones."""
    changes = {} if settings == "paper" else TUNED_CHASE if world in CHASES else TUNED_ANTENNAS
    return SQDDPG("MlpPolicy", make_world(world), seed=seed, **changes).learn()


class RandomPolicy:
    def __init__(self, n_actions):
        self.n_actions, self.rng = n_actions, np.random.default_rng(0)

    def act_batch(self, agent, observations, noise):
        return self.rng.integers(self.n_actions, size=len(observations))


def play(world, policy, seeds):
    """Each episode's length, last reward and last state, one episode at a time."""
    env, episodes = make_world(world), []
    for seed in seeds:
        (observations, _), length = env.reset(seed=seed), 0
        while env.agents:
            actions = {
                agent: policy.act_batch(agent, seen[None], None)[0] for agent, seen in observations.items()
            }
            observations, rewards, _, _, infos = env.step(actions)
            length += 1
        episodes.append((length, rewards[env.possible_agents[0]], list(infos.values())))
    return episodes


def score(world, policy, seeds=TEST_SEEDS):
    lengths, last_rewards, infos = zip(*play(world, policy, seeds), strict=True)
    counts = np.array([[info["catches" if world in CHASES else "users"] for info in each] for each in infos])
    scores = {"length": np.mean(lengths), "counts": counts.sum(axis=0).tolist()}
    return scores | {"score": counts.sum(axis=1).mean() if world in CHASES else np.mean(last_rewards)}


def best_fixed_tilts(world, seeds=TEST_SEEDS):
    """By trying all 4,096: the tilts that are best on average, their coverage, and each episode's own best."""
    env, tilts, table = make_world(world), np.array(list(itertools.product(range(16), repeat=3))), []
    for seed in seeds:
        env.reset(seed=seed)
        table.append(env.coverage(tilts))
    means = np.mean(table, axis=0)
    return {
        "tilts": tilts[means.argmax()].tolist(),
        "score": means.max(),
        "own": np.max(table, axis=1).mean(),
    }
