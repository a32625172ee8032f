"""Training teams of agents."""

from sb3_xrl.marl.training import team_vec_env, train_team

__all__ = ["team_vec_env", "train_team"]
