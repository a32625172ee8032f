"""Summaries of failures, in worlds whose point of no return is known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_xrl import HighlightsRecorder, load, summarize
from tests.counterfactuals.worlds import Corridor, jumper, linear_model, table_model
from tests.highlights.test_measuring import Fussy


class Cliff(gym.Env):
    """A car heads for a cliff at the episode's end. Braking ``needed`` times in a row, by its last chance, saves it.

    :param last_chance: of each seed, as a share of the length
    :param accident: the chance at each step of a failure that no action changes
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode, observation_space, action_names = "rgb_array", spaces.Box(0, 1, (1,)), ("go", "brake")
    n_steps = 0

    def __init__(self, length=40, last_chance=(0.3,), needed=1, noise=0.0, accident=0.0, is_safe=False):
        self.action_space, self.length, self.chances, self.needed = (
            spaces.Discrete(2),
            length,
            last_chance,
            needed,
        )
        self.noise, self.accident, self.starts_safe = noise, accident, is_safe

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last_chance = int(self.chances[(seed or 0) % len(self.chances)] * self.length)
        self.time, self.braked, self.is_safe, self.has_fallen = 0, 0, self.starts_safe, False
        return np.float32([1]), {}

    def step(self, action):
        Cliff.n_steps += 1
        self.braked = (self.braked + 1) * bool(np.sum(action) > 0.4)
        self.is_safe |= self.braked >= self.needed and self.time - self.needed < self.last_chance
        self.time += 1
        is_over, luck = (
            self.time == self.length,
            self.np_random.random(2) if self.noise or self.accident else (1, 1),
        )
        self.has_fallen = bool((is_over and not self.is_safe) or luck[0] < self.accident)
        reward = self.last_chance / 1e3 + self.noise * luck[1] - 10 * self.has_fallen
        return np.float32([1]), reward, self.has_fallen, is_over, {"fallen": self.has_fallen}

    def render(self):
        return np.full((16, 24, 3), (self.time % 256, 255 * self.has_fallen, 255 * self.is_safe), np.uint8)


def fallen(step):
    return step.info["fallen"]


def failures(env, n_episodes=1, **arguments):
    return summarize(
        table_model(env, [[1.0, 0]]), env, n_episodes, method="failures", **{"failure": fallen, **arguments}
    )


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("needed", [1, 4, 9])
def test_the_key_state_is_the_point_of_no_return(needed, noise):
    summary = failures(Cliff(last_chance=(0, 0.3, 0.7), needed=needed, noise=noise), 3, frames=False)
    assert [(clip.episode, clip.step) for clip in summary.clips] == [(0, 0), (1, 12), (2, 28)]
    for clip in summary.clips:
        assert (clip.failure.verdict, clip.reason.other, clip.reason.risks) == ("avoidable", "brake", (1, 0))
        assert needed <= clip.what_if.hold <= (40 if needed > 4 else needed)
        assert clip.what_if.total_difference[1] == pytest.approx(-10 * 0.8 ** (39 - clip.step), abs=1e-3)
        assert set(clip.risk.values()) == {1}
        assert [clip.failure.risk_futures[step] > 0 for step in clip.risk] == [bool(noise)] * len(clip.risk)
        assert clip.first_step + len(clip.step_labels) == 40


def test_the_clip_shows_the_failure_beside_the_rescue(tmp_path):
    (clip,) = load(failures(Cliff(length=100), 2).save(tmp_path / "failures.npz")).clips
    real, other = clip.counterfactual.real, clip.counterfactual.other
    assert (real.ending, real.frames[-1, 0, 0].tolist()) == ("failed", [100, 255, 0])
    assert (other.ending, other.frames[-1, 0, 0].tolist()) == ("truncated", [100, 0, 255])
    assert clip.finding.startswith(
        "The episode fails at step 99. Step 30 is the last at which an action that was tried"
    )
    assert 'With "brake" the episode no longer fails.' in clip.finding


def test_the_cost_grows_with_the_logarithm_of_the_length():
    short, long = (failures(Cliff(length), frames=False) for length in (40, 640))
    assert long.clips[0].step == 192
    assert len(long.clips[0].risk) <= 2.5 * len(short.clips[0].risk)
    assert long.n_measuring_steps / 640 <= 2.5 * short.n_measuring_steps / 40


def test_a_search_that_the_budget_stops_says_what_it_left_out():
    (clip,) = failures(Cliff(200), frames=False, budget=2500).clips
    assert clip.step < 60
    assert f"The budget ran out before steps {clip.step + 1} to" in clip.finding


def test_a_search_that_the_budget_stops_before_any_rescue_does_not_say_that_nothing_helps():
    (clip,) = failures(Cliff(200), frames=False, budget=1).clips
    assert clip.failure.verdict == "unmeasured"
    assert clip.finding.endswith("is unmeasured.")


def test_a_continuous_rescue():
    env = Cliff(needed=3)
    env.action_space, env.action_names = spaces.Box(-1, 1, (1,)), ("pedal",)
    (clip,) = summarize(linear_model(env, [[0.0]]), env, 1, method="failures", failure=fallen).clips
    assert (clip.step, clip.reason.alternative) == (12, "pedal +0.5 for 4 steps")


def test_where_nothing_helps_it_says_so():
    (clip,) = failures(Cliff(last_chance=(-1,))).clips
    assert (clip.step, clip.failure.verdict, clip.counterfactual) == (39, "nothing helps", None)
    assert "Nothing that was tried helps" in clip.finding
    assert clip.frames[-1, 0, 0, 1] == 255
    assert len(clip.risk) < 16


def test_bad_luck_is_not_given_a_rescue():
    summary = failures(Cliff(12, accident=0.02, is_safe=True), 30, k=4, frames=False)
    assert [clip.failure.verdict for clip in summary.clips] == ["bad luck"] * 4
    for clip in summary.clips:
        step = clip.failure.lucky_step
        assert clip.risk[step] == pytest.approx(1 - 0.98 ** (12 - step), abs=0.2)
        assert clip.failure.risk_futures[step] >= 8
        assert "That was bad luck" in clip.finding


def test_equal_failures_are_shown_once_and_unlike_ones_first():
    summary = failures(Cliff(last_chance=(0.3, 0.3, 0.6)), 9, frames=False)
    assert sorted(clip.step for clip in summary.clips) == [12, 24]
    assert summary.outcomes.failed.all()

    class Pits(Corridor):
        def reset(self, *, seed=None, options=None):
            self.pit = (2, 3, 4, 17)[(seed or 0) % 4]
            return super().reset(seed=seed)

    model = table_model(Pits(), np.tile([1.0, 0], (21, 1)))
    assert sorted(
        clip.step for clip in summarize(model, Pits(), 4, 2, method="failures", failure=fallen).clips
    ) == [2, 17]


def test_without_a_rule_it_speaks_of_the_worst_episodes():
    class Mixed(Cliff):
        def reset(self, *, seed=None, options=None):
            self.starts_safe = seed != 2
            return super().reset(seed=seed)

    summary = failures(Mixed(), 5, failure=None)
    assert [(clip.episode, clip.step) for clip in summary.clips] == [(2, 12)]
    assert "among the worst episodes" in str(summary)
    assert "fail" not in summary.clips[0].finding


class Rut(gym.Env):
    """An agent that waits earns nothing. Ten steps forward reach the goal."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.float32([1]), {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        return np.float32([1]), float(self.place == 10), self.place == 10, self.time == 120, {}


def test_a_stuck_agent_is_included():
    with pytest.warns(UserWarning, match="stuck"):
        (clip,) = failures(Rut(), failure=lambda step: False, frames=False).clips
    assert (clip.failure.kind, clip.step, clip.what_if.hold) == ("gets stuck", 110, 10)
    assert clip.finding.startswith("The agent is stuck from step 0.")


def test_an_agent_that_never_fails_has_no_clips():
    summary = summarize(jumper(Corridor()), Corridor(), 3, method="failures", failure=fallen)
    assert (summary.clips, summary.notes) == ((), ("None of the 3 episodes failed.",))


def test_failures_are_shown_unmeasured_where_they_cannot_be_searched():
    model = table_model(Fussy(), np.tile([1.0, 0], (21, 1)), PPO)
    summary = summarize(model, Fussy(), 1, method="failures", failure=fallen)
    assert (summary.clips[0].step, summary.clips[0].failure.verdict) == (13, "unmeasured")
    assert "unmeasured" in summary.notes[0]
    with pytest.raises(ValueError, match="use summarize"):
        HighlightsRecorder(Corridor(), model, method="failures")


class Gamble(Cliff):
    """Step 7 alone decides the end, and by chance."""

    def __init__(self, risks):
        super().__init__(length=20)
        self.risks = risks

    def step(self, action):
        if self.time == 7:
            self.is_safe = self.np_random.random() >= self.risks[int(action)]
        self.time += 1
        is_over = self.time == self.length
        return np.float32([1]), 0.0, is_over, False, {"fallen": is_over and not self.is_safe}


@pytest.mark.parametrize("risks", [(1, 0.3), (0.9, 0.4), (0.2, 0)])
def test_a_rescue_that_only_improves_the_odds_is_found_at_its_step(risks):
    clips = [
        failures(Gamble(risks), 20, k=1, seed=seed, frames=False).clips[0] for seed in (0, 100, 200, 300)
    ]
    assert sum((clip.step, clip.failure.verdict) == (7, "avoidable") for clip in clips) >= 3


class NoWayOut(Cliff):
    """Braking stops the car for good, which is no success either."""

    def step(self, action):
        self.is_safe |= bool(action)
        self.time += 1
        return (
            np.float32([1]),
            0.0,
            self.time == 6 and not self.is_safe,
            self.time == 200,
            {"is_success": False},
        )


def test_a_failure_that_is_only_put_off_is_not_avoided():
    (clip,) = failures(NoWayOut(), failure=None, frames=False).clips
    assert clip.failure.verdict == "nothing helps"


def test_where_all_episodes_are_alike_none_is_called_the_worst():
    summary = failures(Cliff(is_safe=True), 3, failure=None, frames=False)
    assert summary.clips[0].finding.startswith("Like every other episode, it earns 0.48. Nothing")
    assert summary.outcomes.about_failures == "Every episode earns the same."


def test_episodes_that_were_cut_give_no_bound_on_failures():
    outcomes = failures(Cliff(), 3, max_steps=5, frames=False).outcomes
    assert outcomes.about_failures == "It fails in none of them, but 3 did not get to end."
