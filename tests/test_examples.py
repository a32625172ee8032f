"""The examples, briefly."""

import runpy
import sys
from pathlib import Path

import matplotlib as mpl
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    mpl.use("agg")
    monkeypatch.chdir(tmp_path)


def run(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "512"])
    return runpy.run_path(str(ROOT / "examples" / name))


def test_own_environment(monkeypatch):
    why = run("own_environment.py", monkeypatch)["why"]
    assert why.q_values[:, 1].argmin() == why.action_names.index("right")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "clips"), [("existing_ppo.py", 3), ("highlights_callback.py", 4)])
def test_examples_that_write_a_report(name, clips, monkeypatch):
    run(name, monkeypatch)
    assert (
        Path("report.html").read_text(encoding="utf-8").count("<video") == 2 * clips
    )  # each with its counterfactual
