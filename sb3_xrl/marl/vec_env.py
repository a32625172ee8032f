"""Copies of a PettingZoo environment as an SB3 ``VecEnv`` for one shared policy."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_xrl.marl.fixed_agents import FixedAgents
from sb3_xrl.marl.steps import is_finite


class TeamVecEnv(VecEnv):
    """One slot for each seat of each environment."""

    def __init__(self, envs: list[FixedAgents]) -> None:
        self._envs, self._slots = envs, [(env, seat) for env in envs for seat in range(len(env.agents))]
        env, agent = envs[0].env, envs[0].agents[0]
        super().__init__(len(self._slots), env.observation_space(agent), env.action_space(agent))
        self._action_batch = batch_space(self.action_space, self.num_envs)

    def reset(self) -> Any:
        if self._envs[0].has_waiting_seats:
            _refuse_memory()
        seeds, options = self._seeds, self._options[0] or None
        firsts = [
            seen for env, seed in zip(self._envs, seeds, strict=False) for seen in env.reset(seed, options)
        ]
        self._reset_seeds()
        self._reset_options()
        return self._checked_batch(firsts)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = (
            actions.astype(self.action_space.dtype) if isinstance(actions, np.ndarray) else actions
        )

    def step_wait(self) -> VecEnvStepReturn:
        actions = iterate(self._action_batch, self._actions)
        seen, rewards, dones, infos = zip(
            *[slot for env in self._envs for slot in env.step(actions)], strict=True
        )
        # Only after a time limit is an episode's last observation learned from.
        if lasts := [info["terminal_observation"] for info in infos if info["TimeLimit.truncated"]]:
            self._checked_batch(lasts)
        return self._checked_batch(seen), np.array(rewards, np.float32), np.array(dones), list(infos)

    def _checked_batch(self, observations: Sequence[Any]) -> Any:
        space = self.observation_space
        empty: Any = create_empty_array(space, len(observations))
        batch = concatenate(space, observations, empty)
        if not is_finite(batch):
            raise ValueError("The environment gave an observation that holds NaN or infinity.")
        return batch

    def close(self) -> None:
        """The copies are not closed: closing one of mpe2's would quit pygame for the original too."""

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


def _refuse_memory() -> None:
    """A ``VecEnv`` is not told what wraps it or trains on it, but both are among the callers of its ``reset``."""
    for frame, _ in traceback.walk_stack(None):
        caller = frame.f_locals.get("self")
        is_recurrent = isinstance(caller, BaseAlgorithm) and hasattr(caller.policy, "lstm_actor")
        if is_recurrent or isinstance(caller, VecFrameStack):
            raise ValueError(
                f"{type(caller).__name__} would remember the turns on which an agent waits, while in play it is "
                "asked only on its own. In a turn-based game, train one agent with agents= and others=, or stack "
                "frames in the environment, with supersuit.frame_stack_v2."
            )
