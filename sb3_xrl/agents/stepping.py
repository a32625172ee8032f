"""``DummyVecEnv`` without its deep copy of every info, which costs more than a cheap environment's step."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_xrl.utils import batches

_SEQUENCES = (np.ndarray, list, tuple)


class LeanVecEnv(DummyVecEnv):
    """Copies each info, but not what it holds."""

    def step_wait(self) -> Any:
        rewards, dones, infos = [], [], []
        plain = self.buf_obs.get(None)  # type: ignore[call-overload]
        for lane, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            if isinstance(reward, _SEQUENCES):
                if np.size(reward) != 1:
                    raise ValueError(
                        f"The reward is the vector {reward}. Wrap the environment in RewardComponents."
                    )
                reward = np.ravel(reward)[0]
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if done := bool(terminated or truncated):
                info["terminal_observation"] = batches.each(np.array, observation)
                observation, self.reset_infos[lane] = env.reset()
            if plain is None:
                self._save_obs(lane, observation)
            else:
                plain[lane] = observation
            rewards.append(reward)
            dones.append(done)
            infos.append(info)
        return (
            batches.each(np.ndarray.copy, self.buf_obs) if plain is None else plain.copy(),
            np.array(rewards, np.float32),
            np.array(dones),
            infos,
        )


def vectorized(env: gym.Env | VecEnv) -> VecEnv:
    """A VecEnv as it is, or one around a single environment."""
    return env if isinstance(env, VecEnv) else LeanVecEnv([lambda: env])


def lean(venv: VecEnv) -> VecEnv:
    """For a plain ``DummyVecEnv``, a lean one that shares all its state. Any other VecEnv as it is."""
    if type(venv) is not DummyVecEnv:
        return venv
    twin = object.__new__(LeanVecEnv)
    twin.__dict__ = vars(venv)
    return twin
