"""How an agent does: each episode's return, length and ending, and what its actions are."""

from sb3_xrl.outcomes.evaluating import evaluate

__all__ = ["evaluate"]
