"""The global random generators, which models and environments may draw from."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th


@contextmanager
def kept_global_random_state() -> Iterator[None]:
    """Put Python's, NumPy's and torch's global generators back as they were when the block ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Asking for a GPU's state would start CUDA in a process that does not use it.
    devices = range(th.cuda.device_count()) if th.cuda.is_initialized() else ()
    try:
        with th.random.fork_rng(devices=devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_global_generators(seed: int) -> None:
    """Seed Python's, NumPy's and torch's CPU generators; use inside :func:`kept_global_random_state`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    th.default_generator.manual_seed(seed)
