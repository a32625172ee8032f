"""The features of an observation: their names, and which of the policy's inputs belong to each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_xrl.agents.preprocessing import by_key, find_stage
from sb3_xrl.agents.training_inputs import TrainingInputs
from sb3_xrl.attribution.inputs import traced_parts
from sb3_xrl.results import PatchedImage
from sb3_xrl.rewards.names import checked_names, feature_groups, feature_names
from sb3_xrl.utils import batches
from sb3_xrl.utils.checks import require_count

FeatureNames = Sequence[str] | Mapping[str, Any]
MOST_FEATURES = 5_000
_PATCHES_A_SIDE = 8


class Features:
    """Every number of an observation belongs to one feature, in all the frames of a stack.

    :param given: names in order; or by name, the indices into one flat observation, or the Dict keys, that count
        as one. Numbers that none of these holds keep their usual features
    :param patch_size: the side of an image's patches in pixels; by default an eighth of its longer side
    """

    def __init__(
        self,
        env: Any,
        inputs: TrainingInputs,
        policy: Any,
        given: FeatureNames | None = None,
        patch_size: int | None = None,
    ) -> None:
        require_count(1, patch_size=1 if patch_size is None else patch_size)
        self.parts = traced_parts(env, inputs)
        ends = np.cumsum([math.prod(part.frame_shape) for part in self.parts.values()])
        self._numbers = dict(zip(self.parts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        has_convolutions = any(isinstance(module, nn.Conv2d) for module in policy.modules())
        self._image_keys = [
            key for key, part in self.parts.items() if _is_image(part.space, has_convolutions)
        ]
        if patch_size is not None and not self._image_keys:
            raise ValueError("patch_size is for images, and this agent sees none. Leave it out.")
        own = None if find_stage(inputs.pipeline, "other") else feature_groups(env) or feature_names(env)
        groups = dict(self._groups(given, "features")) if given is not None else {}
        if not (given is None or isinstance(given, Mapping)):
            own = None
        # The environment's own names may be of another observation than a wrapper lets through.
        if own is not None and (isinstance(own, Mapping) or len(own) == ends[-1]):
            groups = _completed(groups, self._groups(own, "feature_names"))
        groups = _completed(groups, self._usual_groups(patch_size))
        if len(groups) > MOST_FEATURES:
            raise ValueError(
                f"There are {len(groups):,} features, and at most {MOST_FEATURES:,} can be attributed. Group them with "
                "features={name: indices}, or pass a larger patch_size."
            )
        self.names, self._members = tuple(groups), list(groups.values())
        self._owner = np.empty(ends[-1], np.int64)
        for index, members in enumerate(self._members):
            self._owner[members] = index
        self._owners = {
            key: self._owner[self._numbers[key]][part.origins["number"]] for key, part in self.parts.items()
        }
        self._spreads = {key: _least(owners) for key, owners in self._owners.items()}

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_images(self) -> bool:
        return bool(self._image_keys)

    def mixed(self, kept: np.ndarray, own: Any, other: Any) -> Any:
        """A flat batch of observations with the ``kept`` (..., features) from ``own``, and the rest from ``other``."""
        own, other, mixed = by_key(own), by_key(other), {}
        for key, spread in self._spreads.items():
            chosen = np.where(kept[..., spread], own[key], other[key])
            mixed[key] = chosen.reshape(-1, *self._owners[key].shape)
        return mixed.get(None, mixed)

    def levels(self, seen: Any) -> np.ndarray:
        """(batch, features): the mean of each one's numbers."""
        owners = np.concatenate([each.ravel() for each in self._owners.values()])
        order, counts = owners.argsort(kind="stable"), np.bincount(owners)
        return (
            np.add.reduceat(self._flat(seen)[:, order], np.cumsum(counts) - counts, axis=1, dtype=float)
            / counts
        )

    def varying(self, *seen: Any) -> np.ndarray:
        """(features,): which are not the same in all rows of these batches."""
        rows = np.vstack([self._flat(each) for each in seen])
        owners = np.concatenate([each.ravel() for each in self._owners.values()])
        return np.bincount(owners, (rows != rows[0]).any(axis=0)) > 0

    def values(self, seen: Any) -> np.ndarray:
        """(batch, features) in the environment's units; NaN for a group."""
        numbers = np.hstack([part.in_env_units(by_key(seen)[key]) for key, part in self.parts.items()])
        is_single = np.array([len(members) == 1 for members in self._members])
        return np.where(is_single, numbers[:, [members[0] for members in self._members]], np.nan)

    def images(self, seen: Any) -> dict[str, PatchedImage]:
        """Those of a batch, as pictures."""
        found = {}
        for key in self._image_keys:
            part = self.parts[key]
            frames = by_key(seen)[key].reshape(batches.length(seen), -1)[:, part.newest]
            pixels = _channels_last(np.arange(frames.shape[1]).reshape(part.frame_shape))
            owners = self._owner[self._numbers[key]][pixels]
            if (owners == owners[..., :1]).all() and np.ptp(owners):
                found[key or "image"] = PatchedImage(
                    frames=_picture(frames[:, pixels]), patches=owners[..., 0]
                )
        return found

    def _flat(self, seen: Any) -> np.ndarray:
        return batches.flatten({key: by_key(seen)[key] for key in self.parts})

    def _groups(self, given: FeatureNames, what: str) -> Iterator[tuple[str, np.ndarray]]:
        numbers = np.concatenate(list(self._numbers.values()))
        names = checked_names(given, what)
        if not isinstance(given, Mapping):
            if len(names) == len(numbers):
                yield from zip(names, numbers[:, None], strict=True)
            elif None not in self.parts and len(names) == len(self.parts):
                yield from zip(names, self._numbers.values(), strict=True)
            else:
                raise ValueError(
                    f"{what} has {len(names):,} names, but one frame of the observation has {len(numbers):,} numbers. "
                    "Name each in order, or give a dict from a name to its indices."
                )
            return
        taken = np.zeros(len(numbers), bool)
        for name, members in given.items():
            try:
                picks = members if isinstance(members, list | tuple | set) else [members]
                found = [self._numbers[pick] if isinstance(pick, str) else numbers[pick] for pick in picks]
                indices = np.unique(np.concatenate([np.ravel(each) for each in found]))
            except (IndexError, KeyError, ValueError):
                indices = numbers[:0]
            if not len(indices):
                keys = "" if None in self.parts else f", or keys among {list(self.parts)}"
                raise ValueError(
                    f"{what}[{name!r}] must hold indices below {len(numbers):,}{keys}; got {members!r}."
                )
            if taken[indices].any():
                raise ValueError(
                    f"{what}[{name!r}] holds index {indices[taken[indices]][0]}, as another group does."
                )
            taken[indices] = True
            yield name, indices

    def _usual_groups(self, patch_size: int | None) -> Iterator[tuple[str, np.ndarray]]:
        for key, part in self.parts.items():
            numbers = self._numbers[key].reshape(part.frame_shape)
            if key in self._image_keys:
                yield from _patches("pixels" if key is None else key, _channels_last(numbers), patch_size)
            elif numbers.size == 1 or len(self.parts) > 1:
                yield "obs" if key is None else key, numbers.ravel()
            else:
                for place, number in np.ndenumerate(numbers):
                    yield f"{'obs' if key is None else key}{list(place)}", np.array([number])


def _completed(
    groups: dict[str, np.ndarray], more: Iterator[tuple[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The groups, and what they leave of further ones."""
    taken = set(np.concatenate([np.zeros(0, int), *groups.values()]).tolist())
    for name, members in more:
        if left := [member for member in members.tolist() if member not in taken]:
            groups[f"the rest of {name}" if name in groups or len(left) < len(members) else name] = np.array(
                left
            )
    return groups


def _is_image(space: Any, has_convolutions: bool) -> bool:
    return len(space.shape) == 3 and (has_convolutions or is_image_space(space))


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """SB3 takes the shortest axis for the channels."""
    if pixels.ndim < 3:
        return np.atleast_3d(pixels)
    return pixels.transpose(1, 2, 0) if np.argmin(pixels.shape) == 0 else pixels


def _patches(name: str, pixels: np.ndarray, size: int | None) -> Iterator[tuple[str, np.ndarray]]:
    height, width, _ = pixels.shape
    size = size or math.ceil(max(height, width) / _PATCHES_A_SIDE)
    for top, left in itertools.product(range(0, height, size), range(0, width, size)):
        rows, columns = (
            f"{at}:{min(at + size, end)}" if size > 1 else at for at, end in ((top, height), (left, width))
        )
        yield f"{name}[{rows}, {columns}]", pixels[top : top + size, left : left + size].ravel()


def _least(owners: np.ndarray) -> np.ndarray | slice:
    """The same index, in the form that is fastest to take and to broadcast."""
    if np.array_equal(owners, np.arange(owners.size)):
        return slice(owners.size)
    for axis in range(owners.ndim):
        first = owners.take([0], axis)
        owners = first if (owners == first).all() else owners
    return owners


def _picture(frames: np.ndarray) -> np.ndarray:
    """In colour if there are three channels. Small codes, as in a grid world, are stretched to be seen."""
    frames = frames if frames.shape[-1] == 3 else frames.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    low, high = min(float(frames.min()), 0), float(frames.max())
    is_bytes = low == 0 and 64 <= high <= 255
    return (frames if is_bytes else (frames - low) * (255 / (high - low or 1))).astype(np.uint8)
