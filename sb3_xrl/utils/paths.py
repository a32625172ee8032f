"""Files that are written whole or not at all, and names that are not taken."""

from __future__ import annotations

import itertools
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` only if the block succeeds.

    As with a plain write, a symbolic link stays and its target changes, and a file keeps its permissions.
    """
    suffix, path = Path(path).suffix, Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_scratch_prefix(path)}{uuid.uuid4().hex}{suffix}")
    try:
        yield scratch
        with suppress(OSError):  # a new file, or a file system without permissions
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(path: Path) -> None:
    """Remove what killed writers of ``path`` left beside it."""
    path = Path(os.path.realpath(path))
    for scratch in path.parent.glob(f"{_scratch_prefix(path)}*"):
        scratch.unlink()


def _scratch_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


def unused_path(stem: str | Path, suffix: str = "") -> Path:
    """``stem + suffix``, or the first of ``stem-2``, ``stem-3``, ... that does not exist."""
    names = (Path(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
