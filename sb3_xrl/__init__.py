"""Explain Stable-Baselines3 agents. Names load on first use, so importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_xrl.agents.loading import load_model
    from sb3_xrl.attribution import attribute
    from sb3_xrl.callbacks import ComponentLogger, HighlightsCallback
    from sb3_xrl.counterfactuals import what_if
    from sb3_xrl.decomposition import RDDQN, ActionCritic, DecomposedCritic, check_decomposition, decompose
    from sb3_xrl.diagnosis import compare, diagnose
    from sb3_xrl.highlights import HighlightsRecorder, summarize
    from sb3_xrl.marl import train_team
    from sb3_xrl.marl.sqddpg import SQDDPG
    from sb3_xrl.outcomes import evaluate
    from sb3_xrl.report import plot, show, write_clips, write_report, write_video
    from sb3_xrl.results import (
        Attribution,
        Clip,
        Comparison,
        Contrast,
        Counterfactual,
        Decomposition,
        Diagnosis,
        Faithfulness,
        Finding,
        Outcomes,
        ShapleyValues,
        Summary,
        TeamClip,
        TeamSummary,
        WhatIf,
        load,
    )
    from sb3_xrl.resuming import ResumeCallback
    from sb3_xrl.rewards import RewardComponents
    from sb3_xrl.shapley import ShapleyExplainer

_NAMES_BY_MODULE = {
    "agents.loading": ("load_model",),
    "attribution": ("attribute",),
    "callbacks": ("ComponentLogger", "HighlightsCallback"),
    "counterfactuals": ("what_if",),
    "decomposition": ("RDDQN", "ActionCritic", "DecomposedCritic", "check_decomposition", "decompose"),
    "diagnosis": ("compare", "diagnose"),
    "highlights": ("HighlightsRecorder", "summarize"),
    "marl": ("train_team",),
    "marl.sqddpg": ("SQDDPG",),
    "outcomes": ("evaluate",),
    "report": ("plot", "show", "write_clips", "write_report", "write_video"),
    "results": (
        "Attribution",
        "Clip",
        "Comparison",
        "Contrast",
        "Counterfactual",
        "Decomposition",
        "Diagnosis",
        "Faithfulness",
        "Finding",
        "Outcomes",
        "ShapleyValues",
        "Summary",
        "TeamClip",
        "TeamSummary",
        "WhatIf",
        "load",
    ),
    "resuming": ("ResumeCallback",),
    "rewards": ("RewardComponents",),
    "shapley": ("ShapleyExplainer",),
}

__all__ = [
    "RDDQN",
    "SQDDPG",
    "ActionCritic",
    "Attribution",
    "Clip",
    "Comparison",
    "ComponentLogger",
    "Contrast",
    "Counterfactual",
    "DecomposedCritic",
    "Decomposition",
    "Diagnosis",
    "Faithfulness",
    "Finding",
    "HighlightsCallback",
    "HighlightsRecorder",
    "Outcomes",
    "ResumeCallback",
    "RewardComponents",
    "ShapleyExplainer",
    "ShapleyValues",
    "Summary",
    "TeamClip",
    "TeamSummary",
    "WhatIf",
    "attribute",
    "check_decomposition",
    "compare",
    "decompose",
    "diagnose",
    "evaluate",
    "load",
    "load_model",
    "plot",
    "show",
    "summarize",
    "train_team",
    "what_if",
    "write_clips",
    "write_report",
    "write_video",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"sb3_xrl.{module}"), name)
    raise AttributeError(f"module 'sb3_xrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
