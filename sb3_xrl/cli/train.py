"""The work of ``sb3-xrl train``."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.preset_components import preset_components
from sb3_xrl.cli import environments
from sb3_xrl.cli.arguments import EnvOptions, refuse
from sb3_xrl.decomposition import RDDQN
from sb3_xrl.rewards import RewardComponents
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.paths import atomic_path


def short_run_settings(timesteps: int, n_envs: int) -> dict[str, Any]:
    """RDDQN's settings for runs of about 100,000 steps. DQN's own defaults suit millions."""
    return {
        # The rate falls to nothing, so that the last updates' noise does not stay in the bars.
        "learning_rate": LinearSchedule(1e-3, 0.0, 1.0),
        # Where the observation hides some state, experience from an early, worse policy biases the bars.
        "buffer_size": min(max(round(0.3 * timesteps), 10_000, n_envs), 1_000_000),
        "batch_size": 128,
        "train_freq": max(8 // n_envs, 1),
        "gradient_steps": max(n_envs // 8, 1),
        "target_update_interval": max(400, n_envs),
        "exploration_fraction": 0.3,
        "policy_kwargs": {"net_arch": [256, 256]},
    }


def train_rddqn(
    cleanup: ExitStack,
    options: EnvOptions,
    timesteps: int,
    n_envs: int,
    arguments: dict[str, Any],
    callback: MaybeCallback,
) -> RDDQN:
    require_count(1, timesteps=timesteps, n_envs=n_envs)

    def make() -> Any:
        if isinstance(env := environments.make_env(cleanup, options, frames=False), VecEnv):
            raise TypeError(
                "train makes its own VecEnv, of --n-envs copies: let the factory return one environment."
            )
        return RewardComponents(env) if preset_components(env) else env

    env = make_vec_env(make, n_envs)
    if not isinstance(env.action_space, spaces.Discrete):
        raise ValueError(f"RDDQN needs a Discrete action space, not {env.action_space}.")
    policy = "RDCnnPolicy" if is_image_space(env.observation_space) else "RDMlpPolicy"
    policy = "RDMultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else policy
    settings = {"policy": policy, **short_run_settings(timesteps, n_envs), **arguments}
    return RDDQN(env=env, **settings).learn(timesteps, callback, progress_bar=True)


def train_shared_policy(
    cleanup: ExitStack,
    options: EnvOptions,
    timesteps: int,
    n_envs: int,
    arguments: dict[str, Any],
    callback: MaybeCallback,
) -> Any:
    from sb3_xrl.cli.credit import open_env
    from sb3_xrl.marl import train_team

    refuse(
        "--team trains PPO, which uses neither components nor the actions' names.",
        component=options.component,
        remainder=options.remainder,
        action_name=options.action_name,
    )
    if options.env is None:
        raise ValueError("--team needs --env.")
    make, _ = open_env(cleanup, options.env, options.env_arg, False, options.weight)
    model = train_team(make, timesteps, n_envs=n_envs, callback=callback, progress_bar=True, **arguments)
    environments.closed_by(cleanup, model.env)
    return model


def save(model: Any, path: Path) -> None:
    """Save a model whole or not at all."""
    with atomic_path(path) as scratch:
        model.save(scratch)
