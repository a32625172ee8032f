"""SuperSuit's vector environments as an SB3 ``VecEnv``. SuperSuit's own adapter cannot be seeded."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn
from supersuit import pettingzoo_env_to_vec_env_v1
from supersuit.vector import ConcatVecEnv

from sb3_xrl.marl.fixed_agents import FixedAgentsWrapper
from sb3_xrl.marl.steps import is_finite


class TeamVecEnv(VecEnv):
    """One slot for each seat of each environment."""

    def __init__(self, envs: list[FixedAgentsWrapper]) -> None:
        self._slots = [(env, seat) for env in envs for seat in range(len(env.agents))]
        self._venv = ConcatVecEnv([functools.partial(pettingzoo_env_to_vec_env_v1, env) for env in envs])
        super().__init__(self._venv.num_envs, self._venv.observation_space, self._venv.action_space)

    def reset(self) -> Any:
        observations, self.reset_infos = self._venv.reset(self._seeds[0], self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._check(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, infos = self._venv.step_wait()
        dones = (terminated | truncated).astype(bool)
        self._check(observations)
        # Only after a time limit is an episode's last observation learned from.
        self._check(tuple(infos[slot]["terminal_observation"] for slot in np.flatnonzero(truncated)))
        return observations, rewards, dones, infos

    @staticmethod
    def _check(observations: Any) -> None:
        if not is_finite(observations):
            raise ValueError("The environment gave an observation that holds NaN or infinity.")

    def close(self) -> None:
        self._venv.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        envs = [self._slots[index][0] for index in self._get_indices(indices)]
        return [getattr(env if hasattr(env, attr_name) else env.env.unwrapped, attr_name) for env in envs]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for index in self._get_indices(indices):
            setattr(self._slots[index][0].env.unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list:
        """Call the method once on each environment; all its slots get the answer, or their own mask."""
        slots = [self._slots[index] for index in self._get_indices(indices)]
        methods = dict(zip((env for env, _ in slots), self.get_attr(method_name, indices), strict=True))
        answers = {env: method(*args, **kwargs) for env, method in methods.items()}
        return [answers[env][seat] if method_name == "action_masks" else answers[env] for env, seat in slots]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
