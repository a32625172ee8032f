"""Resume any SB3 training after a kill, to the same weights."""

from sb3_xrl.resuming.callback import ResumeCallback

__all__ = ["ResumeCallback"]
