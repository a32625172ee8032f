"""RDDQN's heads against value iteration."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl import RDDQN, RewardComponents
from sb3_xrl.decomposition import targets
from tests import worlds
from tests.worlds import GAMMA, STATES, mine


def trained(env, steps=48_000, **kwargs):
    settings = {
        "gamma": GAMMA,
        "learning_rate": LinearSchedule(1e-2, 0, 1),
        "batch_size": 256,
        "train_freq": 4,
        "target_update_interval": 500,
        "exploration_final_eps": 1.0,
        "policy_kwargs": {"net_arch": [32]},
        "seed": 0,
    }
    return RDDQN("RDMlpPolicy", env, **settings | kwargs).learn(steps)


def assert_close(values, exact):
    assert (np.abs(values - exact).max(axis=(0, 1)) < 0.05 * np.ptp(exact, axis=(0, 1))).all()


def test_every_head_matches_value_iteration_through_time_limits():
    why, exact = trained(make_vec_env(mine, 8)).explain(STATES), worlds.optimal_values()
    assert_close(why.q_values, exact)
    assert why.action.tolist() == exact.sum(axis=2).argmax(axis=1).tolist()


def test_per_head_bootstrapping_learns_other_values():
    exact = worlds.per_head_optimal_values()
    assert np.abs(exact - worlds.optimal_values())[..., 1].max() > 0.2 * np.ptp(exact[..., 1])
    # These risk values span little, so it takes more experience to bring their noise well under the tolerance.
    model = trained(make_vec_env(mine, 8), 120_000, bootstrap="per_head", batch_size=1_024, train_freq=8)
    assert_close(model.explain(STATES).q_values, exact)


def test_bars_are_in_the_environments_units_under_normalisation(tmp_path):
    env = VecNormalize(make_vec_env(lambda: mine(scale=100), 8), gamma=GAMMA)
    trained(env).save(tmp_path / "model")
    values = RDDQN.load(tmp_path / "model").explain(env.normalize_obs(STATES)).q_values
    assert_close(values, 100 * worlds.optimal_values())


class Lottery(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 3.0 - 10.0 * (self.np_random.random() < 0.1), True, False, {}


def test_a_rare_penalty_is_learned_at_its_mean_and_a_silent_head_stays_at_zero():
    parts = {"wage": lambda step: 3, "never": lambda step: 0}
    env = make_vec_env(lambda: RewardComponents(Lottery(), parts, remainder="penalty"), 8)
    wage, never, penalty = trained(env, 12_000).explain(0).q_values[0]
    assert (wage, never, penalty) == (pytest.approx(3, abs=0.05), 0, pytest.approx(-1, abs=0.15))


def test_a_very_rare_and_large_penalty_is_not_clipped_away():
    class Disaster(Lottery):
        def step(self, action):
            return 0, -1000.0 * (self.np_random.random() < 0.01), True, False, {}

    env = make_vec_env(lambda: RewardComponents(Disaster(), {"loss": lambda step: step.reward}), 8)
    model = trained(env, 12_000, batch_size=32, train_freq=1)
    seen = model.replay_buffer.rewards[: model.replay_buffer.size()].mean()
    assert model.explain(0).q_values[0, 0] == pytest.approx(seen, rel=0.25)


def test_the_rule_on_numbers_worked_out_on_paper():
    online = th.tensor(
        [[[5.0, 1.0], [-5.0, 0.0]]]
    )  # the sum prefers action 1; the first head alone, action 0
    target = th.tensor([[[10.0, 20.0], [30.0, 40.0]]])
    shared = targets.shared_bootstrap(online, target)
    assert shared.ravel().tolist() == [20, 40]
    assert targets.per_head_bootstrap(online, target).ravel().tolist() == [10, 40]
    assert targets.policy_bootstrap(th.tensor([[[0.25], [0.75]]]), target).ravel().tolist() == [17.5, 37.5]
    wanted = targets.td_targets(
        rewards=th.tensor([[[1.0], [-1.0]]]), discounts=th.tensor(0.5), next_values=shared
    )
    assert targets.td_errors(th.tensor([[[1.0], [2.0]]]), wanted).ravel().tolist() == [-10, -17]
