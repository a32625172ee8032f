"""The result file: an npz archive of plain arrays, with the structure around them as JSON."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_xrl.utils.paths import atomic_path

FORMAT = "sb3_xrl"
FORMAT_VERSION = 3
_METADATA = "metadata"
_MOST_DEFLATE = 1_032  # the highest ratio that deflate can reach
_EMPTY_ARRAY_SLACK = 2**20
_TYPES: dict[str, type] = {}


class Storable:
    """Base of the dataclasses that a result file may hold. Loading builds no other class."""

    def __init_subclass__(cls) -> None:
        _TYPES.setdefault(cls.__name__, cls)


def save(result: Storable, path: str | os.PathLike[str]) -> Path:
    """Write a result to exactly ``path``, whole or not at all."""
    arrays: dict[str, np.ndarray] = {}
    document = {"format": FORMAT, "version": FORMAT_VERSION, "result": _encode(result, arrays)}
    arrays[_METADATA] = np.frombuffer(json.dumps(document).encode(), dtype=np.uint8)
    # np.savez_compressed has no level, and its default takes three times as long on video frames.
    with (
        atomic_path(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return Path(path)


def load(path: str | os.PathLike[str], *, max_bytes: int = 8 * 2**30) -> Any:
    """Read a result written by its ``save`` method. No pickle is ever read.

    :param path: the file
    :param max_bytes: refuse, before reading it, a file that would take more memory than this
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > max_bytes:
                    raise _Refusal(
                        f"unpacks to {size:,} bytes. If you trust it, pass load() a larger max_bytes"
                    )
                return _read(functools.cache(functools.partial(_read_array, archive)))
        except _Refusal as refusal:
            raise ValueError(f"{path} {refusal}.") from None
        except MemoryError:
            raise ValueError(f"{path} needs more memory than is free.") from None
        except Exception as error:  # damage surfaces as almost any error of zipfile, zlib, NumPy or json
            raise ValueError(
                f"{path} is damaged or is not an sb3_xrl result file ({error}). "
                "load() reads what a result's .save() wrote; a model is read by its class, as in RDDQN.load()."
            ) from error


class _Refusal(Exception):
    """The file may be sound, but it will not be read."""


def _read(array: Callable[[str], np.ndarray]) -> Storable:
    document = json.loads(array(_METADATA).tobytes())
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > FORMAT_VERSION:
        raise _Refusal(
            f"has format version {document['version']}, and this sb3_xrl reads versions up to {FORMAT_VERSION}. "
            "Upgrade sb3_xrl"
        )
    if not isinstance(result := _decode(document["result"], array), Storable):
        raise ValueError("it holds no result")
    return result


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as content:
        np.lib.format.read_magic(content)
        shape, _, dtype = np.lib.format.read_array_header_1_0(content)
        # NumPy allocates what the header declares before it reads anything.
        declared = math.prod(max(length, 1) for length in shape) * max(dtype.itemsize, 1)
        if (
            declared > member.file_size + _EMPTY_ARRAY_SLACK
            or member.file_size > _MOST_DEFLATE * member.compress_size
        ):
            raise ValueError(f"{name} declares the shape {shape}, which it cannot hold")
        content.seek(0)
        return np.lib.format.read_array(content, allow_pickle=False)


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"items": [_encode(list(item), arrays) for item in value.items()]}
    if isinstance(value, Storable) and dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value) if f.init
        }
        return {"type": type(value).__name__, "fields": fields}
    raise TypeError(f"A result file cannot hold {value!r}: use numbers, text, arrays, tuples and dicts.")


def _decode(node: Any, arrays: Callable[[str], np.ndarray]) -> Any:
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"array": name}:
            return arrays(name)
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"items": items}:
            return dict(_decode(items, arrays))
        case {"type": name, "fields": dict(fields)}:
            return _TYPES[name](**{key: _decode(value, arrays) for key, value in fields.items()})
    return node
