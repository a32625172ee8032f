"""Resume any SB3 training after a kill, to the same weights."""

from __future__ import annotations

import io
import os
import pickle
import re
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_xrl.agents.batches import each
from sb3_xrl.agents.borrowing import is_in_sight, layers
from sb3_xrl.agents.capture import CannotCapture, Capture
from sb3_xrl.agents.perception import pipeline_of_env
from sb3_xrl.agents.randomness import global_random_state, set_global_random_state
from sb3_xrl.basics.paths import atomic_path, remove_scratch

_MAGIC = b"sb3_xrl training checkpoint 1\n"
# What belongs to the process, not to the run.
_LOCAL_TO_MODEL = ("start_time", "verbose", "tensorboard_log")
_LOCAL_TO_LAYER = ("class_attributes", "results_writer", "t_start")
# Without these, an EvalCallback would lose its rhythm and replace its best model by a worse one.
_CALLBACK_STATE = re.compile(r"n_calls|last_time_trigger|(best|last)_mean_reward|evaluations_\w+")


class ResumeCallback(BaseCallback):
    """Keeps a training run in one file. Running the same script again goes on from there.

    The file holds pickles: resume only from one that you trust.

    :param path: the file, which is written whole or not at all
    :param seconds: the time between saves, on top of which saving takes at most a twentieth of the run
    :param settings: whatever else identifies the run, such as the environment's arguments. A file from a run with
        other settings, or other hyperparameters, is refused
    """

    def __init__(self, path: str | os.PathLike[str], seconds: float = 60, settings: Any = None) -> None:
        super().__init__()
        self.path, self.seconds, self.settings = Path(path), seconds, settings

    def _on_training_start(self) -> None:
        self._identity = self._identify()
        remove_scratch(self.path)
        self._chance: Any = None
        if self.path.exists():
            self._restore(self._read())
        # Saving at once shows early if it cannot be done.
        self._due = time.monotonic() + (self.seconds if self.path.exists() else 0)

    def _on_rollout_start(self) -> None:
        # Not earlier, as SB3 draws gSDE's noise just before it calls this.
        if self._chance is not None:
            (generators, noise), self._chance = self._chance, None
            set_global_random_state(generators)
            for name, matrix in noise.items():
                setattr(self._distribution(), name, matrix.to(self.model.device))
        # Only here are the model, its buffer and the environment all at the same step.
        if (start := time.monotonic()) >= self._due:
            with atomic_path(self.path) as scratch, scratch.open("wb") as file:
                file.write(_MAGIC)
                cloudpickle.dump(self._state(), file)
            end = time.monotonic()
            self._due = end + (self.seconds and max(self.seconds, 20 * (end - start)))

    def _on_step(self) -> bool:
        return True

    def _distribution(self) -> Any:
        return getattr(getattr(self.model.policy, "actor", self.model.policy), "action_dist", None)

    def _identify(self) -> dict[str, str]:
        model: Any = self.model
        found: dict[str, Any] = {
            name: value
            for name, value in vars(model).items()
            if isinstance(value, int | float | str | None) and not name.startswith("_")
        }
        names = ("policy_class", "policy_kwargs", "observation_space", "action_space", "train_freq")
        found |= {name: getattr(model, name, None) for name in names}
        found |= {
            "algorithm": type(model).__name__,
            "total_timesteps": model._total_timesteps,
            "learning_rate": [model.lr_schedule(left) for left in (1.0, 0.5, 0.0)],
            "settings": self.settings,
        }
        return {
            name: re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
            for name, value in found.items()
            if name not in _LOCAL_TO_MODEL
        }

    def _state(self) -> dict[str, Any]:
        self.model.save(model := io.BytesIO(), exclude=_LOCAL_TO_MODEL, include=["_last_lstm_states"])
        buffer = getattr(self.model, "replay_buffer", None)
        noise = ("exploration_mat", "exploration_matrices") if self.model.use_sde else ()
        return {
            "identity": self._identity,
            "model": model.getvalue(),
            "buffer": {} if buffer is None else _filled_part(buffer),
            "environment": _capture(self.training_env),
            "statistics": [
                (vars(layer).get("obs_rms"), layer.ret_rms) for layer in _normalizers(self.training_env)
            ],
            "callbacks": [
                {name: value for name, value in vars(callback).items() if _CALLBACK_STATE.fullmatch(name)}
                for callback in _family(self.locals["callback"])
            ],
            "chance": (
                global_random_state(),
                {n: getattr(self._distribution(), n).detach().cpu() for n in noise},
            ),
        }

    def _read(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file:
                if file.read(len(_MAGIC)) != _MAGIC:
                    raise pickle.UnpicklingError("it begins otherwise")
                state = pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(
                f"{self.path} is damaged, or is not a ResumeCallback's file ({error}). Choose another path."
            ) from error
        stored = state["identity"]
        changed = [
            f"{name} was {stored.get(name)}, not {value}"
            for name, value in self._identity.items()
            if stored.get(name) != value
        ]
        if changed:
            raise ValueError(
                f"The checkpoint {self.path} is from a run with other settings: {'; '.join(changed)}. "
                "Use those settings, choose another path, or delete the file."
            )
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        model: Any = self.model
        data, parameters, variables = load_from_zip_file(io.BytesIO(state["model"]), device=model.device)
        vars(model).update(data or {})
        model._num_timesteps_at_start = model.num_timesteps
        model.set_parameters(parameters)
        for name, value in (variables or {}).items():
            if value is not None:
                getattr(model, name).data = value.data
        if state["buffer"]:
            _refill(model.replay_buffer, state["buffer"])
        for callback, attributes in zip(_family(self.locals["callback"]), state["callbacks"], strict=False):
            vars(callback).update(attributes)
        if state["environment"] is not None:
            parts = layers(self.training_env)
            for layer, attributes in zip(
                parts, state["environment"].restore(resolve=parts.__getitem__)[0], strict=True
            ):
                vars(layer).update(attributes)
        else:
            self._begin_new_episodes(state["statistics"])
        if hasattr(model, "observation_pipeline"):  # it must share the live statistics
            model.observation_pipeline = pipeline_of_env(self.training_env)
        self._chance = state["chance"]

    def _begin_new_episodes(self, statistics: list[Any]) -> None:
        warnings.warn(
            "The environment keeps state outside Python, so training resumes with new episodes. It will not "
            "equal an uninterrupted run to the bit.",
            stacklevel=2,
        )
        model: Any = self.model
        env = self.training_env
        for normalizer, saved in zip(_normalizers(env), statistics, strict=True):
            normalizer.obs_rms, normalizer.ret_rms = saved
        if model.seed is not None:  # or the run's first episodes would come again
            env.seed(model.seed + model.num_timesteps)
        model._last_obs, model._last_episode_starts = env.reset(), np.ones(env.num_envs, dtype=bool)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            model._last_original_obs = normalizer.get_original_obs()
        if (buffer := getattr(model, "replay_buffer", None)) is not None and buffer.size():
            _cut_episodes(buffer)


def _capture(env: VecEnv) -> Capture | None:
    """Each layer's attributes, to be written back into the same layers; None if that would miss some state."""
    parts = layers(env)
    attributes = [{k: v for k, v in vars(part).items() if k not in _LOCAL_TO_LAYER} for part in parts]
    try:
        links = {id(part): index for index, part in enumerate(parts)}
        return Capture(attributes, links=links) if is_in_sight(env) else None
    except CannotCapture:
        return None


def _normalizers(env: VecEnv) -> list[VecNormalize]:
    return [layer for layer in layers(env) if isinstance(layer, VecNormalize)]


def _family(callback: BaseCallback | None) -> Iterator[BaseCallback]:
    if callback is not None:
        yield callback
        children = (getattr(callback, name, None) for name in ("callback", "callback_on_new_best"))
        for child in (*getattr(callback, "callbacks", ()), *children):
            if isinstance(child, BaseCallback):
                yield from _family(child)


def _is_stored(buffer: Any, value: Any) -> bool:
    """Whether this attribute has a row for each of the buffer's positions."""
    first = next(iter(value.values()), None) if isinstance(value, dict) else value
    return isinstance(first, np.ndarray) and first.shape[:2] == (buffer.buffer_size, buffer.n_envs)


def _filled_part(buffer: Any) -> dict[str, Any]:
    # A buffer that saves memory keeps the next observation one row ahead.
    rows = slice(buffer.size() + 1)
    return {
        name: each(lambda array: array[rows], value) if _is_stored(buffer, value) else value
        for name, value in buffer.__getstate__().items()
        if name != "device"
    }


def _refill(buffer: Any, state: dict[str, Any]) -> None:
    for name, saved in state.items():
        if _is_stored(buffer, live := getattr(buffer, name, None)):
            each(lambda array, part: np.copyto(array[: len(part)], part), live, saved)
        else:
            setattr(buffer, name, saved)


def _cut_episodes(buffer: Any) -> None:
    """Mark the last stored step as a time limit, so that nothing is learned across the gap."""
    if own := getattr(buffer, "cut_episodes", None) or getattr(buffer, "truncate_last_trajectory", None):
        own()
    else:
        last = buffer.pos - 1
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1
