"""Each result as the data that the page's script draws."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from PIL import Image

from sb3_xrl.findings.team import known_margins
from sb3_xrl.report import encoding, style
from sb3_xrl.report.outcome_plots import shown_actions
from sb3_xrl.report.side_by_side import SideBySide
from sb3_xrl.report.video import COUNTERFACTUAL_FPS
from sb3_xrl.results import (
    Clip,
    Comparison,
    Contrast,
    Counterfactual,
    Decomposition,
    Faithfulness,
    MeasuredContrast,
    Outcomes,
    Result,
    ShapleyValues,
    Summary,
    WhatIf,
)
from sb3_xrl.results.wording import UNMEASURED, with_margin

MOST_STATES = 1_000
_THUMBNAIL = (320, 160)


class Paints:
    """Gives each name one colour for the whole page."""

    def __init__(self) -> None:
        self.indices: dict[Hashable, int] = {}

    def __call__(self, names: Iterable[Hashable]) -> list[dict[str, Any]]:
        return [
            {"name": str(name), "paint": self.indices.setdefault(name, len(self.indices))} for name in names
        ]


class Views:
    """Turns results into JSON-ready dicts, and their frames into embedded media."""

    def __init__(self) -> None:
        self.components, self.players = Paints(), Paints()

    def paints(self) -> list[dict[str, Any]]:
        """The colour and pattern of each index in use."""
        count = max(len(self.components.indices), len(self.players.indices))
        return [{"colour": style.colour(index), "pattern": style.pattern(index)} for index in range(count)]

    def of(self, result: Result) -> dict[str, Any]:
        match result:
            case Summary():
                kind = result.method if result.method in ("failures", "disagreements") else "summary"
                return {"kind": kind, "clips": [self._clip(clip) for clip in result.clips]}
            case Clip():
                return {"kind": "summary", "clips": [self._clip(result)]}
            case Outcomes():
                return {"kind": "outcomes", **self._outcomes(result)}
            case Comparison():
                return {"kind": "comparison", **self._comparison(result)}
            case Decomposition():
                return {"kind": "decomposition", "bars": self._bars(result)}
            case WhatIf() | Counterfactual() | MeasuredContrast():
                return {"kind": "measured", **self._measured(result)}
            case Contrast():
                return {
                    "kind": "contrast",
                    "components": self.components(result.difference),
                    **_contrast(result),
                }
            case Faithfulness():
                return {"kind": "faithfulness", **self._faithfulness(result)}
            case ShapleyValues():
                return {"kind": "episode" if result.scope == "episode" else "credit", **self._credit(result)}
        raise TypeError(f"A report holds sb3_xrl's results, such as a Summary; got {type(result).__name__}.")

    def _clip(self, clip: Clip) -> dict[str, Any]:
        bars = None if clip.step_decompositions is None else self._bars(clip.step_decompositions)
        for contrast in bars["states"][clip.key_index]["contrasts"] if bars and clip.reason else ():
            contrast["sentence"] = contrast["sentence"].replace(
                UNMEASURED, "This is its belief, not what was measured."
            )
        return {
            "measured": None if clip.reason is None else self._measured(clip),
            "firstStep": clip.first_step,
            "key": clip.key_index,
            "labels": clip.step_labels,
            "importance": _numbers(clip.step_importance),
            "bars": bars,
            "risk": clip.risk and list(clip.risk.items()),
            "rescueStep": clip.step if clip.failure and clip.failure.rescue else None,
            "stepFrames": None if clip.step_frames is None else clip.step_frames.tolist(),
            "fps": clip.fps,
        }

    def _outcomes(self, outcomes: Outcomes) -> dict[str, Any]:
        rows = shown_actions(outcomes)
        return {
            "episodes": [_episodes("", outcomes)],
            "components": self.components(outcomes.components),
            "means": _amounts(outcomes.component_means, outcomes.component_margin),
            "actions": [outcomes.action_names[row] for row in rows],
            "shares": _numbers(outcomes.action_shares[rows]),
        }

    def _comparison(self, change: Comparison) -> dict[str, Any]:
        return {
            "episodes": [_episodes(name, each) for name, each in change.outcomes.items()],
            "pairs": [
                {
                    "components": self.components(p.components),
                    "clear": p.clear.tolist(),
                    **_amounts(p.difference, p.margin),
                }
                for p in change.pairs
            ],
        }

    def _measured(self, result: Any) -> dict[str, Any]:
        contrasts = measured_contrasts(result)
        return {
            "components": self.components(contrasts[0].difference if contrasts else ()),
            "contrasts": [_measured_contrast(contrast) for contrast in contrasts],
        }

    def _bars(self, why: Decomposition) -> dict[str, Any]:
        if why.is_batch and not 0 < len(why.action) <= MOST_STATES:
            raise ValueError(
                f"A report shows 1 to {MOST_STATES:,} states of a batch. Pass a slice: why[:100]."
            )
        states = [why[row] for row in range(len(why.action))] if why.is_batch else [why]
        return {
            "components": self.components(why.components),
            "actions": why.action_names,
            "states": [
                {
                    "action": state.action,
                    "available": state.open_actions.tolist(),
                    "absolute": _numbers(state.q_values),
                    "relative": _numbers(state.relative_values),
                    "contrasts": [_contrast(state.why_not(other)) for other in range(len(why.action_names))],
                }
                for state in states
            ],
        }

    def _faithfulness(self, trust: Faithfulness) -> dict[str, Any]:
        predicted, realised = trust.calibration()
        return {
            "components": self.components(trust.components),
            "predicted": _numbers(predicted.T),
            "realised": _numbers(realised.T),
            "allowed": _numbers(trust.allowed_error),
            "verdicts": list(trust.verdicts.values()),
        }

    def _credit(self, credit: ShapleyValues) -> dict[str, Any]:
        return {
            "players": self.players(credit.players),
            "values": _numbers(credit.values),
            "margins": _numbers(known_margins(credit)),
            "components": self.components(credit.components),
            "parts": None if credit.component_values is None else _numbers(credit.component_values),
            "fps": credit.fps,
        }


def measured_contrasts(result: Clip | WhatIf | Counterfactual | MeasuredContrast) -> list[MeasuredContrast]:
    """One for each available alternative that was played, the most telling first."""
    match result:
        case Clip():
            found = (
                each
                for one in (result.what_if_held, result.what_if)
                if one
                for each in measured_contrasts(one)
            )
            return sorted(
                found, key=lambda each: each.alternative != getattr(result.reason, "alternative", None)
            )
        case WhatIf():
            rows = np.flatnonzero(result.available & (result.n_futures > 0)).tolist()
            return [result.why_not(row) for row in sorted(rows, key=lambda row: row != result.most_telling)]
    return [result.contrast if isinstance(result, Counterfactual) else result]


def counterfactual_video(result: Any) -> dict[str, Any] | None:
    """The ``uri`` and ``size`` of a result's counterfactual as a video, if it has one."""
    if (
        clip := result if isinstance(result, Counterfactual) else getattr(result, "counterfactual", None)
    ) is None:
        return None
    screen = SideBySide(clip, sentence="")
    return {"uri": video_uri(screen.frames(COUNTERFACTUAL_FPS), COUNTERFACTUAL_FPS), "size": screen.size}


def video_uri(frames: Iterable[np.ndarray], fps: float) -> str:
    """The frames as an MP4 inside a URI."""
    return f"data:video/mp4;base64,{base64.b64encode(encoding.mp4_bytes(frames, fps)).decode()}"


def thumbnail_uri(frame: np.ndarray) -> str:
    """A small JPEG of the frame inside a URI."""
    image, content = Image.fromarray(frame), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _contrast(contrast: Contrast) -> dict[str, Any]:
    decisive = contrast.msx_plus + contrast.msx_minus
    return {
        "sentence": str(contrast),
        "difference": _numbers(list(contrast.difference.values())),
        "decisive": [index for index, name in enumerate(contrast.difference) if name in decisive],
    }


def _measured_contrast(contrast: MeasuredContrast) -> dict[str, Any]:
    names = list(contrast.difference)
    return {
        "sentence": str(contrast),
        **_amounts(list(contrast.difference.values()), list(contrast.margin.values())),
        "clear": [name in contrast.clear for name in names],
        "expected": None if contrast.expected is None else _numbers(list(contrast.expected.values())),
        "contradicted": [name in contrast.contradicted for name in names],
    }


def _amounts(values: Any, margins: Any) -> dict[str, Any]:
    values = np.nan_to_num(values)
    return {
        "difference": _numbers(values),
        "margin": _numbers(np.nan_to_num(margins, posinf=0)),
        "labels": [with_margin(value, margin, "+") for value, margin in zip(values, margins, strict=True)],
    }


def _episodes(name: str, outcomes: Outcomes) -> dict[str, Any]:
    """Of very many, an even share."""
    rows = slice(None, None, math.ceil(len(outcomes.returns) / MOST_STATES))
    return {
        "name": name,
        "seeds": outcomes.seeds[rows].tolist(),
        "returns": _numbers(outcomes.returns[rows]),
        "failed": None if outcomes.failed is None else outcomes.failed[rows].tolist(),
        "mean": _amounts([outcomes.mean_return], [outcomes.return_margin]),
    }


def _numbers(values: Any) -> Any:
    """Nested lists with six significant digits, and None for what JSON cannot hold."""
    array = np.asarray(values, dtype=float)
    flat = [
        float(f"{value:.6g}") if finite else None
        for value, finite in zip(array.flat, np.isfinite(array).flat, strict=True)
    ]
    return np.array(flat, dtype=object).reshape(array.shape).tolist()
