import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_xrl.agents import Agent
from tests.worlds import global_random_state


class Spaces(gym.Env):
    observation_space = spaces.Box(-1, 1, (3,))

    def __init__(self, action_space):
        self.action_space = action_space


BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))


@pytest.mark.parametrize(
    ("algorithm", "space", "arguments"),
    [
        (PPO, spaces.Discrete(4), {}),
        (PPO, spaces.MultiDiscrete([2, 3]), {}),
        (PPO, spaces.MultiBinary(2), {}),
        (PPO, BOX, {}),
        (SAC, BOX, {"buffer_size": 1}),
        (TD3, BOX, {"buffer_size": 1}),
        (DQN, spaces.Discrete(4), {"buffer_size": 1}),
    ],
)
def test_actions_are_those_of_predict(algorithm, space, arguments):
    model = algorithm("MlpPolicy", Spaces(space), seed=0, policy_kwargs={"net_arch": [8]}, **arguments)
    model.exploration_rate = 0.4
    if algorithm is PPO:
        th.nn.init.normal_(model.policy.action_net.weight)
    agent, rng = Agent(model), np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (20, 3)).astype(np.float32)
    before = global_random_state()
    greedy = agent.decide(observations).actions
    ours = agent.decide(observations[[0] * 600], noise=rng.random((600, agent.noise_size))).actions
    assert global_random_state() == before
    assert greedy == pytest.approx(model.predict(observations, deterministic=True)[0], abs=1e-6)
    theirs = np.array([model.predict(observations[0])[0] for _ in range(600)])
    assert np.all(stats.ks_2samp(ours.round(4), theirs.round(4), method="asymp").statistic < 0.11)


@pytest.mark.parametrize("use_sde", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_one_continuous_action_is_that_of_predict_to_the_last_bit_also_under_a_later_hook(algorithm, use_sde):
    small = {"buffer_size": 1} if algorithm is SAC else {}
    model = algorithm("MlpPolicy", Spaces(BOX), seed=0, use_sde=use_sde, **small)
    agent, observation = Agent(model), np.float32([[0.3, -0.7, 0.9]])
    plain = agent.decide(observation).actions
    assert plain.tolist() == model.predict(observation, deterministic=True)[0].tolist()
    head = model.policy.action_net if algorithm is PPO else model.actor.latent_pi
    head.register_forward_hook(lambda module, inputs, output: output + 0.5)
    hooked = agent.decide(observation).actions
    assert hooked.tolist() == model.predict(observation, deterministic=True)[0].tolist() != plain.tolist()


def test_a_policy_with_its_own_rule_is_followed():
    class Contrary(ActorCriticPolicy):
        def _predict(self, observation, deterministic=False):
            return 1 - super()._predict(observation, deterministic)

    model, observations = PPO(Contrary, Spaces(spaces.Discrete(2)), seed=0), np.eye(3, dtype=np.float32)
    assert (
        Agent(model).decide(observations).actions == model.predict(observations, deterministic=True)[0]
    ).all()
