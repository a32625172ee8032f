"""Open saved models and ``VecNormalize`` statistics, also those from the days of ``gym`` and NumPy 1."""

from __future__ import annotations

import base64
import copy
import io
import json
import os
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_xrl.agents.agent import load_to_act
from sb3_xrl.agents.preprocessing import Pipeline, stage_of
from sb3_xrl.agents.training_inputs import NEARBY_STATISTICS, give_preprocessing, give_record, record_of
from sb3_xrl.utils.checks import whole_number
from sb3_xrl.utils.extras import require

# The attributes that only an algorithm saves; the first match counts.
_SIGNATURES = (
    ({"_explained_zip", "dimension_names"}, "sb3_xrl", "ActionCritic"),
    ({"_explained_zip"}, "sb3_xrl", "DecomposedCritic"),
    ({"n_orders"}, "sb3_xrl", "SQDDPG"),
    ({"bootstrap", "exploration_rate"}, "sb3_xrl", "RDDQN"),
    ({"n_quantiles", "exploration_rate"}, "sb3_contrib", "QRDQN"),
    ({"exploration_rate"}, "stable_baselines3", "DQN"),
    ({"top_quantiles_to_drop_per_net"}, "sb3_contrib", "TQC"),
    ({"target_entropy", "policy_delay"}, "sb3_contrib", "CrossQ"),
    ({"target_entropy"}, "stable_baselines3", "SAC"),
    ({"policy_delay"}, "stable_baselines3", "TD3"),  # also DDPG, which is TD3 with other settings
    ({"n_delta"}, "sb3_contrib", "ARS"),
    ({"cg_max_steps"}, "sb3_contrib", "TRPO"),
    ({"MaskableActorCriticPolicy"}, "sb3_contrib", "MaskablePPO"),
    ({"RecurrentActorCriticPolicy"}, "sb3_contrib", "RecurrentPPO"),
    ({"clip_range"}, "stable_baselines3", "PPO"),
    ({"vf_coef"}, "stable_baselines3", "A2C"),
)


def refuse_training(progress_remaining: float) -> float:
    """A learning rate that serves only to build the optimizer. Saved critics name this function."""
    if progress_remaining < 1:
        raise RuntimeError(
            "load_model opens a model to explain it. To train on, use its algorithm's own load()."
        )
    return 0.0


# Only training needs these, and pickled functions do not survive a change of Python version.
_TRAINING_ONLY = {
    "learning_rate": refuse_training,
    **dict.fromkeys(("clip_range", "delta_std"), 0.0),
    **dict.fromkeys(("lr_schedule", "clip_range_vf", "exploration_schedule", "delta_std_schedule")),
    **dict.fromkeys(("action_noise", "replay_buffer_class", "replay_buffer_kwargs")),
}
_NEEDED_TO_ACT = ("policy_class", "policy_kwargs", "observation_space", "action_space")


def load_model(
    path: str | os.PathLike[str],
    *,
    vecnormalize: str | os.PathLike[str] | VecNormalize | Literal[False] | None = None,
    frame_stack: int | None = None,
    device: str = "auto",
    algorithm: type[BaseAlgorithm] | None = None,
) -> Any:
    """Open an SB3 or sb3-contrib zip to explain it, with the preprocessing that such a zip does not hold.

    Every method of sb3_xrl then applies that preprocessing to a plain environment. The model's own ``predict``
    does not. The files hold pickles, which can run any code: open only those you trust.

    :param path: the zip; its algorithm is recognised from the file
    :param vecnormalize: the file from ``VecNormalize.save``, or the wrapper itself; False to say that the model
        was trained on raw observations
    :param frame_stack: how many frames ``VecFrameStack`` stacked in training
    :param device: as for SB3's ``load``
    :param algorithm: its class, for a subclass of your own, which a zip does not name
    """
    path = Path(path)
    if not path.exists() and (zipped := path.with_name(f"{path.name}.zip")).exists():
        path = zipped
    stages: Pipeline = []
    if frame_stack is not None:
        stages.append(("stack", (whole_number("frame_stack", frame_stack, 1), None)))
    if vecnormalize is not None and vecnormalize is not False:
        normalizer = (
            vecnormalize if isinstance(vecnormalize, VecNormalize) else load_vecnormalize(vecnormalize)
        )
        stages.append(stage_of(normalizer))
    model = _read_model(path, device, algorithm)
    if stages or vecnormalize is False:
        give_preprocessing(model, stages, says_normalization=vecnormalize is not None)
    if nearby := sorted(path.parent.glob("*[Vv]ec*[Nn]orm*.pkl")):
        setattr(model, NEARBY_STATISTICS, str(nearby[0]))
    return model


def frozen_copy(model: Any) -> Any:
    """The model as it acts now, with its preprocessing as it is now, whatever training does to the original."""
    model.save(file := io.BytesIO())
    file.seek(0)
    twin = load_to_act(type(model), file, device=model.device)
    give_record(twin, copy.deepcopy(record_of(model)))
    return twin


def _read_model(path: Path, device: str, given: type[BaseAlgorithm] | None) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a zip written by a model's save() ({error})."
        ) from error
    # SB3 takes these in place of what it would unpickle itself.
    objects = {key: value for key, value in _TRAINING_ONLY.items() if key in saved}
    for key, item in saved.items():
        if key not in objects and isinstance(item, dict) and ":serialized:" in item:
            try:
                objects[key] = _Unpickler(base64.b64decode(item[":serialized:"]), path).load()
            except (RuntimeError, TypeError, AttributeError) as error:
                # SB3 warns and goes on without the item, which for these would give another policy.
                if key in _NEEDED_TO_ACT:
                    raise ValueError(
                        f"Cannot read the {key} in {path} ({error}). Use the Python and the packages that "
                        "saved it, or load it with SB3's custom_objects and save it again."
                    ) from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are probably loading a")  # an old layout, which SB3 converts
        return load_to_act(
            _algorithm(saved | objects, path, given), path, custom_objects=objects, device=device
        )


def load_vecnormalize(path: str | os.PathLike[str]) -> VecNormalize:
    """What ``VecNormalize.save`` wrote, around no environment: ``set_venv`` gives it one."""
    complaint = f"{path} is damaged, or is not a file written by VecNormalize.save()"
    try:
        normalizer = _Unpickler(Path(path).read_bytes(), path).load()
    except (pickle.UnpicklingError, EOFError, ValueError, LookupError) as error:
        raise ValueError(f"{complaint} ({error}).") from error
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{complaint}: it holds a {type(normalizer).__name__}.")
    # SB3 leaves these to set_venv. Without them it cannot be copied, and hasattr() recurses without end.
    normalizer.class_attributes, normalizer.returns = {}, np.zeros(normalizer.num_envs)
    return normalizer


class _GymGenerator:
    """Stands for the random generator that spaces held in gym 0.22 to 0.25."""

    @staticmethod
    def _generator_ctor(name: str = "MT19937", *_: Any) -> np.random.Generator:
        return np.random.Generator(getattr(np.random, name)())


class _GymMultiDiscrete(spaces.MultiDiscrete):
    """Becomes Gymnasium's, which cannot read a state from before gym 0.20 by itself."""

    def __setstate__(self, state: Any) -> None:
        self.__class__ = spaces.MultiDiscrete  # type: ignore[assignment]
        self.__setstate__({"_shape": state["nvec"].shape, **state})


class _Unpickler(pickle.Unpickler):
    """Finds classes where they live today. Gymnasium's spaces can read the state of gym's."""

    def __init__(self, content: bytes, source: str | os.PathLike[str]) -> None:
        super().__init__(io.BytesIO(content))
        self._source = source

    def find_class(self, module: str, name: str) -> Any:
        if module == "gym.utils.seeding":
            return _GymGenerator._generator_ctor if "." in name else _GymGenerator
        if module == "gym.spaces.multi_discrete":
            return _GymMultiDiscrete
        if module.startswith("sb3_contrib."):
            require("sb3_contrib")
        module = re.sub(r"^gym\.spaces\b", "gymnasium.spaces", module)
        module = re.sub(r"^numpy\.core\b", "numpy._core", module)
        try:
            return super().find_class(module, name)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"{self._source} needs {module}.{name} ({error}). Install it, or put its folder on PYTHONPATH."
            ) from error


def algorithm_named(name: str) -> type[BaseAlgorithm]:
    """One of SB3's, sb3-contrib's or our own, in any case."""
    known = {
        each.lower(): (package, each)
        for _, package, each in (*_SIGNATURES, (None, "stable_baselines3", "DDPG"))
    }
    if name.lower() not in known:
        raise ValueError(
            f"There is no algorithm {name!r}. Name one of {', '.join(sorted(known))}, or module:Class."
        )
    package, spelled = known[name.lower()]
    return getattr(require(package), spelled)


def _algorithm(data: dict[str, Any], path: Path, given: Any) -> Any:
    # Two kinds of PPO differ from it by their policy alone.
    marks = {*data, *(kind.__name__ for kind in data.get("policy_class", object).__mro__)}
    found = next((name for attributes, _, name in _SIGNATURES if attributes <= marks), None)
    if given is None:
        if found is None:
            raise ValueError(
                f"{path} is from an algorithm that is not known. Give its class with algorithm=."
            )
        return algorithm_named(found)
    if not (isinstance(given, type) and issubclass(given, BaseAlgorithm)):
        raise TypeError(f"algorithm= must be the class of an SB3 algorithm; got {given!r}.")
    # A class of the user's own may save what a stock one does without deriving from it.
    is_stock = given.__module__.startswith(("stable_baselines3.", "sb3_contrib.", "sb3_xrl."))
    if found and is_stock and not issubclass(given, algorithm_named(found)):
        raise ValueError(f"{path} is from {found}, and not from {given.__name__}. Leave out algorithm=.")
    return given
