"""Are a summary's reasons real, and does the choice of action matter at its key states? Both by independent replay.

python benchmarks/measured_reasons.py AGENTS [names ...]

A reason is real if replay on other luck gives it the same sign and at least a tenth of the size.
"""

import argparse
import os
import pickle
import warnings

import numpy as np
import torch as th
from agents import PUBLISHED, load_agent, own_play, replay
from gymnasium import spaces

from sb3_xrl import RewardComponents, summarize

K, SPACING = 8, 16
COVIZ_STEPS, COVIZ_LEAST_STEPS = 7, 5


def steer_of(found, row, space, dimensions):
    """An alternative as a plain function. A moved dimension is moved at each step of the hold."""
    name, first = found.action_names[row], found.actions[row]

    def steer(since, action, rng):
        if since >= found.hold:
            return action
        dimension, _, move = name.rpartition(" ")
        if dimension not in dimensions:
            return first
        moved = action + float(move) * np.equal(dimensions, dimension)
        return np.clip(moved, space.low, space.high).astype(np.float32)

    return steer


def check_reasons(agent, summary, n_futures):
    """For each measured reason and each of the bars' beliefs, whether it is real."""
    measured, believed, space = [], [], agent.model.action_space
    dimensions = agent.make().get_wrapper_attr("action_names") if space.shape else ()
    for clip in summary.clips:
        for found in filter(None, [clip.what_if, clip.what_if_held]):
            claims = []
            for row in np.flatnonzero(found.available).tolist():
                contrasts = [(measured, found.why_not(row))]
                if clip.decomposition is not None and found.hold == 1:
                    contrasts.append((believed, clip.decomposition.why_not(row)))
                for tally, contrast in contrasts:
                    names = contrast.msx_plus if contrast.advantage > 0 else contrast.msx_minus
                    claims += [(tally, row, name, contrast.difference[name]) for name in names[:1]]
            if rows := sorted({row for _, row, _, _ in claims}):
                steers = [own_play, *(steer_of(found, row, space, dimensions) for row in rows)]
                count = 1 if found.exact else n_futures
                returns = replay(agent, clip.episode, clip.step, steers, count, found.action_noise).mean(
                    axis=0
                )
                for tally, row, name, size in claims:
                    real = (returns[0] - returns[1 + rows.index(row)])[found.components.index(name)]
                    tally.append(real / size >= 0.1)
    return measured, believed


def in_a_copy(function):
    """``function()`` in a forked process, as Box2D cannot be copied in any other way."""
    read, write = os.pipe()
    if not (child := os.fork()):
        os.write(write, pickle.dumps(function()))
        os._exit(0)
    os.close(write)
    with os.fdopen(read, "rb") as stream:
        answer = pickle.load(stream)
    os.waitpid(child, 0)
    return answer


def coviz_states(agent, n_episodes, stride):
    """COViz (Amitai, Septon and Amir, 2024): fork with the second-best action, and rank by the gap between the
    largest action values in which the two futures end. Forks that end within a few steps are dropped.
    """

    def values(observation):
        with th.no_grad():
            return agent.model.q_net(th.as_tensor(observation[None], dtype=th.float32))[0].numpy()

    def value_after(env, action):
        for step in range(COVIZ_STEPS):
            observation, _, terminated, truncated, _ = env.step(action)
            action = (last := values(observation)).argmax()
            if terminated or truncated:
                return last.max() if step >= COVIZ_LEAST_STEPS else np.nan
        return last.max()

    gaps = {}
    for episode in range(n_episodes):
        env, best, forks, done = agent.make(), [], {}, False
        observation = env.reset(seed=episode)[0]
        while not done:
            ranked, step = np.argsort(-(here := values(observation))), len(best)
            best.append(here.max())
            if step % stride == episode % stride:
                forks[step] = in_a_copy(lambda env=env, action=ranked[1]: value_after(env, action))
            observation, _, terminated, truncated, _ = env.step(ranked[0])
            done = terminated or truncated
        best.append(values(observation).max())
        for step, value in forks.items():
            if np.isfinite(value):
                gaps[episode, step] = abs(best[min(step + COVIZ_STEPS, len(best) - 1)] - value)
    chosen = []
    for episode, step in sorted(gaps, key=gaps.get, reverse=True):
        if len(chosen) < K and all(e != episode or abs(s - step) >= SPACING for e, s in chosen):
            chosen.append((episode, step))
    return chosen


def loss_at_random(agent, places, n_futures):
    """The mean return that is lost by acting at random for 1 step and for 10, each with its 95% margin."""
    space = agent.model.action_space

    def at_random(hold):
        def steer(since, action, rng):
            if since >= hold:
                return action
            is_discrete = isinstance(space, spaces.Discrete)
            return (
                rng.integers(space.n)
                if is_discrete
                else rng.uniform(space.low, space.high).astype(np.float32)
            )

        return steer

    noise = 0.02 * isinstance(space, spaces.Box)
    steers = [own_play, at_random(1), at_random(10)]
    returns = np.array([replay(agent, *place, steers, n_futures, noise).sum(axis=2) for place in places])
    losses = returns[..., :1] - returns[..., 1:]
    errors = np.sqrt(losses.var(axis=1, ddof=1).sum(axis=0) / n_futures) / len(places)
    return "; ".join(
        f"{m:7.2f} +- {1.96 * e:.2f}" for m, e in zip(losses.mean(axis=(0, 1)), errors, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of the published agents")
    parser.add_argument("names", nargs="*", default=["driver", *PUBLISHED])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--futures", type=int, default=16, help="of each independent replay")
    args = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in args.names:
        agent = load_agent(args.folder, name)
        if name != "driver":  # so that the plain loops have the components too
            agent = agent._replace(make=lambda make=agent.make: RewardComponents(make()))
        n_futures = 10 * args.futures if name == "driver" else args.futures
        options = {"n_episodes": args.episodes, "frames": False}
        summaries = {
            "measured": summarize(agent.model, agent.make(), importance="measured", **options),
            "the network's": summarize(agent.model, agent.make(), importance="max_minus_min", **options),
        }
        print(f"\n{name}: {summaries['measured'].n_states:,} states watched", flush=True)
        for rule, summary in summaries.items():
            measured, believed = check_reasons(agent, summary, n_futures)
            beliefs = f"; {sum(believed)} of {len(believed)} beliefs" if believed else ""
            cost = summary.n_measuring_steps / summary.n_states
            print(
                f"  {rule} ranking: {sum(measured)} of {len(measured)} reasons are real{beliefs}; {cost:.1f}x the steps"
            )
        places = {
            rule: [(clip.episode, clip.step) for clip in each.clips] for rule, each in summaries.items()
        }
        random = summarize(agent.model, agent.make(), 8, method="frequency", budget=0, frames=False)
        places["random"] = [(clip.episode, clip.step) for clip in random.clips]
        if hasattr(agent.model, "q_net"):
            places["COViz's"] = coviz_states(agent, args.episodes, 1 if name == "driver" else 10)
        print("  return lost by random actions, for 1 step; for 10")
        for rule, chosen in places.items():
            print(f"    {rule:14} {loss_at_random(agent, chosen, n_futures)}", flush=True)


if __name__ == "__main__":
    main()
