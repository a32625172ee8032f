import copy
import itertools

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_xrl.envs.antenna_tilt import AntennaTiltEnv
from sb3_xrl.envs.predator_prey import PredatorPreyEnv
from sb3_xrl.marl.sqddpg import SQDDPG, JointVecEnv, learning
from sb3_xrl.marl.sqddpg.coalitions import all_coalitions, random_coalitions
from tests.sqddpg.games import Signals

QUICK = {"learning_rate": 5e-3, "actor_learning_rate": 5e-3, "policy_kwargs": {"net_arch": [32]}, "seed": 0}
IN_A_BATCH = {"tau": 0.5, "ent_coef": 0.05, "n_envs": 50}
SHORT, LONG = "short", ("long", 1)
SEEN = {SHORT: np.array([0, 1.0]), LONG: np.array([0, 0, 1.0])}


def test_it_learns_a_games_best_actions_and_q_values():
    model = SQDDPG("MlpPolicy", Signals(), ent_coef=0.3, n_orders=2, n_envs=10, **QUICK).learn(8000)
    for short, long in itertools.product(range(2), range(3)):
        seen = {SHORT: np.eye(2)[short], LONG: np.eye(3)[long]}
        assert model.predict(seen, deterministic=True)[0] == {SHORT: short, LONG: long}
    for short, long, reward in [(1, 2, 3), (0, 2, 2), (1, 0, 1)]:
        phi = model.learned_shapley_values(SEEN, {SHORT: short, LONG: long})
        assert phi.sum() == pytest.approx(reward, abs=0.2)


@pytest.mark.parametrize(("truncates", "value"), [(False, 1), (True, 2)])
def test_it_bootstraps_through_a_time_limit_but_not_through_an_ending(truncates, value):
    class Constant(Signals):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, dict.fromkeys(rewards, 1.0), *rest

    model = SQDDPG("MlpPolicy", Constant(truncates=truncates), gamma=0.5, tau=1, n_orders=2, **QUICK).learn(
        3000
    )
    assert model.learned_shapley_values(SEEN).sum() == pytest.approx(value, abs=0.1)


def test_the_level_of_the_rewards_does_not_reach_the_actors():
    class Lifted(Signals):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {agent: reward + 100 for agent, reward in rewards.items()}, *rest

    plain, lifted = (SQDDPG("MlpPolicy", game(), **QUICK).learn(1000) for game in (Signals, Lifted))
    joint = th.tensor(plain.roster.join(SEEN))[None]
    th.testing.assert_close(lifted.policy.logits(joint), plain.policy.logits(joint), atol=0.02, rtol=0)
    gap = lifted.learned_shapley_values(SEEN) - plain.learned_shapley_values(SEEN)
    assert gap == pytest.approx([50, 50], abs=0.05)


def test_antennas_learn_their_tilts():
    env = AntennaTiltEnv("unbalanced", shadowing_db=0)
    settings = {"gamma": 0.8, "learning_rate": 1e-2, "actor_learning_rate": 3e-3, "n_orders": 2}
    model = SQDDPG("MlpPolicy", env, **QUICK | IN_A_BATCH | settings).learn(n_episodes=400)
    for tilts in [(15, 15, 15), (12, 0, 9)]:
        observations, _ = env.reset(seed=0, options={"tilts": tilts})
        first = env.coverage(tilts)
        while env.agents:
            observations, rewards, *_ = env.step(model.predict(observations, deterministic=True)[0])
        assert first < 0.9
        assert rewards["antenna_0"] == pytest.approx(1)


def test_a_predator_learns_to_catch():
    env = PredatorPreyEnv(n_predators=1, n_obstacles=0, max_cycles=40)
    model = SQDDPG("MlpPolicy", env, gamma=0.9, actor_gradient_steps=2, n_orders=1, **QUICK | IN_A_BATCH)
    trial = JointVecEnv(env, 50)
    trial.seed(1000)
    before = evaluate_policy(model, trial, 50)[0]
    assert before < 0
    assert evaluate_policy(model.learn(30_000), trial, 50)[0] > 5


def plain_network(networks, agent, values):
    first, last = networks.layers
    return (
        th.relu(values @ first.weight[agent] + first.bias[agent, 0]) @ last.weight[agent]
        + last.bias[agent, 0]
    )


def test_learned_values_are_the_critics_mean_over_orders():
    model = SQDDPG("MlpPolicy", PredatorPreyEnv(), seed=0)
    joint, actions = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32), [1, 4, 2]
    expected = np.zeros(3)
    for order in itertools.permutations(range(3)):
        shown = th.zeros(3, 5)
        for agent in order:
            shown[agent, actions[agent]] = 1
            inputs = th.cat([th.tensor(joint).flatten(), shown.flatten()])
            expected[agent] += plain_network(model.policy.critic, agent, inputs).item() / 6
    np.testing.assert_allclose(model.learned_shapley_values(joint, actions), expected, atol=1e-6)
    sampled = model.learned_shapley_values(np.tile(joint, (4000, 1, 1)), [actions] * 4000, n_orders=3)
    assert (sampled.std(axis=0) > 1e-3).all()
    np.testing.assert_allclose(sampled.mean(axis=0), expected, atol=1e-3)


def test_random_coalitions_are_nested_and_have_shapleys_weights():
    drawn = random_coalitions(4, 20_000, np.random.default_rng(0))
    assert (th.arange(1, 5) == drawn.sum(dim=2).sort(dim=0).values.T).all()
    coalitions, weights = all_coalitions(4)
    frequencies = (drawn[:, :, None] == coalitions[:, None]).all(dim=3).float().mean(dim=1)
    np.testing.assert_allclose(frequencies, weights, atol=0.01)
    assert weights[0].tolist() == pytest.approx([1 / 4, *[1 / 12] * 6, 1 / 4])


def test_an_actor_follows_its_own_critic_alone():
    policy = SQDDPG("MlpPolicy", PredatorPreyEnv(), seed=0).policy
    policy.critic.layers[1].weight.data[1] = 0
    actor, critic = copy.deepcopy(policy.actor), copy.deepcopy(policy.critic)
    learning.update_actors(policy, th.randn(64, 3, 16), ent_coef=0, n_orders=4, rng=np.random.default_rng(0))
    moved = (policy.actor.layers[0].weight != actor.layers[0].weight).flatten(1).any(dim=1)
    assert moved.tolist() == [True, False, True]
    assert all(map(th.equal, critic.parameters(), policy.critic.parameters()))


@pytest.mark.parametrize("n_envs", [1, 30, 250])
def test_the_schedule_counts_timesteps_whatever_n_envs(n_envs, monkeypatch):
    copies = []
    monkeypatch.setattr(
        "sb3_xrl.marl.sqddpg.sqddpg.polyak_update", lambda *arguments: copies.append(arguments[2])
    )
    model = SQDDPG("MlpPolicy", PredatorPreyEnv(), n_envs=n_envs, learning_starts=0).learn(1000)
    optimizers = model.policy.critic_optimizer, model.policy.actor_optimizer
    assert [next(iter(each.state.values()))["step"] for each in optimizers] == [100, 10]
    assert [each.param_groups[0]["lr"] for each in optimizers] == [5e-4, 1e-4]
    assert copies == [0.1] * 10  # every 200 steps, for the actors and for the critics
