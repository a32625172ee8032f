"""The manual's snippets as they stand, with less work to do. ``make docs`` checks the links within it."""

import contextlib
import functools
import re
from pathlib import Path

import gymnasium as gym
import joblib
import matplotlib as mpl
import numpy as np
import pettingzoo
import pytest
from matplotlib import pyplot
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import sb3_xrl.envs
from sb3_xrl.envs.predator_prey import Chasers
from tests import samples
from tests.counterfactuals.worlds import Corridor, jumper, table_model

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}
LESS_WORK = {
    r"\b\d+(_000)+\b": "100",
    r"n_episodes=(100|50)\b": "n_episodes=5",
    r"(sac_model, hopper)": r"\1, 300",
    r"\bk=8": "k=1",
    r"(diagnose\(.*?)\)( |\n)": r"\1, n_episodes=5, k=1)\2",
    r"(attribute\(model, env)\)": r"\1, 2, n_samples=8, budget=900)",
    r"(compare\(.*env)\)": r"\1, 4, k=1)",
    r"parallel_env\(\)": "parallel_env(max_cycles=4, render_mode='rgb_array')",
    r"explain_global\(\d*": "explain_global(4",
    r"\.summarize\((n_episodes=10, k=4)?\)": ".summarize(n_episodes=2, k=1, hold=2)",
    r"(predator_prey_v0\")\)": r"\1, max_cycles=5)",
    r"learn\((progress_bar=True|callback=checkpoints)\)": r"learn(200, \1)",
    r"CheckpointCallback\(500": "CheckpointCallback(5",
    r"_10000_steps": "_100_steps",
    r"\b5000 - ": "41 - ",
    r"n_eval_episodes=100": "n_eval_episodes=10",
}


def corridor():
    return Corridor(length=44, pit=42)


def team():
    return sb3_xrl.ShapleyExplainer(
        pettingzoo.make("parallel", "sb3_xrl/predator_prey_v0", max_cycles=5), Chasers()
    )


GIVEN = {
    "env": corridor,
    "my_env": corridor,
    "model": lambda: jumper(corridor()),
    "old_model": lambda: table_model(corridor(), np.tile([1.0, 0], (45, 1))),
    "obs": lambda: corridor().reset()[0],
    "states": lambda: np.eye(45)[:2],
    "hopper": lambda: gym.make("Hopper-v5"),
    "hopper_obs": lambda: np.zeros(11),
    "sac_model": lambda: SAC("MlpPolicy", "Hopper-v5", buffer_size=1, policy_kwargs={"net_arch": [8]}),
    "team": team,
    **dict.fromkeys(("outcomes", "outcomes_a", "outcomes_b"), samples.outcomes),
    **dict.fromkeys(("summary", "summary_a", "summary_b"), samples.summary),
    "diagnosis": samples.diagnosis,
    "credit": samples.credit,
    "joblib": lambda: joblib,
}


class Names(dict):
    """What the manual takes as given: the library's names, and an agent with its environment."""

    def __missing__(self, name):
        if name not in GIVEN and name not in sb3_xrl.__all__:
            raise KeyError(name)
        return self.setdefault(name, GIVEN[name]() if name in GIVEN else getattr(sb3_xrl, name))


def save_a_zip():
    venv = VecNormalize(VecFrameStack(DummyVecEnv([corridor]), 4))
    PPO("MlpPolicy", venv, n_steps=64, n_epochs=1).learn(64).save("ppo.zip")
    venv.save("vecnormalize.pkl")


def snippets(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)])
def test_every_snippet_runs(page, tmp_path, monkeypatch):
    mpl.use("agg")
    monkeypatch.chdir(tmp_path)
    # tests/shapley/test_scale.py starts a real cluster.
    monkeypatch.setattr(joblib, "parallel_config", lambda backend: contextlib.nullcontext())
    if "preprocessing" in page:
        save_a_zip()
    names = Names()
    for code in snippets(page):
        exec(functools.reduce(lambda text, pair: re.sub(*pair, text), LESS_WORK.items(), code), names)
    pyplot.close("all")
    written = {name for code in snippets(page) for name in re.findall(r'"(\w+\.(?:html|mp4|zip))"', code)}
    assert names.keys() - {"__builtins__"}
    assert all(Path(name).stat().st_size for name in written)


def test_the_reference_renders_every_public_name():
    assert sorted(re.findall(r"^::: sb3_xrl\.(\w+)", PAGES["docs/api.md"], re.MULTILINE)) == sorted(
        sb3_xrl.__all__
    )


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(page):
    for target, anchor in re.findall(r"(?:\]\(|src=\")(?!http)([^)\"#]*)#?([^)\"]*)", PAGES[page]):
        assert (ROOT / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target or page], re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
