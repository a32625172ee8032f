"""A PettingZoo parallel environment as an SB3 ``VecEnv`` in which one step is the whole team's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_xrl.agents.capture import environment_maker
from sb3_xrl.marl.sqddpg.roster import Roster


class Vector(Protocol):
    """What an environment's optional ``make_vector(n_envs)`` returns: many episodes, stepped as arrays."""

    def reset(self, row: int, seed: int | None, options: Any) -> np.ndarray:
        """Start an episode in one row, and return its joint observation, (agents, width)."""

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From actions (rows, agents): new observations, the team's rewards, terminations and truncations."""

    def info(self, row: int) -> dict[str, Any]:
        """The info of a row whose episode has just ended."""


class Copies:
    """A :class:`Vector` of ordinary environments, stepped in turn."""

    def __init__(self, envs: list[ParallelEnv], roster: Roster) -> None:
        self._envs, self._roster = envs, roster
        self._infos: list[Mapping] = [{} for _ in envs]

    def reset(self, row: int, seed: int | None, options: Any) -> np.ndarray:
        observations, infos = self._envs[row].reset(seed=seed, options=options)
        if any("action_mask" in infos.get(agent, ()) for agent in self._roster.agents):
            raise ValueError(
                "SQDDPG does not obey action masks. Use train_team with sb3-contrib's MaskablePPO."
            )
        return self._join(observations)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rows, agents = [], self._roster.agents
        for row, (env, chosen) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            acting = {agent: chosen[self._roster.index(agent)] for agent in env.agents}
            observations, rewards, terminated, _, infos = env.step(acting)
            self._infos[row] = infos.get(next(iter(acting)), {})
            has_future = [agent for agent in acting if not terminated.get(agent)]
            is_over = not env.agents
            seen = self._join(
                {agent: each for agent, each in observations.items() if not terminated.get(agent)}
            )
            reward = sum(float(rewards.get(agent, 0.0)) for agent in agents) / len(agents)
            rows.append((seen, reward, is_over and not has_future, is_over and bool(has_future)))
        joint, team_rewards, ended, timed_out = map(np.array, zip(*rows, strict=True))
        return joint, team_rewards, ended, timed_out

    def info(self, row: int) -> dict[str, Any]:
        return dict(self._infos[row])

    def _join(self, observations: Mapping) -> np.ndarray:
        # An environment may add keys of its own.
        return self._roster.join({a: observations[a] for a in self._roster.agents if a in observations})


class JointVecEnv(VecEnv):
    """Observations are (agents, width), actions are one for each agent, and the reward is the agents' mean.

    SQDDPG makes one by itself. Make your own for SB3's ``evaluate_policy`` or ``EvalCallback``.

    :param env: a PettingZoo parallel environment, which is copied and left as it is, or a function that makes one
    :param n_envs: how many episodes to step together
    """

    def __init__(self, env: ParallelEnv | Callable[[], ParallelEnv], n_envs: int = 1) -> None:
        if not isinstance(n_envs, int | np.integer) or n_envs < 1:
            raise ValueError(f"n_envs must be a whole number, at least 1; got {n_envs!r}.")
        make = environment_maker(env) if isinstance(env, ParallelEnv) or callable(env) else lambda: env
        self._first = first = make()
        if not isinstance(first, ParallelEnv):
            raise TypeError(
                "SQDDPG needs a PettingZoo parallel environment, such as simple_spread_v4.parallel_env(), or a "
                f"function that makes one; got {first!r}."
            )
        self.roster = roster = Roster(first)
        self._vector: Vector
        if _has_own_vector(first):
            self._vector = first.make_vector(n_envs)
        else:
            envs = [first, *(make() for _ in range(n_envs - 1))]
            if len(set(map(id, envs))) < n_envs:
                raise ValueError(
                    "The function gave the same environment twice. It must make a new one each time."
                )
            self._vector = Copies(envs, roster)
        self._returns, self._lengths = np.zeros(n_envs), np.zeros(n_envs, dtype=int)
        observed = spaces.Box(-np.inf, np.inf, (len(roster.agents), roster.width))
        super().__init__(n_envs, observed, spaces.MultiDiscrete(roster.n_actions))

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next reset. With SB3's ``seed + row``, runs of seeds 0 and 1 would share most episodes."""
        self._seeds = (np.random.SeedSequence(seed).generate_state(self.num_envs) >> 1).tolist()
        return self._seeds

    def reset(self) -> np.ndarray:
        rows = range(self.num_envs)
        observations = [self._vector.reset(row, self._seeds[row], self._options[row] or None) for row in rows]
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return np.array(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated = self._vector.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row in np.flatnonzero(dones).tolist():
            infos[row] = self._vector.info(row) | {
                "episode": {"r": float(self._returns[row]), "l": int(self._lengths[row])},
                "terminal_observation": observations[row].copy(),
                "TimeLimit.truncated": bool(truncated[row]),
            }
            self._returns[row] = self._lengths[row] = 0
            observations[row] = self._vector.reset(row, None, None)
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        """The copies are not closed: closing one of mpe2's would quit pygame for the original too."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        value = None if attr_name == "render_mode" else getattr(self._first, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("Change your own environment, and pass it to the model's set_env.")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise NotImplementedError("Change your own environment, and pass it to the model's set_env.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """It reports episodes as SB3's ``Monitor`` does."""
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]


def _has_own_vector(env: ParallelEnv) -> bool:
    """A vector knows nothing of wrappers, nor of a subclass that changes ``step`` or ``reset``."""
    owner: Any = next((kind for kind in type(env).__mro__ if "make_vector" in vars(kind)), None)
    return owner is not None and (type(env).step, type(env).reset) == (owner.step, owner.reset)
