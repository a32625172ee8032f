import dataclasses
import errno
import io
import itertools
import subprocess

import imageio_ffmpeg
import numpy as np
import psutil
import pytest
from PIL import Image, ImageSequence

from sb3_xrl import write_clips, write_video
from sb3_xrl.report import encoding
from tests import samples

SCENE = (62 + 15, 16 + 22)  # the middle of the environment's frame


def read(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    details = next(reader)
    return details, np.array(
        [np.frombuffer(frame, np.uint8).reshape(*details["size"][::-1], 3) for frame in reader]
    )


def runs(frames):
    """Which of the clip's frames is shown, and for how many frames of the video."""
    return [
        (index, len(list(run)))
        for index, run in itertools.groupby(round(frame[SCENE][0] / 20) for frame in frames)
    ]


# At 8 frames a second: two seconds on the key frame, and half a second on the last.
ONE_CLIP = [(index, {4: 16, 8: 4}.get(index, 1)) for index in range(9)]


def test_a_summary_plays_at_true_speed_and_pauses_on_each_key_frame(tmp_path):
    details, frames = read(write_video(samples.summary(), tmp_path / "résumé: 100%.mp4"))
    assert (details["codec"], details["pix_fmt"][:7], details["fps"]) == ("h264", "yuv420p", 8)
    assert runs(frames) == 2 * ONE_CLIP
    charts = frames[:, 62:, 80:].astype(int)
    assert np.abs(charts[4] - charts[10]).mean() < 0.5 < np.abs(charts[4] - charts[3]).mean()


def test_clips_and_their_key_frames_are_written_apart_and_unscaled(tmp_path):
    folder = tmp_path / "it's here"
    assert [runs(read(path)[1]) for path in write_clips(samples.summary(), folder)] == [ONE_CLIP] * 2
    assert runs(read(folder / "summary.mp4")[1]) == 2 * ONE_CLIP
    still = np.asarray(Image.open(folder / "clip_01.png"))
    assert (still[62 : 62 + 31, 16 : 16 + 45] == 80).all()
    assert (still[62 + 31, 16:61] == 255).all()


def test_both_futures_play_in_step_and_the_one_that_ends_stays_on_its_last_frame(tmp_path):
    frames = read(write_video(samples.what_if(), tmp_path / "what_if.mp4"))[1].astype(int)
    top = np.flatnonzero(frames[0, :, 30, 1] - frames[0, :, 30, 0] > 60)[5]  # a row of the green scene
    steps = [(round((row[30, 1] - 100) / 30), round((row[386, 0] - 100) / 30)) for row in frames[:, top]]
    assert [pair for pair, _ in itertools.groupby(steps)] == [(0, 0), (1, 1), (2, 2), (3, 2), (4, 2)]
    bars = [(frame[top + 40 :, :356] < 128).sum() for frame in frames]
    assert bars[0] < bars[len(bars) // 2] < bars[-1]


def test_a_clip_is_followed_by_its_counterfactual(tmp_path):
    plain, measured = (
        read(write_video(make(), tmp_path / "a.mp4"))[1]
        for make in (samples.summary, samples.measured_summary)
    )
    assert len(measured) - len(plain) == 8 * (1.5 + 3 + 2)
    with pytest.raises(ValueError, match="frames=True"):
        write_video(dataclasses.replace(samples.what_if(), counterfactual=None), tmp_path / "a.mp4")


def test_a_gif_lasts_as_long_as_the_video(tmp_path):
    with Image.open(write_video(samples.summary().clips[0], tmp_path / "clip.gif")) as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == pytest.approx(
            27 * 125, abs=130
        )


def test_a_failure_leaves_the_earlier_file_and_no_encoder(tmp_path):
    def frames():
        yield np.zeros((16, 16, 3), np.uint8)
        raise RuntimeError("no more")

    (path := tmp_path / "video.mp4").write_text("earlier")
    with pytest.raises(RuntimeError, match="no more"):
        encoding.write_mp4(frames(), 10, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    assert not [child for child in psutil.Process().children() if "ffmpeg" in child.name()]


def test_refusals(tmp_path):
    clip = samples.summary().clips[0]
    with pytest.raises(ValueError, match=r"\.mp4, \.gif or \.png"):
        write_video(clip, tmp_path / "clip.avi")
    with pytest.raises(ValueError, match="frames=False"):
        write_video(dataclasses.replace(clip, frames=None), tmp_path / "clip.mp4")


@pytest.mark.parametrize("code", [errno.EPIPE, errno.EINVAL])
def test_ffmpegs_complaint_is_heard_however_the_system_reports_a_closed_pipe(code, tmp_path, monkeypatch):
    class Pipe(io.BufferedWriter):
        def write(self, chunk):
            try:
                return super().write(chunk)
            except BrokenPipeError:
                raise OSError(code, "closed") from None

    class Process(subprocess.Popen):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.stdin = Pipe(self.stdin.detach())

    imageio_ffmpeg.get_ffmpeg_exe()
    monkeypatch.setattr(subprocess, "Popen", Process)
    monkeypatch.setattr(encoding, "_H264", "-c:v no_such_codec")
    with pytest.raises(OSError, match=r"(?s)ffmpeg could not write.*no_such_codec"):
        encoding.write_mp4(itertools.repeat(np.zeros((256, 256, 3), np.uint8)), 10, tmp_path / "video.mp4")
