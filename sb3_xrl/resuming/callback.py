"""The callback that keeps a training run in one file."""

from __future__ import annotations

import copy
import io
import numbers
import os
import pickle
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_xrl.agents.saving import without_compilation
from sb3_xrl.resuming import buffers, identity
from sb3_xrl.rewind.across_processes import Anchors, restore_statistics, settings_of, statistics_of
from sb3_xrl.rewind.compare import describe
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.utils.batches import flatten
from sb3_xrl.utils.paths import atomic_path, remove_scratch

_MAGIC = b"sb3_xrl training checkpoint 2\n"
# What model.save leaves out, as only a run in progress needs it.
_MID_RUN = ("_last_lstm_states", "_batches_ahead")
_SDE_NOISE = ("exploration_mat", "exploration_matrices")


class ResumeCallback(BaseCallback):
    """Keeps a training run in one file. Running the same script again goes on from there.

    The file holds pickles: resume only from one that you trust.

    :param path: the file, which is written whole or not at all; one for each call of ``learn``
    :param seconds: the time between saves; longer if saving would take over a twentieth of the run
    :param settings: whatever else identifies the run, such as the environment's arguments. A file from a run with
        other settings, or other hyperparameters, is refused
    :param check_env: also refuse it if the environment's attributes differ when training starts
    """

    def __init__(
        self, path: str | os.PathLike[str], seconds: float = 60, settings: Any = None, check_env: bool = True
    ) -> None:
        super().__init__()
        self.path, self.seconds, self.settings, self.check_env = Path(path), seconds, settings, check_env

    def _on_training_start(self) -> None:
        self._identity = identity.identify(self.model, self.settings)
        self._env_settings = settings_of(self.training_env, is_seeded=self.model.seed is not None)
        self._anchors = Anchors(self.training_env)
        self._first_observation = flatten(self.model._last_obs).tobytes()
        self._given = {name: value for name, value in vars(self.model).items() if _is_given(name, value)}
        self._first_counters = self._counters()
        self._pending: dict[str, Any] | None = None
        remove_scratch(self.path)
        if self.path.exists():
            self._restore(self._read())
        # Saving at once shows early if it cannot be done.
        self._due = time.monotonic() + (self.seconds if self.path.exists() else 0)

    def _on_rollout_start(self) -> None:
        if self._pending is not None:
            self._finish_restoring(**self._pending)
        # Only here are the model, its buffer and the environment all at the same step.
        if (start := time.monotonic()) >= self._due:
            with atomic_path(self.path) as scratch, scratch.open("wb") as file:
                file.write(_MAGIC)
                cloudpickle.dump(self._state(), file)
            end = time.monotonic()
            self._due = end + (self.seconds and max(self.seconds, 20 * (end - start)))

    def _on_step(self) -> bool:
        return True

    def _state(self) -> dict[str, Any]:
        model: Any = self.model
        unchanged = [name for name, value in self._given.items() if getattr(model, name) is value]
        model.save(saved := io.BytesIO(), exclude=[*identity.LOCAL, *unchanged], include=_MID_RUN)
        buffer, distribution = getattr(model, "replay_buffer", None), self._distribution()
        return {
            "identity": self._identity,
            "env_settings": self._env_settings,
            "model": saved.getvalue(),
            "buffer": {} if buffer is None else buffers.filled_part(buffer),
            "first_observation": self._first_observation,
            "environment": self._anchors.dump(),
            "statistics": statistics_of(self.training_env),
            "late": {
                "generators": GlobalRngs().states(),
                "noise": {
                    name: getattr(distribution, name).detach().cpu() for name in _SDE_NOISE if model.use_sde
                },
                # What has not changed is a setting, which the script may now give otherwise.
                "counters": {
                    key: value
                    for key, value in self._counters().items()
                    if pickle.dumps(value) != pickle.dumps(self._first_counters.get(key))
                },
            },
        }

    def _read(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file:
                if file.read(len(_MAGIC)) != _MAGIC:
                    raise pickle.UnpicklingError(
                        "it begins otherwise, and may be from another version of sb3_xrl"
                    )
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
                f"The checkpoint {self.path} is from a run with other settings: {'; '.join(changed)}. Use those "
                "settings, choose another path, or delete the file. Each call of learn() needs a path of its own."
            )
        earlier, now = state["env_settings"], self._env_settings
        if self.check_env and (
            paths := [path for path in earlier | now if earlier.get(path) != now.get(path)]
        ):
            raise ValueError(
                f"The checkpoint {self.path} is from a run in another environment: it differs in {describe(paths)}. "
                "Undo that change, choose another path, or delete the file. If that is no setting but a clock or "
                "chance, pass check_env=False (for sb3-xrl, --no-check-env)."
            )
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        model: Any = self.model
        data, parameters, variables = load_from_zip_file(io.BytesIO(state["model"]), device=model.device)
        vars(model).update(data or {})
        model._num_timesteps_at_start = model.num_timesteps
        with without_compilation(model):
            model.set_parameters(parameters)
        for name, value in (variables or {}).items():
            if value is not None:
                getattr(model, name).data = value.data
        if state["buffer"]:
            buffers.refill(model.replay_buffer, state["buffer"])
        began_alike = model.seed is not None and state["first_observation"] == self._first_observation
        if not (began_alike and self._anchors.restore(state["environment"])):
            self._begin_new_episodes(state["statistics"])
        self._pending = state["late"]

    def _finish_restoring(self, generators: Any, noise: dict[str, Any], counters: dict[Any, Any]) -> None:
        """Restore what SB3 and the other callbacks would have overwritten since training started."""
        self._pending = None
        GlobalRngs().set_states(generators)
        for name, matrix in noise.items():
            setattr(self._distribution(), name, matrix.to(self.model.device))
        callbacks = self._callbacks()
        for (key, name), value in counters.items():
            if key in callbacks:
                setattr(callbacks[key], name, value)

    def _begin_new_episodes(self, statistics: list[Any]) -> None:
        model: Any = self.model
        env = self.training_env
        restore_statistics(env, statistics)
        if model.seed is not None:
            warnings.warn(
                "The environment's state could not be kept, so training resumes with new episodes. It will not "
                "equal an uninterrupted run to the bit.",
                stacklevel=2,
            )
            env.seed(model.seed + model.num_timesteps)  # or the run's first episodes would come again
        model._last_obs, model._last_episode_starts = env.reset(), np.ones(env.num_envs, dtype=bool)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            model._last_original_obs = normalizer.get_original_obs()
        if (buffer := getattr(model, "replay_buffer", None)) is not None and buffer.size():
            buffers.cut_episodes(buffer)

    def _distribution(self) -> Any:
        return getattr(getattr(self.model.policy, "actor", self.model.policy), "action_dist", None)

    def _callbacks(self) -> dict[tuple[str, int], BaseCallback]:
        """The other callbacks, by their class and their place among its instances."""
        found, counts = {}, Counter[str]()
        for callback in _family(self.locals["callback"]):
            if callback is not self:
                counts[kind := type(callback).__name__] += 1
                found[kind, counts[kind]] = callback
        return found

    def _counters(self) -> dict[Any, Any]:
        """Without these, an EvalCallback would lose its rhythm and replace its best model by a worse one."""
        return {
            (key, name): copy.deepcopy(value)
            for key, callback in self._callbacks().items()
            for name, value in vars(callback).items()
            if _is_numeric(value)
        }


def _is_given(name: str, value: Any) -> bool:
    """Whether the script makes this attribute anew. A stored function would see a frozen copy of its globals."""
    is_function = callable(value) and not isinstance(value, ActionNoise)
    return is_function or name.endswith("_kwargs") or name in ("observation_pipeline", "_explained_zip")


def _is_numeric(value: Any) -> bool:
    return (
        all(map(_is_numeric, value))
        if type(value) is list
        else isinstance(value, numbers.Number | np.ndarray | np.bool_)
    )


def _family(callback: BaseCallback) -> Iterator[BaseCallback]:
    yield callback
    children = (getattr(callback, name, None) for name in ("callback", "callback_on_new_best"))
    for child in (*getattr(callback, "callbacks", ()), *children):
        if isinstance(child, BaseCallback):
            yield from _family(child)
