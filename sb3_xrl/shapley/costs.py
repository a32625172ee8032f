"""What explaining states will cost in simulator steps, so that a call can be fitted to a budget."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sb3_xrl.estimators import Plan
from sb3_xrl.estimators.regression import least_budget

# A step of PettingZoo's slowest environments takes about 0.5 ms an agent, so these are about ten minutes.
AGENT_STEPS = 1_000_000
# The survey of rewards gets this share of a budget of steps.
SURVEY_SHARE = 0.05
_LEAST_ROLLOUTS = 64


class Costs(NamedTuple):
    """:param has_chance: whether rollouts draw random numbers
    :param is_replayed: whether a rollout first replays the steps before its state
    :param horizon: the step to which rollouts last, if they were seen to outlast the real episode
    """

    has_chance: bool
    is_replayed: bool
    horizon: float = 0

    def rollout(self, length: float, step: float | None = None) -> float:
        """One rollout from this step of an episode of this length; by default from an average step."""
        step = (length - 1) / 2 if step is None else step
        return max(length, self.horizon) - step * (not self.is_replayed)

    def n_rollouts(self, plan: Plan) -> int:
        """For one state. A rollout that drew no random number is not repeated."""
        is_enumerated = not self.has_chance and plan.method in ("exact", "regression")
        return min(2**plan.n_players, plan.budget) if is_enumerated else plan.budget

    def state(self, plan: Plan, length: float, step: float | None = None) -> float:
        """Explaining one state, and verifying it, which takes about a rollout."""
        return (self.n_rollouts(plan) + 1) * self.rollout(length, step)

    def affordable(self, plan: Plan, rollout: float, n_steps: float) -> Plan:
        """The plan, with its budget lowered to fit one state into so many steps as far as its errors allow."""
        least = min(max(least_budget(plan.n_players), _LEAST_ROLLOUTS), plan.budget)
        budget = int(np.clip(n_steps / rollout - 1, least, plan.budget))
        return plan if budget >= self.n_rollouts(plan) else Plan.choose(plan.n_players, budget=budget)


def too_few_steps(step_budget: int, needed: float, purpose: str) -> ValueError:
    """:param needed: the steps, but for the survey's"""
    enough = float(f"{1.1 * needed / (1 - SURVEY_SHARE):.2g}")
    return ValueError(
        f"step_budget={step_budget:,} is too low for {purpose}. Raise it to about {enough:,.0f}, or group agents "
        "into fewer players."
    )
