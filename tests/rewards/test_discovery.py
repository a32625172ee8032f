"""Finding a reward's terms in info."""

import gymnasium as gym
import numpy as np
import pytest

from sb3_xrl import RewardComponents


class Shop(gym.Env):
    """Pays sales less rent less waste, and reports what ``report`` makes of them."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, report):
        self.report, self.n_steps = report, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.n_steps += 1
        sales, rent, waste = self.np_random.random(), 0.3, float(action) * self.np_random.random()
        info = {"stock": self.np_random.integers(9), "is_open": True, "name": "shop"}
        return 0, sales - rent - waste, False, self.n_steps % 20 == 0, info | self.report(sales, rent, waste)


REPORTS = [
    (lambda s, r, w: {"sales": s, "rent": r, "waste": w}, "sales rent waste"),
    (lambda s, r, w: {"terms": {"a": s, "b": -r, "c": -w, "total": s - r - w}}, "a b c"),
    (lambda s, r, w: {"log": {"x": {"a": s}, "y": {"a": -r - w}}}, "log.x.a log.y.a"),
    (lambda s, r, w: {"twin": s, "reward_a": s, "cost_b": r + w, "reward": s - r - w}, "reward_a cost_b"),
    (lambda s, r, w: {"reward_a": s - r, "penalty": np.array([-w]), "bonus": 0}, "reward_a penalty bonus"),
    (lambda s, r, w: {"gain": np.float32(s - r)} | ({"waste": w} if w else {}), "gain waste"),
    (lambda s, r, w: {"r": {"a": s, "b": -r / 3, "c": -2 * r / 3, "d": -w}}, "a b c d"),
]


@pytest.mark.parametrize(("report", "names"), REPORTS, ids=[names for _, names in REPORTS])
def test_terms_that_sum_are_found_and_the_environment_is_not_played(report, names):
    env = RewardComponents(shop := Shop(report))
    assert (env.reward_component_names, shop.n_steps) == (tuple(names.split()), 0)
    env.reset(seed=5)
    for action in (0, 1, 1):
        _, reward, *_, info = env.step(action)
        assert sum(info["reward_components"].values()) == pytest.approx(reward)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_cost_that_first_comes_after_the_trial_is_a_loss(sign):
    shop = Shop(lambda s, r, w: {"reward_a": s - r, "reward_b": -w, "penalty": 0})
    env = RewardComponents(shop)
    shop.report = lambda s, r, w: {"reward_a": s, "reward_b": -w, "penalty": sign * r}
    env.reset(seed=0)
    assert env.step(0)[4]["reward_components"]["penalty"] == -0.3


def test_a_count_or_a_running_total_is_no_term():
    class Scored(Shop):
        score = 0.0

        def step(self, action):
            observation, reward, *ending, info = super().step(action)
            before, self.score = self.score, self.score + reward
            return observation, reward, *ending, info | {"score": self.score, "before": before}

    for env in (Shop(lambda s, r, w: {"gain": s - r - w + 1, "lives": 1}), Scored(lambda *_: {})):
        with pytest.raises(ValueError, match="did not sum"):
            RewardComponents(env)


def test_an_older_mujoco_task_is_found_by_its_info():
    assert RewardComponents(gym.make("HalfCheetah-v4")).reward_component_names == (
        "reward_run",
        "reward_ctrl",
    )


@pytest.mark.parametrize(
    "report",
    [
        lambda s, r, w: {"rewards": {"sales": s, "waste": w / 2}},
        lambda s, r, w: {"rewards": {"sales": s, "waste": -w}},
        lambda s, r, w: {"reward": s - r - w, "rewards": {"sales": s}},
    ],
)
def test_otherwise_the_error_lists_the_numbers_and_a_mapping_that_works(report):
    with pytest.raises(ValueError, match=r"did not sum .* stock \(.*rewards\.sales \(") as error:
        RewardComponents(Shop(report))
    (line,) = (line for line in str(error.value).splitlines() if line.startswith("    "))
    env = eval(line.strip(), {"RewardComponents": RewardComponents, "env": Shop(report)})
    env.reset(seed=0)
    assert env.step(1)[4]["reward_components"]["sales"] > 0
