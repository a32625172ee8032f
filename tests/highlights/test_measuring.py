"""The simulator's part in a summary."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_xrl import HighlightsRecorder, load, summarize
from tests.counterfactuals.test_values import BOX, Lottery, tiny
from tests.counterfactuals.test_what_if import believer
from tests.counterfactuals.worlds import Corridor, Drift, jumper, plain_difference, table_model
from tests.worlds import Painted, stakes_model


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_measured_importance_finds_the_pit_that_the_network_ranks_last(noise):
    env, Corridor.n_steps = Corridor(noise=noise), 0
    summary = summarize(jumper(env, PPO), env, 40, k=3, frames=False)
    assert [clip.step for clip in summary.clips] == [13] * 3
    assert [clip.reason.msx_plus for clip in summary.clips] == [("fall",)] * 3
    assert [clip.importance for clip in summary.clips] == pytest.approx([14.117] * 3, abs=1e-3 + noise)
    assert "measured" in summary.measure
    assert Corridor.n_steps <= summary.n_measuring_steps + 800 + 3 * 20 + 300
    assert summary.n_measuring_steps <= 3 * 800


def test_a_q_agent_keeps_the_papers_ranking_and_gets_measured_reasons(tmp_path):
    summary = summarize(jumper(Corridor()), Corridor(), 2, k=2)
    assert summary.measure == "the best minus the worst action value"
    clip = load(summary.save(tmp_path / "summary.npz")).clips[0]
    assert (clip.step, clip.importance) == (0, 1)
    assert clip.what_if.difference[1] == pytest.approx([0, 0.1, 0])
    assert summarize(jumper(Corridor()), Corridor(), 9, k=1, importance="measured").clips[0].step == 13


def test_a_longer_hold_is_shown_where_one_step_tells_little():
    """A lazy step is made up for, unless it is kept up until the pit."""
    env = Corridor(pit=3)
    model = table_model(env, np.outer(1 + (np.arange(21) == 0), [0, 1.0]), gamma=0.9)
    (clip,) = summarize(model, env, 1, k=1).clips
    assert (clip.step, clip.what_if.hold, clip.what_if_held.hold) == (0, 1, 4)
    assert clip.what_if_held.difference[0, 2] == pytest.approx(10 * 0.9**3)
    assert 'than "walk" for 4 steps, because of' in str(clip.reason)
    assert (clip.counterfactual.other.step_labels, clip.counterfactual.other.ending) == (
        ("walk",) * 4,
        "terminated",
    )
    assert summarize(model, env, 1, k=1, hold=1).clips[0].what_if_held is None


def test_a_contradicted_belief_is_in_the_summary():
    summary = summarize(believer([0, 0.1, 3.0]), Corridor(pit=99), 1, k=1, hold=1)
    assert "it expects +3 on fall, where replay gives 0" in str(summary)


def test_noise_is_seldom_given_as_a_reason_even_after_ranking_by_it():
    env = gym.wrappers.TimeLimit(Lottery(), 4)
    model = table_model(env, [[1.0, 0, 0, 0]], PPO)
    clips = [
        clip
        for seed in range(3)
        for clip in summarize(model, env, 10, 10, 0, 0, 0, 100 * seed, frames=False, budget=4_000).clips
    ]
    assert all(np.isfinite(clip.reason.total_margin) for clip in clips)
    assert sum(bool(clip.reason.clear or clip.reason.advantage) for clip in clips) <= 3


class OwnGenerator(Drift):
    """Its generator is made once, and a seed does not reach it."""

    def __init__(self):
        super().__init__(BOX)
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset()
        self.place = self.rng.uniform(-1, 1, 3)
        return self.observe(), {}


def test_a_generator_that_outlives_the_reset():
    model = tiny(PPO, OwnGenerator())
    for clip in summarize(model, OwnGenerator(), 4, k=3, frames=False, budget=3_000).clips:
        start = np.random.default_rng(0).uniform(-1, 1, (2 * clip.episode + 1, 3))[
            -1
        ]  # a VecEnv resets at each end too
        env = OwnGenerator()
        env.rng = type("Fixed", (), {"uniform": lambda *_, start=start: start.copy()})()
        right = plain_difference(
            model, DummyVecEnv([lambda env=env: env]), 0, clip.step, clip.what_if.actions[1]
        )
        np.testing.assert_allclose(clip.what_if.difference[1], right, atol=1e-4)


@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_each_key_state_is_measured_in_its_own_environment(kind):
    """The two differ only in what they do to an action that the agent never takes."""
    makers = [lambda pit=pit: gym.Wrapper(Corridor(pit=pit)) for pit in (0, 99)]
    venv = kind(makers, *["fork"] * (kind is SubprocVecEnv))
    model = table_model(Corridor(), np.outer(1 + (np.arange(21) == 0), [0, 1.0]), gamma=0.9)
    clips = summarize(model, venv, 4, k=4, frames=False).clips
    assert [(clip.episode, clip.step, clip.what_if.difference[0, 2]) for clip in clips] == [
        (0, 0, 10),
        (1, 0, 0),
        (2, 0, 10),
        (3, 0, 0),
    ]
    venv.close()


def test_the_lander_in_a_vec_env_is_measured_and_drawn():
    venv = make_vec_env("LunarLander-v3", 2, env_kwargs={"max_episode_steps": 12})
    (clip,) = summarize(tiny(DQN, venv), venv, 2, k=1, before=1, after=1).clips
    assert clip.what_if.action_names == ("do nothing", "left engine", "main engine", "right engine")
    assert np.isfinite(clip.reason.total_margin)
    real, other = clip.counterfactual.real, clip.counterfactual.other
    assert np.array_equal(real.frames[0], other.frames[0])
    assert not np.array_equal(real.frames[-1], other.frames[-1])


def test_each_of_the_walkers_episodes_is_that_of_a_new_walker():
    """Its world keeps traces of earlier episodes, which no copy could have."""
    env = gym.make("BipedalWalker-v3", max_episode_steps=25)
    model = PPO("MlpPolicy", env, seed=0, gamma=0.1)
    summary = summarize(
        model,
        env,
        4,
        k=4,
        before=0,
        after=0,
        gap=30,
        importance=lambda state: state.observation[0],
        frames=False,
    )
    assert [clip.what_if is not None for clip in summary.clips] == [True] * 4


class Fussy(Corridor):
    def step(self, action):
        if action:
            raise KeyError("no jumping")
        return super().step(action)


def test_a_summary_says_why_it_is_unmeasured():
    env = Fussy(pit=99)
    model = table_model(env, np.tile([1.0, 0], (21, 1)), PPO)
    summary = summarize(model, env, 2, k=1)
    assert (summary.measure, summary.clips[0].what_if) == (
        "the best minus the worst action probability",
        None,
    )
    assert "The key states are unmeasured" in summary.notes[0]
    assert "no jumping" in summary.notes[0]
    with pytest.raises(KeyError, match="no jumping"):
        summarize(model, env, 2, k=1, importance="measured")
    assert "unmeasured" in str(summarize(stakes_model(), Painted(noisy=True, length=9), 2, k=1))
    with pytest.raises(ValueError, match=r"Let reset\(seed\) and the actions decide"):
        summarize(stakes_model(), Painted(noisy=True, length=9), 2, k=1, importance="measured", budget=1)


def test_a_small_budget_is_kept_and_said():
    env = Corridor(noise=1.0)
    summary = summarize(jumper(env), env, 8, budget=200, frames=False)
    assert summary.n_measuring_steps < 300
    assert (
        "A budget of 200 steps left 8 of 8 key states unmeasured, or with too few futures" in summary.notes[0]
    )
    Corridor.n_steps = 0
    assert summarize(jumper(env), env, 1, k=1, budget=0).clips[0].what_if is None
    assert Corridor.n_steps <= 20 + 20 + 300


def test_measured_importance_is_refused_where_it_cannot_be_had():
    model = jumper(Corridor())
    for arguments in ({"budget": 0}, {"method": "frequency"}):
        with pytest.raises(ValueError, match='importance="measured" cannot go with'):
            summarize(model, Corridor(), importance="measured", **arguments)
    with pytest.raises(ValueError, match="use summarize"):
        HighlightsRecorder(Corridor(), model, importance="measured")
