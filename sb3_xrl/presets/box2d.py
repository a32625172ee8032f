"""Gymnasium's Box2D tasks. In ``render()``, LunarLander ages its exhaust and BipedalWalker sweeps its lidar."""

from collections.abc import Sequence
from typing import Any

from sb3_xrl.presets.preset import Preset
from sb3_xrl.utils.attributes import has_attribute


class _LatestParticle(list):
    """A new particle ends the one before. Undrawn ones would never expire, and slow the physics down."""

    def append(self, particle: Any) -> None:
        for earlier in self:
            earlier.ttl = -1
        super().append(particle)


def _observes_frames(env: Any) -> bool:
    """Whether a wrapper may show the agent the picture, and so the exhaust."""
    return env.observation_space.shape is None or env.observation_space.dtype == "uint8"


def _stop_exhaust(env: Any) -> None:
    if not _observes_frames(env):
        env.unwrapped.render_mode = None


def _keep_exhaust_in(kind: type[list], venv: Any, lanes: Sequence[int]) -> None:
    for lane in () if _observes_frames(venv) else lanes:
        venv.env_method("_clean_particles", True, indices=[lane])
        venv.env_method("set_wrapper_attr", "particles", kind(), indices=[lane])


def _aim_lidar(venv: Any, lanes: Sequence[int], step: int) -> None:
    venv.env_method("set_wrapper_attr", "lidar_render", step % 100, indices=lanes)  # a sweep is 100 frames


def _has_crashed(step: Any) -> bool:
    """A crash pays -100, and still -1 where rewards are clipped."""
    return bool(step.terminated and step.reward <= -1)


def _new_world(env: Any) -> None:
    """BipedalWalker keeps its Box2D world, in which the order of old bodies changes how later contacts are solved."""
    env._destroy()
    env.world = type(env.world)(env.world.gravity)


PRESETS = {
    "gymnasium.envs.box2d.lunar_lander": Preset(
        matches=lambda env: has_attribute(env, "_clean_particles"),
        action_names=lambda env: ("do nothing", "left engine", "main engine", "right engine"),
        failure=lambda env: _has_crashed,
        stop_drawing=_stop_exhaust,
        lead_in=7,  # a particle's life of at most 1 falls by 0.15 a frame
        pause=lambda venv, lanes: _keep_exhaust_in(_LatestParticle, venv, lanes),
        resume=lambda venv, lanes, step: _keep_exhaust_in(list, venv, lanes),
    ),
    "gymnasium.envs.box2d.bipedal_walker": Preset(
        matches=lambda env: has_attribute(env, "_generate_clouds"),
        failure=lambda env: _has_crashed,
        resume=_aim_lidar,
        forget_episodes=_new_world,
    ),
}
