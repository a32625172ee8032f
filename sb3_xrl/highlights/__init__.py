"""What the agent does when it matters: HIGHLIGHTS summaries."""

from sb3_xrl.highlights.importance import State
from sb3_xrl.highlights.recorder import HighlightsRecorder
from sb3_xrl.highlights.summarizing import summarize

__all__ = ["HighlightsRecorder", "State", "summarize"]
