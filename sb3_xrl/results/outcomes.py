"""How an agent's episodes went."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.wording import counted, listed, number, with_margin

_Z = 1.96
_NAMED_SEEDS = 5
NEARLY_ALWAYS = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes(Result):
    """Each episode's return, length and ending. Returns are undiscounted; a margin is half a 95% interval.

    :param seeds: the seed from which each episode started
    :param endings: "terminated", "truncated", or "cut" by ``max_steps`` or as a stuck game
    :param failed: None if failure is not defined
    :param failure_rule: what defines it: "failure", "is_success" or "preset"
    :param component_returns: (episodes, components)
    :param component_margin: (components,): of their means
    :param action_names: a ``Discrete`` space's actions; each choice of each dimension of a compound one; or each
        bound of each dimension of a continuous one
    :param action_shares: the share of all steps in which each was taken, or reached
    :param dimensions: the names of a continuous action's
    :param action_rewards: (actions, components): what an episode is paid on the steps with each ``Discrete`` action
    :param monitored_returns: the returns as the environment's ``Monitor`` reports them, if it has one
    :param training_returns: those of the last episodes of training, if they compare with ``logged_returns``
    :param can_sample: whether the model's sampled actions may differ from its likeliest
    """

    seeds: np.ndarray = field(repr=False)
    returns: np.ndarray = field(repr=False)
    lengths: np.ndarray = field(repr=False)
    endings: tuple[str, ...] = field(repr=False)
    failed: np.ndarray | None = field(repr=False)
    failure_rule: str | None
    components: tuple[str, ...]
    component_returns: np.ndarray = field(repr=False)
    return_margin: float
    length_margin: float
    component_margin: np.ndarray = field(repr=False)
    action_names: tuple[str, ...]
    action_shares: np.ndarray
    dimensions: tuple[str, ...] | None = field(default=None, repr=False)
    action_rewards: np.ndarray | None = field(default=None, repr=False)
    monitored_returns: np.ndarray | None = field(default=None, repr=False)
    training_returns: np.ndarray | None = field(default=None, repr=False)
    can_sample: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        freeze_names(self, "action_names")
        object.__setattr__(self, "endings", tuple(self.endings))
        count = len(self.endings)
        for name, kind in (("seeds", np.int64), ("returns", float), ("lengths", np.int64)):
            freeze_array(self, name, (count,), kind)
        if self.failed is not None:
            freeze_array(self, "failed", (count,), bool)
        freeze_array(self, "component_returns", (count, len(self.components)), float)
        freeze_array(self, "component_margin", (len(self.components),), float)
        freeze_array(self, "action_shares", (len(self.action_names),), float)
        shapes = (len(self.action_names), len(self.components)), (count,), (None,)
        for name, shape in zip(
            ("action_rewards", "monitored_returns", "training_returns"), shapes, strict=True
        ):
            if getattr(self, name) is not None:
                freeze_array(self, name, shape, float)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def logged_returns(self) -> np.ndarray:
        """As training would log them. A ``Monitor`` may lie inside a wrapper that changes the reward."""
        return self.returns if self.monitored_returns is None else self.monitored_returns

    @property
    def saturated(self) -> dict[str, float]:
        """The continuous dimensions that are nearly always at a bound, each with its share of the steps."""
        shares = self.action_shares.reshape(-1, 2).sum(axis=1) if self.dimensions else ()
        found = zip(self.dimensions or (), shares, strict=True)
        return {
            name: float(share) for name, share in found if NEARLY_ALWAYS <= share < 2
        }  # 2: its bounds are equal

    @property
    def mean_length(self) -> float:
        return float(self.lengths.mean())

    @property
    def component_means(self) -> np.ndarray:
        """(components,)."""
        return self.component_returns.mean(axis=0)

    @property
    def failure_rate(self) -> float | None:
        return None if self.failed is None else float(self.failed.mean())

    @property
    def failure_interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval of the failure rate."""
        if (rate := self.failure_rate) is None:
            return None
        prior = _Z**2 / len(self.returns)
        middle, half = rate + prior / 2, math.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
        return max((middle - half) / (1 + prior), 0.0), min((middle + half) / (1 + prior), 1.0)

    @property
    def about_returns(self) -> str:
        """The mean return and length, in words."""
        earned, length = with_margin(self.mean_return, self.return_margin), number(self.mean_length)
        text = f"Over {counted(len(self.returns), 'episode')}, the agent earns {earned} in {length} steps on average."
        if len(self.components) == 1:
            return text
        means = self.component_means
        parts = (
            f"{self.components[index]} {with_margin(means[index], self.component_margin[index], '+')}"
            for index in np.argsort(-np.abs(means), kind="stable")
        )
        return f"{text} By component: {listed(parts)}."

    @property
    def about_failures(self) -> str:
        """How often it fails; or where failure is not defined, which episodes are the worst."""
        count = len(self.returns)
        if self.failed is None or self.failure_interval is None:
            if count > 1 and not np.ptp(self.returns):
                return "Every episode earns the same."
            worst = np.argsort(self.returns, kind="stable")[: max(min(count // 2, 3), 1)]
            # Rewards may be float32, so a sum that should be 0 may not be.
            returns = self.returns * (np.abs(self.returns) > 1e-6 * np.abs(self.returns).max())
            named = listed(f"{number(returns[index])} (seed {self.seeds[index]})" for index in worst)
            return f"Its worst {'episodes earn' if len(worst) > 1 else 'episode earns'} {named}."
        low, high = self.failure_interval
        n_cut = int(np.sum(np.equal(self.endings, "cut") & ~self.failed))
        cut = f" Another {n_cut:,} did not get to end, so the true rate may be higher." * bool(n_cut)
        if n_cut and not self.failed.any():
            return f"It fails in none of them, but {n_cut:,} did not get to end."
        if not self.failed.any():
            return f"It fails in none of them, which puts its rate of failure below {high:.0%}."
        seeds = self.seeds[self.failed]
        named = f"{'among them' if len(seeds) > _NAMED_SEEDS else 'on'} seed{'s' * (len(seeds) > 1)}"
        rate = f"{self.failure_rate:.0%}; {low:.0%} to {high:.0%}"
        return f"It fails in {len(seeds):,} of them ({rate}), {named} {listed(map(str, seeds[:_NAMED_SEEDS]))}.{cut}"

    def __str__(self) -> str:
        common = [
            index for index in np.argsort(-self.action_shares, kind="stable") if self.action_shares[index]
        ]
        shares = listed(f"{self.action_names[index]} {self.action_shares[index]:.0%}" for index in common)
        return f"{self.about_returns} {self.about_failures} Its actions: {shares or 'never at a bound'}."
