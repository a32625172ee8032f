"""Shapley values the slow way: a new environment for each coalition, seeded and replayed."""

import zlib

import numpy as np
from pettingzoo import AECEnv

from tests.shapley.games import by_permutations


def hashing_policy(n_actions):
    """A deterministic policy that reacts to every bit of the observation."""

    def policy(agent, observation):
        if isinstance(observation, dict):
            legal = np.flatnonzero(observation["action_mask"])
            return int(legal[zlib.crc32(observation["observation"].tobytes()) % len(legal)])
        count = n_actions[agent] if isinstance(n_actions, dict) else n_actions
        return zlib.crc32(observation.tobytes() + str(agent).encode()) % count

    return policy


def play(env, seed, choose, steps=None, before_step=None):
    """Yield each step's rewards. ``choose(step, agent, observation)`` gives the actions."""
    outcome, step = env.reset(seed=seed), 0
    while env.agents and step != steps:
        if before_step:
            before_step(step)
        if isinstance(env, AECEnv):
            observation, _, terminated, truncated, _ = env.last()
            env.step(None if terminated or truncated else choose(step, env.agent_selection, observation))
            yield dict(env.rewards)
        else:
            outcome = env.step({agent: choose(step, agent, outcome[0][agent]) for agent in env.agents})
            yield dict(outcome[1])
        step += 1


def advance(env, policy, steps=None, seed=0):
    return list(play(env, seed, lambda _, agent, observation: policy(agent, observation), steps))


def brute_force(make, policy, absent, at, players=None, paid=None, seed=0, on_arrival=None):
    """Values at step ``at``. ``policy`` may be a class, for a policy with a memory."""
    players = players or make().possible_agents
    paid = paid or players

    def payoff(coalition):
        env, act = make(), policy() if isinstance(policy, type) else policy

        def choose(step, agent, observation):
            if step < at or agent not in players or players.index(agent) in coalition:
                return act(agent, observation)
            return absent(agent, observation) if callable(absent) else absent

        def before_step(step):
            if step == at and on_arrival:
                on_arrival(env)

        rewards = list(play(env, seed, choose, before_step=before_step))[at:]
        return sum(step.get(agent, 0) for step in rewards for agent in paid) / len(paid)

    return by_permutations(payoff, len(players))
