"""Chance that Python cannot see. A generator inside compiled code would give every rollout the same future."""

from __future__ import annotations

import copy
import pickle
from typing import Any

from sb3_xrl.rewind import rng as generators
from sb3_xrl.rewind.record import digest_of
from sb3_xrl.rewind.simulation import layers
from sb3_xrl.rewind.snapshots import Start
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.shapley.episodes import Episode, RestoreMethod

_SEEDS_TO_TRY = 4


def refuse_hidden_generators(
    engine: RolloutEngine, live: Any, options: dict | None, is_partly_outside: bool
) -> None:
    """Raise if the seed decides anything in an environment that has a place to hide a generator.

    A random start and a generator inside C look the same from outside, so the environment must say which it has.

    :param is_partly_outside: whether a copy of all its attributes was found to lack some of its state
    """
    if any(map(_speaks_of_reseeding, layers(live))):
        return
    episodes, is_suspect = set(), is_partly_outside
    for seed in range(_SEEDS_TO_TRY):
        simulation = Start(seed, None, scramble=True).prepare(None, engine.bench)
        simulation.reset(seed, copy.deepcopy(options))
        foreign = generators.foreign_objects(simulation.env)
        if not seed and generators.holds_known_physics(simulation.env):
            is_suspect = False  # that explains what the copy lacked
        if not (foreign or is_suspect):
            return
        first, before, episode = digest_of(simulation), _pickled(foreign), Episode()
        generators.reseed_all(generators.own_generators(simulation.env), 0)
        engine.bench.global_rngs.reseed_all(0)
        for _ in episode.play(engine, simulation, engine.team.first_memory(), 0, RestoreMethod("replay")):
            pass
        is_suspect |= before is None or before != _pickled(generators.foreign_objects(simulation.env))
        episodes.add((first, *(step.digest for step in episode.transitions)))
        if is_suspect and len(episodes) > 1:
            holder = f"a {type(foreign[0]).__name__}" if foreign else "something outside its attributes"
            raise ValueError(
                f"{simulation.env} keeps state in {holder}, where a random generator could not be reseeded. "
                "Every rollout would then have the same future. Give the environment a reseed(seed) method that "
                "seeds that generator and leaves the state alone; if there is none, say so with "
                "env.unwrapped.reseed = None. explain_global needs neither."
            )


def _speaks_of_reseeding(layer: Any) -> bool:
    return hasattr(type(layer), "reseed") or vars(layer).get("reseed", False) is None


def _pickled(objects: list[Any]) -> bytes | None:
    try:
        return pickle.dumps(objects)
    except Exception:  # an object's own hooks may raise anything
        return None
