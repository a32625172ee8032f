"""What changed between agents."""

from sb3_xrl.diagnosis.comparing import compare
from sb3_xrl.diagnosis.diagnosing import diagnose

__all__ = ["compare", "diagnose"]
