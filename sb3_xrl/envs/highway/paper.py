"""The paper's setting in one line: 4 lanes, 30 vehicles, and a driver's reward."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from sb3_xrl.envs.highway.drivers import DriverLike, DriverReward

if TYPE_CHECKING:
    from sb3_xrl.envs.highway.vec_env import HighwayVecEnv


def paper_config(steps: int = 80, config: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The paper's road, as a configuration for the fast or the stock highway.

    :param steps: decisions in a full episode: 80 for the paper's four drivers, 40 for its Table 1
    :param config: further settings, which take precedence
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps!r}.")
    config = config or {}
    frequency = config.get("policy_frequency", 1)
    # The clock is a sum of rounded fractions, which can fall just short of steps / frequency.
    duration = steps if frequency == 1 else (steps - 0.5) / frequency
    return {"lanes_count": 4, "vehicles_count": 30, "duration": duration, **config}


def make_paper_env(
    driver: DriverLike,
    *,
    steps: int = 80,
    normalize: bool = False,
    config: Mapping[str, Any] | None = None,
    render_mode: str | None = None,
    stock: bool = False,
) -> gym.Env:
    """One road in the paper's setting.

    :param driver: a name from ``DRIVERS``, a ``Driver``, or a dict of its weights
    :param steps: decisions in a full episode
    :param normalize: whether to map the reward to [0, 1]; see ``DriverReward``
    :param config: further ``highway-v0`` settings
    :param render_mode: ``"rgb_array"``, ``"human"`` or ``None``
    :param stock: simulate with highway-env's ``highway-v0`` in place of the fast road
    """
    env_id = "highway_env:highway-v0" if stock else "sb3_xrl/Highway-v0"
    road = gym.make(env_id, config=paper_config(steps, config), render_mode=render_mode)
    return DriverReward(road, driver, normalize)


def make_paper_vec_env(
    driver: DriverLike,
    n_envs: int = 8,
    *,
    steps: int = 80,
    normalize: bool = False,
    config: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> "HighwayVecEnv":
    """Many roads in the paper's setting.

    :param driver: a name from ``DRIVERS``, a ``Driver``, or a dict of its weights
    :param n_envs: the number of roads
    :param steps: decisions in a full episode
    :param normalize: whether to map the reward to [0, 1]; see ``DriverReward``
    :param config: further ``highway-v0`` settings
    :param kwargs: ``seed``, ``render_mode`` and ``n_threads`` of ``HighwayVecEnv``
    """
    from sb3_xrl.envs.highway.vec_env import HighwayVecEnv  # imports torch

    return HighwayVecEnv(n_envs, paper_config(steps, config), driver=driver, normalize=normalize, **kwargs)
