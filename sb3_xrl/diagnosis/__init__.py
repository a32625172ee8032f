"""What changed between agents."""

from sb3_xrl.diagnosis.comparing import compare

__all__ = ["compare"]
