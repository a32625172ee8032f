import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from mpe2 import simple_spread_v4, simple_tag_v4
from pettingzoo.classic import tictactoe_v3
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN

from sb3_xrl import ShapleyExplainer
from sb3_xrl.marl import team_vec_env, train_team
from tests.marl.games import FAULTS, Clock
from tests.shapley.games import Workshop, work
from tests.shapley.test_conformance import zombies


def weights(model):
    return th.nn.utils.parameters_to_vector(model.policy.parameters())


def test_the_team_learns_to_work():
    env = Workshop(lambda working: float(working.sum()))
    model = train_team(env, 1500, seed=0, n_envs=2, n_steps=32, n_epochs=4, learning_rate=0.01, gamma=0.5)
    observations = th.tensor([[0.0], [1.0], [2.0]])
    assert (model.policy.get_distribution(observations).distribution.probs[:, 1] > 0.8).all()
    assert model.ep_info_buffer[-1]["l"] == 3
    assert not hasattr(env, "time")


def test_the_seed_fixes_the_model_and_the_episodes():
    def train(seed):
        env = simple_spread_v4.parallel_env(max_cycles=5)
        return weights(train_team(env, 1, seed=seed, n_envs=2, n_steps=32, n_epochs=1))

    assert th.equal(train(0), train(0))
    assert not th.equal(train(0), train(1))


@pytest.mark.parametrize("is_time_limit", [True, False])
def test_a_time_limit_is_marked_and_a_real_end_is_not(is_time_limit):
    class Ending(Workshop):
        def step(self, actions):
            observations, rewards, terminated, truncated, infos = super().step(actions)
            return observations, rewards, terminated if is_time_limit else truncated, truncated, infos

    env = team_vec_env(Ending(steps=2), 2)
    env.reset()
    assert not env.step(np.ones(6, dtype=int))[2].any()
    observations, rewards, dones, infos = env.step(np.ones(6, dtype=int))
    assert (dones.all(), observations.any(), rewards.tolist()) == (True, False, [6] * 6)
    assert [info["TimeLimit.truncated"] for info in infos] == [is_time_limit] * 6
    assert [info["terminal_observation"][0] for info in infos] == [2] * 6


def test_an_agent_that_dies_is_not_bootstrapped_and_no_step_is_added():
    env = team_vec_env(zombies(max_cycles=8, num_archers=1), 1)
    env.reset()
    steps = [env.step(np.array([5, 1])) for _ in range(8)]
    assert [dones.any() for _, _, dones, _ in steps] == [False] * 7 + [True]
    assert [observation.any() for observation in steps[-2][0]] == [True, False]
    assert [info["TimeLimit.truncated"] for info in steps[-1][3]] == [True, False]


def test_one_side_trains_against_a_fixed_policy():
    predators = ["adversary_0", "adversary_1", "adversary_2"]
    with pytest.raises(ValueError, match="agents= and others="):
        train_team(simple_tag_v4.parallel_env(), 1)
    model = train_team(
        simple_tag_v4.parallel_env, 30, algorithm=DQN, agents=predators, others=work, n_envs=1, buffer_size=99
    )
    assert (model.n_envs, model.observation_space.shape) == (3, (16,))


def test_masks_reach_maskable_ppo():
    class Strike(Workshop):
        def info(self, working):
            return {"action_mask": np.array([1, 0], dtype=np.int8)}

        def earn(self, working):
            assert self.time == 0 or not working.any()
            return 0.0

    model = train_team(Strike(), 1, algorithm=MaskablePPO, n_envs=2, n_steps=32, n_epochs=1, seed=0)
    assert model.rollout_buffer.actions.any()


def test_an_agent_without_a_mask_may_set_each_bit_either_way():
    class Switches(Clock):
        def action_space(self, agent):
            return spaces.MultiBinary(3)

        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {"a": {"action_mask": np.array([1, 0] * 3)}}

    env = team_vec_env(Switches(), 1)
    env.reset()
    assert np.array(env.env_method("action_masks")).tolist() == [[1, 0] * 3, [1] * 6]


def test_an_aec_environment_trains_as_its_parallel_form_does():
    makers = simple_spread_v4.env, simple_spread_v4.parallel_env
    models = [train_team(make(), 1, n_envs=1, n_steps=64, n_epochs=1, seed=0) for make in makers]
    assert th.equal(*map(weights, models))


def test_a_turn_based_game_is_learnt():
    def first_free(agent, observation):
        return int(np.flatnonzero(observation["action_mask"])[0])

    settings = {"n_envs": 4, "n_steps": 64, "n_epochs": 4, "learning_rate": 0.003, "seed": 0}
    side = {"agents": ["player_1"], "others": first_free}
    model = train_team(tictactoe_v3.env(), 1500, **side, **settings)
    assert isinstance(model, MaskablePPO)
    policies = {"player_1": model, "player_2": first_free}
    team = ShapleyExplainer(tictactoe_v3.env(), policies, "random", players=["player_1"])
    assert team.explain_episode(budget=8).total[0] == 1


@pytest.mark.parametrize("at", [2, 3], ids=["within an episode", "at its time limit"])
@pytest.mark.parametrize(("fault", "message"), FAULTS.items())
def test_a_failing_environment_is_named_at_once(fault, message, at):
    steps = []
    with pytest.raises((ValueError, ZeroDivisionError), match=message):
        train_team(
            Clock(fault, at), 1000, algorithm=DQN, buffer_size=99, callback=lambda *_: not steps.append(1)
        )
    assert len(steps) == at - 1


def test_a_model_that_diverged_is_not_handed_back():
    with pytest.raises(ValueError, match="diverged"):
        train_team(Clock(), 400, algorithm=DQN, buffer_size=99, learning_rate=1e30, seed=0)
