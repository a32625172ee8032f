"""Small cooperative games whose values are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Signals(ParallelEnv):
    """Each agent sees a one-hot signal, and the team earns the agent's weight if it answers with that action.

    The agents differ in their spaces and in the types of their ids.
    """

    metadata = {"name": "signals"}  # noqa: RUF012

    def __init__(self, length=1, truncates=False, weights=(1.0, 2.0), leaves_early=False):
        self.possible_agents = ["short", ("long", 1)]
        self.sizes = dict(zip(self.possible_agents, (2, 3), strict=True))
        self.weights = dict(zip(self.possible_agents, weights, strict=True))
        self.length, self.truncates, self.leaves_early = length, truncates, leaves_early

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        return self._signal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(0 <= action < self.sizes[agent] for agent, action in actions.items())
        reward = sum(
            self.weights[agent] * (action == self.signals[agent]) for agent, action in actions.items()
        )
        self.steps += 1
        agents, is_over, observations = self.agents, self.steps == self.length, self._signal()
        ended = {a: (is_over and not self.truncates) or (self.leaves_early and a == "short") for a in agents}
        timed_out = {agent: is_over and not ended[agent] for agent in agents}
        self.agents = [agent for agent in agents if not (ended[agent] or timed_out[agent])]
        return observations, dict.fromkeys(agents, reward), ended, timed_out, {agent: {} for agent in agents}

    def _signal(self):
        self.signals = {agent: self.rng.integers(self.sizes[agent]) for agent in self.agents}
        return {a: np.eye(self.sizes[a], dtype=np.float32)[signal] for a, signal in self.signals.items()}
