"""Which inputs an agent relies on, and what they are worth."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_xrl.results import files
from sb3_xrl.results.base import Result, freeze_array, freeze_names
from sb3_xrl.results.decomposition import index_of_action
from sb3_xrl.results.wording import listed, number, with_margin
from sb3_xrl.utils.extras import require

PROBABILITY, VALUE, ACTION = "probability", "value", "action"
_Z, _NAMED = 1.96, 3
# Of the largest value: less is not worth a word.
_NOTABLE = 0.05
_BY_STATE = (
    "values",
    "stderr",
    "baseline",
    "feature_values",
    "actions",
    "available",
    "difference_stderr",
    "component_values",
    "component_stderr",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class PatchedImage(files.Storable):
    """An image input, and the patches in which it was attributed.

    :param frames: (states, height, width, 3) bytes: what the policy saw; of a stack, the newest frame
    :param patches: (height, width): the index of each pixel's feature
    """

    frames: np.ndarray = field(repr=False)
    patches: np.ndarray = field(repr=False)

    def __post_init__(self) -> None:
        freeze_array(self, "frames", (None, None, None, 3), np.uint8)
        freeze_array(self, "patches", self.frames.shape[1:3], np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class Attribution(Result):
    """Shapley values of an agent's inputs. A feature that is left out takes its value from another visited state.

    :param outputs: the actions, or an action's dimensions
    :param explains: each output is an action's "probability" or "value", or a dimension of a continuous "action"
    :param values: for given states, (states, features, outputs). Over all states, (features,): how far each moves
        the outputs, as the mean size of its values
    :param stderr: their standard errors
    :param exact: whether every coalition was tried with every background state
    :param baseline: (states, outputs): the mean output with all features from other states
    :param feature_values: (states, features), in the environment's units; NaN for a group of several numbers
    :param actions: (states,): the index of the action taken, in a ``Discrete`` space
    :param available: (states, outputs): those that could be taken, if the environment says
    :param difference_stderr: (states, features, outputs): of the values of the action taken less each other's
    :param components: the reward's
    :param component_values: (states, features, actions, components): the values of a critic's or RDDQN's bars;
        outside a ``Discrete`` space, of the one action taken. These are learned, not measured
    :param component_stderr: their standard errors
    :param images: by name, each image input with its patches
    :param return_lost: (features,): how much less an episode earns if that feature always comes from another
        visited state; NaN where that was not played
    :param return_margin: half the 95% interval of each
    :param strictness: a loss is clear of 0 only beyond this many margins, as several are looked at
    :param component_lost: (features, components): ``return_lost`` by reward component
    :param component_margin: their margins
    :param failure_increase: (features,): how much more often it fails without each; None if failure is not defined
    :param swing: (features,): the most that the outputs moved as each went from its least value to its greatest
    :param n_episodes: (features,): the pairs of episodes behind each loss
    :param mean_return: what the agent earns with all its inputs
    :param blind_lost: the return lost with all features from another state, and its margin
    :param is_constant: (features,): true for one that was the same in all visited states
    :param states: over all states, the values of the sample of them that ``values`` sums up
    :param is_recurrent: if so, ``values`` are of the latest observation, beside a memory that stays as it was
    :param notes: what was left unmeasured, and why
    """

    features: tuple[str, ...]
    outputs: tuple[str, ...]
    explains: str
    values: np.ndarray = field(repr=False)
    stderr: np.ndarray = field(repr=False)
    exact: bool = False
    baseline: np.ndarray | None = field(default=None, repr=False)
    feature_values: np.ndarray | None = field(default=None, repr=False)
    actions: np.ndarray | None = field(default=None, repr=False)
    available: np.ndarray | None = field(default=None, repr=False)
    difference_stderr: np.ndarray | None = field(default=None, repr=False)
    components: tuple[str, ...] = ()
    component_values: np.ndarray | None = field(default=None, repr=False)
    component_stderr: np.ndarray | None = field(default=None, repr=False)
    images: Mapping[str, PatchedImage] = field(default_factory=dict, repr=False)
    return_lost: np.ndarray | None = field(default=None, repr=False)
    return_margin: np.ndarray | None = field(default=None, repr=False)
    strictness: np.ndarray | None = field(default=None, repr=False)
    component_lost: np.ndarray | None = field(default=None, repr=False)
    component_margin: np.ndarray | None = field(default=None, repr=False)
    failure_increase: np.ndarray | None = field(default=None, repr=False)
    swing: np.ndarray | None = field(default=None, repr=False)
    n_episodes: np.ndarray | None = field(default=None, repr=False)
    mean_return: float | None = None
    blind_lost: tuple[float, float] | None = field(default=None, repr=False)
    is_constant: np.ndarray | None = field(default=None, repr=False)
    states: Attribution | None = field(default=None, repr=False)
    is_recurrent: bool = field(default=False, repr=False)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("features", "outputs", "components"):
            freeze_names(self, name)
        count, width, parts = len(self.features), len(self.outputs), len(self.components)
        shape = (count,) if self.is_global else (len(self.values), count, width)
        shapes: dict[str, tuple[int | None, ...]] = {
            **dict.fromkeys(("values", "stderr", "difference_stderr"), shape),
            **dict.fromkeys(
                ("return_lost", "return_margin", "strictness", "failure_increase", "swing"), (count,)
            ),
            **dict.fromkeys(("component_lost", "component_margin"), (count, parts)),
            **dict.fromkeys(("component_values", "component_stderr"), (shape[0], count, None, parts)),
            "baseline": (shape[0], width),
            "feature_values": (shape[0], count),
        }
        for name, wanted in shapes.items():
            if getattr(self, name) is not None:
                freeze_array(self, name, wanted, float)

    @property
    def is_global(self) -> bool:
        """Whether it is over all visited states, and not for given ones."""
        return np.ndim(self.values) == 1

    @property
    def margin(self) -> np.ndarray:
        """Half the 95% interval of each of ``values``."""
        return _Z * self.stderr

    @property
    def predicted(self) -> np.ndarray:
        """(states, outputs): the agent's outputs, which the baseline and the values sum to."""
        return self._given_states().baseline + self._given_states().values.sum(axis=1)

    @property
    def clear(self) -> np.ndarray:
        """(features,): whose ``return_lost`` is clear of 0."""
        if self.return_lost is None or self.return_margin is None:
            return np.zeros(len(self.features), bool)
        return np.abs(self.return_lost) > np.maximum(
            self.strictness * self.return_margin, 1e-6 * abs(self.mean_return or 0)
        )

    @property
    def influence(self) -> np.ndarray:
        """(features,): how far each moves the outputs, on average over the states and the outputs."""
        if self.is_global:
            return self.values
        return sizes(self.values, self.explains).mean(axis=0)

    @property
    def ranking(self) -> list[int]:
        """The features' indices: first those that are clearly worth return, and then by influence."""
        lost = np.where(self.clear, np.abs(self.return_lost if self.return_lost is not None else 0), 0)
        return np.lexsort((-self.influence, -lost)).tolist()

    def __getitem__(self, index: int | slice) -> Attribution:
        """One of the given states, or several."""
        whole = self._given_states()
        rows = np.atleast_1d(np.arange(len(whole.values))[index])
        taken = {name: array[rows] for name in _BY_STATE if (array := getattr(whole, name)) is not None}
        images = {
            name: dataclasses.replace(image, frames=image.frames[rows])
            for name, image in whole.images.items()
        }
        return dataclasses.replace(whole, images=images, **taken)

    def toward_choice(self, state: int = 0) -> tuple[np.ndarray, np.ndarray, str]:
        """Each feature's value for what the agent does in a state, its margin, and that output in words.

        That is the action taken: its probability, or its value less the runner-up's. Otherwise it is the output
        that the features move most.
        """
        whole = self._given_states()
        values, margin = whole.values[state], whole.margin[state]
        if whole.actions is None:
            column = int(np.abs(values).sum(axis=0).argmax())
            name = whole.outputs[column]
            return (
                values[:, column],
                margin[:, column],
                f"the action's {name}" if whole.explains == ACTION else f"the probability of {name}",
            )
        taken = int(whole.actions[state])
        if whole.explains == PROBABILITY or len(whole.outputs) == 1:
            return values[:, taken], margin[:, taken], f"the {whole.explains} of {whole.outputs[taken]}"
        rivals = np.arange(len(whole.outputs)) != taken
        is_open = rivals if whole.available is None else rivals & whole.available[state]
        other = int(np.where(is_open if is_open.any() else rivals, whole.predicted[state], -np.inf).argmax())
        what = f"the value of {whole.outputs[taken]} over {whole.outputs[other]}"
        return values[:, taken] - values[:, other], _Z * whole.difference_stderr[state, :, other], what

    def why_not(self, action: int | str, state: int = 0) -> Attribution:
        """Which features favour the action taken over another: one output, the first's less the second's."""
        one = self[state]
        if one.actions is None or one.difference_stderr is None:
            raise ValueError("why_not() compares Discrete actions. For other spaces, read values by output.")
        taken, other = int(one.actions[0]), index_of_action(one.outputs, action)

        def less(array: Any, axis: int) -> Any:
            return None if array is None else array.take([taken], axis) - array.take([other], axis)

        errors = one.component_stderr
        return dataclasses.replace(
            one,
            outputs=(f"{one.outputs[taken]} over {one.outputs[other]}",),
            values=less(one.values, 2),
            stderr=one.difference_stderr[..., [other]],
            baseline=less(one.baseline, 1),
            actions=np.zeros(1, int),
            available=None,
            difference_stderr=np.zeros((1, len(one.features), 1)),
            component_values=less(one.component_values, 2),
            # The sum of two errors bounds that of their difference.
            component_stderr=None if errors is None else errors[:, :, [taken]] + errors[:, :, [other]],
        )

    def component_table(self, state: int = 0) -> np.ndarray:
        """(features, components): how each feature moves what the bars expect from the action taken."""
        one = self[state]
        if one.component_values is None:
            raise ValueError("This needs bars. Pass attribute() an RDDQN, or a critic made by decompose().")
        return one.component_values[0, :, 0 if one.actions is None else one.actions[0]]

    def heat_map(self, state: int | None = 0, image: str | None = None) -> np.ndarray:
        """(height, width): each pixel's patch's value toward the choice in a state; with None, its influence."""
        images = self._given_states().images
        if not images or (image is not None and image not in images):
            raise ValueError(f"The image inputs that were attributed by patches are {list(images)}.")
        values = self.influence if state is None else self.toward_choice(state)[0]
        return values[images[next(iter(images)) if image is None else image].patches]

    def feature_label(self, feature: int, state: int = 0) -> str:
        """As in "speed = 3.2", or the name alone for a group."""
        values = self._given_states().feature_values
        value = np.nan if values is None else values[state, feature]
        return self.features[feature] + ("" if np.isnan(value) else f" = {number(value)}")

    def about_state(self, state: int = 0) -> str:
        """The most telling features of a state, in words."""
        values, margin, what = self.toward_choice(state)
        is_notable = np.abs(values) > np.maximum(margin, _NOTABLE * np.abs(values).max())
        top = [index for index in np.argsort(-np.abs(values), kind="stable") if is_notable[index]][:_NAMED]
        sides = [
            f"{verb} by {amounts}"
            for verb, sign in (("raised", 1), ("lowered", -1))
            if (
                amounts := listed(
                    f"{self.feature_label(index, state)} ({with_margin(values[index], margin[index], '+')})"
                    for index in top
                    if sign * values[index] > 0
                )
            )
        ]
        if not sides:
            return f"No feature is shown to move {what} from what it is in other visited states."
        return f"Beside other visited states, {what} is {', and '.join(sides)}."

    @property
    def about_influence(self) -> str:
        """Which features move the outputs most."""
        influence = self.influence
        memory = " That leaves out what it remembers of earlier inputs." * self.is_recurrent
        if not influence.any():
            return f"No input is shown to change what the agent does.{memory}"
        shares = influence / influence.sum()
        top = [index for index in np.argsort(-shares, kind="stable")[:_NAMED].tolist() if shares[index]]
        moved = {PROBABILITY: "action probabilities", VALUE: "preferences between actions", ACTION: "actions"}
        named = listed(
            f"{self.features[index]} ({shares[index]:.0%}{' of all influence' * (index == top[0])})"
            for index in top
        )
        if len(top) == 1:
            return f"Only {self.features[top[0]]} is shown to move its {moved[self.explains]}.{memory}"
        return f"The inputs that move its {moved[self.explains]} most are {named}.{memory}"

    @property
    def about_worth(self) -> str:
        """What the features are worth in return; empty if that was not measured."""
        if self.return_lost is None or self.return_margin is None or np.isnan(self.return_lost).all():
            return ""
        lost, margin = self.return_lost, self.return_margin
        start = f"Of a mean return of {number(self.mean_return or 0)}, "
        needed = [index for index in self.ranking if self.clear[index] and lost[index] > 0]
        amounts = [f"{with_margin(lost[i], margin[i])} without {self.features[i]}" for i in needed[:_NAMED]]
        others = listed(self.features[index] for index in needed[_NAMED:])
        text = start + (
            f"it loses {listed(amounts)}." if needed else "no single input is shown to be worth any."
        )
        text += f" It needs {others} too." * bool(others)
        if harmful := [index for index in self.ranking if self.clear[index] and lost[index] < 0]:
            gains = listed(
                f"{with_margin(-lost[i], margin[i])} more without {self.features[i]}" for i in harmful
            )
            text += f" It earns {gains}."
        return text

    def __str__(self) -> str:
        if self.is_global:
            return " ".join(filter(None, [self.about_influence, self.about_worth, *self.notes]))
        count = len(self.values)
        return self.about_state() if count == 1 else f"In these {count:,} states: {self.about_influence}"

    def to_shap(self) -> Any:
        """A ``shap.Explanation`` of shape (states, features, outputs), for shap's own plots."""
        whole = self._given_states()
        return require("shap").Explanation(
            values=np.array(whole.values),
            base_values=np.array(whole.baseline),
            data=np.array(whole.feature_values),
            feature_names=list(whole.features),
            output_names=list(whole.outputs),
            error_std=np.array(whole.stderr),
        )

    def _given_states(self) -> Any:
        return self.states if self.is_global else self


def sizes(values: np.ndarray, explains: str) -> np.ndarray:
    """The mean size of values over the last axis, the outputs. What moves all actions' values alike moves no choice."""
    if explains == VALUE and values.shape[-1] > 1:
        values = values - values.mean(axis=-1, keepdims=True)
    return np.abs(values).mean(axis=-1)
