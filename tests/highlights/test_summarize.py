import itertools

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_xrl import HighlightsRecorder, summarize
from sb3_xrl.agents import episodes
from tests.worlds import Painted, global_random_state, stakes_model, weights

SETTINGS = {"k": 6, "before": 3, "after": 2, "gap": 1}
ENVS = {
    "plain": Painted,
    "vectorised": lambda: make_vec_env(Painted, 3),
    "processes": lambda: SubprocVecEnv([Painted] * 2, "fork"),
    "remembers resets": lambda: Painted(paint_resets=True),
}


@pytest.fixture(scope="module")
def model():
    return stakes_model()


def places(summary):
    return [(clip.episode, clip.step) for clip in summary.clips]


def brute_force(seeds, k=6, spacing=7):
    stakes = {(e, t): s for e, seed in enumerate(seeds) for t, s in enumerate(Painted().stakes_of(seed)[:-1])}
    chosen = []
    for e, t in sorted(stakes, key=stakes.get, reverse=True):
        if all(e != other or abs(t - step) >= spacing for other, step in chosen):
            chosen.append((e, t))
    return chosen[:k]


def assert_true_frames(summary, seed=0):
    for clip in summary.clips:
        length = len(Painted().stakes_of(seed + clip.episode)) - 1
        labels, times, _ = clip.frames[:, 0, 0].T
        assert set(labels) == {seed + clip.episode}
        assert times.tolist() == list(range(max(clip.step - 3, 0), min(clip.step + 3, length) + 1))
        assert times[clip.key_frame] == clip.step
        assert clip.frames[clip.key_frame, -1, -1, 0] == round(255 * clip.observation[0])
        assert clip.importance == pytest.approx(clip.observation[0])
        assert clip.decomposition.q_values[1] == pytest.approx(clip.observation[0] * np.array([1.5, -0.5]))


@pytest.mark.parametrize("kind", ENVS)
def test_clips_show_the_most_important_states_of_their_own_episode(model, kind):
    env = ENVS[kind]()
    summary = summarize(model, env, 20, seed=7, **SETTINGS)
    env.close()
    assert places(summary) == brute_force(range(7, 27))
    assert_true_frames(summary, seed=7)
    assert (summary.selection, summary.clips[0].fps) == ("offline", 4)


@pytest.mark.parametrize("kind", ["plain", "vectorised", "processes"])
def test_episodes_shorter_than_a_clip_end_on_their_own_last_frame(model, kind):
    def make():
        return Painted(length=2)

    env = {
        "plain": make,
        "vectorised": lambda: DummyVecEnv([make] * 2),
        "processes": lambda: SubprocVecEnv([make] * 2, "fork"),
    }[kind]()
    with pytest.warns(UserWarning, match="Only 3 of the 6"):
        summary = summarize(model, env, 3, **SETTINGS)
    env.close()
    assert [clip.frames[:, 0, 0, :2].tolist() for clip in summary.clips] == [
        [[clip.episode, time] for time in range(3)] for clip in summary.clips
    ]
    assert "Only 3 of the 6" in str(summary)


@pytest.mark.parametrize("width", [1, 3])
def test_an_environment_that_does_not_replay_is_recorded_in_one_pass(model, width):
    summary = summarize(model, DummyVecEnv([lambda: Painted(noisy=True)] * width), 20, **SETTINGS)
    assert (summary.selection, len(summary.clips), summary.n_episodes) == ("online", 6, 20)
    assert_true_frames(summary)


def test_only_the_clips_are_drawn(model):
    before = Painted.drawn
    summary = summarize(model, Painted(), 100, **SETTINGS)
    probes = 2
    assert Painted.drawn - before == sum(len(clip.frames) for clip in summary.clips) + probes


def test_a_running_episode_its_log_and_the_random_state_are_left_alone(model, request, tmp_path):
    env = Monitor(gym.make("CartPole-v1", render_mode="rgb_array"), str(tmp_path / "log"))
    request.addfinalizer(env.results_writer.close)
    from stable_baselines3 import PPO

    model, twin = PPO("MlpPolicy", env, seed=0), gym.make("CartPole-v1")
    for each in (env, twin):
        each.reset(seed=5)
        each.step(0)
    env.render()
    before = (
        weights(model),
        model.policy.training,
        global_random_state(),
        (tmp_path / "log.monitor.csv").read_text(),
    )
    assert len(summarize(model, env, 3, k=2, deterministic=False).clips) == 2
    after = (
        weights(model),
        model.policy.training,
        global_random_state(),
        (tmp_path / "log.monitor.csv").read_text(),
    )
    assert after == before
    assert (env.step(1)[0] == twin.step(1)[0]).all()
    assert (env.reset()[0] == twin.reset()[0]).all()


def test_div_skips_states_like_those_already_shown(model):
    plain, diverse = (summarize(model, Painted(), 60, 6, 0, 0, 0, method=m) for m in ("highlights", "div"))
    assert np.ptp([clip.importance for clip in plain.clips]) < 0.02
    assert diverse.clips[0].importance == plain.clips[0].importance
    # Stakes are uniform, so the threshold is near 1 - sqrt(0.97) = 0.015.
    assert all(0.012 < a.importance - b.importance < 0.03 for a, b in itertools.pairwise(diverse.clips))


def test_frequency_sampling_draws_every_state_alike(model):
    env = Painted(render_mode=None, length=4)
    clips = summarize(model, env, 400, 400, 0, 0, method="frequency", frames=False).clips
    assert np.bincount([clip.step for clip in clips]) == pytest.approx([100] * 4, abs=30)
    assert np.mean([clip.importance for clip in clips]) == pytest.approx(0.5, abs=0.05)
    assert clips[0].frames is clips[0].key_frame is None


def test_importance_can_be_a_component_or_a_function(model):
    down = summarize(model, Painted(), 20, importance="down", **SETTINGS)
    assert down.clips[0].importance == pytest.approx(0.5 * down.clips[0].observation[0])
    assert "down" in down.measure
    calm = summarize(model, Painted(), 20, importance=lambda state: -np.ptp(state.values), **SETTINGS)
    assert calm.clips[0].observation[0] == min(Painted().stakes_of(seed)[:-1].min() for seed in range(20))


def test_an_endless_episode_meets_the_limit_or_is_cut(model, monkeypatch):
    monkeypatch.setattr(episodes, "STEP_LIMIT", 50)
    with pytest.raises(ValueError, match="max_steps"):
        summarize(model, Painted(length=200), 2)
    assert summarize(model, Painted(length=200), 2, k=2, max_steps=70).n_states == 140


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Painted(render_mode=None), {"frames": True}, r'render_mode="rgb_array".*frames=False'),
        (Painted(), {"k": 0}, "k must be"),
        (Painted(), {"method": "best"}, "'div'"),
        (Painted(), {"importance": "upp"}, "'up'"),
        (Painted(), {"importance": lambda state: np.nan}, "NaN"),
        (gym.make("CartPole-v1"), {}, "The model observes"),
    ],
)
def test_mistakes_name_the_remedy(model, env, arguments, message):
    with pytest.raises(ValueError, match=message):
        summarize(model, env, **arguments)


def play(recorder, model, seeds):
    for seed in seeds:
        observation, done = recorder.reset(seed=seed)[0], False
        while not done:
            observation, _, done, _, _ = recorder.step(model.predict(observation, deterministic=True)[0])


@pytest.mark.parametrize("method", ["highlights", "div", "frequency"])
def test_the_recorder_keeps_true_clips_of_the_users_own_loop(model, method):
    recorder = HighlightsRecorder(Painted(), model, method=method, **SETTINGS)
    play(recorder, model, range(20))
    summary = recorder.summary()
    assert_true_frames(summary)
    (note,) = summary.notes
    assert (summary.n_episodes, "unmeasured" in note) == (20, True)
    if method != "div":
        assert places(summary) == places(summarize(model, Painted(), 20, method=method, **SETTINGS))


def test_the_recorder_under_evaluate_policy_never_shows_the_next_episode(model):
    recorder = HighlightsRecorder(Painted(length=3, paint_resets=True), model, k=4)
    evaluate_policy(model, Monitor(recorder), 4)
    summary = recorder.summary()
    assert summary.n_episodes == 4
    for clip in summary.clips:
        assert clip.frames[:, 0, 0, 1:].tolist() == [[time, clip.episode + 1] for time in range(4)]
