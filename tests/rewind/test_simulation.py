import gymnasium as gym
import numpy as np
from sb3_contrib.common.wrappers import ActionMasker

from sb3_xrl import RewardComponents
from sb3_xrl.rewind.simulation import simulate


def test_a_gymnasium_environment_is_a_team_of_one():
    env = gym.make("CartPole-v1")
    simulation = simulate(RewardComponents(gym.make("CartPole-v1"), remainder="alive"))
    simulation.reset(3, None)
    assert simulation.ids == ["agent"]
    assert simulation.action_space(0) == env.action_space
    observation, is_over = env.reset(seed=3)[0], False
    while not is_over:
        assert simulation.due == [0]
        assert not simulation.is_over
        assert not simulation.masks
        assert np.array_equal(simulation.observations[0], observation)
        observation, reward, is_over, _, _ = env.step(1)
        simulation.step({0: 1})
        assert simulation.rewards == {0: reward}
        assert simulation.components == {0: {"alive": reward}}
    assert simulation.is_over
    assert not simulation.due


def test_a_gymnasium_mask_is_found_under_wrappers_and_obeyed():
    simulation = simulate(gym.Wrapper(ActionMasker(gym.make("MountainCar-v0"), lambda env: [1, 0, 0])))
    simulation.reset(0, None)
    assert simulation.masks[0].tolist() == [True, False, False]
    assert simulation.any_action(0) == 0
