"""What tells one training run from another."""

from __future__ import annotations

import re
import zlib
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

# What belongs to the process, not to the run.
LOCAL = ("start_time", "verbose", "tensorboard_log")
_SCHEDULES = ("lr_schedule", "clip_range", "clip_range_vf")
_OBJECTS = re.compile(r"(?!_).*(_class|_kwargs|_space|_noise|train_freq)")


def identify(model: Any, settings: Any) -> dict[str, str]:
    """The run's hyperparameters and its point of departure, as text. Call it when training starts."""
    found: dict[str, Any] = {
        name: value
        for name, value in vars(model).items()
        if _OBJECTS.fullmatch(name)
        or (isinstance(value, int | float | str | None) and not name.startswith("_"))
    }
    for name in _SCHEDULES:
        if callable(schedule := getattr(model, name, None)):
            found[name] = [schedule(left) for left in (1.0, 0.5, 0.0)]
    found |= {
        "algorithm": type(model).__name__,
        "total_timesteps": model._total_timesteps,
        "n_episodes": getattr(model, "_episode_span", None),
        "the number of earlier updates": model._n_updates,
        # New weights are left out, as the number of threads changes their last bits.
        "the checksum of the trained weights": _checksum(model) if model._n_updates else None,
        "the checksum of the explained model": _checksum(getattr(model, "explained_model", None)),
        "settings": settings,
    }
    return {
        name: re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
        for name, value in found.items()
        if name not in LOCAL
    }


def _checksum(model: BaseAlgorithm | None) -> int | None:
    return None if model is None else zlib.crc32(model.policy.parameters_to_vector().tobytes())
