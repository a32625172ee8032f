"""Frozen, validated results and their file format."""

from sb3_xrl.results.base import Result
from sb3_xrl.results.decomposition import Contrast, Decomposition
from sb3_xrl.results.files import load
from sb3_xrl.results.shapley import ShapleyValues

__all__ = ["Contrast", "Decomposition", "Result", "ShapleyValues", "load"]
