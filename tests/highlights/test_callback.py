import io

import pytest
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_xrl import RDDQN, HighlightsCallback, load
from tests.worlds import Painted, weights

SMALL = {"n_episodes": 3, "k": 2, "before": 1, "after": 1}


def test_each_evaluation_writes_clips_a_report_and_a_video_for_tensorboard(tmp_path):
    model = RDDQN(
        "RDMlpPolicy", Painted(), buffer_size=200, learning_starts=10, tensorboard_log=tmp_path / "tb"
    )
    model.learn(100, HighlightsCallback(Painted(), eval_freq=50, log_path=tmp_path / "runs", **SMALL))
    for steps in (50, 100):
        folder = tmp_path / "runs" / f"step_{steps}"
        assert sorted(path.name for path in folder.iterdir()) == [
            *("clip_01.mp4", "clip_01.png", "clip_02.mp4", "clip_02.png"),
            *("report.html", "summary.mp4", "summary.npz"),
        ]
        clip = load(folder / "summary.npz").clips[0]
        assert clip.frames[clip.key_frame, 0, 0, :2].tolist() == [clip.episode, clip.step]
    videos = EventAccumulator(str(tmp_path / "tb" / "RDDQN_1")).Reload().Images("highlights/summary")
    assert [video.step for video in videos] == [50, 100]
    assert Image.open(io.BytesIO(videos[0].encoded_image_string)).n_frames > 4


@pytest.mark.parametrize("hook", ["callback_after_eval", "callback_on_new_best"])
def test_as_a_child_it_uses_the_parents_environment_and_folder(hook, tmp_path):
    child = HighlightsCallback(frames=False, **SMALL)
    parent = EvalCallback(
        Monitor(Painted()), eval_freq=30, log_path=str(tmp_path), verbose=0, **{hook: child}
    )
    RDDQN("RDMlpPolicy", Painted(), buffer_size=200).learn(32, parent)
    assert len(load(tmp_path / "step_30" / "summary.npz").clips) == 2
    parent = EvalCallback(Monitor(Painted(render_mode=None)), **{hook: HighlightsCallback(frames=True)})
    with pytest.raises(ValueError, match="render_mode"):
        RDDQN("RDMlpPolicy", Painted(), buffer_size=200).learn(1, parent)


def test_an_earlier_runs_folder_is_kept(tmp_path):
    for _ in range(2):
        callback = HighlightsCallback(Painted(), 4, tmp_path, frames=False, **SMALL)
        RDDQN("RDMlpPolicy", Painted(), buffer_size=200).learn(4, callback)
    assert callback.folders == [tmp_path / "step_4-2"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: RDDQN("RDMlpPolicy", make_vec_env(Painted, 2), buffer_size=200, learning_starts=10, seed=0),
        lambda: PPO("MlpPolicy", VecNormalize(make_vec_env(Painted, 2)), n_steps=32, n_epochs=1, seed=0),
    ],
)
def test_training_gives_the_same_weights_with_the_callback_as_without(make):
    callback = HighlightsCallback(Painted(), eval_freq=20, deterministic=False, **SMALL)
    assert weights(make().learn(128, callback)) == weights(make().learn(128))
    assert callback.last_summary.n_episodes == 3


def test_mistakes_show_before_training_starts():
    env = Painted()
    model = RDDQN("RDMlpPolicy", env, buffer_size=200)
    for eval_env, message in [
        (Painted(render_mode=None), "render_mode"),
        (env, "second one"),
        (None, "eval_env"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn(100, HighlightsCallback(eval_env, frames=True))
    assert model.num_timesteps == 0
