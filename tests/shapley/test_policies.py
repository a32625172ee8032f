"""Real SB3 models, against their own ``predict``."""

import itertools

import numpy as np
import pytest
import torch as th
from mpe2 import simple_tag_v4
from pettingzoo.classic import connect_four_v3
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.marl import team_vec_env
from tests.shapley.brute_force import advance, brute_force
from tests.shapley.games import GLOVE_VALUES, BatchMine, Workshop, work
from tests.shapley.test_conformance import PREDATORS, first_legal, spread


def predicting(model):
    return lambda agent, observation: model.predict(observation, deterministic=True)[0]


def untrained(env, **arguments):
    return train_team(env, 0, n_envs=1, seed=0, **arguments)


def explain_at(step, env, policy, act, **arguments):
    team = ShapleyExplainer(env, policy, **arguments)
    advance(team, act, step)
    return team.explain().values


@pytest.mark.parametrize("algorithm", [PPO, DQN, SAC])
def test_a_shared_model(algorithm):
    def make():
        return spread(continuous_actions=algorithm is SAC)

    model = untrained(make(), algorithm=algorithm, **({} if algorithm is PPO else {"buffer_size": 10}))
    truth = brute_force(make, predicting(model), np.zeros(5, np.float32) if algorithm is SAC else 0, 2)
    np.testing.assert_allclose(explain_at(2, make(), model, predicting(model)), truth, atol=1e-5)


def test_one_model_for_each_side():
    def make():
        return simple_tag_v4.parallel_env(max_cycles=12)

    hunter, prey = (untrained(make(), agents=side, others=work) for side in (PREDATORS, ["agent_0"]))
    models = dict.fromkeys(PREDATORS, hunter) | {"agent_0": prey}

    def act(agent, observation):
        return predicting(models[agent])(agent, observation)

    truth = brute_force(make, act, 0, 1, paid=["agent_0"])
    assert truth.any()
    np.testing.assert_allclose(explain_at(1, make(), models, act, reward="agent_0"), truth)
    with pytest.raises(ValueError, match="The model for 'agent_0' does not fit"):
        ShapleyExplainer(make(), hunter)


def test_normalisation_statistics_are_applied_and_not_updated():
    normalizer = VecNormalize(team_vec_env(spread(), 1))
    normalizer.obs_rms.mean += 3
    model = PPO("MlpPolicy", normalizer, seed=0)

    def act(agent, observation):
        return predicting(model)(agent, normalizer.normalize_obs(observation))

    truth = brute_force(spread, act, 0, 1)
    assert not np.allclose(truth, brute_force(spread, predicting(model), 0, 1))
    np.testing.assert_allclose(explain_at(1, spread(), model, act), truth)
    assert (normalizer.obs_rms.mean == 3).all()


def test_a_recurrent_model_remembers_the_episode_so_far():
    model = untrained(spread(), algorithm=RecurrentPPO, policy_kwargs={"lstm_hidden_size": 8})
    with th.no_grad():
        model.policy.lstm_actor.weight_hh_l0 *= 10

    class Remembering:
        def __init__(self):
            self.states = {}

        def __call__(self, agent, observation):
            action, self.states[agent] = model.predict(
                observation, self.states.get(agent), deterministic=True
            )
            return action

    truth = brute_force(spread, Remembering, 0, 3)
    assert not np.allclose(truth, brute_force(spread, predicting(model), 0, 3))
    np.testing.assert_allclose(explain_at(3, spread(), model, Remembering()), truth)
    np.testing.assert_allclose(ShapleyExplainer(spread(), model).explain_episode().values[3], truth)


def test_a_maskable_model_on_the_board_alone():
    class Board(Workshop):
        def observation_space(self, agent):
            return connect_four_v3.env().observation_space("player_0")["observation"]

        def action_space(self, agent):
            return connect_four_v3.env().action_space("player_0")

    model = MaskablePPO("MlpPolicy", team_vec_env(Board(), 1), seed=0)

    def act(agent, observation):
        masks = observation["action_mask"]
        return int(model.predict(observation["observation"], action_masks=masks, deterministic=True)[0])

    values = explain_at(1, connect_four_v3.env(), model, act, absent=first_legal, reward="player_1")
    truth = brute_force(connect_four_v3.env, act, first_legal, 1, paid=["player_1"])
    assert truth.any()
    np.testing.assert_allclose(values, truth)


class Hesitant:
    """Works three times in four."""

    def act_batch(self, agent, observations, noise):
        return np.ones(len(observations), dtype=int) if noise is None else (noise[:, 0] < 0.75).astype(int)


def hesitant_model():
    model = untrained(Workshop())
    with th.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias.copy_(th.tensor([0.25, 0.75]).log())
    return model


def hesitant_function():
    rng = np.random.default_rng(0)
    return lambda agent, observation: int(rng.random() < 0.75)


def hesitant_by_space():
    env = Workshop()
    return lambda agent, observation: max(env.action_space(agent).sample(), env.action_space(agent).sample())


def hesitant_by_predict():
    model = hesitant_model()
    return lambda agent, observation: model.predict(observation)[0]


@pytest.mark.parametrize(
    "make", [Hesitant, hesitant_model, hesitant_function, hesitant_by_space, hesitant_by_predict]
)
def test_stochastic_policies_are_averaged_and_share_their_luck(make):
    worth = np.array([1.0, 2.0, 0.0])
    team = ShapleyExplainer(
        Workshop(lambda working: working @ worth, steps=2), make(), 0, deterministic=False
    )
    team.reset(seed=0)
    result, small = team.explain(budget=128), team.explain(budget=24)
    assert not result.exact
    assert (np.abs(result.values - 1.5 * worth) < 4 * result.stderr)[:2].all()
    assert result.values[2] == 0
    np.testing.assert_array_equal(team.explain(budget=24).values, small.values)


def test_a_model_is_asked_once_per_step_for_all_rollouts():
    model, sizes = hesitant_model(), []
    model.policy.set_training_mode(True)
    model.policy.action_net.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    result = ShapleyExplainer(Workshop(), model, 0).explain_episode()
    np.testing.assert_allclose(result.values[0], 3 * GLOVE_VALUES)
    assert sizes == [3, 3, 3, *[36, 24, 12] * 2]  # the real episode, the rollouts, and those again as a check
    assert model.policy.training


def test_a_function_with_a_memory_is_refused():
    calls = []

    def alternating(agent, observation):
        calls.append(agent)
        return len(calls) % 2

    with pytest.raises(ValueError, match="must keep no memory"):
        ShapleyExplainer(Workshop(), alternating, 0).explain_episode()


class Tiring:
    """It repeats its answer when asked twice in a row."""

    is_tired = False

    def __call__(self, agent, observation):
        self.is_tired |= observation[0] >= 2
        return int(not self.is_tired)


class TiringBatch(Tiring):
    def act_batch(self, agent, observations, noise):
        return np.array([self(agent, each) for each in observations])


@pytest.mark.parametrize("make", [Tiring, TiringBatch])
def test_a_policy_that_remembers_an_event_is_refused(make):
    with pytest.raises(ValueError, match="must keep no memory"):
        ShapleyExplainer(BatchMine(), make(), 0).explain_episode()


def test_a_reward_function_that_counts_steps_is_refused():
    steps = itertools.count()
    team = ShapleyExplainer(BatchMine(), work, reward=lambda rewards: rewards["a"] * 0.9 ** next(steps))
    with pytest.raises(ValueError, match="must keep no memory"):
        team.explain_episode()


def test_a_function_that_reads_the_live_environment_is_refused():
    env = spread()
    world = env.unwrapped.world
    peeking = [
        lambda agent, observation: int(env.unwrapped.world.agents[0].state.p_pos[0] > 0),
        lambda agent, observation: int(world.agents[0].state.p_pos[0] > 0),
        lambda agent, observation: int(env.state()[0] > 0),
        lambda agent, observation: env.unwrapped.steps % 5,
    ]
    for policy in peeking:
        team = ShapleyExplainer(env, policy)
        team.reset(seed=0)
        with pytest.raises(ValueError, match="must act on its arguments alone"):
            team.explain()

    def reads_constants(agent, observation):
        return (env.unwrapped.max_cycles + team.possible_agents.index(agent)) % team.action_space(agent).n

    team = ShapleyExplainer(env, reads_constants)
    np.testing.assert_allclose(team.explain_episode().values[0], brute_force(spread, reads_constants, 0, 0))
