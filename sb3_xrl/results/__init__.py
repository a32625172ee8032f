"""Frozen, validated results and their file format."""

from sb3_xrl.results.attribution import Attribution, PatchedImage
from sb3_xrl.results.base import Result
from sb3_xrl.results.comparison import Comparison
from sb3_xrl.results.decomposition import Contrast, Decomposition
from sb3_xrl.results.diagnosis import Diagnosis, Finding
from sb3_xrl.results.failure import Failure
from sb3_xrl.results.faithfulness import Faithfulness
from sb3_xrl.results.files import load
from sb3_xrl.results.measured_contrast import MeasuredContrast
from sb3_xrl.results.outcomes import Outcomes
from sb3_xrl.results.shapley import ShapleyValues
from sb3_xrl.results.summary import Clip, Summary
from sb3_xrl.results.team_summary import TeamClip, TeamSummary
from sb3_xrl.results.what_if import Counterfactual, Future, WhatIf

__all__ = [
    "Attribution",
    "Clip",
    "Comparison",
    "Contrast",
    "Counterfactual",
    "Decomposition",
    "Diagnosis",
    "Failure",
    "Faithfulness",
    "Finding",
    "Future",
    "MeasuredContrast",
    "Outcomes",
    "PatchedImage",
    "Result",
    "ShapleyValues",
    "Summary",
    "TeamClip",
    "TeamSummary",
    "WhatIf",
    "load",
]
