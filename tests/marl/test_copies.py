"""Both trainers play the user's own world, in separate episodes."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.utils.wrappers import BaseParallelWrapper

from sb3_xrl.marl import team_vec_env
from sb3_xrl.marl.sqddpg import JointVecEnv
from tests.marl.games import Clock, Driven, Engine, KeepsItsSeed

pytestmark = pytest.mark.parametrize("vectorize", [team_vec_env, JointVecEnv])


def step(vec_env):
    return vec_env.step(np.zeros((vec_env.num_envs, *vec_env.action_space.shape), dtype=int))


@pytest.mark.parametrize("wrap", [lambda env: env, BaseParallelWrapper])
def test_an_environment_that_must_be_rebuilt_gets_its_changes(vectorize, wrap):
    env = Driven()
    env.engines[0].gain = 20.0
    env.engines[0].offsets[1] = 300
    env.bonus = lambda: 4000 * env.time
    vec_env = vectorize(wrap(env), 2)
    vec_env.reset()
    assert set(step(vec_env)[1]) == {4320}
    assert not hasattr(env, "time")


def test_a_change_that_cannot_be_copied_is_refused(vectorize):
    env = Driven()
    engine = env.engines[0]
    env.bonus = lambda: engine.gain
    with pytest.raises(ValueError, match=r"'bonus'.*Pass a function"):
        vectorize(env, 1)
    env = Driven()
    env.engines = [type("Turbo", (Engine,), {})()]
    with pytest.raises(ValueError, match=r"'engines'.*Pass a function"):
        vectorize(env, 1)


def test_one_environment_cannot_fill_two_places(vectorize):
    env = Clock()
    with pytest.raises(ValueError, match="same environment twice"):
        vectorize(lambda: BaseParallelWrapper(env), 2)


def test_copies_play_different_episodes_without_a_seed(vectorize):
    first, second = vectorize(simple_spread_v4.parallel_env(), 2).reset().reshape(2, -1)
    assert not np.array_equal(first, second)


def test_episodes_differ_where_a_reset_without_a_seed_would_repeat_one(vectorize):
    def starts():
        vec_env = vectorize(KeepsItsSeed(length=1), 2)
        vec_env.seed(0)
        return np.unique([vec_env.reset(), step(vec_env)[0], step(vec_env)[0], vec_env.reset()]).tolist()

    assert len(starts()) == 8
    assert starts() == starts()


def test_an_episode_ends_although_its_agents_stay_listed(vectorize):
    vec_env = vectorize(Clock(length=3), 1)
    vec_env.reset()
    steps = [step(vec_env) for _ in range(6)]
    assert [dones[0] for _, _, dones, _ in steps] == [False, False, True] * 2
    assert steps[2][3][0]["TimeLimit.truncated"]
