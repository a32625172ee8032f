"""The guard on what the models are shown, for which a few episodes may have to be played."""

from __future__ import annotations

import functools
from typing import Any
from weakref import WeakKeyDictionary

from sb3_xrl.agents.training_inputs import SAMPLE_STEPS
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rollouts.actors import ModelActor
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.utils import batches

_MOST_EPISODES = 16
# For each model, the environments in which it has passed, known by their first observations.
_PASSED: WeakKeyDictionary[Any, set[Any]] = WeakKeyDictionary()


def check_inputs(engine: RolloutEngine, options: dict | None) -> None:
    """Raise if a model's observations are not those of its training."""
    for actor in dict.fromkeys(engine.intervention.policies):
        if isinstance(actor, ModelActor):
            tried: list[Any] = []
            actor.inputs.check(functools.partial(_sample, engine, actor, options, tried))
            _PASSED.setdefault(actor.agent.model, set()).update(tried)


def _sample(engine: RolloutEngine, actor: ModelActor, options: dict | None, tried: list[Any]) -> Any:
    """What the model sees in a few episodes; None if it has passed in this environment before."""
    model = actor.agent.model
    shown = actor.shown = []
    try:
        with engine.isolated():
            for seed in range(_MOST_EPISODES):
                recording = Recording.begin(engine.pool, seed, options)
                if not seed:
                    tried.append(
                        (recording.start.digest, repr(actor.inputs.observation_space), model.num_timesteps)
                    )
                    if tried[0] in _PASSED.get(model, ()):
                        return None
                list(engine.play(recording, engine.intervention.first_memory(), seed, SAMPLE_STEPS // 2))
                if sum(len(batches.flatten(batch)) for batch in shown) >= SAMPLE_STEPS:
                    break
    finally:
        actor.shown = None
    return batches.concatenate(shown) if shown else None
