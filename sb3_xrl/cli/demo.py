"""The work of ``sb3-xrl demo``."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any

import pettingzoo
from stable_baselines3.common.callbacks import BaseCallback

from sb3_xrl.agents.loading import frozen_copy
from sb3_xrl.cli.credit import explain_team
from sb3_xrl.cli.explain import explain_agent
from sb3_xrl.cli.output import Output
from sb3_xrl.cli.train import short_run_settings
from sb3_xrl.decomposition import RDDQN
from sb3_xrl.envs.highway import Driver, make_paper_vec_env
from sb3_xrl.marl.sqddpg import SQDDPG
from sb3_xrl.results import Result
from sb3_xrl.shapley import ShapleyExplainer

# Speed against safety, with a little for keeping right: a driver that has real choices to make.
_DRIVER = Driver(speed=1.0, right_lane=0.2, lane_change=-0.05, crash=-15.0)
_EPISODE_STEPS, _ROADS = 30, 32
# Unequal predators, so that there is something to find out.
_TOP_SPEEDS = (0.2, 0.8, 2.0)
_TEAM_SETTINGS: dict[str, Any] = {
    "learning_rate": 2e-3,
    "actor_learning_rate": 1e-3,
    "gamma": 0.95,
    "ent_coef": 0.05,
    "tau": 0.5,
    "gradient_steps": 5,
    "actor_gradient_steps": 2,
    "n_envs": 50,
}


def run(cleanup: ExitStack, output: Output, effort: float, seed: int) -> dict[str, Any]:
    """Train and explain both agents."""
    return {
        "driver": _driver(cleanup, output, effort, seed),
        "predators": _team(cleanup, output, effort, seed),
    }


class _Checkpoint(BaseCallback):
    """Keeps the model as it is a third of the way through training."""

    earlier: Any = None

    def _on_step(self) -> bool:
        if self.earlier is None and 3 * self.num_timesteps >= self.model._total_timesteps:
            self.earlier = frozen_copy(self.model)
        return True


def train_driver(effort: float = 1.0, seed: int = 0, **learning: Any) -> tuple[RDDQN, Any]:
    """The demo's driver, and its roads."""
    timesteps = round(450_000 * effort)
    settings = short_run_settings(timesteps, _ROADS)
    # The whole run stays in the buffer: that biases the bars a little, but this driver crashes half as often.
    settings.update(buffer_size=timesteps + _ROADS, gamma=0.85, batch_size=256, gradient_steps=2, seed=seed)
    roads = make_roads()
    return RDDQN("RDMlpPolicy", roads, **settings).learn(timesteps, **learning), roads


def make_roads() -> Any:
    return make_paper_vec_env(_DRIVER, _ROADS, steps=_EPISODE_STEPS, render_mode="rgb_array")


def _driver(cleanup: ExitStack, output: Output, effort: float, seed: int) -> Result:
    print("Training a highway driver", file=sys.stderr)
    model, roads = train_driver(effort, seed, progress_bar=True, callback=(checkpoint := _Checkpoint()))
    cleanup.callback(roads.close)
    model.save(output.path / "driver.zip")
    return explain_agent(
        model,
        roads,
        output,
        remedy="More --effort trains and checks for longer.",
        name="driver",
        previous=checkpoint.earlier,
        n_episodes=max(round(1_000 * effort), 8),
        seed=seed + _ROADS,
        k=max(2, min(6, round(6 * effort))),
        method="div",
        frames=True,
    )


def _team(cleanup: ExitStack, output: Output, effort: float, seed: int) -> list[Result]:
    print("Training a team of predators", file=sys.stderr)
    env = pettingzoo.make(
        "parallel", "sb3_xrl/predator_prey_v0", max_speeds=_TOP_SPEEDS, render_mode="rgb_array"
    )
    cleanup.callback(env.close)
    model = SQDDPG("MlpPolicy", env, seed=seed, **_TEAM_SETTINGS).learn(
        round(200_000 * effort), progress_bar=True
    )
    model.save(output.path / "team.zip")
    team, n_episodes = ShapleyExplainer(env, model), max(round(200 * effort), 2)
    return explain_team(team, output, n_episodes, True, moments={"k": 3}, seed=seed)
