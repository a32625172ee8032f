"""Episodes in which a model's predictions are kept beside the rewards that follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.alternatives import alternatives_in, moves_in
from sb3_xrl.agents.critics import Critic
from sb3_xrl.agents.episodes import EpisodeRunner, Steps, in_batches
from sb3_xrl.decomposition import calibration
from sb3_xrl.rewards.contract import SumHistory, read_components
from sb3_xrl.rewind.record import row_checksums
from sb3_xrl.utils.progress import progress


@dataclass
class Trial:
    """One episode. For each step: the components' rewards, the bars of the action, and the action itself."""

    rewards: list[list[float]] = field(default_factory=list)
    predicted: list[np.ndarray] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    fingerprints: list[int] = field(default_factory=list)
    is_cut: bool = False

    def __len__(self) -> int:
        """A cut episode's last prediction stands for all that follows, so that step cannot be judged."""
        return len(self.rewards) - self.is_cut

    def returns(self, gamma: float) -> np.ndarray:
        """(steps, components), discounted."""
        tail = self.predicted[-1] * self.is_cut
        return calibration.discounted_returns(np.array(self.rewards, float)[: len(self)], tail, gamma)

    def tail_weights(self, gamma: float) -> np.ndarray:
        """For each step, the weight of the model's own estimate in its return."""
        return gamma ** (len(self) - np.arange(len(self))) * self.is_cut

    def at(self, step: int, gamma: float) -> np.ndarray:
        """One step's bars, its returns, and the part of those that is the model's own estimate."""
        tail = self.tail_weights(gamma)[step] * self.predicted[-1]
        return np.array([self.predicted[step], self.returns(gamma)[step], tail])

    def parts_from(self, other: Trial, step: int) -> bool:
        """Whether both saw the same up to this step, and there took different actions."""
        same_past = self.fingerprints[: step + 1] == other.fingerprints[: step + 1]
        return same_past and step < len(self) and self.actions[step] != other.actions[step]


def _cut_alike(trials: list[Trial]) -> None:
    """At the time limit, let the last prediction stand also for episodes that ended on that very step.

    That prediction includes the step's risk. To keep the real reward where it struck would count it twice.
    """
    limit = max((len(trial.rewards) for trial in trials), default=0)
    longest = [trial for trial in trials if len(trial.rewards) == limit]
    if any(trial.is_cut for trial in longest):
        for trial in longest:
            trial.is_cut = True


@dataclass
class Trials:
    """Runs a model's episodes, the same ones each time."""

    model: Critic
    runner: EpisodeRunner
    n_episodes: int
    seed: int
    deterministic: bool
    max_steps: int | None
    progress_bar: bool | None
    sums: SumHistory = field(default_factory=SumHistory)

    def run(self, title: str, detours: Mapping[int, int] | None = None) -> dict[int, Trial]:
        """:param detours: run only these episodes, and take a random other action at that step of each"""
        self.runner.rewind()
        trials: dict[int, Trial] = defaultdict(Trial)
        rounds = [r for r in self.runner.rounds(self.n_episodes) if detours is None or detours.keys() & r]
        with progress(
            self.progress_bar, title, sum(map(len, rounds)), "lower n_episodes or max_steps", unit="episode"
        ) as bar:
            for steps in in_batches(self._play(rounds, detours or {}, trials, bar)):
                self._predict(steps, trials)
        _cut_alike(list(trials.values()))
        return dict(trials)

    def _play(
        self, rounds: list[range], detours: Mapping[int, int], trials: dict[int, Trial], bar: tqdm
    ) -> Iterator[Steps]:
        space = ActionSpace(self.runner.venv.action_space, None)
        changes = alternatives_in(space) if space.is_discrete else moves_in(space)
        keep, offset = (np.array([getattr(each, name) for each in changes]) for name in ("keep", "offset"))

        def steer(episodes: range, step: int, actions: np.ndarray, available: Any) -> None:
            for lane, episode in enumerate(episodes):
                if detours.get(episode) == step:
                    rows = space.steer(own := actions[lane].ravel(), keep, offset, None)
                    is_other = (rows != own).any(axis=1)
                    if space.is_discrete and available is not None:
                        is_other &= available[lane]
                    if is_other.any():
                        row = np.random.default_rng([self.seed, episode, 3]).choice(np.flatnonzero(is_other))
                        actions[lane] = rows[row].reshape(actions.shape[1:])

        for episodes in rounds:
            for steps, infos in self.runner.play(
                episodes,
                self.seed,
                self.deterministic,
                self.max_steps,
                steer=steer if detours else None,
                bar=bar,
            ):
                for episode, reward, info in zip(
                    steps.episode.tolist(), steps.reward.tolist(), infos, strict=True
                ):
                    trials[episode].rewards.append(
                        read_components(info, self.model.components, reward, self.sums)
                    )
                yield steps

    def _predict(self, steps: Steps, trials: dict[int, Trial]) -> None:
        values = self.model.values_of(steps.observation, steps.memory, steps.action[:, None])[:, 0]
        if not np.isfinite(values).all():
            raise ValueError("The model's values are not finite: it diverged, or the observations hold NaN.")
        columns = (
            steps.episode.tolist(),
            steps.action.tolist(),
            values.astype(float),
            row_checksums(steps.observation),
            (steps.done & ~steps.terminated).tolist(),
        )
        for episode, action, bars, checksum, is_cut in zip(*columns, strict=True):
            trial = trials[episode]
            trial.predicted.append(bars)
            trial.actions.append(action)
            trial.fingerprints.append(checksum)
            trial.is_cut = is_cut
