"""Chance that Python cannot see. A generator inside compiled code would give every rollout the same future."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from sb3_xrl.presets import preset_for
from sb3_xrl.rewind import rng
from sb3_xrl.rewind.capture import CannotCapture, Capture
from sb3_xrl.rewind.graph import LIBRARIES, compiled_bases, kind_of, package_of, walk
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.utils.caching import cached_by_class
from sb3_xrl.utils.wrappers import layers

# The standard library's ways to reach compiled code and other programs.
_DOORS = {"ctypes", "_ctypes", "_random", "_socket", "subprocess", "multiprocessing"}
_SEEDS_TO_TRY = 4


def refuse_hidden_generators(
    pool: EnvPool, live: Any, options: dict | None, is_partly_outside: bool, play: Callable[[Recording], Any]
) -> None:
    """Raise if the seed decides anything in an environment that has a place to hide a generator.

    A random start and a generator inside C look the same from outside, so the environment must say which it has.

    :param is_partly_outside: whether a copy of all its attributes was found to lack some of its state
    :param play: plays a recording to its end, always in the same way
    """
    preset = preset_for(live)
    if preset.reseed or preset.draws_only_in_python or any(map(_speaks_of_reseeding, layers(live))):
        return
    episodes, is_suspect = set(), is_partly_outside
    for seed in range(_SEEDS_TO_TRY):
        recording = Recording.begin(pool, seed, options)
        env = recording.simulation.env
        foreign = _foreign_objects(env)
        if not seed and any(kind_of(type(part)) in ("physics", "native") for part in walk([env])):
            is_suspect = False  # that explains what the copy lacked
        if not (foreign or is_suspect):
            return
        before = _pickled(foreign)
        rng.reseed_all(rng.own_generators(env), 0)
        pool.global_rngs.reseed_all(0)
        play(recording)
        is_suspect |= before is None or before != _pickled(_foreign_objects(env))
        episodes.add((recording.start.digest, *(step.digest for step in recording.transitions)))
        if is_suspect and len(episodes) > 1:
            holder = f"a {type(foreign[0]).__name__}" if foreign else "something outside its attributes"
            raise ValueError(
                f"{env} keeps state in {holder}, where a random generator could not be reseeded. "
                "Every rollout would then have the same future. Give the environment a reseed(seed) method that "
                "seeds that generator and leaves the state alone; if there is none, say so with "
                "env.unwrapped.reseed = None"
                + (
                    " (on the command line, --no-hidden-rng). explain_global needs neither"
                    * (not isinstance(live, gym.Env))
                )
                + "."
            )


def is_in_sight(method: str, env: Any) -> bool:
    """Whether every generator that the environment has can be found, so that none moving means no chance."""
    if method == "batch":  # a batch is handed its generators
        return True
    if method == "replay" or _foreign_objects(env):
        return False
    try:
        return method == "capture" or bool(Capture(env))
    except CannotCapture:
        return False


def _foreign_objects(env: Any) -> list[Any]:
    """Its objects of unknown compiled code, inside which a generator could not be found."""
    return [part for part in walk([env]) if _is_foreign(type(part))]


@cached_by_class
def _is_foreign(cls: Any) -> bool:
    if kind_of(cls) not in ("opaque", "plain"):
        return False
    packages = {*map(package_of, compiled_bases(cls))}
    is_pointer = cls.__name__ in ("SwigPyObject", "PyCapsule")
    return is_pointer or bool(packages - LIBRARIES or (packages | {package_of(cls)}) & _DOORS)


def _speaks_of_reseeding(layer: Any) -> bool:
    return hasattr(type(layer), "reseed") or vars(layer).get("reseed", False) is None


def _pickled(objects: list[Any]) -> bytes | None:
    try:
        return pickle.dumps(objects)
    except Exception:  # an object's own hooks may raise anything
        return None
