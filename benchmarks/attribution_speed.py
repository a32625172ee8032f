"""Time to equal error of local Shapley values: attribute beside shap's explainers and Captum's sampling.

    python benchmarks/attribution_speed.py FOLDER [AGENT ...]

All estimate the same values, against 4,096 visited states. The error of a sampled estimate falls with the root of its
time, so methods are compared by squared error times time. Each peer gets the bare batched network, several settings,
and the best of them counts; its set-up and compilation are not timed. attribute is timed whole, with its defaults.
"""

import sys
import time

import numpy as np
import shap
import torch as th
from agents import PUBLISHED, load_agent
from captum.attr import ShapleyValueSampling

from sb3_xrl import attribute

N_BACKGROUND, N_STATES, TRUTH_PASSES = 4096, 16, 3


def visited(agent, rng):
    env, states = agent.make(), []
    for seed in range(1000):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            states.append(observation)
            observation, _, terminated, truncated, _ = env.step(agent.act([observation])[0])
            is_over = terminated or truncated
        if len(states) > N_BACKGROUND + N_STATES:
            return rng.permutation(np.float32(states))[: N_BACKGROUND + N_STATES]
    raise ValueError("The episodes are too short.")


def bare_network(model):
    """From normalised observations to the outputs that attribute explains."""
    policy = model.policy
    if hasattr(policy, "q_net"):
        return policy.q_net.q_net
    if hasattr(policy, "actor"):
        return th.nn.Sequential(policy.actor.latent_pi, policy.actor.mu, th.nn.Tanh())
    last = th.nn.Hardtanh() if model.action_space.shape else th.nn.Softmax(dim=1)
    return th.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net, last)


def truth(function, state, background, rng):
    """Random orders and their reverses, with every background state several times over."""
    size, total = len(state), 0
    for rows in np.array_split(np.tile(background, (TRUTH_PASSES, 1)), 64 * TRUTH_PASSES):
        places = rng.random(rows.shape).argsort(axis=1)
        for order in (places, size - 1 - places):
            mixed = np.where(order[:, None] < np.arange(size + 1)[:, None], state, rows[:, None])
            gains = np.diff(function(mixed.reshape(-1, size)).reshape(len(rows), size + 1, -1), axis=1)
            total = total + np.take_along_axis(gains, order[..., None], axis=1).sum(axis=0, dtype=float)
    return total / (2 * TRUTH_PASSES * len(background))


def peers(network, function, background, rng):
    """By name, a function of the states for each setting."""
    size = background.shape[1]

    def some(count):
        return background[rng.choice(len(background), count, replace=False)]

    def captum(states, n_rows, n_calls, n_samples=1):
        # A call keeps its baselines for all its orders. A loop that draws new ones for each order does far better.
        inputs, method, total = th.as_tensor(states.repeat(n_rows, axis=0)), ShapleyValueSampling(network), 0
        for _ in range(n_calls):
            rows = th.as_tensor(background[rng.integers(len(background), size=len(inputs))])
            total = (
                total
                + method.attribute(inputs, rows, n_samples=n_samples, perturbations_per_eval=size).numpy()
            )
        return total.reshape(len(states), n_rows, -1, size).mean(axis=1).transpose(0, 2, 1) / n_calls

    for count, samples in ((50, 4 * size), (200, 4 * size), (100, "auto")):
        kernel = shap.KernelExplainer(function, some(count))
        yield (
            "shap Kernel",
            lambda s, e=kernel, n=samples: e.shap_values(s, nsamples=n, l1_reg=False, silent=True),
        )
    for count, orders in ((25, 4), (100, 1), (100, 4), (400, 2)):
        permutation = shap.PermutationExplainer(
            function, shap.maskers.Independent(some(count), count), seed=0
        )
        yield (
            "shap Permutation",
            lambda s, e=permutation, n=orders: e(s, max_evals=n * (2 * size + 1), silent=True).values,
        )
    sampling = shap.SamplingExplainer(function, background)
    for each in (200, 1000):
        yield "shap Sampling", lambda s, n=each: sampling.shap_values(s, nsamples=n * size, silent=True)
    for setting in ((25, 8), (100, 8), (100, 25)):
        yield "Captum", lambda s, setting=setting: captum(s, setting[0], 1, setting[1])
    for setting in ((4, 128), (16, 32), (64, 16)):
        yield "Captum in a loop", lambda s, setting=setting: captum(s, *setting)


def measure(method, states, right):
    """The error as a share of the values' size, and the seconds for a state."""
    method(states[:1])
    start = time.perf_counter()
    values = method(states)
    seconds = (time.perf_counter() - start) / len(states)
    return np.sqrt(np.square(values - right).sum() / np.square(right).sum()), seconds


def compare(agent):
    rng, network, env = np.random.default_rng(0), bare_network(agent.model), agent.make()
    raw = visited(agent, rng)
    seen = raw if agent.normalizer is None else agent.normalizer.normalize_obs(raw)
    states, background = seen[:N_STATES], seen[N_STATES:]

    def function(rows):
        return network(th.as_tensor(rows, dtype=th.float32)).numpy()

    def ours(some):
        return attribute(agent.model, env, observations=some, background=raw[N_STATES:]).values

    right = np.array([truth(function, state, background, rng) for state in states])
    best = {"attribute": measure(ours, raw[:N_STATES], right)}
    for name, method in peers(network, function, background, rng):
        found = measure(method, states, right)
        best[name] = min(best.get(name, found), found, key=cost)
    return best


def cost(found):
    return found[0] ** 2 * found[1]


if __name__ == "__main__":
    th.set_num_threads(1)
    th.set_grad_enabled(False)
    shap.explainers._kernel.log.disabled = True
    for name in sys.argv[2:] or PUBLISHED:
        best = compare(load_agent(sys.argv[1], name))
        cells = (
            f"{method} {error:.1%} in {1e3 * seconds:.1f} ms ({cost((error, seconds)) / cost(best['attribute']):.1f}x)"
            for method, (error, seconds) in best.items()
        )
        print(f"{name}: {'; '.join(cells)}", flush=True)
