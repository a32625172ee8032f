"""``DummyVecEnv`` without its deep copy of every info, which costs more than a cheap environment's step."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_xrl.rewind.simulation import as_number
from sb3_xrl.utils import batches


class LeanVecEnv(DummyVecEnv):
    """Copies each info, but not what it holds."""

    def step_wait(self) -> Any:
        rewards, dones, infos = [], [], []
        plain = self.buf_obs.get(None)  # type: ignore[call-overload]
        for lane, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if done := bool(terminated or truncated):
                info["terminal_observation"] = batches.each(np.array, observation)
                observation, self.reset_infos[lane] = env.reset()
            if plain is None:
                self._save_obs(lane, observation)
            else:
                plain[lane] = observation
            rewards.append(as_number(reward))
            dones.append(done)
            infos.append(info)
        return (
            batches.each(np.ndarray.copy, self.buf_obs) if plain is None else plain.copy(),
            np.array(rewards, np.float32),
            np.array(dones),
            infos,
        )


class SuperSuitVecEnv(VecEnv):
    """SuperSuit's vector environment, with a slot for each agent. Its own adapter cannot be seeded or drawn."""

    def __init__(self, venv: Any) -> None:
        self._venv = venv
        parts = [part for part in getattr(venv, "vec_envs", [venv]) if hasattr(part, "par_env")]
        self._envs = [part.par_env for part in parts for _ in range(part.num_envs)]
        if len(self._envs) != venv.num_envs:
            raise ValueError("Pass SuperSuit's concat_vec_envs_v1 a PettingZoo environment, with num_cpus=1.")
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)

    def reset(self) -> Any:
        observations, self.reset_infos = self._venv.reset(self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, infos = self._venv.step_wait()
        cut = (truncated & ~terminated.astype(bool)).astype(bool).tolist()
        infos = [{**info, "TimeLimit.truncated": is_cut} for info, is_cut in zip(infos, cut, strict=True)]
        return observations, rewards, (terminated | truncated).astype(bool), infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs[index].unwrapped, attr_name) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        for index in self._get_indices(indices):
            setattr(self._envs[index].unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self._venv.close()


def vectorized(env: gym.Env | VecEnv) -> VecEnv:
    """A VecEnv as it is, or one around a single environment."""
    return env if isinstance(env, VecEnv) else LeanVecEnv([lambda: env])


def lean(venv: VecEnv) -> VecEnv:
    """For a plain ``DummyVecEnv``, a lean one that shares all its state; for SuperSuit's, a whole VecEnv."""
    if type(venv).__name__ == "SB3VecEnvWrapper":
        return SuperSuitVecEnv(venv.venv)  # type: ignore[attr-defined]
    if type(venv) is not DummyVecEnv:
        return venv
    twin = object.__new__(LeanVecEnv)
    twin.__dict__ = vars(venv)
    return twin
