"""Global values from sampled states, and an episode's values at chosen steps."""

import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import RecurrentPPO

from sb3_xrl import ShapleyExplainer, train_team
from sb3_xrl.shapley.global_values import Sampling
from sb3_xrl.utils import progress
from tests.shapley.games import GLOVE_VALUES, Lottery, Workshop, work

STEPS = Counter()


class Counted(Workshop):
    def step(self, actions):
        STEPS["taken"] += 1
        return super().step(actions)


class Shifts(Workshop):
    """The glove game, with a fourth who earns 1 alone. An episode lasts 4 steps, or 16 at three times the pay."""

    VALUES = np.array([*GLOVE_VALUES, 1]) * (4 * 5 / 2 + 3 * 16 * 17 / 2) / (4 + 16)

    def __init__(self):
        super().__init__(ids="abcd")

    def reset(self, seed=None, options=None):
        outcome = super().reset(seed)
        self.steps, self.rate = (16, 3) if self.np_random.random() < 0.5 else (4, 1)
        return outcome

    def earn(self, working):
        return self.rate * (self.pay(working) + working[3])

    def get_state(self):
        return self.time, self.agents[:], self.steps, self.rate

    def set_state(self, state):
        self.time, self.agents, self.steps, self.rate = state

    def make_batch(self, states, rngs, absent):
        return ShiftsBatch(np.array([(time, steps, rate) for time, _, steps, rate in states]))


class ShiftsBatch:
    def __init__(self, rows):
        self.rows = rows

    def observe(self):
        return dict.fromkeys("abcd", self.rows[:, :1].astype(np.float32))

    def step(self, actions):
        a, b, c, d = actions.values()
        self.rows[:, 0] += 1
        return (self.rows[:, 2] * (6 * a * (b | c) + d))[:, None].repeat(4, 1), self.rows[:, 0] >= self.rows[
            :, 1
        ]

    def keep(self, rows):
        self.rows = self.rows[rows]


class Working:
    def act_batch(self, agent, observations, noise):
        return np.ones(len(observations), dtype=int)


@given(length=st.integers(2, 40), rate=st.floats(0, 1), group=st.integers(1, 10), seed=st.integers(0, 99))
def test_sampled_steps_lie_in_the_episode_and_a_group_covers_it(length, rate, group, seed):
    samples = [list(Sampling(seed, rate, group).weights(number, length)) for number in range(group)]
    assert all(steps == sorted(steps) and 0 <= steps[0] <= steps[-1] < length for steps in samples)
    if rate == 0:
        for part, (step,) in enumerate(sorted(samples)):
            assert int((part / group) ** 2 * length) <= step <= ((part + 1) / group) ** 2 * length


@pytest.mark.parametrize("rate", [0, 0.3, 0.8, 1])
def test_every_step_weighs_the_same_on_average(rate):
    weights = Counter()
    for number in range(2000):
        weights.update(Sampling(0, rate, 10).weights(number, 10))
    np.testing.assert_allclose([weights[step] / 2000 for step in range(10)], 0.1, atol=0.015)


def test_sampled_global_values_weigh_episodes_by_length_and_keep_to_the_budget():
    team = ShapleyExplainer(Shifts(), Working(), 0, players=list("abcd"))
    result = team.explain_global(step_budget=20_000)
    assert (result.method, result.restore) == ("permutation", "batch")
    assert 17_000 < result.n_steps < 22_000
    assert len(result.settings["episode_seeds"]) > 100
    # Weighing episodes alike would give two thirds of the truth.
    assert (np.abs(result.values - Shifts.VALUES) <= result.margin).all()
    assert (result.margin < 0.15 * Shifts.VALUES.max()).all()
    assert result.values.sum() == pytest.approx(result.total - result.baseline)
    truth = Shifts.VALUES[3] * np.array([[0, 3, 3, 0], [3, 0, -3, 0], [3, -3, 0, 0], [0, 0, 0, 0]])
    assert (np.abs(result.interactions - truth) <= 1.5 * result.interaction_margin).all()
    assert {pair[:2] for pair in result.pairs()} == {("a", "b"), ("a", "c"), ("b", "c")}


def test_a_small_teams_sampled_states_are_exact_and_every_step_is_counted():
    team = ShapleyExplainer(Counted(steps=30), work, 0, players=list("abc"))
    team.explain_global(1, states="initial")
    STEPS.clear()
    result = team.explain_global(step_budget=2500, seed=1)
    assert result.n_steps == pytest.approx(STEPS["taken"], rel=0.02)
    to_go = np.mean(
        [sum(w * (30 - step) for step, w in own.items()) for own in result.settings["episode_steps"]]
    )
    np.testing.assert_allclose(result.values, GLOVE_VALUES * to_go)
    with pytest.raises(ValueError, match=r"too low for 10 episodes\. Raise it to about"):
        team.explain_global(step_budget=500)


def test_the_default_keeps_every_state_while_that_is_cheap_and_more_is_bought_by_asking(monkeypatch):
    team = ShapleyExplainer(Shifts(), Working(), 0, players=list("abcd"))
    whole = team.explain_global()
    assert (whole.method, len(whole.settings["episode_seeds"])) == ("exact", 20)
    assert "episode_steps" not in whole.settings
    monkeypatch.setattr("sb3_xrl.shapley.run.AGENT_STEPS", 5000)
    usual, larger = team.explain_global(), team.explain_global(budget=512)
    assert usual.method == "permutation"
    assert larger.n_steps == pytest.approx(4 * usual.n_steps, rel=0.2)
    goal = 0.7 * usual.stderr.max()
    assert team.explain_global(tolerance=goal).stderr.max() <= goal
    assert team.explain_global(10, method="paired", budget=16).method == "paired"


@pytest.fixture(scope="module")
def late_starter():
    """It works from step 11 on, by a cell of its memory that fills slowly. A memory that lags starts later."""
    model = train_team(
        Workshop(), 0, algorithm=RecurrentPPO, n_envs=1, seed=3, policy_kwargs={"lstm_hidden_size": 4}
    )
    lstm, head = model.policy.lstm_actor, model.policy.action_net
    model.policy.mlp_extractor.policy_net = type(model.policy.mlp_extractor.policy_net)()
    model.policy.action_net = head = type(head)(4, 2)
    for weights in (*lstm.parameters(), *head.parameters()):
        weights.data.zero_()
    lstm.bias_ih_l0.data[:] = lstm.bias_ih_l0.new_tensor([9, 9, 0.05, 9]).repeat_interleave(4)
    head.weight.data[1, 0], head.bias.data[0] = 1, np.tanh(0.05 * 11.5)
    return model


@pytest.mark.parametrize("restore", ["capture", "replay"])
def test_chosen_steps_equal_those_of_the_whole_episode_also_with_a_memory(restore, late_starter):
    team = ShapleyExplainer(Workshop(sum, "ab", 14), late_starter, 0, restore=restore)
    result = team.explain_episode(steps=[13, 3, 10, 12])
    assert (result.steps.tolist(), len(result.rewards)) == ([3, 10, 12, 13], 14)
    assert result.values[:, 0].tolist() == [3, 3, 2, 1]


def test_a_player_that_is_left_out_for_a_moment_goes_on_remembering(late_starter):
    summary = ShapleyExplainer(Workshop(sum, "ab", 14), late_starter, 0).summarize(1, hold=3)
    assert [(clip.step, clip.stake) for clip in summary.clips] == [(11, 6)]


def test_only_the_chosen_states_are_verified():
    team = ShapleyExplainer(Counted(steps=60), work, 0, players=list("abc"))
    STEPS.clear()
    result = team.explain_episode(steps=[50])
    np.testing.assert_allclose(result.values, [10 * GLOVE_VALUES])
    assert STEPS["taken"] < 400  # verifying all would take 1,830


class Deadline(Workshop):
    def earn(self, working):
        return self.pay(working) * (self.time == 21)


def test_refining_finds_the_step_at_which_the_values_change_and_stops_there():
    team = ShapleyExplainer(Deadline(steps=40), work, 0, players=list("abc"))
    result = team.explain_episode(stride=16, refine=20)
    assert result.steps.tolist() == [0, 16, 20, 21, 22, 24, 32, 39]
    np.testing.assert_allclose(result.values, np.outer(result.steps <= 21, GLOVE_VALUES))


def test_an_automatic_stride_fits_the_budget_and_is_1_where_that_is_cheap():
    assert ShapleyExplainer(Workshop(), work, 0).explain_episode(stride="auto").steps.tolist() == [0, 1, 2]
    team = ShapleyExplainer(Lottery(steps=20), work, 0, players=list("abc"))
    result = team.explain_episode(stride="auto", step_budget=5000)
    assert 4 <= len(result.steps) < 10
    assert (result.steps[0], result.steps[-1], result.settings["budget"]) == (0, 19, 64)
    assert result.n_steps < 6000
    assert (np.abs(result.values - np.outer(20 - result.steps, GLOVE_VALUES)) <= 2 * result.margin).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": [0], "stride": 2}, "not both"),
        ({"steps": []}, "at least one step"),
        ({"steps": 2}, "a list"),
        ({"steps": [-1]}, "at least 0"),
        ({"steps": [3]}, "steps are 0 to 2"),
        ({"stride": "often"}, "whole number"),
        ({"refine": 2}, "Pass one of them"),
        ({"stride": 2, "step_budget": 99}, "needs stride="),
        ({"stride": "auto", "step_budget": 9}, "too low"),
    ],
)
def test_a_bad_choice_of_steps_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ShapleyExplainer(Workshop(), work, 0).explain_episode(**arguments)


@pytest.mark.parametrize(
    ("call", "remedy"), [("explain_episode", 'stride="auto"'), ("explain_global", "step_budget")]
)
def test_a_call_of_hours_says_so_before_its_rollouts(call, remedy, monkeypatch):
    STEPS.clear()
    monkeypatch.setattr(progress.Progress, "_seconds", lambda self: 0.02 * STEPS["taken"])
    team = ShapleyExplainer(Counted(steps=400), work, 0, players=list("abc"))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=f"hours left.*{remedy}"):
        getattr(team, call)()
    assert STEPS["taken"] < 1000
