"""A default critic of continuous actions: its values against realised returns, and its pulls against what_if.

python benchmarks/action_critic_accuracy.py AGENTS [names ...]
"""

import argparse
import time
import warnings

import numpy as np
import torch as th
from agents import load_agent

from sb3_xrl import check_decomposition, decompose, evaluate, what_if


def pulls_against_replay(critic, env, n_states, budget):
    """The correlation of expected with measured differences, and how many clear ones have the same sign."""
    lengths, rng = evaluate(critic, env, n_states, seed=500).lengths, np.random.default_rng(0)
    found = [
        what_if(critic, env, 500 + number, int(rng.integers(length // 2)), budget=budget)
        for number, length in enumerate(lengths)
    ]
    expected, measured, clear = (
        np.concatenate([getattr(each, name)[1:][each.available[1:]] for each in found]).ravel()
        for name in ("expected", "difference", "clear")
    )
    return np.corrcoef(expected, measured)[0, 1], np.sum((expected * measured > 0) & clear), clear.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of the published agents")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--states", type=int, default=3)
    parser.add_argument("--budget", type=int, default=100_000)
    args = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in args.names:
        agent = load_agent(args.folder, name)
        env, start = agent.make(), time.perf_counter()
        critic = decompose(agent.model, env)
        seconds = time.perf_counter() - start
        trust = check_decomposition(critic, env, args.episodes, seed=10_000)
        total = np.abs(trust.predicted.sum(axis=1) - trust.realised.sum(axis=1)).mean()
        print(
            f"{name}: fitted in {seconds:.0f} s; bias {trust.relative_bias:.1%}; mean error of the sum "
            f"{total / np.abs(trust.realised.sum(axis=1)).mean():.1%}; {trust.verdicts}; "
            f"differences {trust.contrast_verdict}, slope {np.round(trust.contrast_interval or (), 2)}",
            flush=True,
        )
        if args.states:
            correlation, agreeing, n_clear = pulls_against_replay(critic, env, args.states, args.budget)
            print(
                f"  pulls: correlation {correlation:.2f}; {agreeing} of {n_clear} clear effects agree",
                flush=True,
            )


if __name__ == "__main__":
    main()
