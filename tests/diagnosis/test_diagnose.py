from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_xrl import RDDQN, Attribution, Faithfulness, Summary, diagnose, evaluate, load, write_report
from tests.attribution.worlds import Guess, guesser, linear
from tests.counterfactuals.worlds import Corridor, jumper, table_model
from tests.worlds import (
    MaskedMine,
    Painted,
    global_random_state,
    mine,
    optimal_values,
    set_heads,
    stakes_model,
    weights,
)

QUICK = {"n_episodes": 12, "k": 1, "frames": False}


def of_kind(diagnosis, kind):
    (finding,) = (each for each in diagnosis.findings if each.kind == kind)
    return finding


def trained_to(model, returns):
    model.ep_info_buffer = deque({"r": each} for each in returns)
    return model


def test_a_healthy_agent_gets_no_alarm_and_its_one_input_is_named(tmp_path):
    env, model = Guess(), trained_to(guesser(Guess()), [7.5] * 20)
    before = weights(model), global_random_state()
    found = diagnose(model, env, name="<b>", features=["leak", "copy", "noise"], n_episodes=12, k=1)
    assert before == (weights(model), global_random_state())
    assert not found.alarms
    assert (found.findings[0].kind, found.findings[0].subject) == ("one_input", "leak")
    assert isinstance(found.result_of(found.findings[0]), Attribution)
    assert "ignores copy and noise" in of_kind(found, "ignored_input").text
    assert "paid most by right: +10 an episode" in of_kind(found, "reward_terms").text
    assert all(str(each).startswith("<b>: ") for each in found.findings)
    assert np.array_equal(found.results[0].returns, evaluate(model, env, 12).returns)
    assert str(load(found.save(tmp_path / "diagnosis.npz"))) == str(found)
    assert "It relies on one input" in write_report(found, tmp_path / "report.html").read_text("utf-8")


def test_a_collapsed_policy_is_an_alarm_with_its_last_chance():
    env = Corridor(length=8, pit=5)
    found = diagnose(
        table_model(env, np.tile([1.0, 0], (9, 1))), env, **QUICK, failure=lambda step: step.terminated
    )
    first = found.findings[0]
    assert (first.kind, first.subject, first.is_alarm) == ("one_action", "walk", True)
    assert '"always jump" earns 11.2 more' in first.text  # 8 - 0.8 against 6 - 10
    assert of_kind(found, "performance").is_alarm
    assert "the last chance found was step 5, its last" in of_kind(found, "failures").text
    assert "discounted by 0.8 a step" in of_kind(found, "failures").text
    assert of_kind(found, "unpaid_term").topic == "A penalty that it avoids"


def test_one_action_is_no_alarm_where_it_is_the_best():
    env = Corridor(length=8, pit=99)
    found = diagnose(table_model(env, np.tile([1.0, 0], (9, 1))), env, **QUICK)
    assert not found.alarms
    assert "No harm" in of_kind(found, "one_action").text
    assert found.findings[0].kind != "one_action"


class Throttle(gym.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, cost):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.side = 0, np.float32([self.np_random.choice([-1, 1])])
        return self.side, {}

    def step(self, action):
        self.time += 1
        return self.side, float(action @ self.side - self.cost * action @ action), False, self.time == 4, {}


@pytest.mark.parametrize(("cost", "is_alarm"), [(0.0, False), (1.0, True)])
def test_actions_at_their_bounds_are_an_alarm_only_if_gentler_ones_do_better(cost, is_alarm):
    found = diagnose(linear(Throttle(cost), [[9.0]]), Throttle(cost), **QUICK)
    finding = of_kind(found, "saturation")
    assert (finding.subject, finding.is_alarm, bool(found.alarms)) == ("action[0]", is_alarm, is_alarm)
    assert ('"action[0] halved" earns 1 more' in finding.text) == is_alarm


def test_a_dead_sensor_is_named_beside_the_gap_to_training():
    env = TransformObservation(Guess(), lambda coins: coins * np.float32([0, 1, 1]), None)
    found = diagnose(trained_to(guesser(env), [7.5, 7.4] * 10), env, **QUICK)
    gap, dead = of_kind(found, "training_gap"), of_kind(found, "constant_input")
    assert gap.is_alarm
    assert "earned 7.45" in gap.text
    assert dead.text.endswith("this never changed: obs[0] = 0.")
    assert {gap, dead} <= set(found.findings[:3])


class Fined(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 1, *rest


@pytest.mark.filterwarnings("ignore:The reward is counted as a whole")
def test_training_is_not_compared_through_a_wrapper_that_changes_the_reward_or_with_cut_episodes():
    model, scaled = (
        trained_to(guesser(Guess()), [7.5, 7.4] * 10),
        TransformReward(Guess(), lambda reward: reward / 10),
    )
    assert evaluate(model, Guess(), 2).training_returns.tolist() == [7.5, 7.4] * 10
    assert evaluate(model, Fined(Guess()), 2).training_returns is None
    assert evaluate(model, Fined(Monitor(Guess())), 2).logged_returns.tolist() == [7.5, 7.5]
    assert evaluate(model, scaled, 2).training_returns is None
    assert evaluate(model, Guess(), 2, max_steps=3).training_returns is None


def test_an_agent_that_needs_its_randomness_is_told_so_and_not_blamed_on_its_environment():
    class Lock(Guess):
        def step(self, action):
            observation, _, _, truncated, _ = super().step(action)
            reward, self.last = float(self.time > 1 and action != self.last), action
            return (
                observation,
                reward,
                False,
                truncated,
                {"reward_components": {"right": reward, "effort": 0.0}},
            )

    model = trained_to(linear(Lock(), np.zeros((2, 3))), [4, 5] * 10)
    found = diagnose(model, Lock(), **QUICK)
    assert of_kind(found, "sampled_actions").is_alarm
    assert not of_kind(found, "training_gap").is_alarm
    assert not of_kind(diagnose(model, Lock(), **QUICK, deterministic=False), "sampled_actions").is_alarm


def test_a_reward_that_pays_for_never_arriving_is_a_loophole():
    class Loiter(Corridor):
        def step(self, action):
            self.place += 1
            parts = {"progress": 1.0, "effort": 0.0, "fall": 0.0}
            info = {"reward_components": parts, "is_success": bool(action)}
            return self.observe(), 1.0, bool(action), self.place == self.length, info

    first = diagnose(table_model(Loiter(6), np.tile([1.0, 0], (7, 1))), Loiter(6), **QUICK).findings[0]
    assert (first.kind, first.subject, first.is_alarm) == ("reward_loophole", "progress", True)


@pytest.mark.parametrize("is_worse", [True, False])
def test_only_getting_worse_than_a_checkpoint_is_an_alarm(is_worse):
    env = Corridor(length=8, pit=5)
    old, new = [jumper(env), table_model(env, np.tile([0.0, 1], (9, 1)))][:: 1 if is_worse else -1]
    found = diagnose(new, env, **QUICK, previous=old)
    finding = of_kind(found, "regression" if is_worse else "change")
    assert finding.is_alarm == is_worse
    assert f'"DQN" earns 0.7 {"less" if is_worse else "more"} than "earlier DQN"' in finding.text


def test_no_alarm_comes_from_a_rival_that_earns_more_by_failing():
    class Costly(Corridor):
        def step(self, action):
            observation, _, terminated, truncated, _ = super().step(action)
            return observation, -1.0, terminated, truncated, {"reward_components": {"time": -1.0}}

        reward_component_names = ("time",)

    env, falls = Costly(length=30, pit=2), {"failure": lambda step: step.terminated}
    found = diagnose(
        jumper(env), env, **QUICK, **falls, previous=table_model(env, np.tile([1.0, 0], (31, 1)))
    )
    inputs = found.result_of(of_kind(found, "inputs"))
    assert inputs.return_lost[2] < -20
    assert inputs.failure_increase[2] > 0.8
    assert not found.alarms


def test_a_rare_warning_is_not_said_to_be_ignored_and_an_unplayed_input_is_not_said_to_be_worthless():
    class Warned(Guess):
        def observe(self):
            super().observe()[2] = self.np_random.random() < 0.01
            return self.coins

    model = linear(Warned(), np.outer([-5, 5], [1, 0, 3]))
    found = diagnose(model, Warned(), 60, k=1, frames=False, budget=650)
    assert "ignores obs[1]:" in of_kind(found, "ignored_input").text
    assert np.isnan(found.result_of(of_kind(found, "inputs")).return_lost).any()


def test_a_taxi_that_never_delivers_is_an_alarm():
    env = gym.make("Taxi-v4", max_episode_steps=5)
    found = diagnose(table_model(env, np.tile(np.eye(6)[1], (500, 1))), env, **QUICK, budget=0)
    assert of_kind(found, "performance").is_alarm
    assert of_kind(found, "one_action").subject == "north"


def test_bars_are_checked_and_a_belief_that_replay_contradicts_is_named():
    heads = optimal_values()
    heads[:, 2, 1] -= 20
    model = set_heads(
        RDDQN("RDMlpPolicy", mine(), gamma=0.8, buffer_size=10, policy_kwargs={"net_arch": []}), heads
    )
    seen = []
    found = diagnose(model, mine(), 40, k=1, frames=False, on_result=seen.append)
    assert of_kind(found, "contradicted_belief").subject == "risk"
    assert isinstance(seen[-1], Faithfulness)
    assert tuple(seen) == found.results
    assert "unchecked" not in [each.kind for each in found.findings]


def test_each_action_is_credited_with_what_its_steps_are_paid():
    env = Corridor(length=8, pit=5)
    for each in (env, DummyVecEnv([lambda: env])):
        for n_episodes in (1, 3):
            paid = evaluate(jumper(env), each, n_episodes).action_rewards
            assert paid == pytest.approx(np.array([[7, 0, 0], [1, -0.1, 0]]))


def test_simple_policies_keep_to_the_mask_and_one_that_the_environment_refuses_is_noted():
    found = diagnose(MaskablePPO("MlpPolicy", mine(MaskedMine), seed=0), mine(MaskedMine), **QUICK)
    assert not found.notes
    assert "random actions" in found.result_of(of_kind(found, "simple_policies")).outcomes
    legal = table_model(mine(), np.eye(3)[[0, 1, 2, 0]], DQN)
    assert '"always blast" could not be played' in str(diagnose(legal, mine(MaskedMine), **QUICK))


def test_an_environment_that_does_not_replay_is_still_diagnosed():
    found = diagnose(stakes_model(), Painted(noisy=True), **QUICK)
    (summary,) = (each for each in found.results if isinstance(each, Summary))
    assert summary.selection == "online"
    assert "Over 12 episodes" in of_kind(found, "performance").text


def test_mistakes_are_named_before_any_episode_is_played():
    env = Corridor()
    other, model = PPO("MlpPolicy", Guess()), jumper(env)
    for arguments, message in (
        ({"previous": other}, "^previous: "),
        ({"features": ["a"]}, "1 names"),
        ({"k": 0}, "k must"),
    ):
        Corridor.n_steps = 0
        with pytest.raises(ValueError, match=message):
            diagnose(model, env, **arguments)
        assert Corridor.n_steps < 300
