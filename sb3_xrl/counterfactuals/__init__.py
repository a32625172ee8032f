"""What if it had acted otherwise: return to a state, take other actions, and measure what follows."""

from sb3_xrl.counterfactuals.measuring import what_if

__all__ = ["what_if"]
