"""What each feature is worth: the return that is lost if the agent always gets it from another visited state."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sb3_xrl.attribution.features import Features
from sb3_xrl.counterfactuals.branching import Brancher
from sb3_xrl.counterfactuals.intervention import EARNED, FAILED, LENGTH, OtherActions
from sb3_xrl.estimators.differences import margins, strictness
from sb3_xrl.rollouts.actors import ModelActor, Turn
from sb3_xrl.rollouts.lanes import Move
from sb3_xrl.utils import batches, noise

# A rollout's variant is the feature that is replaced in it, or one of these.
_NONE, _ALL = -1, -2
_ROLLOUTS_AT_A_TIME = 128


class ReplacedFeature(OtherActions):
    """At each step a new state is drawn, the same in all rollouts that share their luck."""

    def __init__(self, actor: ModelActor, features: Features, background: Any, failure: Any) -> None:
        super().__init__(actor, None, 1.0, failure, None)  # type: ignore[arg-type]
        self._features, self._background = features, background

    def begin(self, variants: np.ndarray, simulations: Sequence[Any]) -> Callable[[Turn], list[Move]]:
        kept = (variants != np.arange(len(self._features))) & (variants != _ALL)
        own: Any = self.policies[0]
        actor, n_rows = copy.copy(own), np.uint64(batches.length(self._background))

        def act(turn: Turn) -> list[Move]:
            lanes = np.flatnonzero(turn.lanes.due()[:, 0])
            others = batches.take(self._background, noise.mix(turn.seeds[lanes], 2) % n_rows)
            actor.preprocess = lambda *given: self._features.mixed(
                kept[lanes], own.preprocess(*given), others
            )
            turn.sampled[lanes] = True
            return actor.act(turn, {0: lanes})

        return act


def measure_worth(
    brancher: Brancher, seeds: Sequence[int], n_features: int, order: list[int], budget: float, bar: tqdm
) -> dict[str, Any]:
    """The fields of an ``Attribution``. Features are played in this order, and none is begun past the budget.

    Those that are not in it never change, and so are worth 0.

    :param brancher: opened, with a ``ReplacedFeature``
    """
    forks = [brancher.forks(brancher.episode(seed, number), [0])[0] for number, seed in enumerate(seeds)]
    luck, waiting = noise.mix(np.array(seeds), 3) >> np.uint64(1), [_NONE, _ALL, *order]
    earned: dict[int, np.ndarray] = {}
    failing: dict[int, float] = {}
    steps_each, own_steps, first_step = 0.0, 0.0, brancher.n_steps
    while waiting:
        room = (budget - brancher.n_steps) / steps_each if earned else 3
        count = int(min(max(_ROLLOUTS_AT_A_TIME // len(seeds), 1), room)) if earned else 3
        if count < 1:
            break
        some, waiting = waiting[:count], waiting[count:]
        variants = np.repeat(some, len(seeds))[:, None]
        horizons = [brancher.horizon(0)] * len(variants)
        values = brancher.play(forks * len(some), variants, np.tile(luck, len(some)), horizons)[0]
        earned |= zip(some, values[:, :EARNED].reshape(len(some), len(seeds), -1), strict=True)
        failing |= zip(some, values[:, FAILED].reshape(len(some), -1).mean(axis=1).tolist(), strict=True)
        # Without a feature it may fail early, but most are worth little, and take as long as its own play.
        own_steps = own_steps or values[: len(seeds), LENGTH].sum()
        steps_each = max((brancher.n_steps - first_step) / len(earned), own_steps)
        bar.total = math.ceil(max(min(budget, brancher.n_steps + steps_each * len(waiting)), bar.n))
    own = earned.pop(_NONE)
    parts = np.stack([own - each for each in earned.values()], axis=1)
    losses = np.concatenate([parts, parts.sum(axis=2, keepdims=True)], axis=2)
    # A rare crash without one feature widens the intervals of all, but for one that changed nothing at all.
    errors = margins(losses)
    errors[np.isfinite(errors) & ~np.any(losses, axis=(0, 2), keepdims=True)[0]] = 0
    lost, margin = np.zeros((2, n_features, losses.shape[2]))
    lost[order] = margin[order] = np.nan
    played = list(earned)[1:]
    lost[played], margin[played] = losses.mean(axis=0)[1:], errors[1:]
    increase = 0 * lost[:, -1]
    increase[played] = [failing[each] - failing[_NONE] for each in played]
    return {
        "failure_increase": increase if brancher.failure else None,
        "components": brancher.components,
        "return_lost": lost[:, -1],
        "return_margin": margin[:, -1],
        "component_lost": lost[:, :-1],
        "component_margin": margin[:, :-1],
        "n_episodes": len(seeds) * np.isin(np.arange(n_features), played),
        "strictness": np.full(n_features, strictness(np.array(len(seeds)), len(played))),
        "mean_return": float(own.sum(axis=1).mean()),
        "blind_lost": (float(losses[:, 0, -1].mean()), float(errors[0, -1])),
    }
