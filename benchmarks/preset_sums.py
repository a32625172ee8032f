"""highway-env's presets against the real reward, for more steps than the tests have time for.

python benchmarks/preset_sums.py [ids ...] [--steps 2000]

random-road-v0 needs highway-env's extra for procedural roads.
"""

import argparse
from collections import Counter

import gymnasium as gym
import highway_env  # noqa: F401

from sb3_xrl.presets import preset_for
from sb3_xrl.rewards import Step

SCENARIOS = ("two-way-v0", "u-turn-v1", "exit-v1", "racetrack-v1", "lane-keeping-v0", "parking-parked-v0")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=SCENARIOS)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    for name in args.ids:
        env = gym.make(name)
        env.unwrapped.configure({"vehicles_count": 4, "simulation_frequency": 10})
        split, worst, n_episodes, paying = preset_for(env).components(env.unwrapped).split, 0.0, 0, Counter()
        env.action_space.seed(0)
        env.reset(seed=0)
        for _ in range(args.steps):
            action = env.action_space.sample()
            step = Step.of(None, action, env.step(action), env)
            parts = split(step)
            worst = max(worst, abs(sum(parts.values()) - step.reward))
            paying.update(name for name, value in parts.items() if value)
            if step.terminated or step.truncated:
                n_episodes += 1
                env.reset()
        print(
            f"{name}: {n_episodes} episodes; largest error {worst:.1e}; steps that paid: {dict(paying)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
