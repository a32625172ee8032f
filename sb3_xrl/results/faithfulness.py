"""How well a model's bars match the returns that really follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names


@dataclass(frozen=True, kw_only=True, eq=False)
class Faithfulness(Result):
    """Each head's prediction beside the discounted return of its component. ``str()`` gives the verdict.

    Arrays have one entry per component unless stated. Intervals are (components, 2), at 95%, and count
    episodes, not steps, as independent.

    :param components: the components' names
    :param predicted: (states, components), the bars of the action taken
    :param realised: (states, components), the returns that followed
    :param episode: (states,), each state's episode
    :param bias: the mean of predicted minus realised
    :param rmse: the root mean square of predicted minus realised, which includes the environment's own chance
    :param systematic_error: the part of that error which the bars themselves predict; 0 for a faithful head
    :param allowed_error: the systematic error that is tolerated
    :param tail_weight: the mean weight that the model's own estimate has in returns cut by a time limit
    """

    components: tuple[str, ...]
    predicted: np.ndarray
    realised: np.ndarray
    episode: np.ndarray
    bias: np.ndarray
    bias_interval: np.ndarray
    rmse: np.ndarray
    rmse_interval: np.ndarray
    systematic_error: np.ndarray
    systematic_error_interval: np.ndarray
    allowed_error: np.ndarray
    tail_weight: float

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        size = len(self.components)
        freeze_array(self, "predicted", (None, size), float)
        freeze_array(self, "realised", self.predicted.shape, float)
        freeze_array(self, "episode", self.predicted.shape[:1], np.int64)
        freeze_array(self, "allowed_error", (size,), float)
        for name in ("bias", "rmse", "systematic_error"):
            freeze_array(self, name, (size,), float)
            freeze_array(self, f"{name}_interval", (size, 2), float)

    @property
    def mean_return(self) -> np.ndarray:
        """Each component's mean discounted return over the states."""
        return self.predicted.mean(axis=0) - self.bias

    @property
    def relative_bias(self) -> float:
        """The summed absolute bias over the summed absolute mean returns."""
        bias, size = float(np.abs(self.bias).sum()), float(np.abs(self.mean_return).sum())
        return bias / size if size else (np.inf if bias else 0.0)

    @property
    def verdicts(self) -> dict[str, str]:
        """For each component: "faithful", "unfaithful", or "uncertain" where more episodes would tell."""
        low, high = self.systematic_error_interval.T
        verdicts = np.select(
            [low > self.allowed_error, high <= self.allowed_error], ["unfaithful", "faithful"], "uncertain"
        )
        return dict(zip(self.components, verdicts.tolist(), strict=True))

    @property
    def flagged(self) -> tuple[str, ...]:
        """The components whose bars are shown to be wrong."""
        return tuple(name for name, verdict in self.verdicts.items() if verdict == "unfaithful")

    @property
    def faithful(self) -> bool:
        """Whether every component's bars are shown to be right, within the tolerance."""
        return all(verdict == "faithful" for verdict in self.verdicts.values())

    @property
    def verdict(self) -> str:
        """The finding, as a sentence."""
        if self.flagged:
            return (
                f"Do not trust the bars of {', '.join(self.flagged)}: they differ from what really followed."
            )
        if self.faithful:
            return "The bars match the returns that really followed."
        uncertain = ", ".join(name for name, verdict in self.verdicts.items() if verdict == "uncertain")
        return f"No bar is shown to be wrong, but it would take more episodes to confirm {uncertain}."

    def calibration(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Mean predicted and realised values, (bins, components), in equal groups of states ranked by prediction."""
        groups = np.array_split(np.argsort(self.predicted, axis=0), min(bins, len(self.predicted)))
        predicted, realised = (
            np.array([np.take_along_axis(values, group, axis=0).mean(axis=0) for group in groups])
            for values in (self.predicted, self.realised)
        )
        return predicted, predicted - (predicted - realised) / (1 - self.tail_weight)

    def __str__(self) -> str:
        rows = zip(
            self.verdicts.items(), self.mean_return, self.bias, self.bias_interval, self.rmse, strict=True
        )
        lines = [
            f"  {name}: {verdict}; mean return {mean:.3g}, bias {bias:+.2g} [{low:+.2g}, {high:+.2g}], rmse {rmse:.2g}"
            for (name, verdict), mean, bias, (low, high), rmse in rows
        ]
        return "\n".join([self.verdict, *lines])
