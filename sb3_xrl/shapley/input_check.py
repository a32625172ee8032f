"""The guard on what a team's models are shown, for which a few episodes may have to be played."""

from __future__ import annotations

import copy
import functools
from typing import Any

from sb3_xrl.agents.training_inputs import SAMPLE_STEPS
from sb3_xrl.rewind.snapshots import Start
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.shapley.episodes import Episode, RestoreMethod
from sb3_xrl.utils import batches

_MOST_EPISODES = 16


def check_inputs(engine: RolloutEngine, options: dict | None) -> None:
    """Raise if a model's observations are not those of its training."""
    for actor in dict.fromkeys(engine.team.policies):
        if isinstance(actor, ModelActor):
            actor.inputs.check(functools.partial(_sample, engine, actor, options))


def _sample(engine: RolloutEngine, actor: ModelActor, options: dict | None) -> Any:
    shown = actor.shown = []
    try:
        with engine.isolated():
            for seed in range(_MOST_EPISODES):
                engine.bench.global_rngs.reseed_all(seed)
                simulation = Start(seed, None, scramble=True).prepare(None, engine.bench)
                simulation.reset(seed, copy.deepcopy(options))
                memory, n_steps = engine.team.first_memory(), SAMPLE_STEPS // 2
                for _ in Episode().play(engine, simulation, memory, seed, RestoreMethod("replay"), n_steps):
                    pass
                if sum(len(batches.flatten(batch)) for batch in shown) >= SAMPLE_STEPS:
                    break
    finally:
        actor.shown = None
    return batches.concatenate(shown) if shown else None
