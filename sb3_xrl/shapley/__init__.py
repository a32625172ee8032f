"""Who in the team earned the reward: Shapley values from rollouts."""

from sb3_xrl.shapley.explainer import ShapleyExplainer

__all__ = ["ShapleyExplainer"]
