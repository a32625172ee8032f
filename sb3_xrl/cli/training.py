"""The work of ``sb3-xrl train``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import LinearSchedule

from sb3_xrl.basics.checks import require_count
from sb3_xrl.basics.paths import atomic_path
from sb3_xrl.cli import environments
from sb3_xrl.cli.commands import EnvOptions
from sb3_xrl.decomposition import RDDQN
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE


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
    options: EnvOptions, timesteps: int, n_envs: int, arguments: dict[str, Any], callback: MaybeCallback
) -> RDDQN:
    require_count(1, timesteps=timesteps, n_envs=n_envs)
    env = make_vec_env(lambda: environments.make_env(options, frames=False), n_envs)
    if not isinstance(env.action_space, spaces.Discrete):
        raise ValueError(f"RDDQN needs a Discrete action space, not {env.action_space}.")
    if not env.has_attr(NAMES_ATTRIBUTE):
        raise ValueError(
            f"{options.env} reports no reward components. Map them with --component NAME=KEY, where KEY is in the "
            "step's info, or pass --env module:factory for a function that wraps it in RewardComponents."
        )
    policy = "RDCnnPolicy" if is_image_space(env.observation_space) else "RDMlpPolicy"
    policy = "RDMultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else policy
    settings = {"policy": policy, **short_run_settings(timesteps, n_envs), **arguments}
    return RDDQN(env=env, **settings).learn(timesteps, callback, progress_bar=True)


def train_shared_policy(
    options: EnvOptions, timesteps: int, n_envs: int, arguments: dict[str, Any], callback: MaybeCallback
) -> Any:
    from sb3_xrl.cli.teams import team_maker
    from sb3_xrl.marl import train_team

    if options.env is None or options.component or options.remainder:
        raise ValueError("--team needs --env, and takes neither --component nor --remainder.")
    make = team_maker(options.env, options.env_arg, frames=False)
    return train_team(make, timesteps, n_envs=n_envs, callback=callback, progress_bar=True, **arguments)


def save(model: Any, path: Path) -> None:
    """Save a model whole or not at all."""
    with atomic_path(path) as scratch:
        model.save(scratch)
