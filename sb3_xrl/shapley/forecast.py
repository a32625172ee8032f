"""A call's progress bar, which counts simulator steps and learns how many are still to come."""

from __future__ import annotations

from collections.abc import Callable

from joblib import effective_n_jobs

from sb3_xrl.utils.progress import Progress


class Forecast:
    """A step in a worker counts for its share, so that the rate of the first seconds holds for the whole call."""

    def __init__(self, bar: Progress, n_jobs: int | None) -> None:
        self._bar, self._n_workers = bar, effective_n_jobs(n_jobs)
        self._steps_left: Callable[[], float] | None = None
        self._since_rollouts = 0

    def expect(self, steps_left: Callable[[], float]) -> None:
        """:param steps_left: is asked again whenever rollouts end"""
        self._steps_left = steps_left
        self._revise()

    def count(self, n_steps: int) -> None:
        """Steps that were just taken in this process."""
        self._since_rollouts += n_steps
        self._advance(n_steps)

    def begin_rollouts(self) -> None:
        self._since_rollouts = 0

    def end_rollouts(self, n_steps: int) -> None:
        """Some rollouts have ended, here or in a worker."""
        uncounted, self._since_rollouts = max(n_steps - self._since_rollouts, 0), 0
        self._bar.n += uncounted / self._n_workers
        self._revise()

    def finish(self) -> None:
        self._bar.total = self._bar.n = self._bar.n or 1

    def _revise(self) -> None:
        if self._steps_left is not None:
            self._bar.total = self._bar.n + max(self._steps_left(), 0) / self._n_workers
        self._advance(0)

    def _advance(self, n_steps: float) -> None:
        if self._bar.total:  # it is not done until it says so
            self._bar.total = max(self._bar.total, 1.01 * (self._bar.n + n_steps))
        self._bar.update(n_steps)
