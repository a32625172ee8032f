"""What every result has in common."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from sb3_xrl.results import files

if TYPE_CHECKING:
    import pandas

_LIBRARIES = ("sb3_xrl", "stable_baselines3", "gymnasium", "pettingzoo", "torch", "numpy")


@functools.cache
def _installed_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


@dataclass(frozen=True, kw_only=True, eq=False)
class Result(files.Storable):
    """An explanation that can be saved, loaded, plotted and reported.

    :param settings: the seeds and arguments that produced it
    :param versions: the versions of the libraries that produced it
    """

    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    versions: Mapping[str, str] = field(default_factory=lambda: dict(_installed_versions()), repr=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result as an npz file without pickles; ``sb3_xrl.load`` reads it back."""
        return files.save(self, path)

    def to_pandas(self) -> pandas.DataFrame:
        """The result as a table in long form: one row per value."""
        from sb3_xrl.results.tables import table

        return table(self)

    # IPython would prefer each dataclass's own __repr__ to a _repr_pretty_ here.
    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from sb3_xrl.results.previews import preview

        return preview(self)


def freeze_array(
    owner: object, name: str, shape: tuple[int | None, ...], dtype: DTypeLike | None = None
) -> None:
    """Turn a frozen dataclass's field into a read-only array, and check its shape (None: any length)."""
    array = np.asarray(getattr(owner, name), dtype=dtype).view()
    if array.shape != shape and (
        array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True))
    ):
        expected = str(shape).replace("None", "any")
        raise ValueError(f"{type(owner).__name__}.{name} has shape {array.shape}; expected {expected}.")
    array.flags.writeable = False
    object.__setattr__(owner, name, array)


def freeze_names(owner: object, name: str) -> None:
    """Turn a frozen dataclass's field into a tuple, and check that no name is repeated."""
    names = tuple(getattr(owner, name))
    if len(set(names)) != len(names):
        raise ValueError(f"{type(owner).__name__}.{name} repeats a name: {names}.")
    object.__setattr__(owner, name, names)
