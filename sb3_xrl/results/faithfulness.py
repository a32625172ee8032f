"""How well a model's bars match the returns that really follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names

# Predicted differences between actions may be this many times too large or too small.
_CONTRAST_FACTOR = 2
# No component may be off, on average, by more than this many times all that was predicted.
_CONTRAST_BIAS = 1.5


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
    :param own_allowed_error: what would be tolerated if small components were not judged against the others
    :param tail_weight: the mean weight that the model's own estimate has in returns cut by a time limit
    :param n_contrasts: how many episodes were replayed with one action changed
    :param contrast_slope: the differences that this made, over those predicted: 1 if faithful, 0 if noise;
        None if there were too few replays, or no difference was predicted
    :param contrast_interval: its 95% interval
    :param contrast_bias_interval: for the component where it is largest, the mean error of those differences, as
        a multiple of the mean size of all predicted ones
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
    own_allowed_error: np.ndarray
    tail_weight: float
    n_contrasts: int = 0
    contrast_slope: float | None = None
    contrast_interval: tuple[float, float] | None = None
    contrast_bias_interval: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        size = len(self.components)
        freeze_array(self, "predicted", (None, size), float)
        freeze_array(self, "realised", self.predicted.shape, float)
        freeze_array(self, "episode", self.predicted.shape[:1], np.int64)
        freeze_array(self, "allowed_error", (size,), float)
        freeze_array(self, "own_allowed_error", (size,), float)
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
        """For each component: "faithful"; "unfaithful"; "uncertain", where more episodes would tell; or
        "too small", where the error is negligible beside the other components but not beside this one."""
        low, high = self.systematic_error_interval.T
        cases = [low > self.allowed_error, high > self.allowed_error, high > self.own_allowed_error]
        verdicts = np.select(cases, ["unfaithful", "uncertain", "too small"], "faithful")
        return dict(zip(self.components, verdicts.tolist(), strict=True))

    @property
    def flagged(self) -> tuple[str, ...]:
        """The components whose bars are shown to be wrong."""
        return self._with("unfaithful")

    @property
    def contrast_verdict(self) -> str:
        """Whether the differences between actions, which ``why_not`` reports, are "faithful", "unfaithful",
        "uncertain" or "unchecked"."""
        if self.contrast_interval is None:
            return "unchecked"
        low, high = self.contrast_interval
        if high < 1 / _CONTRAST_FACTOR or low > _CONTRAST_FACTOR or self._misses_a_difference:
            return "unfaithful"
        is_near = low >= 1 / _CONTRAST_FACTOR and high <= _CONTRAST_FACTOR
        return "faithful" if is_near and self.contrast_bias_interval[1] <= _CONTRAST_BIAS else "uncertain"

    @property
    def _misses_a_difference(self) -> bool:
        return self.contrast_bias_interval[0] > _CONTRAST_BIAS

    @property
    def faithful(self) -> bool:
        """Whether every bar is shown to be right or too small to matter, and their differences not to be wrong."""
        return not self.flagged and not self._with("uncertain") and self.contrast_verdict != "unfaithful"

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences."""
        return f"{self.about_bars} {self.about_contrasts}"

    @property
    def about_contrasts(self) -> str:
        """The verdict's sentence on the differences between actions."""
        if self.contrast_interval is None:
            return "The differences between actions are unchecked."
        opening = {
            "faithful": "The differences between actions hold",
            "unfaithful": "Do not trust the differences between actions",
            "uncertain": "It would take more episodes to confirm the differences between actions",
        }[self.contrast_verdict]
        low, high = self.contrast_interval
        found = (
            f"the real ones were {self.contrast_slope:.2f} times those predicted ({low:.2f} to {high:.2f})"
        )
        if self._misses_a_difference:
            found = "one component changed by far more than was predicted"
        elif self.contrast_bias_interval[1] > _CONTRAST_BIAS:
            found += ", with large surprises"
        return f"{opening}: in {self.n_contrasts:,} replays with one action changed, {found}."

    @property
    def about_bars(self) -> str:
        """The verdict's sentences on the bars of the actions taken."""
        if self.flagged:
            return (
                f"Do not trust the bars of {', '.join(self.flagged)}: they differ from what really followed."
            )
        if uncertain := self._with("uncertain"):
            return f"No bar is shown to be wrong, but it would take more episodes to confirm {', '.join(uncertain)}."
        small = self._with("too small")
        caveat = f" Too small beside the others to be read alone: {', '.join(small)}." if small else ""
        return f"The bars of the actions taken match the returns that really followed.{caveat}"

    def _with(self, wanted: str) -> tuple[str, ...]:
        return tuple(name for name, verdict in self.verdicts.items() if verdict == wanted)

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
