"""The batch of mpe2's worlds, against mpe2."""

import numpy as np
import pytest
import supersuit
from hypothesis import given, settings
from hypothesis import strategies as st
from mpe2 import simple_spread_v4, simple_tag_v4
from mpe2.simple_tag.simple_tag import Scenario

from sb3_xrl import ShapleyExplainer
from sb3_xrl.presets.mpe2_batch import Mpe2Batches
from tests.shapley.brute_force import brute_force
from tests.shapley.test_conformance import PREDATORS, chase

counts = st.integers(1, 4)
shared = {"continuous_actions": st.booleans(), "max_cycles": st.integers(1, 30)}
spreads = st.builds(simple_spread_v4.parallel_env, N=counts, local_ratio=st.floats(0, 1), **shared)
tags = st.builds(
    simple_tag_v4.parallel_env,
    num_good=counts,
    num_adversaries=counts,
    num_obstacles=st.integers(0, 3),
    **shared,
)


@settings(max_examples=40)
@given(env=spreads | tags, seed=st.integers(0, 10**6), scale=st.sampled_from([0.15, 1.0, 2.5]))
def test_observations_equal_mpe2s_to_the_bit(env, seed, scale):
    env.reset(seed=seed)
    rng = np.random.default_rng(seed)
    for entity in env.unwrapped.world.entities:
        entity.state.p_pos *= scale  # crowded, for collisions, or far out, for the prey's penalty
        entity.size *= rng.uniform(0.5, 2)
        entity.initial_mass *= rng.uniform(0.5, 2)
        entity.max_speed = rng.choice([entity.max_speed, 0.3])
    assert Mpe2Batches.fits(env)
    batch = Mpe2Batches(env).make_batch([Mpe2Batches(env).get_state()] * 2, None, None)
    while env.agents:
        for agent in env.agents:
            env.action_space(agent).seed(int(rng.integers(2**31)))
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        rewards, done = batch.step({agent: np.array([action] * 2) for agent, action in actions.items()})
        observations, real_rewards, *_ = env.step(actions)
        np.testing.assert_equal({agent: rows[1] for agent, rows in batch.observe().items()}, observations)
        np.testing.assert_allclose(rewards[1], [real_rewards[agent] for agent in actions], atol=1e-12)
        assert done.tolist() == [not env.agents] * 2


def test_anything_but_a_stock_world_is_left_to_mpe2():
    noisy, patched = simple_tag_v4.parallel_env(), simple_tag_v4.parallel_env()
    noisy.unwrapped.world.agents[0].u_noise = 0.1
    patched.unwrapped.scenario.reward = lambda agent, world: 0.0
    others = [
        simple_tag_v4.parallel_env(terminate_on_success=True),
        simple_tag_v4.parallel_env(num_agent_neighbors=1),
        simple_spread_v4.parallel_env(curriculum=True),
        supersuit.clip_reward_v0(simple_spread_v4.parallel_env()),
        simple_spread_v4.env(),
    ]
    assert not any(map(Mpe2Batches.fits, [noisy, patched, *others]))


def test_a_replaced_method_counts_though_the_real_episode_never_shows_it(monkeypatch):
    stock = Scenario.adversary_reward

    def with_idling_bonus(self, agent, world):
        return stock(self, agent, world) + (not agent.action.u.any())

    monkeypatch.setattr(Scenario, "adversary_reward", with_idling_bonus)
    team = ShapleyExplainer(simple_tag_v4.parallel_env(), chase, players=PREDATORS)
    team.reset(seed=0)
    np.testing.assert_allclose(
        team.explain().values, brute_force(simple_tag_v4.parallel_env, chase, 0, 0, PREDATORS)
    )


def test_an_action_outside_the_space_is_refused():
    team = ShapleyExplainer(
        simple_spread_v4.parallel_env(), lambda agent, observation: 1, lambda agent, observation: -1
    )
    with pytest.raises(ValueError, match="not in Discrete"):
        team.explain_episode()
