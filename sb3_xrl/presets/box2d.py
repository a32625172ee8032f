"""Gymnasium's Box2D tasks. In ``render()``, LunarLander ages its exhaust and BipedalWalker sweeps its lidar."""

from collections.abc import Sequence
from typing import Any

from sb3_xrl.presets.box2d_rewards import LANDER, WALKER
from sb3_xrl.presets.preset import Preset, steps_as
from sb3_xrl.utils.attributes import attribute, has_attribute

_LANDER, _WALKER = "gymnasium.envs.box2d.lunar_lander", "gymnasium.envs.box2d.bipedal_walker"
_LANDER_FEATURES = (
    "x",
    "y",
    "x velocity",
    "y velocity",
    "angle",
    "angular velocity",
    "leg 1 contact",
    "leg 2 contact",
)
_WALKER_FEATURES = (
    *("hull angle", "hull angular velocity", "x velocity", "y velocity"),
    *(
        feature.format(leg)
        for leg in (1, 2)
        for feature in ("hip {} angle", "hip {} speed", "knee {} angle", "knee {} speed", "leg {} contact")
    ),
    *(f"lidar {ray}" for ray in range(10)),
)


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
    """By the simulator, as a wrapper may change the reward. Of one in another process, only that can be seen."""
    if not step.terminated or step.env is None:
        return bool(step.terminated and step.reward <= 0)
    env = step.env.unwrapped
    return bool(env.lander.awake if hasattr(env, "lander") else env.game_over or env.hull.position.x < 0)


def _new_world(env: Any) -> None:
    """BipedalWalker keeps its Box2D world, in which the order of old bodies changes how later contacts are solved."""
    env._destroy()
    env.world = type(env.world)(env.world.gravity)


def _lander_actions(env: Any) -> tuple[str, ...]:
    if attribute(env, "continuous"):
        return "main engine", "side engines"
    return "do nothing", "left engine", "main engine", "right engine"


PRESETS = {
    _LANDER: Preset(
        matches=lambda env: has_attribute(env, "_clean_particles"),
        components=lambda env: LANDER if steps_as(env) == _LANDER else None,
        action_names=_lander_actions,
        feature_names=lambda env: _LANDER_FEATURES,
        failure=lambda env: _has_crashed,
        stop_drawing=_stop_exhaust,
        lead_in=7,  # a particle's life of at most 1 falls by 0.15 a frame
        pause=lambda venv, lanes: _keep_exhaust_in(_LatestParticle, venv, lanes),
        resume=lambda venv, lanes, step: _keep_exhaust_in(list, venv, lanes),
    ),
    _WALKER: Preset(
        matches=lambda env: has_attribute(env, "_generate_clouds"),
        components=lambda env: WALKER if steps_as(env) == _WALKER else None,
        action_names=lambda env: ("hip 1", "knee 1", "hip 2", "knee 2"),
        feature_names=lambda env: _WALKER_FEATURES,
        failure=lambda env: _has_crashed,
        resume=_aim_lidar,
        forget_episodes=_new_world,
    ),
}
