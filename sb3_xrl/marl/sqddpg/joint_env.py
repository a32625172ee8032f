"""A PettingZoo parallel environment as an SB3 ``VecEnv`` in which one step is the whole team's."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_xrl.marl.sqddpg.roster import Roster
from sb3_xrl.marl.steps import is_finite, staying
from sb3_xrl.rewind.copies import copies_of
from sb3_xrl.rewind.simulation import find_mask
from sb3_xrl.utils.checks import require_count

_SEED_LIMIT = 2**31
# Past this many steps an episode is not played again on resuming, so that endless ones take bounded memory.
_LONGEST_REPLAY = 10_000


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
        return self._join(observations, infos, self._envs[row].agents)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rows, agents = [], self._roster.agents
        for row, (env, chosen) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            acted = list(env.agents)
            observations, rewards, terminated, truncated, infos = env.step(
                {agent: chosen[self._roster.index(agent)] for agent in acted}
            )
            self._infos[row], playing = infos.get(acted[0], {}), staying(env, terminated, truncated)
            have_future = playing or [agent for agent in acted if not terminated.get(agent)]
            seen = self._join(observations, infos, have_future)
            reward = sum(float(rewards.get(agent, 0.0)) for agent in agents) / len(agents)
            rows.append((seen, reward, not have_future, bool(have_future) and not playing))
        joint, team_rewards, ended, timed_out = map(np.array, zip(*rows, strict=True))
        return joint, team_rewards, ended, timed_out

    def info(self, row: int) -> dict[str, Any]:
        return dict(self._infos[row])

    def _join(self, observations: Mapping, infos: Mapping, agents: list[Hashable]) -> np.ndarray:
        if any(find_mask(None, infos.get(agent)) is not None for agent in agents):
            raise ValueError("SQDDPG does not obey action masks. Use train_team, which does.")
        return self._roster.join({agent: observations[agent] for agent in agents if agent in observations})


class JointVecEnv(VecEnv):
    """Observations are (agents, width), actions are one for each agent, and the reward is the agents' mean.

    SQDDPG makes one by itself. Make your own for SB3's ``evaluate_policy`` or ``EvalCallback``.

    :param env: a PettingZoo parallel environment, which is copied and left as it is, or a function that makes one
    :param n_envs: how many episodes to step together
    """

    def __init__(self, env: ParallelEnv | Callable[[], ParallelEnv], n_envs: int = 1) -> None:
        require_count(1, n_envs=n_envs)
        copies = copies_of(env)
        self._first = first = next(copies)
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
            self._vector = Copies([first, *islice(copies, n_envs - 1)], roster)
        self._returns, self._lengths = np.zeros(n_envs), np.zeros(n_envs, dtype=int)
        self._history: deque[np.ndarray] = deque(maxlen=_LONGEST_REPLAY)
        observed = spaces.Box(-np.inf, np.inf, (len(roster.agents), roster.width))
        super().__init__(n_envs, observed, spaces.MultiDiscrete(roster.n_actions))
        # Copies of one environment hold equal generators, and would otherwise play the same episodes.
        self.seed()

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next reset. With SB3's ``seed + row``, runs of seeds 0 and 1 would share most episodes."""
        self._seeds = (np.random.SeedSequence(seed).generate_state(self.num_envs) % _SEED_LIMIT).tolist()
        return self._seeds

    def reset(self) -> np.ndarray:
        if self._seeds[0] is None:
            self._episode_seeds += 1
        else:
            self._episode_seeds: np.ndarray = np.array(self._seeds)
        self._observations = np.array(
            [self._start(row, self._options[row] or None) for row in range(self.num_envs)]
        )
        self._reset_seeds()
        self._reset_options()
        self._history.clear()
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated = self._vector.step(self._actions)
        self._check("reward", rewards)
        self._check("observation", observations)
        self._returns += rewards
        self._lengths += 1
        self._history.append(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row in np.flatnonzero(dones).tolist():
            infos[row] = self._vector.info(row) | {
                "episode": {"r": float(self._returns[row]), "l": int(self._lengths[row])},
                "terminal_observation": observations[row].copy(),
                "TimeLimit.truncated": bool(truncated[row] and not terminated[row]),
            }
            self._episode_seeds[row] += 1
            observations[row] = self._start(row)
        for _ in range(len(self._history) - self._lengths.max()):
            self._history.popleft()
        self._observations = observations
        return observations, rewards.astype(np.float32), dones, infos

    def bookmark(self) -> dict[str, np.ndarray]:
        """The seed and the actions of each episode under way, as plain arrays, for :meth:`replay`."""
        return {
            "seeds": self._episode_seeds.copy(),
            "lengths": self._lengths.copy(),
            "actions": np.array(self._history),
            "observations": self._observations.copy(),
        }

    def replay(self, bookmark: Mapping[str, np.ndarray]) -> np.ndarray:
        """Play a bookmark's episodes again, or start new ones if they come out differently; the observations."""
        seeds, lengths, actions = bookmark["seeds"], bookmark["lengths"], bookmark["actions"]
        self.reset()
        # Rows step together, so one whose episode began later plays some other episode until then.
        for left in range(len(actions), -1, -1):
            for row in np.flatnonzero(lengths == left).tolist():
                self._episode_seeds[row] = seeds[row]
                self._observations[row] = self._start(row)
            if left:
                self.step(actions[-left])
        is_same = np.array_equal(self._observations, bookmark["observations"])
        return self._observations if is_same else self.reset()

    def _start(self, row: int, options: Any = None) -> np.ndarray:
        """Every episode has a seed of its own, so that it can be played again without those before it."""
        self._returns[row] = self._lengths[row] = 0
        observation = self._vector.reset(row, int(self._episode_seeds[row] % _SEED_LIMIT), options)
        self._check("observation", observation[None], row)
        return observation

    def _check(self, kind: str, values: np.ndarray, first_row: int = 0) -> None:
        if not is_finite(values):
            row = first_row + [is_finite(each) for each in values].index(False)
            raise ValueError(
                f"The environment's {kind} holds NaN or infinity, in the episode of seed "
                f"{self._episode_seeds[row] % _SEED_LIMIT}."
            )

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
    """A vector knows nothing of wrappers, nor of a subclass or an assignment that changes ``step`` or ``reset``."""
    owner: Any = next((kind for kind in type(env).__mro__ if "make_vector" in vars(kind)), None)
    methods = [getattr(method, "__func__", None) for method in (env.step, env.reset)]
    return owner is not None and methods == [owner.step, owner.reset]
