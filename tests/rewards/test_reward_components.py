import gymnasium as gym
import mo_gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformAction
from mo_gymnasium.wrappers import LinearReward
from stable_baselines3.common.env_util import make_vec_env

from sb3_xrl import RDDQN, RewardComponents
from sb3_xrl.rewards.names import action_names
from tests.worlds import GOLD, Mine, Painted, mine


def run(env, steps=200, action=2):
    env.reset(seed=0)
    for _ in range(steps):
        _, reward, terminated, truncated, info = env.step(action)
        yield reward, info["reward_components"]
        if terminated or truncated:
            env.reset()


def test_a_key_that_is_sometimes_absent_counts_as_zero_and_the_reward_is_unchanged():
    steps = list(run(RewardComponents(Mine(), {"gold": "mined", "risk": "damage"})))
    plain = Mine()
    plain.reset(seed=0)
    assert steps[0][0] == plain.step(2)[1]
    assert {parts["risk"] for _, parts in steps} == {0.0, -4.0}
    assert {parts["gold"] for _, parts in steps} == set(GOLD[:, 2])


def test_a_function_sees_the_whole_step_even_if_the_observation_is_overwritten():
    class InPlace(gym.ObservationWrapper):
        buffer = np.zeros(4, np.float32)

        def observation(self, observation):
            self.buffer[:] = observation
            return self.buffer

    def gold(step):
        assert step.next_obs.argmax() == step.env.unwrapped.state
        return GOLD[step.obs.argmax(), step.action]

    env = RewardComponents(InPlace(Mine()), {"gold": gold}, remainder="other")
    assert {round(parts["other"], 9) for _, parts in run(env)} == {0.0, -4.0}


def test_a_wrong_sum_shows_both_sides():
    env = RewardComponents(gym.make("CartPole-v1"), {"alive": lambda step: 0.75})
    with pytest.raises(ValueError, match=r"sum to 0\.75, but the reward is 1\..*remainder"):
        list(run(env, action=0))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("remainder", [None, "other"])
def test_components_must_be_finite(value, remainder):
    with pytest.raises(ValueError, match="finite"):
        list(run(RewardComponents(Mine(), {"gold": lambda step: value}, remainder=remainder)))


def test_a_mistyped_key_never_passes_silently():
    with pytest.raises(ValueError, match=r"never held 'mines'.*'mined'"):
        list(run(RewardComponents(Mine(), {"gold": "mines"})))
    with pytest.raises(ValueError, match="Did you mean 'mined'"):
        list(run(RewardComponents(Mine(), {"gold": "mines"}, remainder="other")))
    with pytest.warns(UserWarning, match="never held 'gold'"):
        list(run(RewardComponents(Mine(), {"gold": "gold"}, remainder="other"), steps=1_000, action=0))


def test_an_environment_that_reports_components_needs_no_mapping():
    env = Painted()
    assert next(run(RewardComponents(env), action=0)) == (1.0, {"up": 2.0, "down": -1.0})
    env.reward_component_names = ("up", "dwon")
    with pytest.raises(ValueError, match="'down'"):
        next(run(RewardComponents(env), action=0))


@pytest.mark.parametrize("linear", [False, True])
def test_vector_rewards_become_weighted_components_and_a_scalar(linear):
    env, names, weights = (
        mo_gymnasium.make("deep-sea-treasure-v0"),
        ("treasure", "time"),
        np.array([2.0, 0.5]),
    )
    if linear:
        env = RewardComponents(LinearReward(env, weights), names=names)
    else:
        env = RewardComponents(env, weights=weights, names=names)
    reward, parts = next(run(env, action=1))  # straight down lies the treasure worth 0.7
    assert parts == pytest.approx({"treasure": 1.4, "time": -0.5})
    assert reward == pytest.approx(0.9)
    assert RDDQN("RDMlpPolicy", env, buffer_size=200).learn(120).components == names


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RewardComponents(gym.make("FrozenLake-v1")), "Map each component"),
        (lambda: RewardComponents(Mine(), ["mined"]), "must map"),
        (lambda: RewardComponents(Mine(), {"a": "mined"}, remainder="a"), "distinct"),
        (lambda: RewardComponents(Mine(), weights=[1]), "vector reward"),
        (lambda: RewardComponents(Mine(), {"a": "mined"}, action_names=["x"]), "each action"),
        (lambda: RewardComponents(mo_gymnasium.make("deep-sea-treasure-v0"), weights=[1]), "2 objectives"),
        (lambda: RewardComponents(make_vec_env("CartPole-v1")), "wrapper_class"),
    ],
)
def test_bad_arguments_name_the_remedy(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_action_names_come_from_the_environment_unless_a_wrapper_may_renumber_them():
    highway = gym.make("highway_env:highway-fast-v0")
    assert action_names(highway) == ("LANE_LEFT", "IDLE", "LANE_RIGHT", "FASTER", "SLOWER")
    assert action_names(make_vec_env(mine)) == ("rest", "dig", "blast")
    assert action_names(TransformAction(TimeLimit(Mine(), 5), lambda a: 2 - a, None)) is None
