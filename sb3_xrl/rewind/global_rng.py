"""The global random generators, which models and environments may draw from."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th


def global_random_state() -> tuple[Any, ...]:
    """The state of Python's, NumPy's and torch's global generators."""
    # Asking for a GPU's state would start CUDA in a process that does not use it.
    gpus = th.cuda.get_rng_state_all() if th.cuda.is_initialized() else []
    return random.getstate(), np.random.get_state(), th.get_rng_state(), gpus


def set_global_random_state(state: tuple[Any, ...]) -> None:
    """Put back what :func:`global_random_state` gave."""
    python, numpy, cpu, gpus = state
    random.setstate(python)
    np.random.set_state(numpy)
    th.set_rng_state(cpu)
    th.cuda.set_rng_state_all(gpus[: th.cuda.device_count()] if gpus else [])


@contextmanager
def kept_global_random_state() -> Iterator[None]:
    """Put the global generators back as they were when the block ends."""
    state = global_random_state()
    try:
        yield
    finally:
        set_global_random_state(state)


def seed_global_generators(seed: int) -> None:
    """Seed Python's, NumPy's and torch's CPU generators; use inside :func:`kept_global_random_state`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.default_generator.manual_seed(seed)
