"""The work of ``sb3-xrl demo``."""

from __future__ import annotations

import sys

from sb3_xrl.cli import explaining, training
from sb3_xrl.cli.arguments import Output
from sb3_xrl.decomposition import RDDQN
from sb3_xrl.envs.highway import Driver, make_paper_vec_env
from sb3_xrl.results import Result

# Speed against safety, with a little for keeping right: a driver that has real choices to make.
_DRIVER = Driver(speed=1.0, right_lane=0.2, lane_change=-0.05, crash=-10.0)
_EPISODE_STEPS, _ROADS = 30, 32


def run(output: Output, effort: float, seed: int) -> list[Result]:
    """Train and explain both agents."""
    return [*_driver(output, effort, seed), *_team(output, effort, seed)]


def _driver(output: Output, effort: float, seed: int) -> list[Result]:
    print("Training a highway driver", file=sys.stderr)
    timesteps = round(400_000 * effort)
    settings = training.short_run_settings(timesteps, _ROADS) | {
        "gamma": 0.9,
        "gradient_steps": 2,
        "seed": seed,
    }
    model = RDDQN("RDMlpPolicy", make_paper_vec_env(_DRIVER, _ROADS, steps=_EPISODE_STEPS), **settings)
    training.save(model.learn(timesteps, progress_bar=True), output.path / "driver.zip")
    roads = make_paper_vec_env(_DRIVER, _ROADS, steps=_EPISODE_STEPS, render_mode="rgb_array")
    clips = {"k": max(2, min(8, round(8 * effort))), "method": "div", "frames": True}
    return explaining.explain(
        model, roads, output, 0, clips, {"n_episodes": max(round(400 * effort), 8), "seed": seed + _ROADS}
    )


def _team(output: Output, effort: float, seed: int) -> list[Result]:
    return []
