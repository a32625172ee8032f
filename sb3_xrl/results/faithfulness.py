"""How well a model's bars match the returns that really follow."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.wording import listed, number, numbers_apart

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
    :param return_size: the root mean square of the expected returns, without the environment's chance
    :param allowed_error: the systematic error that is tolerated
    :param own_allowed_error: what would be tolerated if small components were not judged against the net return
    :param tail_weight: the mean weight that the model's own estimate has in returns cut by a time limit
    :param n_contrasts: how many episodes were replayed with one action changed
    :param contrast_slope: the differences that this made, over those predicted: 1 if faithful, 0 if noise;
        None if there were too few replays, or no difference was predicted
    :param contrast_interval: its 95% interval
    :param contrast_bias_interval: for the component where it is largest, the mean error of those differences, as
        a multiple of the mean size of all predicted ones
    :param n_contrasts_unmet: in how many replays the largest predicted difference came out reversed, or under a
        tenth of its size, whether by chance or by error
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
    n_contrasts_unmet: int | None = None
    return_size: np.ndarray = field(default=None)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        freeze_names(self, "components")
        size = len(self.components)
        freeze_array(self, "predicted", (None, size), float)
        freeze_array(self, "realised", self.predicted.shape, float)
        freeze_array(self, "episode", self.predicted.shape[:1], np.int64)
        if self.return_size is None:
            self._judge_anew()
        for name in ("return_size", "allowed_error", "own_allowed_error"):
            freeze_array(self, name, (size,), float)
        for name in ("bias", "rmse", "systematic_error"):
            freeze_array(self, name, (size,), float)
            freeze_array(self, f"{name}_interval", (size, 2), float)

    def _judge_anew(self) -> None:
        """Formats 1 and 2 were more lenient. Their statistics stay only if every head also passes today's."""
        from sb3_xrl.results.bar_errors import compare

        # Those formats allowed the tolerance times the root mean square of the returns.
        returns = self.predicted - (self.predicted - self.realised) / (1 - self.tail_weight)
        tolerance = np.sum(self.own_allowed_error) / (np.sqrt((returns**2).mean(axis=0)).sum() or 1.0)
        today = compare(self.predicted, self.realised, self.episode, self.tail_weight, tolerance)
        if all(
            (np.asarray(each["systematic_error_interval"])[:, 1] <= each["own_allowed_error"]).all()
            for each in (vars(self), today)
        ):
            today = {"return_size": today["return_size"]}
        vars(self).update(today)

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
    def relative_error(self) -> np.ndarray:
        """Each component's systematic error over the size of its own expected returns."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.systematic_error > 0, self.systematic_error / self.return_size, 0.0)

    @property
    def verdicts(self) -> dict[str, str]:
        """For each component: "faithful"; "unfaithful"; "uncertain", where more episodes would tell; or
        "too small", where both the component and its error are negligible beside the net return."""
        low, high = self.systematic_error_interval.T
        cases = [low > self.allowed_error, high > self.allowed_error, high > self.own_allowed_error]
        verdicts = np.select(cases, ["unfaithful", "uncertain", "too small"], "faithful")
        return dict(zip(self.components, verdicts.tolist(), strict=True))

    @property
    def flagged(self) -> tuple[str, ...]:
        """The components whose bars are shown to be wrong."""
        return tuple(name for name, verdict in self.verdicts.items() if verdict == "unfaithful")

    @property
    def contrast_verdict(self) -> str:
        """Whether the differences between actions are, on average over random states, "faithful", "unfaithful",
        "uncertain" or "unchecked". It confirms no single ``why_not``."""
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
    def bars_confirmed(self) -> bool:
        """Whether each bar of the actions taken is shown to be right, or too small to matter."""
        return set(self.verdicts.values()) <= {"faithful", "too small"}

    @property
    def faithful(self) -> bool:
        """Whether both the bars and the differences between actions are shown to be right, on average."""
        return self.bars_confirmed and self.contrast_verdict == "faithful"

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences."""
        return f"{self.about_bars} {self.about_contrasts}"

    @property
    def about_contrasts(self) -> str:
        """The verdict's sentences on the differences between actions."""
        if self.contrast_interval is None:
            return "The differences between actions are unchecked."
        opening = {
            "faithful": "The differences between actions have about the right size, but only on average",
            "unfaithful": "Do not trust the differences between actions",
            "uncertain": "The differences between actions are not confirmed, even on average",
        }[self.contrast_verdict]
        low, high = self.contrast_interval
        found = f"the real ones were {self.contrast_slope:.2f} times those expected ({low:.2f} to {high:.2f})"
        if self._misses_a_difference:
            found = "one component changed by far more than was expected"
        elif self.contrast_bias_interval[1] > _CONTRAST_BIAS:
            found += ", and a component may change by far more than expected"
        text = f"{opening}: in {self.n_contrasts:,} replays with another action in a random state, {found}."
        if self.n_contrasts_unmet:
            text += (
                f" In {self.n_contrasts_unmet:,} of them, by chance or by error, the largest expected difference "
                "came out reversed or under a tenth of its size."
            )
        return f"{text} Any one state's “why not” is unmeasured, and may be wrong."

    @property
    def about_bars(self) -> str:
        """The verdict's sentences on the bars of the actions taken. The worst bar leads, with its own error."""
        episodes = f"{len(np.unique(self.episode)):,} episodes"
        openings = {
            "unfaithful": "Do not trust the {bars} of {names}.",
            "uncertain": f"The {{bars}} of {{names}} could not be confirmed in {episodes}.",
            "too small": "Too small beside the net return to matter, and not confirmed: {names}.",
        }
        verdicts, sentences = list(self.verdicts.values()), []
        worst_first = np.argsort(-self.relative_error, kind="stable").tolist()
        if self.bars_confirmed and "faithful" in verdicts:
            worst = next(index for index in worst_first if verdicts[index] == "faithful")
            but = ", but for the smallest," * ("too small" in verdicts)
            sentences.append(
                f"On average over {episodes}, the bars of the actions taken{but} match the returns that followed. "
                + self._about_error(worst, verdicts.count("faithful"), f"That of {self.components[worst]}")
            )
        for verdict, opening in openings.items():
            if group := [index for index in worst_first if verdicts[index] == verdict]:
                names = listed(self.components[index] for index in group)
                sentences.append(opening.format(bars="bars" if group[1:] else "bar", names=names))
                sentences.append(self._about_error(group[0], len(group)))
        return " ".join(sentences)

    def _about_error(self, index: int, among: int, alone: str = "It") -> str:
        subject = f"The worst, {self.components[index]}," if among > 1 else alone
        size, real = self.return_size[index], self.mean_return[index]
        expected, followed = numbers_apart([self.predicted[:, index].mean(), real])
        means = f"expects {expected} on average, where {followed} followed"
        # A share of almost nothing would say nothing.
        if self.relative_error[index] > 10 or not size:
            return f"{subject} {means}."
        if abs(real) > size / 4:
            means += f" ({abs(self.bias[index] / real):.0%} off)"
        low, high = self.systematic_error_interval[index] / size
        return (
            f"{subject} {means}, and state by state it is off by {self.relative_error[index]:.0%} "
            f"({low:.0%} to {high:.0%})."
        )

    def calibration(self, bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """Mean predicted and realised values, (bins, components), in equal groups of states ranked by prediction."""
        groups = np.array_split(np.argsort(self.predicted, axis=0), min(bins, len(self.predicted)))
        predicted, realised = (
            np.array([np.take_along_axis(values, group, axis=0).mean(axis=0) for group in groups])
            for values in (self.predicted, self.realised)
        )
        return predicted, predicted - (predicted - realised) / (1 - self.tail_weight)

    def __str__(self) -> str:
        lines = []
        for index in np.argsort(-self.relative_error, kind="stable"):
            name, (low, high) = self.components[index], self.bias_interval[index]
            lines.append(
                f"  {name}: {self.verdicts[name]}; mean return {number(self.mean_return[index])}, "
                f"bias {self.bias[index]:+.2g} [{low:+.2g}, {high:+.2g}], rmse {self.rmse[index]:.2g}"
            )
        return "\n".join([self.verdict, *lines])
