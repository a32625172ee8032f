"""Reward components: the contract and the wrapper."""

from sb3_xrl.rewards.contract import COMPONENTS_KEY, Step
from sb3_xrl.rewards.wrapper import RewardComponents

__all__ = ["COMPONENTS_KEY", "RewardComponents", "Step"]
