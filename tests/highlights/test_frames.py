"""Clips against a plain loop that renders every step."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from PIL import Image
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_xrl import HighlightsCallback, HighlightsRecorder, decompose, summarize
from sb3_xrl.rendering.observations import draw_observations
from sb3_xrl.utils.frames import copy_frame, stack_frames
from tests.highlights.test_summarize import play
from tests.worlds import Painted, Pictures, stakes_model

VECTORISE = {
    "plain": lambda make: make(),
    "vectorised": lambda make: DummyVecEnv([make] * 2),
    "processes": lambda make: SubprocVecEnv([make] * 2, "fork"),
}


class Converted(gym.Wrapper):
    def __init__(self, convert):
        super().__init__(Painted(length=6))
        self.convert = convert

    def render(self):
        return self.convert(self.env.render())


FORMATS = {
    "int64": lambda frame: frame.astype(np.int64),
    "[0, 1]": lambda frame: frame / 255,
    "[0, 255]": lambda frame: frame.astype(np.float32),
    "nested lists": lambda frame: frame.tolist(),
    "a list of frames": lambda frame: [frame * 0, frame],
    "PIL": lambda frame: Image.fromarray(frame).convert("RGBA"),
    "channels first": lambda frame: th.as_tensor(frame).permute(2, 0, 1),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_other_formats_give_the_same_clip_as_bytes(kind):
    model = stakes_model()
    recorder = HighlightsRecorder(Converted(FORMATS[kind]), model, k=1)
    play(recorder, model, [0])
    expected = summarize(model, Painted(length=6), 1, 1).clips[0].frames
    for summary in (summarize(model, Converted(FORMATS[kind]), 1, 1), recorder.summary()):
        np.testing.assert_array_equal(summary.clips[0].frames, expected)


def test_a_dark_frame_among_bright_ones_stays_dark():
    frames = stack_frames([copy_frame(np.full((2, 2), value)) for value in (1.0, 200.0)])
    assert frames[:, 0, 0, 0].tolist() == [1, 200]


def test_frames_of_wobbling_size_are_padded_with_their_background():
    env = Converted(lambda frame: frame[: 29 + frame[0, 0, 1] % 2, : 44 - frame[0, 0, 1] % 3])
    expected = summarize(stakes_model(), Painted(length=6), 1, 1).clips[0].frames[:, :30, :44]
    np.testing.assert_array_equal(summarize(stakes_model(), env, 1, 1).clips[0].frames, expected)


@pytest.mark.parametrize(
    ("rendered", "message"),
    [(None, "gave None"), ("text", "shape"), (np.full((9, 9), np.nan), "nan"), (np.full((9, 9), 999), "999")],
)
def test_what_is_no_image_is_an_error_only_if_frames_were_demanded(rendered, message):
    model, env = stakes_model(), Converted(lambda _: rendered)
    with pytest.raises(ValueError, match=message):
        summarize(model, env, 1, 1, frames=True)
    with pytest.warns(UserWarning, match=f"will show observations.*{message}"):
        summary = summarize(model, env, 1, 1)
    recorder = HighlightsRecorder(env, model, k=1)
    with pytest.warns(UserWarning, match="will show observations"):
        play(recorder, model, [0])
    np.testing.assert_array_equal(recorder.summary().clips[0].frames, summary.clips[0].frames)
    assert summarize(model, env, 1, 1, frames=False).clips[0].frames is None


class Named(Painted):
    feature_names = ("stakes, in $",)

    def __init__(self):
        super().__init__(render_mode=None, length=6)


def assert_shows_raw_observations(summary):
    assert 'render_mode="rgb_array"' in summary.notes[-1]
    for clip in summary.clips:
        stakes = Named().stakes_of(clip.episode)[clip.first_step : clip.step + 7, None]
        np.testing.assert_array_equal(clip.frames, draw_observations(list(stakes), Named.feature_names))


@pytest.mark.parametrize("kind", ["vectorised", "processes"])
def test_an_environment_that_cannot_draw_shows_its_own_observations(kind):
    training = VecNormalize(VecFrameStack(DummyVecEnv([Named]), 2))
    model = DQN("MlpPolicy", training, buffer_size=50, seed=0).learn(40)
    env = VECTORISE[kind](Named)
    assert_shows_raw_observations(summarize(model, env, 3, 3, after=6))
    env.close()
    recorder = HighlightsRecorder(Named(), model, 3, after=6)
    for seed in range(3):
        recorder.reset(seed=seed)
        for _ in range(6):
            recorder.step(0)
    assert_shows_raw_observations(recorder.summary())


def test_observations_are_shown_from_before_gymnasiums_normalisation():
    model = DQN("MlpPolicy", gym.wrappers.NormalizeObservation(Named()), buffer_size=50).learn(50)
    assert_shows_raw_observations(summarize(model, gym.wrappers.NormalizeObservation(Named()), 2, 2, after=6))


def test_the_callback_writes_observations_where_nothing_can_be_drawn(tmp_path):
    stakes_model().learn(4, HighlightsCallback(Named(), 4, tmp_path, n_episodes=1, k=1))
    assert (tmp_path / "step_4" / "summary.mp4").exists()
    assert "cannot draw" in (tmp_path / "step_4" / "report.html").read_text(encoding="utf-8")


def test_names_and_values_are_drawn_and_images_keep_their_pixels():
    def picture(values, names):
        return draw_observations([np.float32(values)], names).tobytes()

    assert len({picture([1, 2], "ab"), picture([1, 2.001], "ab"), picture([1, 2], "ac")}) == 3
    env = Pictures(as_dict=True)
    seen = [env.reset(seed=0)[0], env.step(0)[0], env.step(0)[0]]
    for frame, observation in zip(draw_observations(seen, None), seen, strict=True):
        assert (frame[60:250, 20:200] == observation["picture"][0, 0]).all()


class Shuffled(gym.ActionWrapper):
    """Whatever the agent does, the same busy actions."""

    def __init__(self, name):
        super().__init__(gym.make(name, render_mode="rgb_array"))

    def reset(self, **kwargs):
        self.time, self.dice = 0, np.random.default_rng(0)
        if "Walker" in self.spec.id:  # its physics remembers earlier episodes
            self.env = gym.make(self.spec.id, render_mode="rgb_array")
        return super().reset(**kwargs)

    def action(self, _):
        self.time += 1
        if self.action_space.shape:
            return self.dice.uniform(-1, 1, 4).astype(np.float32)
        return 2 if self.action_space.n == 4 or self.time < 5 else 4  # the main engine; east, then wait


@pytest.mark.parametrize("kind", ["plain", "processes"])
@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3", "Taxi-v4"])
def test_what_render_advances_looks_as_if_every_step_were_drawn(name, kind):
    plain = Shuffled(name)
    model, ticks = PPO("MlpPolicy", plain, seed=0), iter(range(99))
    plain.reset(seed=0)
    expected = [plain.render()]
    for _ in range(14):
        plain.step(0)
        expected.append(plain.render())
    env = VECTORISE[kind](lambda: Shuffled(name))
    summary = summarize(model, env, 1, 1, 1, 1, max_steps=16, importance=lambda _: next(ticks) == 12)
    env.close()
    assert (summary.selection, summary.clips[0].step) == ("offline", 12)
    np.testing.assert_array_equal(summary.clips[0].frames, expected[11:])


def test_undrawn_exhaust_does_not_pile_up_and_is_back_afterwards():
    counts = []

    class Counting(Shuffled):
        def action(self, _):
            counts.append(len(self.unwrapped.particles))
            return 2

    env = Counting("LunarLander-v3")
    summarize(PPO("MlpPolicy", env), env, 1, 1, frames=False, max_steps=30)
    assert max(counts) == 1
    env.reset()
    for _ in range(5):
        env.step(0)
    assert counts[-1] == 4


def test_atari_plays_at_its_true_speed_from_other_processes():
    env = make_atari_env(
        "ale_py:BreakoutNoFrameskip-v4", vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    )
    model = DQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": []})
    assert summarize(model, env, 1, 1, max_steps=3).clips[0].fps == 15
    env.close()


@pytest.mark.parametrize("kind", VECTORISE)
def test_a_monitor_that_forbids_early_resets_is_no_obstacle_and_stays_strict(kind):
    env = VECTORISE[kind](lambda: Monitor(Painted(), allow_early_resets=False))
    assert len(summarize(stakes_model(), env, 3, 2).clips) == 2
    env.reset()
    strict = (
        [not env.allow_early_resets]
        if kind == "plain"
        else np.logical_not(env.get_attr("allow_early_resets"))
    )
    assert all(strict)
    env.close()


def test_an_importance_function_gets_matrix_actions_in_their_own_shape_and_range():
    env, seen = Painted(), []
    env.action_space = gym.spaces.Box(np.float32([[0, 1, 2], [3, 4, 5]]), np.float32([[1, 2, 3], [4, 5, 6]]))
    model = SAC("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [4]})
    summarize(model, env, 1, 1, importance=lambda state: seen.append(state.actions) or state.values.std())
    assert seen[0].shape == (64, 2, 3)
    assert (np.floor(seen[0]) == env.action_space.low).all()


def test_a_critic_fits_its_model_whether_or_not_the_policy_is_compiled():
    model = PPO("MlpPolicy", Painted(), seed=0)
    model.policy = th.compile(model.policy, backend="eager")
    critic = decompose(model, Painted(), 100)
    assert summarize(model, Painted(), 1, 1, critic=critic).clips[0].decomposition.components == (
        "up",
        "down",
    )
    with pytest.raises(ValueError, match="another model"):
        summarize(PPO("MlpPolicy", Painted(), seed=1), Painted(), critic=critic)
