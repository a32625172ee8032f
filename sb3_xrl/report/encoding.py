"""Frames to video files, through the ffmpeg that imageio-ffmpeg ships."""

from __future__ import annotations

import errno
import itertools
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from sb3_xrl.utils.paths import atomic_path

# yuv420p, which every player takes, needs even sizes. Pad: rescaling would blur the frames.
_H264 = (
    "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -colorspace bt470bg "
    "-c:v libx264 -preset veryfast -crf 20 -bf 0"  # B-frames take a fifth of the time
)
# Browsers slow down GIFs that are much faster than this.
_MOST_GIF_FPS = 25


def write_mp4(frames: Iterable[np.ndarray], fps: float, path: Path) -> None:
    """Write RGB frames of one size as H.264."""
    with atomic_path(path) as scratch:
        _encode(frames, fps, [*_H264.split(), "-movflags", "+faststart", f"file:{scratch}"])


def mp4_bytes(frames: Iterable[np.ndarray], fps: float) -> bytes:
    """The content of that file."""
    with tempfile.TemporaryDirectory() as folder:
        write_mp4(frames, fps, path := Path(folder, "video.mp4"))
        return path.read_bytes()


def write_gif(make_frames: Callable[[], Iterable[np.ndarray]], fps: float, path: Path) -> None:
    """Write a GIF. The frames are made twice, first for the palette, so that they need not all be kept."""
    with tempfile.TemporaryDirectory() as folder, atomic_path(path) as scratch:
        palette = str(Path(folder, "palette.png"))
        _encode(make_frames(), fps, ["-vf", "framestep=5,palettegen", "-update", "1", palette])
        graph = (
            f"fps={min(fps, _MOST_GIF_FPS)}[frames];[frames][1:v]paletteuse=dither=none:diff_mode=rectangle"
        )
        _encode(make_frames(), fps, ["-i", palette, "-lavfi", graph, f"file:{scratch}"])


def join_mp4(parts: Sequence[Path], path: Path) -> None:
    """Join videos of one size and rate, without encoding them again."""
    quoted = (part.resolve().as_posix().replace("'", r"'\''") for part in parts)
    playlist = "".join(f"file 'file:{name}'\n" for name in quoted).encode()
    source = ["-f", "concat", "-safe", "0", "-protocol_whitelist", "file,pipe,fd", "-i", "-"]
    with atomic_path(path) as scratch:
        _ffmpeg([*source, "-c", "copy", "-movflags", "+faststart", f"file:{scratch}"], [playlist])


def _encode(frames: Iterable[np.ndarray], fps: float, output: list[str]) -> None:
    rest = iter(frames)
    first = next(rest)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -".split()
    _ffmpeg(source + output, (np.ascontiguousarray(frame).data for frame in itertools.chain([first], rest)))


def _ffmpeg(arguments: list[str], chunks: Iterable[bytes | memoryview]) -> None:
    # imageio-ffmpeg's own writer ignores a failure at the end, such as a full disk.
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-xerror", "-loglevel", "error", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, pipesize=2**20) as process:
        assert process.stdin is not None
        for chunk in chunks:
            try:
                process.stdin.write(chunk)
            except OSError as error:
                if error.errno not in (errno.EPIPE, errno.EINVAL):  # a closed pipe is EINVAL on Windows
                    raise
                break  # ffmpeg has stopped, and says why below
        complaint = process.communicate()[1].decode(errors="replace").strip()
    if process.returncode:
        raise OSError(f"ffmpeg could not write the video (exit status {process.returncode}): {complaint}")
