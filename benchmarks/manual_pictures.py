"""Make the manual's pictures, and print the output that it quotes.

    python benchmarks/manual_pictures.py tutorial
    python benchmarks/manual_pictures.py agents FOLDER

FOLDER holds the output of `sb3-xrl demo` in demo/, and that of each of the gallery's commands under the agent's name.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

from matplotlib import pyplot
from PIL import Image, ImageSequence

from sb3_xrl import Attribution, Comparison, Faithfulness, Summary, load, plot, write_video

DOCS = Path(__file__).resolve().parents[1] / "docs"


def save(figure, name):
    figure.savefig(content := io.BytesIO(), dpi=85)
    Image.open(content).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        DOCS / "images" / f"{name}.png", optimize=True
    )
    pyplot.close(figure)


def save_clip(result, name, width=640):
    with tempfile.TemporaryDirectory() as folder:
        video = Image.open(write_video(result, Path(folder, "clip.gif")))
        shown = [(each.convert("RGB"), each.info["duration"]) for each in ImageSequence.Iterator(video)]
    size = width, round(width * video.height / video.width)
    first, *rest = (
        frame.resize(size, Image.Resampling.LANCZOS).quantize(64, Image.Quantize.FASTOCTREE)
        for frame, _ in shown
    )
    durations = [duration for _, duration in shown]
    first.save(DOCS / "images" / f"{name}.gif", save_all=True, append_images=rest, duration=durations, loop=0)


def tutorial():
    names, pictures = {}, iter(["tutorial_what_if", "tutorial_change"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code in re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.DOTALL):
            exec(code, names)
            print("---")
            if pyplot.get_fignums():
                save(pyplot.gcf(), next(pictures))


def first(diagnosis, kind, **wanted):
    return next(
        each
        for each in diagnosis.results
        if isinstance(each, kind) and all(getattr(each, name) == value for name, value in wanted.items())
    )


def agents(folder):
    found = {file.parent.name: load(file) for file in sorted(Path(folder).glob("*/diagnosis.npz"))}
    driver, lander = found["demo"], found["dqn-LunarLander-v3"]
    rescue = next(clip for clip in first(lander, Summary, method="failures").clips if clip.counterfactual)
    crash, key_state = (first(driver, Summary, method=method).clips[0] for method in ("failures", "div"))
    save_clip(crash.counterfactual, "rescue")
    pictures = {
        "outcomes": lander.results[0],
        "failure": rescue.counterfactual,
        "inputs": first(found["ppo-LunarLander-v3"], Attribution),
        "what_if": first(lander, Summary, method="highlights").clips[0].what_if,
        "key_moment": key_state.counterfactual,
        "bars": key_state.decomposition,
        "check": first(driver, Faithfulness),
        "comparison": first(driver, Comparison, against=None),
        "credit": load(Path(folder, "demo", "global.npz")),
    }
    for name, diagnosis in found.items():
        print(f"--- {name}\n{diagnosis}")
        rescues = [
            clip.counterfactual
            for each in diagnosis.results
            if isinstance(each, Summary) and each.method == "failures"
            for clip in each.clips
            if clip.counterfactual and clip.failure.poor_return is None
        ]
        if "Lander" not in name and name != "demo":
            pictures[f"gallery_{name}"] = rescues[0] if rescues else first(diagnosis, Attribution)
    for name, result in pictures.items():
        save(plot(result), name)


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    {"tutorial": tutorial, "agents": agents}[sys.argv[1]](*sys.argv[2:])
