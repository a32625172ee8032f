"""Small environments whose Shapley values are known."""

import functools
import itertools
import math

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

# Player 0 owns a left glove, players 1 and 2 a right one each, and a pair is worth 6.
GLOVE_VALUES = np.array([4.0, 1.0, 1.0])


def gloves(working):
    return 6.0 * bool(working[0] and (working[1] or working[2]))


def work(agent, observation):
    return 1


def by_permutations(payoff, n_players):
    """Shapley values from their definition; ``payoff`` takes a frozenset of player numbers."""
    payoff = functools.cache(payoff)
    values = np.zeros(n_players)
    for order in itertools.permutations(range(n_players)):
        for place, player in enumerate(order):
            values[player] += payoff(frozenset(order[: place + 1])) - payoff(frozenset(order[:place]))
    return values / math.factorial(n_players)


class Workshop(ParallelEnv):
    """Action 1 works and 0 rests. At each step everyone is paid ``pay(working)``, and observes the time."""

    metadata = {"name": "workshop"}  # noqa: RUF012
    render_mode = None

    def __init__(self, pay=gloves, ids=("a", "b", "c"), steps=3):
        self.possible_agents, self.pay, self.steps = list(ids), pay, steps
        self.np_random = np.random.default_rng()

    @functools.cache  # noqa: B019 (as PettingZoo advises)
    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    @functools.cache  # noqa: B019
    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.time = self.possible_agents[:], 0
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        return {agent: np.array([self.time], dtype=np.float32) for agent in self.agents}

    def earn(self, working):
        return self.pay(working)

    def info(self, working):
        return {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        working = np.array([actions.get(agent, 0) == 1 for agent in self.possible_agents])
        reward, agents = self.earn(working), self.agents
        self.time += 1
        observations, is_over = self.observe(), self.time >= self.steps
        self.agents = [] if is_over else agents
        infos = {agent: self.info(working) for agent in agents}
        return (
            observations,
            dict.fromkeys(agents, reward),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, is_over),
            infos,
        )


class Lottery(Workshop):
    """Each step's pay is multiplied by an exponential number of mean 1, so the values are the Workshop's."""

    def draw(self):
        return self.np_random.exponential()

    def earn(self, working):
        return self.pay(working) * self.draw()


class Snapshotting(Lottery):
    def get_state(self):
        return self.time, self.agents[:]

    def set_state(self, state):
        self.time, self.agents = state


class Mine(Snapshotting):
    """The glove game with two reward components, a batch, and a switch. Resting costs nothing; a switch does."""

    reward_component_names = ("gloves", "wages")
    WAGES = np.array([-1.0, -2.0, 0.0])

    def __init__(self, is_random=False, steps=3):
        super().__init__(steps=steps)
        self.is_random, self.off = is_random, np.zeros(3, dtype=bool)

    def parts(self, working, rng):
        return np.array(
            [gloves(working) * (rng.exponential() if self.is_random else 1), working @ self.WAGES]
        )

    def earn(self, working):
        self.paid = self.parts(working & ~self.off, self.np_random)
        return self.paid.sum()

    def info(self, working):
        return {"reward_components": dict(zip(self.reward_component_names, self.paid, strict=True))}

    def set_state(self, state):
        super().set_state(state)
        self.off = np.zeros(3, dtype=bool)

    def set_absent(self, agents):
        self.off = np.isin(self.possible_agents, agents)


class BatchMine(Mine):
    def make_batch(self, states, rngs, absent):
        return MineBatch(self, np.array([time for time, _ in states]), np.array(rngs), absent)


class MineBatch:
    def __init__(self, env, times, rngs, absent):
        self.env, self.times, self.rngs, self.absent = env, times, rngs, absent

    def observe(self):
        return dict.fromkeys(self.env.possible_agents, self.times[:, None].astype(np.float32))

    def step(self, actions):
        working = np.column_stack([actions[agent] == 1 for agent in self.env.possible_agents]) & ~self.absent
        parts = np.array([self.env.parts(row, rng) for row, rng in zip(working, self.rngs, strict=True)])
        self.times = self.times + 1
        return parts[:, None].repeat(3, axis=1), self.times >= self.env.steps

    def keep(self, rows):
        self.times, self.rngs, self.absent = self.times[rows], self.rngs[rows], self.absent[rows]
