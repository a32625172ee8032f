"""``sb3_xrl/Highway-v0``."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sb3_xrl.envs.highway import kernels
from sb3_xrl.envs.highway.config import default_config, plain_copy, updated_config
from sb3_xrl.envs.highway.roads import Roads, report
from sb3_xrl.presets.highway_rewards import highway_components

if TYPE_CHECKING:
    from sb3_xrl.envs.highway.drawing import Painter


class FastHighwayEnv(gym.Env[np.ndarray, int]):
    """highway-env's ``highway-v0`` on compiled kernels: the same episodes for the same seed and actions.

    While ``on_frame`` is a function, ``step`` draws each simulation frame between the two decisions and
    passes it on. Copies and pickles keep the road and its random state, and leave ``on_frame`` behind.

    :param config: changes to ``highway-v0``'s configuration. One that is not implemented raises.
    :param render_mode: ``"rgb_array"``, ``"human"`` or ``None``
    """

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 1}  # noqa: RUF012
    default_config = staticmethod(default_config)

    def __init__(self, config: Mapping[str, Any] | None = None, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'rgb_array', 'human' or None, not {render_mode!r}.")
        self.render_mode = render_mode
        self.on_frame: Callable[[np.ndarray], None] | None = None
        self.metadata = dict(self.metadata)
        self.config = self.default_config()
        self._painter: Painter | None = None
        self.configure(config)
        self.roads = Roads(self._checked_config(), 1)
        self.observation_space = self.roads.observation_space
        self.action_space = self.roads.action_space
        self._has_new_config = False
        self.roads.reset(0, self.np_random)

    @property
    def action_names(self) -> tuple[str, ...]:
        """The name of each action."""
        return self.roads.action_names

    @property
    def time(self) -> float:
        """Seconds since the episode began."""
        return float(self.roads.outcomes["time"][0])

    @property
    def vehicles(self) -> np.ndarray:
        """A snapshot of the vehicles, the driver's first, as a record array."""
        fields = ["x", "y", "heading", "speed", "lane", "target_lane", "target_speed", "crashed"]
        return self.roads.cars[0].copy()[fields]

    def get_available_actions(self) -> list[int]:
        """The actions other than a lane change off the road and a speed change past the limits."""
        return self.roads.available_actions(0)

    def batches_of(self, wrapped: gym.Env) -> Any:
        """What plays many futures of this road at once, inside its wrappers; None if that would not be the same."""
        from sb3_xrl.envs.highway.batch import RoadBatches  # imports torch

        return RoadBatches.of(wrapped) if type(self) is FastHighwayEnv else None

    def configure(self, config: Mapping[str, Any] | None) -> None:
        """Change settings. Rewards, frequencies and endings change at once, the rest at the next reset.

        :param config: the settings to replace. If one is refused, none is taken.
        """
        self.config.update(updated_config(self.config, config))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode.

        :param seed: the seed of the traffic
        :param options: ``{"config": ...}`` changes settings, as ``configure`` does
        """
        if options:
            self.configure(config_from_options(options))
        super().reset(seed=seed)
        self._follow_config()
        if self._has_new_config:
            self._rebuild()
        info = self.roads.reset(0, self.np_random)
        if self.render_mode == "human":
            self.render()
        return self.roads.observations[0].copy(), info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Take one decision and simulate up to the next.

        :param action: an index into ``action_names``
        """
        self._follow_config()
        roads = self.roads
        index = action.item() if isinstance(action, np.ndarray | np.generic) and action.size == 1 else action
        if isinstance(index, np.ndarray) or index not in range(len(roads.action_names)):
            raise roads.invalid_action(action)
        roads.commands[0] = roads.command_of_action[int(index)]
        if self.on_frame is None and self.render_mode != "human":
            roads.advance(0, 1, roads.frames, roads.seconds)
        else:
            self._advance_and_draw()
        roads.shuffle(0, self.np_random)
        terminated, truncated, info = report(roads.outcomes.item(0), action)
        reward = sum(highway_components(info["rewards"], roads.config).values())
        return roads.observations[0].copy(), reward, terminated, truncated, info

    def render(self) -> np.ndarray | None:
        """Draw the state in which the next decision is taken."""
        if self.render_mode is None:
            gym.logger.warn('render() draws nothing unless the road is made with render_mode="rgb_array".')
            return None
        self._follow_config()
        frame = self._draw()
        return frame if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Release the viewer."""
        if self._painter is not None:
            self._painter.close()
        self._painter = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_painter": None, "on_frame": None}

    def _checked_config(self) -> dict[str, Any]:
        config = updated_config(self.config)
        self.config.update(plain_copy(config))
        self.metadata["render_fps"] = config["policy_frequency"]
        return config

    def _follow_config(self) -> None:
        """highway-env's users edit ``config`` in place, so look for changes before each use."""
        try:
            if self.config == self.roads.config:
                return
        except ValueError:  # an array was put in, and it does not compare to one truth value
            pass
        self.roads.set_rules(self._checked_config())
        self._has_new_config = True
        self.close()

    def _rebuild(self) -> None:
        self.roads = Roads(self.roads.config, 1)
        self.observation_space = self.roads.observation_space
        # An unchanged action space is kept, with its seed.
        if self.action_space != self.roads.action_space:
            self.action_space = self.roads.action_space
        self._has_new_config = False
        self.close()

    def _advance_and_draw(self) -> None:
        roads = self.roads
        for _ in range(roads.frames - 1):
            roads.advance(0, 1, 1, 0.0)
            roads.commands[0] = kernels.IDLE
            frame = self._draw()
            if self.on_frame is not None:
                self.on_frame(frame)
        roads.advance(0, 1, 1, roads.seconds)
        if self.render_mode == "human":
            self._draw()

    def _draw(self) -> np.ndarray:
        if self._painter is None:
            # Imported here because highway-env and pygame take a second to load.
            from sb3_xrl.envs.highway.drawing import Painter

            offscreen = self.config["offscreen_rendering"]
            on_screen = self.render_mode == "human" if offscreen is None else not offscreen
            self._painter = Painter(self.roads, on_screen)
        return self._painter.draw(self.roads.cars[0])


def config_from_options(options: Mapping[str, Any]) -> Any:
    """The configuration in ``reset``'s options, which can hold nothing else."""
    if unknown := sorted(options.keys() - {"config"}):
        raise ValueError(f"Unknown reset options {unknown}. Pass settings as options={{'config': {{...}}}}.")
    return options.get("config")
