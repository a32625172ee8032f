"""A PettingZoo parallel environment as an SB3 ``VecEnv`` in which one step is the whole team's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_xrl.marl.sqddpg.roster import Roster
from sb3_xrl.marl.steps import TeamStepper, is_finite
from sb3_xrl.rewind import bookmarks
from sb3_xrl.rewind.source import separate_envs
from sb3_xrl.utils.checks import require_count

_SEED_LIMIT = 2**31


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
        self._steppers, self._roster = [TeamStepper(env, roster.agents, None) for env in envs], roster

    def reset(self, row: int, seed: int | None, options: Any) -> np.ndarray:
        self._steppers[row].reset(seed, options)
        return self._join(self._steppers[row])

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rows, agents = [], self._roster.agents
        for stepper, chosen in zip(self._steppers, actions.tolist(), strict=True):
            reward = sum(stepper.step(dict(zip(agents, chosen, strict=True))).values()) / len(agents)
            is_over = stepper.simulation.is_over
            timed_out = is_over and any(end.is_time_limit for end in stepper.ends.values())
            rows.append((self._join(stepper), reward, is_over and not timed_out, timed_out))
        joint, team_rewards, ended, cut_off = map(np.array, zip(*rows, strict=True))
        return joint, team_rewards, ended, cut_off

    def info(self, row: int) -> dict[str, Any]:
        return next((dict(end.info) for end in self._steppers[row].ends.values()), {})

    def _join(self, stepper: TeamStepper) -> np.ndarray:
        """The observations of the agents that have a future: those that play on, or would but for the time limit."""
        if stepper.simulation.masks:
            raise ValueError("SQDDPG does not obey action masks. Use train_team, which does.")
        lasts = (
            (a, seen)
            for a, (seen, _, is_time_limit) in stepper.ends.items()
            if is_time_limit and seen is not None
        )
        return self._roster.join(stepper.observations or dict(lasts))


class JointVecEnv(VecEnv):
    """Observations are (agents, width), actions are one for each agent, and the reward is the agents' mean.

    SQDDPG makes one by itself. Make your own for SB3's ``evaluate_policy`` or ``EvalCallback``.

    :param env: a PettingZoo parallel environment, which is copied and left as it is, or a function that makes one
    :param n_envs: how many episodes to step together
    """

    def __init__(self, env: ParallelEnv | Callable[[], ParallelEnv], n_envs: int = 1) -> None:
        require_count(1, n_envs=n_envs)
        copies = separate_envs(env)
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
        self._returns, self._log = np.zeros(n_envs), bookmarks.EpisodeLog(n_envs)
        observed = spaces.Box(-np.inf, np.inf, (len(roster.agents), roster.width))
        super().__init__(n_envs, observed, spaces.MultiDiscrete(roster.n_actions))
        # Copies of one environment hold equal generators, and would otherwise play the same episodes.
        self.seed()

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next reset. With SB3's ``seed + row``, runs of seeds 0 and 1 would share most episodes."""
        self._seeds = (np.random.SeedSequence(seed).generate_state(self.num_envs) % _SEED_LIMIT).tolist()
        return self._seeds

    def reset(self) -> np.ndarray:
        seeds = self._log.seeds + 1 if self._seeds[0] is None else np.array(self._seeds)
        self._observations = np.array(
            [self._start(row, seed, self._options[row] or None) for row, seed in enumerate(seeds)]
        )
        self._reset_seeds()
        self._reset_options()
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated = self._vector.step(self._actions)
        self._check("reward", rewards)
        self._check("observation", observations)
        self._returns += rewards
        self._log.note_step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row in np.flatnonzero(dones).tolist():
            infos[row] = self._vector.info(row) | {
                "episode": {"r": float(self._returns[row]), "l": int(self._log.lengths[row])},
                "terminal_observation": observations[row].copy(),
                "TimeLimit.truncated": bool(truncated[row] and not terminated[row]),
            }
            observations[row] = self._start(row, self._log.seeds[row] + 1)
        self._observations = observations
        return observations, rewards.astype(np.float32), dones, infos

    def bookmark(self) -> dict[str, np.ndarray]:
        """The seed and the actions of each episode under way, as plain arrays, for :meth:`replay`."""
        return self._log.bookmark(self._observations)

    def replay(self, bookmark: Mapping[str, np.ndarray]) -> np.ndarray:
        """Play a bookmark's episodes again, or start new ones if they come out differently; the observations."""
        self._observations = bookmarks.replay(bookmark, self, self._start)
        return self._observations

    def _start(self, row: int, seed: int, options: Any = None) -> np.ndarray:
        """Every episode has a seed of its own, so that it can be played again without those before it."""
        self._returns[row] = 0
        self._log.note_start(row, seed)
        observation = self._vector.reset(row, int(seed % _SEED_LIMIT), options)
        self._check("observation", observation[None], row)
        return observation

    def _check(self, kind: str, values: np.ndarray, first_row: int = 0) -> None:
        if not is_finite(values):
            row = first_row + [is_finite(each) for each in values].index(False)
            raise ValueError(
                f"The environment's {kind} holds NaN or infinity, in the episode of seed "
                f"{self._log.seeds[row] % _SEED_LIMIT}."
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
