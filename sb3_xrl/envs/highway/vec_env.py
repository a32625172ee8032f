"""An SB3 ``VecEnv`` that steps many fast roads in one call."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import joblib
import numpy as np
from gymnasium.utils import seeding
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_xrl.envs.highway.config import default_config, plain_copy, updated_config
from sb3_xrl.envs.highway.drivers import DriverLike, DriverPay, DriverReward
from sb3_xrl.envs.highway.env import FastHighwayEnv, config_from_options
from sb3_xrl.envs.highway.roads import Roads, report
from sb3_xrl.presets.highway_rewards import HIGHWAY_COMPONENT_NAMES, highway_components
from sb3_xrl.rewards.contract import COMPONENTS_KEY
from sb3_xrl.utils.checks import require_count

if TYPE_CHECKING:
    from sb3_xrl.envs.highway.drawing import Painter

# Vehicles times frames in one thread's task. Less work than this is done before another thread has woken.
MIN_TASK_SIZE = 4_000
_SHARED_ATTRIBUTES = (
    *("reward_component_names", "action_names", "config", "metadata", "render_mode", "spec"),
    *("observation_space", "action_space"),
)


@cache
def _thread_pool(process_id: int, n_threads: int) -> ThreadPoolExecutor:
    """One pool per process, as threads do not survive a fork. Unlike OpenMP's, idle threads do not spin."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="highway")


class HighwayVecEnv(VecEnv):
    """Many copies of ``sb3_xrl/Highway-v0``. After ``seed(s)``, road i equals one road reset with s + i.

    Every info carries ``"reward_components"``. Wrap it in ``VecMonitor`` for episode statistics.

    :param n_envs: the number of roads
    :param config: changes to ``highway-v0``'s configuration, the same for every road
    :param driver: pay this driver's reward, as ``DriverReward`` does, in place of ``highway-v0``'s
    :param normalize: whether to map the driver's reward to [0, 1]
    :param seed: the seed of the first reset
    :param render_mode: ``"rgb_array"`` or ``None``
    :param n_threads: the most threads to use; by default, one per core. Results do not depend on it.
    """

    def __init__(
        self,
        n_envs: int = 8,
        config: Mapping[str, Any] | None = None,
        *,
        driver: DriverLike | None = None,
        normalize: bool = False,
        seed: int | None = None,
        render_mode: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_threads = joblib.cpu_count() if n_threads is None else n_threads
        require_count(1, n_envs=n_envs, n_threads=self.n_threads)
        if render_mode not in (None, "rgb_array"):
            raise ValueError("render_mode must be 'rgb_array' or None. For a window, call render('human').")
        if normalize and driver is None:
            raise ValueError(
                "normalize is for a driver's reward. highway-v0's has config['normalize_reward']."
            )
        self._roads = Roads(updated_config(default_config(), config), n_envs)
        self._pay = None if driver is None else DriverPay(driver, normalize)
        self._normalize = normalize
        self._rngs: list[np.random.Generator] = []
        self._features: list[dict[str, float]] = [{}] * n_envs
        self._actions: list[int] = []
        self._painter: Painter | None = None
        self.reward_component_names = HIGHWAY_COMPONENT_NAMES if self._pay is None else self._pay.names
        self.action_names = self._roads.action_names
        self.num_envs, self.render_mode, self.spec = n_envs, render_mode, None
        super().__init__(n_envs, self._roads.observation_space, self._roads.action_space)
        self.metadata["render_fps"] = self._roads.config["policy_frequency"]
        if seed is not None:
            self.seed(seed)

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the configuration. Change it with ``set_options({"config": ...})`` and ``reset``."""
        return plain_copy(self._roads.config)

    def reset(self) -> np.ndarray:
        options = self._options
        self._reset_options()
        if any(options):
            self._reconfigure([updated_config(self.config, config_from_options(each)) for each in options])
        self._rngs = [
            self._rngs[road] if seed is None and self._rngs else seeding.np_random(seed)[0]
            for road, seed in enumerate(self._seeds)
        ]
        self._reset_seeds()
        for road in range(self.num_envs):
            self._reset_road(road)
        return self._roads.observations.copy()

    def step_async(self, actions: np.ndarray) -> None:
        self._require_reset()
        self._actions = np.ravel(actions).tolist()
        if len(self._actions) != self.num_envs:
            raise ValueError(
                f"Expected one action for each of {self.num_envs} roads, not {np.shape(actions)}."
            )
        if invalid := set(self._actions).difference(range(len(self.action_names))):
            raise self._roads.invalid_action(invalid.pop())
        self._roads.commands[:] = self._roads.command_of_action[np.ravel(actions).astype(np.intp)]

    def step_wait(self) -> VecEnvStepReturn:
        self._advance()
        roads, pay = self._roads, self._pay
        rewards, dones, infos = [], [], []
        for road, outcome in enumerate(roads.outcomes.tolist()):
            roads.shuffle(road, self._rngs[road])
            terminated, truncated, info = report(outcome, self._actions[road])
            features = info["rewards"]
            if pay is None:
                parts = highway_components(features, roads.config)
            else:
                parts = pay.components(self._features[road], features)
                self._features[road] = features.copy()
            info[COMPONENTS_KEY] = parts
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = roads.observations[road].copy()
                self._reset_road(road)
            rewards.append(sum(parts.values()))
            dones.append(terminated or truncated)
            infos.append(info)
        return roads.observations.copy(), np.array(rewards, np.float32), np.array(dones), infos

    def single_env(self) -> gym.Env:
        """One road with the same settings and reward. ``summarize`` draws its smooth clips there."""
        env = FastHighwayEnv(self.config, self.render_mode)
        return env if self._pay is None else DriverReward(env, self._pay.driver, self._normalize)

    def get_images(self) -> list[np.ndarray]:
        return self.env_method("render")

    def close(self) -> None:
        self._painter = None

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """For each road: its ``get_available_actions`` or ``render`` method, or a shared attribute."""
        methods = {"get_available_actions": self._available_actions, "render": self._draw}
        if attr_name in methods:
            return [partial(methods[attr_name], road) for road in self._get_indices(indices)]
        if attr_name not in _SHARED_ATTRIBUTES:
            raise AttributeError(
                f"These roads have no {attr_name!r}, only {[*_SHARED_ATTRIBUTES, *methods]}."
            )
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Refused, as no separate environment exists that the value could change."""
        raise AttributeError(
            f"Cannot set {attr_name!r} on these roads. Change settings with set_options({{'config': ...}}) "
            "and reset(), or use make_vec_env('sb3_xrl/Highway-v0') for separate environments."
        )

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call ``get_available_actions`` or ``render`` for each road."""
        return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_painter": None}

    def _require_reset(self) -> None:
        if not self._rngs:
            raise gym.error.ResetNeeded("Call reset() first.")

    def _reconfigure(self, configs: list[dict[str, Any]]) -> None:
        if any(config != configs[0] for config in configs):
            raise ValueError(
                "The roads of a HighwayVecEnv share one configuration. Give all the same options."
            )
        roads = Roads(configs[0], self.num_envs)
        if (roads.observation_space, roads.action_names) != (self.observation_space, self.action_names):
            raise ValueError(
                "A VecEnv's observations and actions are fixed. Make a new one with this config."
            )
        self._roads, self._painter = roads, None
        self.metadata["render_fps"] = roads.config["policy_frequency"]

    def _reset_road(self, road: int) -> None:
        self.reset_infos[road] = info = self._roads.reset(road, self._rngs[road])
        self._features[road] = info["rewards"].copy()

    def _advance(self) -> None:
        roads = self._roads
        n_tasks = min(roads.cars.size * roads.frames // MIN_TASK_SIZE, self.n_threads, self.num_envs)
        if n_tasks < 2:
            roads.advance(0, self.num_envs, roads.frames, roads.seconds)
            return
        tasks = [
            (
                self.num_envs * task // n_tasks,
                self.num_envs * (task + 1) // n_tasks,
                roads.frames,
                roads.seconds,
            )
            for task in range(n_tasks)
        ]
        pool = _thread_pool(os.getpid(), self.n_threads - 1)
        futures = [pool.submit(roads.advance, *task) for task in tasks[1:]]
        roads.advance(*tasks[0])
        for future, task in zip(futures, tasks[1:], strict=True):
            # When the other cores are busy, with torch for one, take back a task that has not begun.
            if future.cancel():
                roads.advance(*task)
            else:
                future.result()

    def _available_actions(self, road: int) -> list[int]:
        self._require_reset()
        return self._roads.available_actions(road)

    def _draw(self, road: int) -> np.ndarray:
        self._require_reset()
        if self._painter is None:
            from sb3_xrl.envs.highway.drawing import Painter

            self._painter = Painter(self._roads, on_screen=False)
        return self._painter.draw(self._roads.cars[road])
