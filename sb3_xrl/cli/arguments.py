"""Values typed on the command line, and where output goes."""

from __future__ import annotations

import ast
import json
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_xrl.basics.paths import unused_path

# The files that each command writes.
AGENT_FILES = r"report\.html|summary\.(npz|mp4)|clip_\d{2,3}\.(mp4|png)|faithfulness\.npz|critic\.zip"
TEAM_FILES = r"report\.html|(episode|global)\.npz"
DEMO_FILES = rf"{AGENT_FILES}|{TEAM_FILES}|(driver|team)\.zip"
_UNFINISHED = "sb3-xrl-unfinished"


def literal(text: str) -> Any:
    """The text as JSON or a Python literal, or else as it is."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    if text.lstrip().startswith(("{", "[")):
        raise ValueError(
            f"""Cannot read {text}. Write JSON, and quote it for the shell: 'config={{"duration": 40}}'."""
        )
    return text


def pairs(items: Iterable[str], option: str) -> dict[str, str]:
    """KEY=VALUE items as a dict."""
    found: dict[str, str] = {}
    for item in items:
        key, equals, value = map(str.strip, item.partition("="))
        if not (key and equals) or key in found:
            raise ValueError(f"{option} takes KEY=VALUE, with each KEY once; got {item!r}.")
        found[key] = value
    return found


def assignments(items: Iterable[str], option: str) -> dict[str, Any]:
    """KEY=VALUE items as keyword arguments."""
    return {key: literal(value) for key, value in pairs(items, option).items()}


@dataclass(frozen=True)
class Output:
    """A folder for a command's files, checked before any long work.

    :param path: where to write. Beside earlier output this is a subfolder, so that a run which stops halfway
        never leaves one agent's summary with another's check
    """

    path: Path
    _final: Path
    _earlier: list[Path]
    _leftovers: dict[Path, int]

    @classmethod
    def folder(cls, path: Path | None, default: str, names: str, overwrite: bool) -> Output:
        path = path or unused_path(default)
        earlier = _matching(path, names)
        _check(path, next(iter(earlier), None), overwrite)
        if not earlier:
            return cls(path, path, [], {})
        leftovers = {file: file.stat().st_mtime_ns for file in _matching(path / _UNFINISHED, names)}
        return cls(path / _UNFINISHED, path, earlier, leftovers)

    @staticmethod
    def file(path: Path | None, default: str, suffix: str, overwrite: bool) -> Path:
        path = path or unused_path(default, suffix)
        path = path if path.suffix == suffix else path.with_name(path.name + suffix)
        _check(path.parent, path if path.exists() else None, overwrite)
        return path

    def finish(self, results: Any, title: str) -> None:
        """Write the report and print its path. An earlier run's other results go, as they describe another agent."""
        from sb3_xrl.report import write_report

        write_report(results, self.path / "report.html", title=title)
        if self._earlier:
            stale = [file for file, written in self._leftovers.items() if file.stat().st_mtime_ns == written]
            for file in (*self._earlier, *stale):
                if file.suffix != ".zip":
                    file.unlink(missing_ok=True)
            for file in set(_matching(self.path, DEMO_FILES)).difference(stale):
                file.replace(self._final / file.name)
            with suppress(OSError):  # it still holds an earlier run's model
                self.path.rmdir()
        print((self._final / "report.html").resolve())


def _matching(folder: Path, names: str) -> list[Path]:
    return [file for file in sorted(folder.glob("*")) if re.fullmatch(names, file.name)]


def _check(folder: Path, existing: Path | None, overwrite: bool) -> None:
    if existing is not None and not overwrite:
        raise FileExistsError(f"{existing} exists. Pass --overwrite to replace it, or choose another --out.")
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
