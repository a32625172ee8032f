"""What a model was trained to see. Every method gets its preprocessing here, or an error."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.agents import training_traces
from sb3_xrl.agents.preprocessing import Pipeline, Preprocessor, Stage, find_stage, pipeline_of_env, shapes

# The attribute in which load_model leaves what the user told it, as the fields of a Record.
_GIVEN = "_given_preprocessing"
# And that in which it names a file of statistics that lies beside the zip.
NEARBY_STATISTICS = "_nearby_statistics"
# How many steps a caller plays for the checks that need real observations.
SAMPLE_STEPS = 256
_LEAST_FROZEN_COUNT = 100
_GYMNASIUM = "Gymnasium's NormalizeObservation"
_GIVE_STATISTICS = (
    "Give the statistics of training: sb3_xrl.load_model(path, vecnormalize=FILE), an environment from "
    "VecNormalize.load, or --vecnormalize FILE."
)
_SAY_RAW = "say so with sb3_xrl.load_model(path, vecnormalize=False), or --vecnormalize none"
_TRAINED_RAW = "This model was trained on raw observations. Leave out VecNormalize and its statistics."


class Record(NamedTuple):
    """What a model knows of its preprocessing.

    :param is_certain: whether the stages settle if its observations were normalised
    :param is_whole: whether there were no other stages
    """

    stages: Pipeline
    is_certain: bool
    is_whole: bool


def record_of(model: Any) -> Record:
    """From the model's live environment, its own file, or what the user told ``load_model``."""
    env = model.get_env()
    # A model has a logger once it has learned in this process, and forgets its last observation at set_env().
    if env is not None and model._last_obs is not None and hasattr(model, "_logger"):
        return Record(pipeline_of_env(env), True, True)
    if hasattr(model, "observation_pipeline") and model.num_timesteps > 0:
        return Record(model.observation_pipeline, True, True)
    return Record(*getattr(model, _GIVEN, (pipeline_of_env(env), False, False)))


def give_record(model: Any, record: Record) -> None:
    """For a loaded model, whose file may not hold it."""
    setattr(model, _GIVEN, tuple(record))


def give_preprocessing(model: Any, stages: Pipeline, says_normalization: bool) -> None:
    """Keep the user's word on a loaded model's stages, unless the model knows better."""
    record = record_of(model)
    if record.is_whole:
        given, own = (find_stage(each, "stack") for each in (stages, record.stages))
        if given and given[0] != (own[0] if own else 1):
            raise ValueError(
                f"This model's file says that it was trained on stacks of {own[0] if own else 1}."
            )
        given, own = (find_stage(each, "normalize") or {} for each in (stages, record.stages))
        if says_normalization and given.get("norm_obs", False) != own.get("norm_obs", False):
            kind = "normalised" if own.get("norm_obs") else "raw"
            raise ValueError(
                f"This model's file says that it was trained on {kind} observations. Leave out vecnormalize."
            )
    else:
        give_record(model, Record(stages, says_normalization, False))


class TrainingInputs:
    """The stages that turn an environment's observations into what a model was trained on.

    Call :meth:`check` before relying on them.

    :param model: a model, or a critic that stands for one
    :param space: of the observations before any vector wrapper
    :param present: the stages that the environment already has
    :param spaces_after: the observation space after each of those that are of the kind "other"
    """

    def __init__(
        self,
        model: BaseAlgorithm,
        space: spaces.Space,
        present: Sequence[Stage] = (),
        spaces_after: Sequence[spaces.Space] = (),
    ) -> None:
        self._record = record_of(model)
        self._model: Any = getattr(model, "explained_model", model)
        self._space, self._spaces_after = space, spaces_after
        self.pipeline, self.observation_space = self._first_that_fits(self._merged(list(present)))
        self._normalizer = settings = find_stage(self.pipeline, "normalize")
        if settings and settings["norm_obs"] and not self._record.is_whole:
            normalize = Preprocessor([("normalize", settings)], settings["observation_space"])
            if training_traces.rules_out(self._model, normalize):
                raise ValueError(_TRAINED_RAW)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the model gets raw observations, and nothing on record says that it did so in training."""
        is_settled = self._record.is_certain or self._normalizer or find_stage(self.pipeline, "gymnasium")
        return not is_settled and training_traces.may_be_normalized(self._model)

    def check(self, play: Callable[[], Any]) -> None:
        """Where nothing on record settles it, compare real observations with what the model's file remembers.

        :param play: lets the model act for a short while, and returns the batch of what it saw, if anything
        """
        model, space, is_open = self._model, self.observation_space, self.is_in_doubt
        has_other_bounds = not _same_bounds(model.observation_space, space)
        if not (is_open or has_other_bounds) or (observations := play()) is None:
            return
        # VecFrameStack's bounds are in another order than its observations.
        is_stacked = find_stage(self.pipeline, "stack") is not None
        if is_open:
            self._check_raw(
                training_traces.compare_inputs(model, observations, None if is_stacked else space),
                lacks_wrapper=has_other_bounds and training_traces.has_normalized_space(model),
            )
        if (
            has_other_bounds
            and not is_stacked
            and training_traces.contradict_bounds(model, observations, space)
        ):
            raise ValueError(
                f"The model was trained on observations in {model.observation_space}, and the environment's, in "
                f"{space}, are on another scale. Wrap it as in training. To try the model on them all the same, "
                "set env.observation_space = model.observation_space."
            )

    def reward_scale(self, measure: Callable[[], float]) -> float:
        """What the model's values must be multiplied by, to be in the environment's units.

        :param measure: the size of real returns over that of the model's values, for where nothing records it
        """
        model, settings = self._model, self._normalizer
        if not settings or settings["ret_rms"].count < 1:
            is_lost = not self._record.is_whole and training_traces.had_vec_normalize(model)
            return measure() if is_lost else 1.0
        scale = float((settings["ret_rms"].var + settings["epsilon"]) ** 0.5)
        if settings["norm_reward"]:
            return scale
        # SB3 advises to switch norm_reward off after training, which erases whether it was on.
        measured = measure()
        return scale if abs(measured - scale) <= abs(measured - 1) else 1.0

    def _check_raw(self, verdict: str, lacks_wrapper: bool) -> None:
        if verdict == "raw":
            return
        if nearby := getattr(self._model, NEARBY_STATISTICS, None):
            raise ValueError(
                f"{nearby} lies beside this model, which may need it. {_GIVE_STATISTICS} If the model saw raw "
                f"observations, {_SAY_RAW}."
            )
        if training_traces.had_vec_normalize(self._model):
            raise ValueError(
                f"This model was trained under VecNormalize. {_GIVE_STATISTICS} If it normalised only the "
                f"rewards and the file is lost, {_SAY_RAW}."
            )
        if verdict == "normalized" or lacks_wrapper:
            raise ValueError(
                "This model's file points to training on normalised observations, but these are raw. "
                f"{_GIVE_STATISTICS} For {_GYMNASIUM}, wrap the environment in it and set its obs_rms. "
                f"If the model did see raw observations, {_SAY_RAW}."
            )

    def _merged(self, present: Pipeline) -> Pipeline:
        """The model's stages and the environment's as one list, with the statistics of training."""
        record = self._record
        if find_stage(record.stages, "gymnasium") and not find_stage(present, "gymnasium"):
            raise ValueError(f"The model was trained under {_GYMNASIUM}. Wrap the environment in it too.")
        stages = [
            s for s in record.stages if (record.is_certain and s[0] == "normalize") or self._is_trained(s)
        ]
        place = 0
        for stage in present:
            kind, is_other = stage[0], stage[0] == "other"
            twins = [
                index
                for index, own in enumerate(stages)
                if own[0] == kind and (not is_other or (own == stage and index >= place))
            ]
            if twins:
                place = max(place, twins[0] + 1)
            elif kind == "normalize" and record.is_certain and stage[1]["norm_obs"]:
                raise ValueError(_TRAINED_RAW)
            elif not self._is_trained(stage):
                raise _lacking_statistics(kind)
            elif is_other or kind == "gymnasium" or not record.is_whole:
                stages.insert(place, stage)
                place += 1
        if lost := {kind for kind, _ in record.stages} - {kind for kind, _ in stages}:
            raise _lacking_statistics(lost.pop())
        needed, given = ([name for kind, name in each if kind == "other"] for each in (stages, present))
        if needed != given:
            raise ValueError(
                f"The model was trained under {', '.join(n for k, n in record.stages if k == 'other')}, which may "
                "change what it observes. Pass a VecEnv that is wrapped in the same way. If it changes nothing, "
                "save the model and open it with sb3_xrl.load_model."
            )
        return stages

    def _is_trained(self, stage: Stage) -> bool:
        """Whether statistics have seen about as much as the model's last training, or were frozen on purpose."""
        kind, settings = stage
        if kind not in ("normalize", "gymnasium") or not settings["norm_obs"]:
            return True
        model, statistics = self._model, settings["obs_rms"]
        count = max(
            each.count for each in (statistics.values() if isinstance(statistics, dict) else [statistics])
        )
        steps = (model.num_timesteps - model._num_timesteps_at_start) / model.n_envs
        return count >= steps / 2 or (not settings["training"] and count >= _LEAST_FROZEN_COUNT)

    def _first_that_fits(self, stages: Pipeline) -> tuple[Pipeline, spaces.Space]:
        """Stages from two sources have no known order, but the shapes tell it."""
        expected, is_free = self._model.observation_space, find_stage(stages, "other") is None
        endings: list[Pipeline] = [[], [("transpose", None)]]
        for order, ending in itertools.product(
            itertools.permutations(stages) if is_free else [stages], endings
        ):
            with suppress(ValueError):
                if shapes(space := self._space_after([*order, *ending])) == shapes(expected):
                    return [*order, *ending], space
        normalizer = find_stage(stages, "normalize")
        statistics = f", and the statistics are of {normalizer['observation_space']}" if normalizer else ""
        raise ValueError(
            f"The model observes {expected}, but the environment gives {self._space}{statistics}. Pass the "
            "environment that the model was trained on, with the same wrappers. For a VecFrameStack, you can also "
            "use sb3_xrl.load_model(path, frame_stack=N), or --frame-stack N."
        )

    def _space_after(self, stages: Pipeline) -> spaces.Space:
        space, after_others = self._space, iter(self._spaces_after)
        for stage in stages:
            space = (
                next(after_others) if stage[0] == "other" else Preprocessor([stage], space).observation_space
            )
        return space


def _lacking_statistics(kind: str) -> ValueError:
    if kind == "gymnasium":
        return ValueError(
            "This NormalizeObservation lacks the statistics of training. Set its obs_rms to them."
        )
    return ValueError(f"This VecNormalize is new, so it lacks what the model needs. {_GIVE_STATISTICS}")


def _same_bounds(one: Any, other: Any) -> bool:
    if isinstance(one, spaces.Dict):
        return all(_same_bounds(part, other[key]) for key, part in one.items())
    return one == other or not isinstance(one, spaces.Box)
