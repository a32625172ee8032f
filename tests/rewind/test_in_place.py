import dataclasses
import itertools
import random
import threading
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.monitor import Monitor

from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.rewind.in_place import used_in_place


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
    with used_in_place(vectorized(env)) as rewind:
        assert [env.step(0)[1] for _ in range(2)] == [7, 14]
        rewind()
        assert env.step(0)[1] == 7
    assert world.counts == [0]


@dataclasses.dataclass(slots=True)
class Car:
    speed: np.ndarray
    log: deque


def test_functions_that_hold_a_part_of_the_environment_see_it_move():
    world = Counter()
    world.car = car = Car(np.zeros(1), deque([1], maxlen=2))
    world.lock, world.dice = threading.Lock(), random.Random(0)
    with used_in_place(vectorized(world)):
        world.car.speed += 2
        assert car.speed == 2
        car.log.extend([2, 3])
        car.log, world.extra, roll = None, 1, world.dice.random()
    assert (car.speed, list(car.log), hasattr(world, "extra"), world.dice.random()) == (0, [1], False, roll)


@pytest.mark.parametrize("can_be_copied", [True, False])
def test_state_in_c_gets_a_stand_in_or_is_used_but_its_monitor_is_spared(can_be_copied, request, tmp_path):
    world = Counter()
    world.ticks = itertools.count() if can_be_copied else (tick for tick in ())
    env = Monitor(world, str(tmp_path / "log"))
    request.addfinalizer(env.results_writer.close)
    with used_in_place(venv := vectorized(env)):
        venv.reset()
        assert venv.step([0])[3][0]["terminal_observation"] == 1
    assert (world.counts, env.get_episode_lengths()) == ([int(not can_be_copied)], [])
    assert len((tmp_path / "log.monitor.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    "name", ["highway_env:highway-fast-v0", "sb3_xrl.envs:sb3_xrl/Highway-v0", "CartPole-v1", "FrozenLake-v1"]
)
def test_a_drawn_environment_in_mid_episode_goes_on_as_its_twin(name):
    env, twin = (gym.make(name, render_mode="rgb_array") for _ in range(2))
    for each in (env, twin):
        each.reset(seed=1)
        each.render()
    with used_in_place(vectorized(env)):
        env.reset(seed=2)
        env.step(0)
        env.render()
    np.testing.assert_equal(env.step(1)[:4], twin.step(1)[:4])
    assert (env.render() == twin.render()).all()
    np.testing.assert_equal(env.reset()[0], twin.reset()[0])
