"""Which inputs an agent relies on, and what they are worth."""

from sb3_xrl.attribution.attributing import attribute

__all__ = ["attribute"]
