"""Running an engine's work here, on other cores or on a cluster."""

from __future__ import annotations

import functools
import io
import itertools
import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import cloudpickle
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.rewind.graph import CACHED_FUNCTION
from sb3_xrl.rollouts.engine import RolloutEngine

# The global generators belong to the process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()
_TRAINING_PARTS = ("env", "replay_buffer", "rollout_buffer", "_logger")


def is_parallel(n_items: int, n_jobs: int | None) -> bool:
    return n_items > 1 and effective_n_jobs(n_jobs) > 1


def run_all(
    function: Callable[[RolloutEngine, Any], Any],
    engine: RolloutEngine,
    items: Sequence[Any],
    n_jobs: int | None,
    small: Sequence[Any] = (),
) -> Generator[Any, None, None]:
    """Yield ``function(engine, item)`` for each item, in order. Closing this stops the workers.

    :param small: items that come first, and do not count when the work is divided
    """
    if not is_parallel(len(items), n_jobs):
        yield from (function(engine, item) for item in (*small, *items))
        return
    # Even shares of up to 8 items, the same number for each worker.
    n_workers = effective_n_jobs(n_jobs)
    n_shares = min(len(items), n_workers * math.ceil(len(items) / (8 * n_workers)))
    edges = [len(items) * share // n_shares for share in range(n_shares + 1)]
    shares = ([*(() if start else small), *items[start:stop]] for start, stop in itertools.pairwise(edges))
    # One pickle holds the engine and its items, so that what they share is still shared in the worker.
    parcels = (_pack((function, engine, share)) for share in shares)
    tasks = map(delayed(_work), parcels)
    is_lazy = get_active_backend()[0].supports_return_generator
    answers = pool(n_jobs)(tasks) if is_lazy else _in_rounds(tasks, n_workers)
    try:
        for results in answers:
            yield from results
    finally:
        with warnings.catch_warnings(action="ignore"):  # of the tasks that this cancels
            answers.close()


def pool(n_jobs: int | None) -> Parallel:
    """joblib's workers, set up to end with this process. joblib restarts them whenever the set-up differs."""
    return Parallel(
        n_jobs, return_as="generator", batch_size=1, initializer=_end_with, initargs=(os.getpid(),)
    )


def _in_rounds(tasks: Iterator[Any], n_workers: int) -> Generator[Any, None, None]:
    """For a backend that gives all its answers at once, so that progress and checkpoints still keep up."""
    with Parallel(n_workers, batch_size=1) as parallel:
        while some := list(itertools.islice(tasks, 2 * n_workers)):
            yield from parallel(some)


def _end_with(owner: int) -> None:
    """joblib's own workers would outlive an owner that is killed. A cluster's workers never run this."""

    def watch() -> None:
        # The owner's process id lives on until someone waits for it, but its children change hands at once.
        while os.getppid() == owner:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":  # elsewhere, an orphan keeps its parent's id
        threading.Thread(target=watch, daemon=True).start()


def _work(parcel: bytes) -> list[Any]:
    with _ONE_AT_A_TIME:
        function, engine, items = pickle.loads(parcel)
        with engine.isolated():
            return [function(engine, item) for item in items]


def _pack(work: Any) -> bytes:
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(work)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"The environment or a policy cannot be sent to a worker ({error}). Pass a function that makes the "
            "environment, keep open files and connections out of policies, or use n_jobs=1."
        ) from error
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseAlgorithm):
            return object.__new__, (type(obj),), vars(obj) | dict.fromkeys(_TRAINING_PARTS)
        if isinstance(obj, CACHED_FUNCTION) and (obj.__module__ == "__main__" or "<" in obj.__qualname__):
            # It would be sent by a name that no worker can import.
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
