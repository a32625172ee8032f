"""Where a command writes. The place is checked before any long work, and is its own until it ends."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The files that each command writes.
AGENT_FILES = (
    r"report\.html|diagnosis\.npz|summary\.(npz|mp4)|clip_\d{2,3}\.(mp4|png)|faithfulness\.npz|critic\.zip"
)
COMPARISON_FILES = r"report\.html|comparison\.npz|disagreements\.mp4"
TEAM_FILES = r"report\.html|(episode|global|moments)\.npz|moments\.mp4"
DEMO_FILES = rf"{AGENT_FILES}|{TEAM_FILES}|(driver|team)\.zip"
_UNFINISHED, _LOCK = "sb3-xrl-unfinished", ".sb3-xrl-lock"


class BusyError(FileExistsError):
    """Another command is writing there."""


@contextmanager
def reserved(file: Path, option: str) -> Iterator[None]:
    """Keep other commands from a file that may not exist yet. The system frees the lock of one that is killed."""
    from filelock import FileLock, Timeout

    lock_file = file.with_name(f".{file.name}{_LOCK}")
    with ExitStack() as undo:
        try:
            for folder in reversed([each for each in file.parents if not each.exists()]):
                folder.mkdir(exist_ok=True)
                undo.callback(_tidy, folder.rmdir)
            lock_file.touch()  # on Windows, the lock would take a denied folder for a busy one
            undo.enter_context(FileLock(lock_file, timeout=0))
        except Timeout:
            raise BusyError(
                f"Another sb3-xrl command is writing {file}. Wait for it to end, or choose another {option}."
            ) from None
        except OSError as error:
            raise OSError(
                f"Cannot write to {file.parent}: {error.strerror or error}. Choose another {option}."
            ) from error
        undo.callback(_tidy, lock_file.unlink)
        yield


def output_file(cleanup: ExitStack, path: Path | None, default: str, suffix: str, overwrite: bool) -> Path:
    """Reserve the file that the user names, or a new one."""
    if path is None:
        return _new(cleanup, default, suffix, "", overwrite)
    path = path if path.suffix == suffix else path.with_name(path.name + suffix)
    cleanup.enter_context(reserved(path, "--out"))
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give --out a file's name.")
    _refuse_to_replace([path] if path.exists() else [], overwrite)
    return path


@dataclass(frozen=True)
class Output:
    """A folder for a command's files.

    :param path: where to write. Beside earlier output this is a subfolder, so that a run which stops halfway
        never leaves one agent's summary with another's check
    """

    path: Path
    _final: Path
    _earlier: list[Path]
    _leftovers: dict[Path, int]

    @classmethod
    def folder(
        cls, cleanup: ExitStack, path: Path | None, default: str, names: str, overwrite: bool
    ) -> Output:
        """Reserve the folder that the user names, or a new one."""
        if path is None:
            path = _new(cleanup, default, "", "report.html", overwrite)
        else:
            cleanup.enter_context(reserved(path / "report.html", "--out"))
        earlier = _matching(path, names)
        _refuse_to_replace(earlier, overwrite)
        if not earlier:
            return cls(path, path, [], {})
        leftovers = {file: file.stat().st_mtime_ns for file in _matching(path / _UNFINISHED, names)}
        return cls(path / _UNFINISHED, path, earlier, leftovers)

    def finish(self, results: Any, title: str) -> None:
        """Write the report and print its path. An earlier run's other results go, as they describe another agent."""
        from sb3_xrl.report import write_report

        write_report(results, self.path / "report.html", title=title)
        if self._earlier:
            stale = [file for file, written in self._leftovers.items() if file.stat().st_mtime_ns == written]
            for file in (*self._earlier, *stale):
                if file.suffix != ".zip":
                    file.unlink(missing_ok=True)
            for file in set(_matching(self.path, f"{DEMO_FILES}|{COMPARISON_FILES}")).difference(stale):
                file.replace(self._final / file.name)
            with suppress(OSError):  # it still holds an earlier run's model
                self.path.rmdir()
        print((self._final / "report.html").resolve())


def _matching(folder: Path, names: str) -> list[Path]:
    return [file for file in sorted(folder.glob("*")) if re.fullmatch(names, file.name)]


def _new(cleanup: ExitStack, stem: str, suffix: str, inside: str, overwrite: bool) -> Path:
    """The first of ``stem``, ``stem-2``, ... that holds nothing, and that no other command has reserved."""
    if overwrite:
        raise ValueError("--overwrite would have no effect: without --out, each run writes to a new name.")

    def is_free(path: Path) -> bool:
        if inside and path.is_dir():  # a killed command leaves its lock's file
            return all(file.name.endswith(_LOCK) for file in path.iterdir())
        return not path.exists()

    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}") for number in itertools.count(1))
    while True:
        with suppress(BusyError), ExitStack() as attempt:
            path = next(filter(is_free, paths))
            attempt.enter_context(reserved(path / inside, "--out"))
            if is_free(path):  # another command may have ended in between
                cleanup.push(attempt.pop_all())
                return path


def _refuse_to_replace(existing: list[Path], overwrite: bool) -> None:
    if existing and not overwrite:
        raise FileExistsError(
            f"{existing[0]} exists. Pass --overwrite to replace it, or choose another --out."
        )


def _tidy(remove: Callable[[], None]) -> None:
    with suppress(OSError):  # the folder holds output, or the file is still open on Windows
        remove()
