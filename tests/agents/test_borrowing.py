import threading

import gymnasium as gym
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.monitor import Monitor

from sb3_xrl.agents.borrowing import borrowed


class Counter(gym.Env, EzPickle):
    observation_space = action_space = gym.spaces.Discrete(100)

    def __init__(self):
        EzPickle.__init__(self)
        self.counts, self.stride = [0], 1

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.counts[0] += self.stride
        return self.counts[0], 0.0, True, False, {}


def test_later_settings_and_closures_hold_in_the_loan_and_everything_is_undone():
    world = Counter()
    world.stride = 7
    env = TransformReward(world, lambda _: world.counts[0])
    with borrowed(env) as rewind:
        assert [env.step(0)[1] for _ in range(2)] == [7, 14]
        rewind()
        assert env.step(0)[1] == 7
    assert world.counts == [0]


def test_an_environment_that_cannot_be_copied_is_used_but_its_monitor_is_spared(tmp_path):
    world = Counter()
    world.lock = threading.Lock()
    env = Monitor(world, str(tmp_path / "log"))
    with borrowed(env):
        env.reset()
        assert env.step(0)[0] == 1
    assert env.get_episode_lengths() == []
    assert len((tmp_path / "log.monitor.csv").read_text().splitlines()) == 2
