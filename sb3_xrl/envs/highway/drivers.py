"""The four-part reward, and the four drivers, of the paper on HIGHLIGHTS with reward decomposition."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from numbers import Real
from types import MappingProxyType
from typing import Any

import gymnasium as gym

from sb3_xrl.presets.highway_rewards import is_highway
from sb3_xrl.rewards.contract import COMPONENTS_KEY


@dataclass(frozen=True, kw_only=True)
class Driver:
    """What a driver is paid for, at each step.

    :param lane_change: for a real change of target lane; a request against the road's edge earns nothing
    :param speed: at the top of ``reward_speed_range``, falling to zero at its bottom
    :param right_lane: in the rightmost lane, falling to zero in the leftmost
    :param crash: for a crash, so a penalty is negative
    """

    lane_change: float = 0.0
    speed: float = 0.0
    right_lane: float = 0.0
    crash: float = -3.0

    def __post_init__(self) -> None:
        for name, weight in asdict(self).items():
            if not (isinstance(weight, Real) and math.isfinite(weight)):
                raise ValueError(f"The weight of {name!r} must be a finite number, not {weight!r}.")


DRIVERS: Mapping[str, Driver] = MappingProxyType(
    {
        "Good Citizen": Driver(lane_change=3, speed=1, right_lane=8),
        "Fast and Furious": Driver(lane_change=5, speed=8, right_lane=1),
        "Dazed and Confused": Driver(lane_change=8, speed=1, right_lane=5),
        "Basic": Driver(right_lane=15),
    }
)
"""The paper's Table 2."""

DriverLike = str | Driver | Mapping[str, float]


def _as_driver(driver: DriverLike) -> Driver:
    if isinstance(driver, Driver):
        return driver
    names = [field.name for field in fields(Driver)]
    if isinstance(driver, Mapping) and driver.keys() <= set(names):
        return Driver(**driver)
    if isinstance(driver, str):
        for name, known in DRIVERS.items():
            if re.sub("[-_]", " ", driver).lower() == name.lower():
                return known
    raise ValueError(f"Unknown driver {driver!r}. Name one of {list(DRIVERS)}, or give weights for {names}.")


class DriverPay:
    """A driver's reward formula, shared by the wrapper and the VecEnv.

    :param driver: a name from ``DRIVERS``, a ``Driver``, or a dict of its weights
    :param normalize: whether to map the reward to [0, 1]
    """

    def __init__(self, driver: DriverLike, normalize: bool) -> None:
        self.driver = _as_driver(driver)
        weights = asdict(self.driver)
        span = sum(map(abs, weights.values())) if normalize else 1.0
        if span == 0:
            raise ValueError("A reward whose weights are all zero cannot be normalised.")
        self._weights = tuple(float(weight / span) for weight in weights.values())
        # Penalties stay negative. The constant that lifts the worst step to zero is a component of its own.
        self._survival = -sum(min(weight, 0.0) for weight in self._weights) if normalize else 0.0
        self.names = (*weights, "survival") if self._survival else tuple(weights)

    def components(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
        """The reward's parts for one step, of one road or of arrays of them.

        :param before: ``info["rewards"]`` of the previous step, or of the reset
        :param after: ``info["rewards"]`` of this step
        """
        lane_change, speed, right_lane, crash = self._weights
        # This feature is the target lane over (lanes - 1), so it changes exactly when the target lane does.
        lane = after["right_lane_reward"]
        parts = {
            "lane_change": 0.0 + lane_change * (lane != before["right_lane_reward"]),  # never -0.0
            "speed": speed * after["high_speed_reward"],
            "right_lane": right_lane * lane,
            "crash": 0.0 + crash * after["collision_reward"],
        }
        if self._survival:
            parts["survival"] = self._survival
        return parts


class DriverReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replace a highway's reward with a driver's, and put its parts in ``info["reward_components"]``.

    :param env: ``sb3_xrl/Highway-v0``, ``highway-v0`` or ``highway-fast-v0``
    :param driver: a name from ``DRIVERS``, a ``Driver``, or a dict of its weights
    :param normalize: divide the weights by the sum of their sizes, and add a constant ``survival`` component
        that offsets the penalties, so that the components' ranges add up to [0, 1]
    """

    def __init__(self, env: gym.Env, driver: DriverLike, normalize: bool = False) -> None:
        if not is_highway(env):
            raise ValueError(
                f"DriverReward needs sb3_xrl/Highway-v0, highway-v0 or highway-fast-v0, not {env.unwrapped}."
            )
        self.pay = DriverPay(driver, normalize)
        self.driver = self.pay.driver
        gym.utils.RecordConstructorArgs.__init__(self, driver=asdict(self.driver), normalize=normalize)
        gym.Wrapper.__init__(self, env)
        self.reward_component_names = self.pay.names
        self._features: dict[str, float] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._features = dict(info["rewards"])
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._features is None:
            raise gym.error.ResetNeeded("Call reset() on DriverReward before step().")
        obs, _, terminated, truncated, info = self.env.step(action)
        paid = self.pay.components(self._features, info["rewards"])
        info[COMPONENTS_KEY] = parts = {name: float(value) for name, value in paid.items()}
        self._features = dict(info["rewards"])
        return obs, sum(parts.values()), terminated, truncated, info
