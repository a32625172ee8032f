"""Plots, videos and pages. They read results, never a model."""

from sb3_xrl.report.page import show, write_report
from sb3_xrl.report.plots import plot
from sb3_xrl.report.video import write_clips, write_video

__all__ = ["plot", "show", "write_clips", "write_report", "write_video"]
