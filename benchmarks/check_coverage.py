"""How often the 95% intervals of check_decomposition hold the truth, for each component, on a known MDP.

python benchmarks/check_coverage.py [REPEATS]
"""

import sys

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, check_decomposition

GAMMA, STEPS, CRASH = 0.8, 30, -15.0
SPEED, DANGER = np.array([1.0, 0.5, 1.5, 1.0]), np.array([0.0, 0.2, 0.8, 3.0])
MOVES = 0.6 * np.eye(4) + 0.1
STATES = np.eye(4, dtype=np.float32)


class Road(gym.Env):
    """Four states that differ in speed and in the chance of a crash. Action 1 earns half a point less speed."""

    observation_space, action_space = gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2)
    reward_component_names = ("speed", "crash", "alive")

    def __init__(self, risk):
        self.risks = risk * DANGER

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.integers(4), 0
        return STATES[self.state], {}

    def step(self, action):
        luck, move = self.np_random.random(2)
        crashed = bool(luck < self.risks[self.state])
        parts = {"speed": SPEED[self.state] - action / 2, "crash": CRASH * crashed, "alive": 1.0 - crashed}
        self.state, self.time = int(move * 10) if move < 0.4 else self.state, self.time + 1
        is_cut = self.time == STEPS and not crashed
        return STATES[self.state], sum(parts.values()), crashed, is_cut, {"reward_components": parts}


def coverage(risk, factor, episodes, repeats):
    """(statistics, components): the share of checks whose interval holds the truth, if bars are this many times it."""
    risks = risk * DANGER
    onward = (1 - risks)[:, None] * MOVES
    rewards = np.column_stack([SPEED, CRASH * risks, 1 - risks])
    values = np.linalg.solve(np.eye(4) - GAMMA * onward, rewards)
    # The second moment of the returns, by its own Bellman equation. A crash pays no more afterwards.
    squares = np.column_stack([SPEED**2, CRASH**2 * risks, 1 - risks])
    cross = 2 * GAMMA * np.column_stack([SPEED, np.zeros(4), np.ones(4)]) * (onward @ values)
    variances = np.linalg.solve(np.eye(4) - GAMMA**2 * onward, squares + cross) - values**2
    judged = 16  # the steps that are far enough from the time limit
    visits = sum(np.linalg.matrix_power(onward, step).sum(axis=0) for step in range(judged))
    visits, errors = visits / visits.sum(), (factor - 1) * values
    truths = {
        "bias": visits @ errors,
        "systematic_error": np.sqrt(visits @ errors**2),
        "rmse": np.sqrt(visits @ (errors**2 + variances)),
    }
    model = RDDQN("RDMlpPolicy", Road(risk), gamma=GAMMA, buffer_size=1, policy_kwargs={"net_arch": []})
    bars = factor * np.stack([values, values - [0.5, 0, 0]], axis=1)
    with th.no_grad():
        model.q_net.q_net[-1].weight.copy_(th.as_tensor(bars.transpose(2, 1, 0).reshape(-1, 4)))
    roads, held = make_vec_env(lambda: Road(risk), min(episodes, 50)), []
    for repeat in range(repeats):
        trust = check_decomposition(model, roads, episodes, seed=repeat * episodes)
        intervals = [getattr(trust, f"{name}_interval").T for name in truths]
        held.append(
            [(low <= t) & (t <= high) for (low, high), t in zip(intervals, truths.values(), strict=True)]
        )
    return np.mean(held, axis=0)


if __name__ == "__main__":
    th.set_num_threads(1)
    print(f"Percent held: bias | systematic error | rmse, each for {', '.join(Road.reward_component_names)}")
    for risk in (0.0003, 0.003, 0.03):
        for factor in (1.0, 0.65):
            for episodes in (5, 20, 50, 200):
                shares = coverage(risk, factor, episodes, int(sys.argv[1]) if sys.argv[1:] else 200)
                cells = " | ".join(" ".join(f"{100 * share:3.0f}" for share in row) for row in shares)
                print(f"risk {risk:<6} bars x{factor:<4} {episodes:3} episodes: {cells}", flush=True)
