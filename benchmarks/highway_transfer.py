"""Train one of the paper's drivers on the fast road, then let it drive the fast road and stock highway-v0.

    python benchmarks/highway_transfer.py --driver "Good Citizen"

On each road the driver acts on that road's own observations, from the same seeds.
"""

import argparse
import sys

import numpy as np

from sb3_xrl import RDDQN
from sb3_xrl.envs.highway import make_paper_env, make_paper_vec_env

N_ENVS = 32


def train(driver, timesteps, steps):
    model = RDDQN(
        "RDMlpPolicy",
        make_paper_vec_env(driver, N_ENVS, steps=steps),
        learning_rate=5e-4,
        gamma=0.8,
        batch_size=128,
        train_freq=1,
        gradient_steps=N_ENVS // 8,
        target_update_interval=400,
        exploration_fraction=0.3,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
    )
    return model.learn(timesteps)


def drive(env, policy, seed):
    """The return, the length and whether the episode ended in a crash."""
    obs, _ = env.reset(seed=seed)
    rewards, crashed, truncated = [], False, False
    while not (crashed or truncated):
        obs, reward, crashed, truncated, _ = env.step(policy(obs))
        rewards.append(reward)
    return sum(rewards), len(rewards), crashed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", default="Good Citizen")
    parser.add_argument("--timesteps", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=40, help="decisions in a full episode")
    parser.add_argument("--episodes", type=int, default=15)
    args = parser.parse_args()
    model = train(args.driver, args.timesteps, args.steps)
    rng = np.random.default_rng(0)

    def trained(obs):
        return model.predict(obs, deterministic=True)[0]

    results = {}
    for name, policy, stock in (
        ("random, fast road", lambda _: rng.integers(5), False),
        ("trained, fast road", trained, False),
        ("trained, stock road", trained, True),
    ):
        env = make_paper_env(args.driver, steps=args.steps, stock=stock)
        # Training used the seeds below N_ENVS.
        results[name] = np.array([drive(env, policy, 1000 + episode) for episode in range(args.episodes)])
        print("{:20} return {:.6f}, length {:.1f}, crashes {:.0%}".format(name, *results[name].mean(axis=0)))
    difference = np.abs(results["trained, fast road"] - results["trained, stock road"]).max()
    print(f"Largest difference between the roads in any episode's return, length or ending: {difference:.1e}")
    sys.exit(0 if difference <= 1e-5 else "The roads differ.")


if __name__ == "__main__":
    main()
