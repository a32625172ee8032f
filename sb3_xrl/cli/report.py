"""The work of ``sb3-xrl report``."""

from __future__ import annotations

from collections.abc import Sequence

from sb3_xrl.cli.arguments import name_and_path
from sb3_xrl.results import Result, load


def load_groups(items: Sequence[str]) -> dict[str, list[Result]]:
    """The results in files and folders, by agent. Each of several folders is an agent of its own."""
    groups: dict[str, list[Result]] = {}
    for item in items:
        name, path = name_and_path(item)
        files = sorted(path.glob("[!.]*.npz"), reverse=True) if path.is_dir() else [path]
        if path / "diagnosis.npz" in files:  # which holds these two
            files = [file for file in files if file.name not in ("summary.npz", "faithfulness.npz")]
        if not files:
            raise FileNotFoundError(f"{path} holds no .npz result files.")
        if path.is_dir() and len(items) > 1:
            name = name or str(path)
        groups.setdefault(name, []).extend(map(load, files))
    return groups
