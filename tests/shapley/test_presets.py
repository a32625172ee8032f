"""Sides and silence: what is known of stock environments, and what is measured in others."""

import functools
import importlib
import pkgutil

import mpe2
import numpy as np
import pytest
import supersuit
from mpe2 import (
    simple_adversary_v3,
    simple_crypto_v3,
    simple_push_v3,
    simple_reference_v3,
    simple_speaker_listener_v4,
    simple_spread_v4,
    simple_tag_v4,
    simple_world_comm_v3,
)
from pettingzoo.classic import connect_four_v3, rps_v2
from pettingzoo.utils import BaseParallelWrapper

from sb3_xrl import ShapleyExplainer
from sb3_xrl.presets import PRESETS
from sb3_xrl.shapley.survey import opposed_pair
from tests.shapley.brute_force import advance, brute_force, hashing_policy
from tests.shapley.games import Workshop, work
from tests.shapley.test_conformance import PREDATORS, chase


def test_presets_name_modules_that_exist_and_every_mpe2_world():
    assert all(importlib.util.find_spec(module) for module in PRESETS)
    worlds = {each.name for each in pkgutil.iter_modules(mpe2.__path__, "mpe2.") if each.ispkg}
    assert worlds - set(PRESETS) == {"mpe2._mpe_utils"}


@pytest.mark.parametrize(
    ("make", "side"),
    [
        (simple_tag_v4.parallel_env, PREDATORS),
        (simple_tag_v4.env, PREDATORS),
        (simple_adversary_v3.parallel_env, ["agent_0", "agent_1"]),
        (simple_push_v3.parallel_env, ["agent_0"]),
        (simple_crypto_v3.parallel_env, ["bob_0", "alice_0"]),
        (simple_world_comm_v3.parallel_env, ["leadadversary_0", *PREDATORS]),
        (connect_four_v3.env, ["player_0"]),
        (rps_v2.parallel_env, ["player_0"]),
    ],
)
def test_the_default_players_are_one_side_unless_the_user_chooses(make, side):
    everyone = make().possible_agents
    explainer = functools.partial(ShapleyExplainer, make(), work, "random")
    assert list(explainer().players) == side
    assert list(explainer(players=everyone).players) == everyone
    assert list(explainer(reward=everyone[-1]).players) == everyone


def test_simple_tag_explains_the_hunters_and_says_so():
    team = ShapleyExplainer(simple_tag_v4.parallel_env(), chase)
    advance(team, chase, 0)
    result = team.explain()
    np.testing.assert_allclose(result.values, brute_force(simple_tag_v4.parallel_env, chase, 0, 0, PREDATORS))
    assert result.values.any()
    assert list(result.players) == list(result.settings["players"]) == PREDATORS


def without_preset(module, **settings):
    """The same world, in a class that no preset knows."""
    env = module.parallel_env(**settings)
    env.unwrapped.__class__ = type("Unknown", (type(env.unwrapped),), {"__module__": __name__})
    return env


@pytest.mark.parametrize(
    ("module", "policy"), [(simple_tag_v4, chase), (simple_adversary_v3, hashing_policy(5))]
)
def test_opposed_rewards_are_measured_and_refused_before_any_rollout(module, policy, monkeypatch):
    monkeypatch.setattr("sb3_xrl.shapley.scheduler.Scheduler.estimate", None)
    team = ShapleyExplainer(without_preset(module, max_cycles=10), policy, 0)
    team.reset(seed=0)
    with pytest.raises(ValueError, match=r"'adversary_0' and 'agent_0' are opponents.*players="):
        team.explain()


class Toll(Workshop):
    """When a works, it gains 3 and b loses 2."""

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        paid = actions["a"] * (self.np_random.random() < 0.3)
        return observations, {"a": 3.0 * paid, "b": -2.0 * paid}, *rest


@pytest.mark.parametrize(
    "choice", [{"players": ["a", "b"]}, {"players": ["a", "b"], "reward": "sum"}, {"reward": "b"}]
)
def test_opposed_rewards_are_explained_if_the_user_chooses(choice):
    with pytest.raises(ValueError, match="are opponents"):
        ShapleyExplainer(Toll(sum, "ab"), work, 0).explain_global()
    assert ShapleyExplainer(Toll(sum, "ab"), work, 0, **choice).explain_episode(budget=32).values[0, 0]


def test_an_unknown_team_with_rewards_of_its_own_is_not_refused():
    env = without_preset(simple_spread_v4, max_cycles=5, local_ratio=0.9)
    assert len(ShapleyExplainer(env, hashing_policy(5), 0).explain_episode().players) == 3


def one_gets_it(rng, chances):
    return rng.multinomial(1, chances, size=20)[:, :-1]


@pytest.mark.parametrize(
    ("episode", "is_opposed"),
    [
        (lambda rng: rng.normal(size=(20, 30)), False),
        (lambda rng: rng.normal(size=(20, 30)).cumsum(axis=0), False),
        (lambda rng: rng.normal(size=(1, 10)) * (rng.random((1, 10)) < 0.1), False),
        (lambda rng: one_gets_it(rng, [0.1, 0.1, 0.8]), False),
        (lambda rng: one_gets_it(rng, [0.7, 0.3, 0]) - 0.1, False),
        (lambda rng: (rng.random((20, 1)) < 0.2) * [1, 0] - [0, 1], False),
        (lambda rng: (rng.random((20, 1)) < 0.03) * [10, 10, -10] - rng.random((20, 3)) * [0, 0, 5], True),
        (lambda rng: (rng.random((20, 1)) < 0.03) * [10, -10] - rng.random((20, 2)) * [0.5, 8], True),
        (lambda rng: rng.random((20, 1)) * [1, -0.5] + rng.normal(0, 0.05, (20, 2)), True),
    ],
    ids=["noise", "drift", "sparse", "food", "scarce food", "steady cost", "tag", "shaped tag", "distance"],
)
def test_only_gains_that_are_anothers_losses_count_as_opposed(episode, is_opposed):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        assert (opposed_pair([episode(rng) * 1.0 for _ in range(64)]) is not None) == is_opposed


def as_vectors(env, policy):
    """The discrete policy for mpe2's continuous form, in which a message of zeros is an action."""
    bodies = {agent.name: agent for agent in env.unwrapped.world.agents}
    n_words = env.unwrapped.world.dim_c

    def vector_policy(agent, observation):
        word, move = divmod(policy(agent, observation), 5 if bodies[agent].movable else 1)
        parts = [np.eye(5)[move]] * bodies[agent].movable + [np.eye(n_words)[word]] * (
            not bodies[agent].silent
        )
        return np.concatenate(parts, dtype=np.float32)

    return vector_policy


@pytest.mark.parametrize(
    ("make", "at", "restore"),
    [
        (simple_speaker_listener_v4.parallel_env, 0, "capture"),
        (simple_speaker_listener_v4.env, 3, "capture"),
        (simple_reference_v3.parallel_env, 1, "replay"),
        (simple_crypto_v3.parallel_env, 0, "capture"),
        (functools.partial(simple_world_comm_v3.parallel_env, num_adversaries=2), 1, "capture"),
    ],
)
def test_an_absent_speaker_is_silent(make, at, restore):
    discrete, continuous = (
        functools.partial(make, max_cycles=5, continuous_actions=c) for c in (False, True)
    )
    env, twin = discrete(), continuous()
    policy = hashing_policy({agent: int(env.action_space(agent).n) for agent in env.possible_agents})
    vector_policy = as_vectors(env, policy)

    def zeros(agent, observation):
        return np.zeros(twin.action_space(agent).shape, dtype=np.float32)

    for world, act in ((env, policy), (continuous(), vector_policy)):
        team = ShapleyExplainer(world, act, restore=restore)
        advance(team, act, at)
        truth = brute_force(continuous, vector_policy, zeros, at, list(team.players))
        np.testing.assert_allclose(team.explain().values, truth, atol=1e-6)
        assert [a.silent for a in world.unwrapped.world.agents] == [
            a.silent for a in twin.unwrapped.world.agents
        ]


class Saving(BaseParallelWrapper):
    """With snapshots, one world serves many rollouts."""

    def reset(self, seed=None, options=None):
        self.seed_used, self.actions = seed, []
        return self.env.reset(seed=seed)

    def step(self, actions):
        self.actions.append(dict(actions))
        return self.env.step(actions)

    def get_state(self):
        return self.seed_used, self.actions[:]

    def set_state(self, state):
        self.reset(state[0])
        for actions in state[1]:
            self.step(actions)


@pytest.mark.parametrize("wrap", [lambda env: env, supersuit.pad_action_space_v0, Saving])
def test_a_speakers_credit_is_the_same_under_any_numbering_of_its_words(wrap):
    def credit(words):
        def policy(agent, observation):
            if agent == "speaker_0":
                return words[observation.argmax()]
            x, y = observation[2:8].reshape(3, 2)[words.index(observation[8:].argmax())]
            return int(observation[8:].any()) * (1 + int(x > 0) if abs(x) > abs(y) else 3 + int(y > 0))

        team = ShapleyExplainer(wrap(simple_speaker_listener_v4.parallel_env(max_cycles=5)), policy)
        return team.explain_episode(seed=2).values

    first = credit([0, 1, 2])
    np.testing.assert_array_equal(credit([1, 2, 0]), first)
    # Neither earns anything without the other.
    assert first[0, 0] == pytest.approx(first[0, 1])
    assert first[0, 0] > 0
