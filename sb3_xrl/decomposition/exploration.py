"""Run a fixed agent beside an environment, so that a critic can learn the value of its policy."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.agents.sampling import choose
from sb3_xrl.decomposition.buffers import EXPLORED_KEY, NEXT_POLICY_KEY
from sb3_xrl.utils import batches

_TERMINAL_MASKS_KEY = "terminal_action_masks"
_MEMORY_KEY = "agent_memory"
# Calm episodes reach the states that the agent really visits; wild ones try what it never does.
_EXPLORATION_RATES = np.array([0.0, 0.05, 0.1, 0.3, 0.6, 1.0])
_MOST_STEPS_AT_EPSILON = 500


def with_memory(observations: Any, memory: np.ndarray | None) -> Any:
    """Add a recurrent actor's hidden and cell state: what it does later depends on them."""
    if memory is None:
        return observations
    return {**_as_dict(observations), _MEMORY_KEY: np.tanh(memory[:, :2]).reshape(len(memory), -1)}


def _as_dict(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, dict | spaces.Dict) else {"observation": value}


class TerminalMasks(gym.Wrapper):
    """Reports the legal actions at a time limit, which the auto-reset would hide."""

    def step(self, action: Any) -> Any:
        *outcome, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = {**info, _TERMINAL_MASKS_KEY: np.array(self.env.get_wrapper_attr("action_masks")())}
        return *outcome, terminated, truncated, info


class ExploringEnv(VecEnvWrapper):
    """Adds to each info the agent's action probabilities in the state that the step led to."""

    def __init__(
        self, runner: EpisodeRunner, deterministic: bool, rng: np.random.Generator, total_timesteps: int
    ) -> None:
        self._runner, self._deterministic, self._rng = runner, deterministic, rng
        agent, space = runner.agent, runner.venv.observation_space
        if agent.uses_masks and not isinstance(runner.venv.unwrapped, DummyVecEnv):
            raise ValueError(
                "decompose() needs the action masks at time limits, which other processes hide. "
                "Pass a plain environment or a DummyVecEnv."
            )
        if agent.is_recurrent:
            size = with_memory({}, agent.initial_state(1))[_MEMORY_KEY].shape[1:]
            space = spaces.Dict({**_as_dict(space), _MEMORY_KEY: spaces.Box(-1, 1, size)})
        super().__init__(runner.venv, observation_space=space)
        self._n_actions = int(self.action_space.n)  # type: ignore[attr-defined]
        self._epsilon_index = np.arange(self.num_envs) % len(_EXPLORATION_RATES)
        # A rate ends with its episode, but some episodes never end. Each rate should come at least twice.
        share = total_timesteps // (2 * self.num_envs * len(_EXPLORATION_RATES))
        self._most_steps_at_epsilon, self._ages = (
            min(max(share, 1), _MOST_STEPS_AT_EPSILON),
            np.zeros(self.num_envs, int),
        )
        self._steps_by_epsilon = np.zeros(len(_EXPLORATION_RATES))
        self._memory: np.ndarray | None = None

    def exploratory_actions(self) -> np.ndarray:
        """The agent's actions, or at each environment's current rate any legal ones."""
        allowed = np.ones_like(self._policy) if self._masks is None else self._masks
        coins, noise = self._rng.random((2, self.num_envs))
        explores = coins < _EXPLORATION_RATES[self._epsilon_index]
        np.add.at(self._steps_by_epsilon, self._epsilon_index, 1)
        actions = choose(np.where(explores[:, None], allowed, self._policy), noise)
        self._explored = explores & (self._policy[np.arange(self.num_envs), actions] < 1)
        return actions

    def reset(self) -> Any:
        self._memory = None
        return self._follow(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones)
        if len(ended):
            self._finish(ended, batches.with_terminal_observations(observations, dones, infos), infos)
        self._ages += 1
        if len(due := np.flatnonzero(dones | (self._ages >= self._most_steps_at_epsilon))):
            # Wild episodes may be far longer or shorter than calm ones. Each rate should get as many steps.
            self._epsilon_index[due], self._ages[due] = (
                np.resize(self._steps_by_epsilon.argsort(), len(due)),
                0,
            )
        observations = self._follow(observations)
        for info, probabilities, explored in zip(infos, self._policy, self._explored, strict=True):
            info.setdefault(NEXT_POLICY_KEY, probabilities)
            info[EXPLORED_KEY] = explored
        return observations, rewards, dones, infos

    def _follow(self, observations: Any) -> Any:
        self._masks = self._runner.read_available() if self._runner.agent.uses_masks else None
        self._policy, self._memory = self._ask(observations, self._masks, self._memory)
        return with_memory(observations, self._memory)

    def _finish(self, ended: np.ndarray, last_observations: Any, infos: list[dict[str, Any]]) -> None:
        masks = None
        if self._runner.agent.uses_masks:
            masks = np.array(
                [info.get(_TERMINAL_MASKS_KEY, [True] * self._n_actions) for info in infos], bool
            )
        policy, memory = self._ask(last_observations, masks, self._memory)
        for row in ended:
            infos[row][NEXT_POLICY_KEY] = policy[row]
            infos[row]["terminal_observation"] = batches.take(with_memory(last_observations, memory), row)
        if self._memory is not None:
            self._memory[ended] = 0

    def _ask(self, observations: Any, masks: np.ndarray | None, memory: Any) -> tuple[np.ndarray, Any]:
        noise = None if self._deterministic else np.zeros((self.num_envs, 1))
        decision = self._runner.agent.decide(observations, masks=masks, state=memory, noise=noise)
        if self._deterministic or decision.probabilities is None:
            return (decision.actions[:, None] == np.arange(self._n_actions)).astype(float), decision.state
        return decision.probabilities, decision.state
