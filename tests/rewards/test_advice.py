"""Each error's advice works when it is followed."""

import ale_py  # noqa: F401
import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from minigrid.wrappers import ImgObsWrapper
from mo_gymnasium.wrappers import LinearReward
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_xrl import RDDQN, RewardComponents
from sb3_xrl.rewards.names import action_names
from tests.rewards.test_reward_components import run
from tests.worlds import Mine, Painted, mine

TREASURE = "deep-sea-treasure-v0"
BOTH = {"gold": "mined", "risk": "damage"}


def train(env):
    return RDDQN("MlpPolicy", env, buffer_size=300, learning_starts=300, seed=0).learn(200)


def treasure():
    return mo_gymnasium.make(TREASURE)


def halved(env):
    return TransformReward(env, lambda reward: reward / 2)


def linear():
    return LinearReward(treasure(), np.array([2.0, 0.5]))


@pytest.mark.filterwarnings("ignore:.*(reward returned|never held)")
@pytest.mark.parametrize(
    ("mistake", "advice", "followed"),
    [
        (treasure, r"RewardComponents\(env\)", lambda: RewardComponents(treasure())),
        (
            lambda: make_vec_env(TREASURE),
            "wrapper_class=RewardComponents",
            lambda: make_vec_env(TREASURE, 2, wrapper_class=RewardComponents),
        ),
        (
            lambda: RewardComponents(make_vec_env(Mine), BOTH),
            'wrapper_kwargs=."components"',
            lambda: make_vec_env(
                Mine, 2, wrapper_class=RewardComponents, wrapper_kwargs={"components": BOTH}
            ),
        ),
        (
            lambda: RewardComponents(halved(Mine())),
            'remainder="reward"',
            lambda: RewardComponents(halved(Mine()), remainder="reward"),
        ),
        (
            lambda: RewardComponents(Mine(), {"gold": "mined"}),
            'remainder="other"',
            lambda: RewardComponents(Mine(), {"gold": "mined"}, remainder="other"),
        ),
        (
            lambda: RewardComponents(Mine(), BOTH | {"bonus": "mines"} | {"gold": lambda s: s.info["mined"]}),
            r"step.info.get\('mines', 0.0\)",
            lambda: RewardComponents(Mine(), BOTH | {"bonus": lambda step: step.info.get("mines", 0.0)}),
        ),
        (
            lambda: halved(mine()),
            'outside it.*remainder="other"',
            lambda: RewardComponents(halved(mine()), remainder="other"),
        ),
        (lambda: halved(mine()), "use VecNormalize", lambda: VecNormalize(make_vec_env(mine))),
        (
            lambda: RewardComponents(halved(Painted())),
            "pass a mapping that includes it",
            lambda: RewardComponents(
                halved(Painted()),
                {k: lambda s, k=k: s.info["reward_components"][k] / 2 for k in ("up", "down")},
            ),
        ),
        (
            lambda: RewardComponents(treasure(), {"time": lambda step: -1}),
            "pass weights= and names=",
            lambda: RewardComponents(treasure(), weights=[1, 2], names=["treasure", "time"]),
        ),
        (
            lambda: RewardComponents(treasure(), ["treasure", "time"]),
            "pass names=",
            lambda: RewardComponents(treasure(), names=["treasure", "time"]),
        ),
        (
            lambda: RewardComponents(linear(), weights=[1, 1]),
            "leave out weights=",
            lambda: RewardComponents(linear()),
        ),
        (
            lambda: RewardComponents(RewardComponents(Monitor(treasure())), weights=[1, 2]),
            "Give the weights and names there",
            lambda: RewardComponents(RewardComponents(Monitor(treasure()), weights=[1, 2])),
        ),
    ],
)
def test_advice_works(mistake, advice, followed):
    with pytest.raises((ValueError, TypeError), match=advice):
        train(mistake())
    assert train(followed()).num_timesteps == 200


@pytest.mark.parametrize("components", [None, {}])
def test_a_remainder_alone_is_the_whole_reward(components):
    steps = list(run(RewardComponents(Mine(), components, remainder="all")))
    assert [parts for _, parts in steps] == [{"all": reward} for reward, _ in steps]


@pytest.mark.parametrize(("make", "weights"), [(treasure, [2.0, 0.5]), (linear, None)])
def test_the_monitor_of_make_vec_env_logs_the_weighted_sum(make, weights):
    arguments = {"weights": weights, "names": ["treasure", "time"]}
    env = make_vec_env(make, wrapper_class=RewardComponents, wrapper_kwargs=arguments)
    env.reset()
    _, (reward,), _, (info,) = env.step([1])  # straight down lies the treasure worth 0.7
    assert info["reward_components"] == pytest.approx({"treasure": 1.4, "time": -0.5})
    assert (reward, info["episode"]["r"]) == pytest.approx((0.9, 0.9))


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (lambda **k: make_atari_env("BreakoutNoFrameskip-v4", **k), ("NOOP", "FIRE", "RIGHT", "LEFT")),
        (
            lambda **k: make_vec_env(lambda: ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0")), **k),
            ("left", "right", "forward", "pickup"),
        ),
    ],
)
def test_action_names_come_from_other_processes_too(make, first):
    env = make(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    try:
        assert action_names(env)[:4] == first
    finally:
        env.close()
