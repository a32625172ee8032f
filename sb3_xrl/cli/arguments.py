"""Values typed on the command line, and where output goes."""

from __future__ import annotations

import ast
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_OUTPUTS = (
    "report.html",
    "summary.*",
    "clip_[0-9]*.*",
    "faithfulness.npz",
    "critic.zip",
    "episode.npz",
    "global.npz",
    "driver.zip",
    "team.zip",
)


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


@dataclass
class Output:
    """A folder for a command's files, checked before any long work."""

    path: Path
    _earlier: dict[Path, int] = field(default_factory=dict)

    @classmethod
    def folder(cls, path: Path | None, default: str, overwrite: bool) -> Output:
        path = path or next(name for name in _numbered(default, "") if not name.exists())
        earlier = {
            file: file.stat().st_mtime_ns for pattern in _OUTPUTS for file in sorted(path.glob(pattern))
        }
        _check(path, next(iter(earlier), None), overwrite)
        return cls(path, earlier)

    @staticmethod
    def file(path: Path | None, default: str, suffix: str, overwrite: bool) -> Path:
        path = path or next(name for name in _numbered(default, suffix) if not name.exists())
        path = path if path.suffix == suffix else path.with_name(path.name + suffix)
        _check(path.parent, path if path.exists() else None, overwrite)
        return path

    def finish(self, results: Any, title: str) -> None:
        """Write the report and print its path. Clips that an earlier, longer summary left are removed."""
        from sb3_xrl.report import write_report

        report = write_report(results, self.path / "report.html", title=title)
        for file, written in self._earlier.items():
            if (
                file.match("clip_*")
                and file.suffix in (".mp4", ".png")
                and file.stat().st_mtime_ns == written
            ):
                file.unlink()
        print(report.resolve())


def _numbered(stem: str, suffix: str) -> Iterator[Path]:
    yield Path(stem + suffix)
    yield from (Path(f"{stem}-{number}{suffix}") for number in itertools.count(2))


def _check(folder: Path, existing: Path | None, overwrite: bool) -> None:
    if existing is not None and not overwrite:
        raise FileExistsError(f"{existing} exists. Pass --overwrite to replace it, or choose another --out.")
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
