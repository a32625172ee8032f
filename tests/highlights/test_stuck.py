import io
import itertools
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN

from sb3_xrl import HighlightsCallback, HighlightsRecorder, load, summarize
from sb3_xrl.agents import episodes, stuck
from sb3_xrl.utils import progress
from tests.highlights.test_summarize import places
from tests.worlds import Painted, stakes_model

START = [0.2, 0.1, 0.3, 0.05]
RESETS = itertools.cycle(range(997))


class Waiting(Painted):
    """Observes the given stakes, pays the given rewards, and is then cut off or ends."""

    def __init__(self, stakes, rewards=0.0, ends=False, noisy=False):
        super().__init__()
        self.script, self.rewards, self.ends = stakes, np.broadcast_to(rewards, len(stakes)), ends
        self.drift = 1e-6 * noisy

    def stakes_of(self, seed):
        return np.float32([*self.script, self.script[-1]])

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return observation + self.drift * next(RESETS), info

    def step(self, action):
        observation, _, done, _, _ = super().step(action)
        return observation, self.rewards[self.time - 1], done and self.ends, done and not self.ends, {}


def through_recorder(model, env, n_episodes, **arguments):
    recorder = HighlightsRecorder(env, model, **arguments)
    for seed in range(n_episodes):
        recorder.reset(seed=seed)
        while not any(recorder.step(1)[2:4]):
            pass
    return recorder.summary()


@pytest.mark.parametrize("way", ["offline", "online", "recorder"])
@pytest.mark.parametrize(("cycle", "reward"), [([0.9], 0), ([0.9, 0.9, 0.8], -1)])
def test_an_idle_stretch_is_reported_and_gives_no_key_state(way, cycle, reward):
    env = Waiting(START + cycle * (150 // len(cycle)), reward, noisy=way == "online")
    # An agent that goes round may be doing its job, and its first round counts.
    verb, start = ("is", 4) if len(cycle) == 1 else ("may be", 6)
    with pytest.warns(
        UserWarning, match=f"{verb} stuck in 2 of 2 episodes, such as episode 0 from step {start}:"
    ):
        summary = (through_recorder if way == "recorder" else summarize)(
            stakes_model(), env, 2, k=2, before=0, after=0, gap=0
        )
    assert places(summary) == ([(0, 2), (1, 2)] if len(cycle) == 1 else [(0, 4), (0, 5)])
    assert summary.selection == ("offline" if way == "offline" else "online")
    assert "stuck" in str(summary)


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(Waiting([0.1] * 1_200 + [0.9, 0.2]), id="waits and then gets on"),
        pytest.param(Waiting([0.9] * 200, ends=True), id="hidden progress to the end"),
        pytest.param(Waiting([0.9] * 200, [0] * 199 + [1]), id="paid at the time limit"),
        pytest.param(Waiting([0.9] * 200, 1), id="paid for staying"),
        pytest.param(Waiting(START + [0.9] * 200, [-1] * 4 + [0] * 200), id="holds where it costs nothing"),
        pytest.param(
            Waiting(np.random.default_rng(0).choice([0.1, 0.9], 300), -1), id="few states, by chance"
        ),
    ],
)
def test_an_agent_that_is_not_stuck_raises_no_alarm(env):
    summary = summarize(stakes_model(), env, 1, 1)
    assert (summary.notes, summary.n_states) == ((), len(env.script))
    assert summary.clips[0].importance == pytest.approx(0.9)


def test_an_agent_that_is_stuck_throughout_has_no_clips_and_its_report_says_why(tmp_path):
    with pytest.warns(UserWarning, match="stuck in episode 0 from step 0"):
        stakes_model().learn(4, HighlightsCallback(Waiting([0.9] * 100), 4, tmp_path, n_episodes=1))
    assert load(tmp_path / "step_4" / "summary.npz").clips == ()
    assert "is stuck" in (tmp_path / "step_4" / "report.html").read_text(encoding="utf-8")


def test_the_error_of_an_endless_episode_says_that_the_agent_is_stuck(monkeypatch):
    monkeypatch.setattr(episodes, "STEP_LIMIT", 120)
    with pytest.raises(ValueError, match="from step 4 the agent is stuck"):
        summarize(stakes_model(), Waiting(START + [0.9] * 150), 1)


def test_an_atari_game_that_waits_for_fire_is_cut_after_a_minute_unless_chance_may_press_it():
    env = gym.make("ale_py:ALE/Breakout-v5", obs_type="grayscale", frameskip=30, max_episode_steps=250)
    model = DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": []})
    with th.no_grad():
        model.q_net.q_net[0].weight.zero_()
        model.q_net.q_net[0].bias.copy_(th.tensor([1.0, 0, 0, 0]))
    with pytest.warns(UserWarning, match="stuck in episode 0 from.*FIRE"):
        summary = summarize(model, env, 1, 1, frames=False)
    assert summary.n_states == 150  # the first check after 3,600 frames
    assert all(clip.step == 0 for clip in summary.clips)
    model.exploration_rate = 1e-9
    with pytest.warns(UserWarning, match="stuck"):
        assert summarize(model, env, 1, 1, frames=False, deterministic=False).n_states == 250


@given(st.lists(st.integers(0, 1), max_size=14))
def test_cyclic_length_equals_brute_force(items):
    lengths = [
        length
        for length in range(len(items) + 1)
        for cycle in range(1, 5)
        if length >= 3 * cycle and items[cycle:length] == items[: length - cycle]
    ]
    assert stuck.cyclic_length(items) == max(lengths, default=0)


@pytest.mark.parametrize(
    ("is_terminal", "delay", "shows"), [(True, 0, True), (True, 1e6, False), (False, 0, False)]
)
def test_a_long_call_shows_progress_within_an_episode_in_a_terminal(is_terminal, delay, shows, monkeypatch):
    screen, make = io.StringIO(), progress.Progress
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    monkeypatch.setattr(progress, "Progress", lambda *args, **options: make(*args, mininterval=0, **options))
    summarize(stakes_model(), Painted(length=9), 2, 1)
    assert ("step 5" in screen.getvalue()) == bool(screen.getvalue()) == shows


def test_an_agent_whose_task_is_to_go_round_keeps_its_clips():
    class Hurdles(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            return self.time % 4, 0.0, False, self.time == 200, {}

    with pytest.warns(UserWarning, match="may be stuck.*no fault if its task is only to last"):
        summary = summarize(DQN("MlpPolicy", Hurdles(), buffer_size=1), Hurdles(), 1, 1, frames=False)
    assert summary.clips[0].step < 4
