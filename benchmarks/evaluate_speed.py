"""evaluate beside SB3's evaluate_policy on the same instance, on one thread. Run it on an idle machine.

python benchmarks/evaluate_speed.py AGENTS [names ...]
"""

import argparse
import pickle
import time
import warnings

import gymnasium as gym
import numpy as np
import torch as th
from agents import PUBLISHED, load_agent
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_xrl import evaluate


class SeedsInTurn(gym.Wrapper):
    """evaluate_policy seeds no episode itself."""

    seed = -1

    def reset(self, *, seed=None, options=None):
        self.seed += 1
        return self.env.reset(seed=self.seed)


def by_sb3(agent, env, n_episodes):
    venv = DummyVecEnv([lambda: SeedsInTurn(env)])
    if agent.normalizer is not None:
        inner, venv = venv, pickle.loads(pickle.dumps(agent.normalizer))
        venv.set_venv(inner)
        venv.training = venv.norm_reward = False
    return evaluate_policy(agent.model, venv, n_episodes, return_episode_rewards=True)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of the published agents")
    parser.add_argument("names", nargs="*", default=PUBLISHED)
    parser.add_argument("--episodes", type=int, nargs="+", default=[10, 100])
    args = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("agent                 episodes   evaluate_policy   evaluate   ratio   equal returns")
    for name in args.names:
        agent = load_agent(args.folder, name)
        for count in args.episodes:
            env, start = agent.make(), time.perf_counter()
            ours, middle = evaluate(agent.model, env, count).returns, time.perf_counter()
            theirs, seconds = by_sb3(agent, env, count), time.perf_counter() - middle
            equal = np.isclose(ours, theirs, atol=1e-3, rtol=1e-6).sum()
            own = middle - start
            print(
                f"{name:22}{count:8}{seconds:16.2f} s{own:9.2f} s{seconds / own:7.1f}x{equal:16}", flush=True
            )


if __name__ == "__main__":
    main()
