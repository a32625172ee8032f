"""Tracing each number that a policy sees back to the environment's observation."""

from __future__ import annotations

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import StackedObservations

from sb3_xrl.agents.preprocessing import Pipeline, Preprocessor, by_key, find_stage
from sb3_xrl.agents.training_inputs import TrainingInputs
from sb3_xrl.rewards.names import KEEPING_FEATURES
from sb3_xrl.utils import batches
from sb3_xrl.utils.wrappers import layers

_ORIGIN = np.dtype([("number", np.int64), ("age", np.int32), ("mean", "f4"), ("scale", "f4"), ("clip", "f4")])


class Part(NamedTuple):
    """An observation, or one key of a Dict.

    :param origins: for each number that the policy sees: its place in one flat frame of the environment, how many
        steps old it is, and how it was normalised
    :param frame_shape: of one frame
    """

    space: spaces.Space
    origins: np.ndarray
    frame_shape: tuple[int, ...]

    @property
    def newest(self) -> np.ndarray:
        """For each number of a frame, where the policy sees its latest value."""
        flat = self.origins.ravel()
        places = np.flatnonzero(flat["age"] == 0)
        return places[flat["number"][places].argsort()]

    def in_env_units(self, seen: np.ndarray) -> np.ndarray:
        """(batch, numbers of a frame); NaN for one that a normaliser has clipped."""
        origins = self.origins.ravel()[self.newest]
        values = seen.reshape(len(seen), -1)[:, self.newest].astype(float)
        raw = values * origins["scale"] + origins["mean"]
        raw[np.abs(raw) < 1e-6 * np.abs(origins["mean"])] = 0
        return np.where(np.abs(values) < origins["clip"], raw, np.nan)


def traced_parts(env: Any, inputs: TrainingInputs) -> dict[Any, Part]:
    """By key, or under None. Past a vector wrapper of the user's own, the policy's inputs count as the frame.

    :param env: the innermost VecEnv
    """
    is_traceable = find_stage(inputs.pipeline, "other") is None
    space = env.observation_space if is_traceable else inputs.observation_space
    depth = _frames_stacked_within(env) if is_traceable else 1
    parts = {key: _first_origins(part, depth) for key, part in by_key(space).items()}
    for stage in inputs.pipeline if is_traceable else ():
        following = Preprocessor([stage], space).observation_space
        parts = {
            key: part._replace(space=after, origins=_after(stage, key, part, after))
            for (key, part), after in zip(parts.items(), by_key(following).values(), strict=True)
        }
        space = following
    return parts


def as_seen(observations: Any, name: str, parts: dict[Any, Part], space: Any, pipeline: Pipeline) -> Any:
    """The user's observations, one or several, as a batch of the policy's inputs.

    :param space: of the environment's own observations
    """
    if isinstance(observations, list | tuple) and len(observations) and isinstance(observations[0], dict):
        observations = batches.stack(list(observations))
    given = by_key(observations)
    if set(given) != set(parts):
        wanted = "an array" if None in parts else f"a dict with the keys {list(parts)}"
        raise ValueError(f"{name} must be {wanted}, as the environment's observations are.")
    stack = find_stage(pipeline, "stack")
    frames = {key: _frames(given[key], name, key, own, stack) for key, own in by_key(space).items()}
    if len(counts := {len(each[0]) for each in frames.values()}) > 1 or not min(counts):
        raise ValueError(
            f"{name} must hold one or more states, and as many under every key; got {sorted(counts)}."
        )
    preprocess = Preprocessor(pipeline, space)
    memory = preprocess.initial_frames(counts.pop())
    for frame in zip(*frames.values(), strict=True):
        seen = preprocess(frame[0] if None in frames else dict(zip(frames, frame, strict=True)), memory)
    return seen


def _frames(values: Any, name: str, key: Any, space: Any, stack: Any) -> list[np.ndarray]:
    """The oldest first."""
    shape, axis, depth = space.shape, 0, 1
    if stack:
        _, axis, shape, _ = _stacking(stack, key, space)
        depth = stack[0]
    array = np.asarray(values)
    array = array[None] if array.shape == shape else array
    if array.shape[1:] != shape:
        stacked = f", with {depth} frames stacked as VecFrameStack does. For one state, step= is easier" * (
            depth > 1
        )
        raise ValueError(
            f"{name}{'' if key is None else [key]} has the shape {array.shape}, and each state needs {shape}{stacked}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    given, array = array, array.astype(space.dtype)
    if array.dtype.kind != "f" and (array != given).any():
        raise ValueError(
            f"{name} holds numbers that {space} cannot. Give them as the environment does, unscaled."
        )
    return np.split(array, depth, axis) if stack else [array]


def _stacking(stack: Any, key: Any, space: Any) -> tuple[Any, ...]:
    depth, order = stack
    return StackedObservations.compute_stacking(
        depth, space, order[key] if isinstance(order, dict) else order
    )


def _frames_stacked_within(env: Any) -> int:
    """By Gymnasium's own wrapper, whose frames lie along the first axis."""
    for layer in layers(env):
        if isinstance(layer, FrameStackObservation):
            return layer.stack_size
        if isinstance(layer, gym.ObservationWrapper) and not isinstance(layer, KEEPING_FEATURES):
            break
    return 1


def _first_origins(space: Any, depth: int) -> Part:
    if space.shape is None:
        raise ValueError(
            f"Inputs can be attributed in arrays and in Dicts of arrays; the environment has {space}."
        )
    origins = np.zeros(space.shape, _ORIGIN)
    depth = depth if origins.size % depth == 0 else 1
    frame, origins["number"] = np.divmod(np.arange(origins.size).reshape(space.shape), origins.size // depth)
    origins["age"], origins["scale"], origins["clip"] = depth - 1 - frame, 1, np.inf
    shape = space.shape if depth == 1 else space.shape[1:] or (origins.size // depth,)
    return Part(space, origins, shape)


def _after(stage: Any, key: Any, part: Part, space: Any) -> np.ndarray:
    (kind, settings), origins = stage, part.origins.copy()
    if kind == "stack":
        frames, span = [origins.copy() for _ in range(settings[0])], origins["age"].max() + 1
        for age, frame in enumerate(reversed(frames)):
            frame["age"] += age * span
        return np.concatenate(frames, _stacking(settings, key, part.space)[3])
    if kind == "transpose":
        return origins if space.shape == origins.shape else origins.transpose(2, 0, 1)
    if settings["norm_obs"] and (statistics := by_key(settings["obs_rms"]).get(key)) is not None:
        if statistics.mean.shape != origins.shape:  # a wrapper has rearranged the numbers since
            origins["clip"] = 0
            return origins
        origins["mean"] += origins["scale"] * statistics.mean
        origins["scale"] *= np.sqrt(statistics.var + settings.get("epsilon", 1e-8))
        # A subclass may normalise in any way.
        origins["clip"] = np.minimum(
            origins["clip"], 0 if "class" in settings else settings.get("clip_obs", np.inf)
        )
    return origins
