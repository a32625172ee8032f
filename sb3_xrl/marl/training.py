"""One SB3 policy for a whole team."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import Any

from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sb3_xrl.marl.fixed_agents import FixedAgents
from sb3_xrl.marl.vec_env import TeamVecEnv
from sb3_xrl.rewind.rng import kept_global_random_state
from sb3_xrl.rewind.source import separate_envs
from sb3_xrl.rewind.tuple_agents import TeamEnv, as_team
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.extras import require


def team_vec_env(
    env: TeamEnv | Callable[[], TeamEnv],
    n_envs: int = 8,
    *,
    agents: Sequence[Hashable] | None = None,
    others: Callable[[Any, Any], Any] | None = None,
) -> VecEnv:
    """An SB3 ``VecEnv`` with one slot for each agent in each of ``n_envs`` copies of an environment.

    It can be seeded, marks time limits as truncation, and lets agents leave. The arguments are as in
    :func:`train_team`.
    """
    require_count(1, n_envs=n_envs)
    return VecMonitor(
        TeamVecEnv(
            [FixedAgents(each, agents, others) for each in islice(separate_envs(as_team(env)), n_envs)]
        )
    )


def train_team(
    env: TeamEnv | Callable[[], TeamEnv],
    total_timesteps: int,
    *,
    algorithm: type[BaseAlgorithm] | None = None,
    policy: Any = None,
    n_envs: int = 8,
    agents: Sequence[Hashable] | None = None,
    others: Callable[[Any, Any], Any] | None = None,
    seed: int | None = None,
    callback: MaybeCallback = None,
    progress_bar: bool = False,
    **kwargs: Any,
) -> Any:
    """Train one policy that all the agents share, and return the model.

    :param env: a PettingZoo environment, or a Gymnasium one with a tuple of agents, which is copied and left as it
        is; or a function that makes one
    :param total_timesteps: agent steps: one step of an environment with 3 agents counts 3
    :param algorithm: an SB3 or sb3-contrib algorithm; by default PPO, or MaskablePPO if there are action masks
    :param policy: the algorithm's policy; by default the MLP, CNN or multi-input one that fits the observations
    :param n_envs: how many copies of the environment to step together
    :param agents: the agents to train; by default all. They must have equal spaces.
    :param others: ``others(agent, observation) -> action`` for the agents that are not trained
    :param seed: seeds the model and the environments
    :param callback: passed to ``learn``
    :param progress_bar: passed to ``learn``
    :param kwargs: the algorithm's own arguments. PPO's ``n_steps`` is 128 by default, as it counts for each slot.
    """
    vec_env = team_vec_env(env, n_envs, agents=agents, others=others)
    algorithm = algorithm or _fitting_algorithm(
        FixedAgents(next(separate_envs(as_team(env))), agents, others)
    )
    if issubclass(algorithm, OnPolicyAlgorithm) and not issubclass(algorithm, A2C):
        kwargs.setdefault("n_steps", 128)
    policy = policy or _fitting_policy(algorithm, vec_env.observation_space)
    model = algorithm(policy, vec_env, seed=seed, **kwargs)
    model.learn(total_timesteps, callback=callback, progress_bar=progress_bar)
    if not all(parameter.isfinite().all() for parameter in model.policy.parameters()):
        raise ValueError(
            "Training diverged: the weights are not finite. Lower learning_rate, or scale the rewards."
        )
    return model


def _fitting_algorithm(seats: FixedAgents) -> type[BaseAlgorithm]:
    with kept_global_random_state():
        seats.reset(seed=0)
    has_masks = any(seats.reported_mask(agent) is not None for agent in seats.agents)
    return require("sb3_contrib").MaskablePPO if has_masks else PPO


def _fitting_policy(algorithm: type[BaseAlgorithm], space: spaces.Space) -> str:
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    return next((name for name in algorithm.policy_aliases if name.startswith(kind)), f"{kind}Policy")
