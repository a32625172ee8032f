"""One view of any SB3 model, and of the environment that it acts in."""

from sb3_xrl.agents.agent import Agent, Decision, Observations, evaluating

__all__ = ["Agent", "Decision", "Observations", "evaluating"]
