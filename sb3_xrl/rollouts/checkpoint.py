"""Finished rollouts on disk. A resumed run reads them in place of playing them, and so ends the same."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sb3_xrl.rewind.record import digest
from sb3_xrl.rollouts.engine import Returns, Unit

_APPLICATION_ID = 0x58524C31
_FORMAT = 3


class Checkpoint:
    """An SQLite file, so that a kill in the middle of a write loses that write alone."""

    def __init__(self, path: str | os.PathLike[str], settings: Mapping[str, Any]) -> None:
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._naming_faults():
            self._database = sqlite3.connect(self.path, isolation_level=None)
        try:
            with self._naming_faults():
                self._open(json.dumps({"format": _FORMAT, **settings}))
        except BaseException:
            self.close()
            raise

    def _open(self, settings: str) -> None:
        run = self._database.execute
        if not run("PRAGMA page_count").fetchone()[0]:
            run("BEGIN")
            run(f"PRAGMA application_id = {_APPLICATION_ID}")
            run("CREATE TABLE settings (json TEXT)")
            run(
                "CREATE TABLE units (number INTEGER PRIMARY KEY, request BLOB, returns BLOB, sampled BLOB, steps)"
            )
            run("INSERT INTO settings VALUES (?)", (settings,))
            run("COMMIT")
        if run("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        stored, given = json.loads(run("SELECT json FROM settings").fetchone()[0]), json.loads(settings)
        if any(stored.get(name) != given[name] for name in ("format", "sb3_xrl")):
            raise ValueError(
                f"The checkpoint {self.path} was written by sb3_xrl {stored.get('sb3_xrl')}. Finish the run with "
                "that version, or delete the file."
            )
        if changed := [name for name in given if stored.get(name) != given[name]]:
            raise self.refusal(
                ", ".join(f"{name} was {stored.get(name)!r}, not {given[name]!r}" for name in changed)
            )

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:  # a fault of the disk, not of the file
            raise OSError(
                f"The checkpoint {self.path} cannot be written ({error}). Check the path, its permissions and "
                "the free space, then repeat the call: rollouts that were already saved are kept."
            ) from error
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"{self.path} is not an sb3_xrl checkpoint, or is damaged ({error}). Choose another path."
            ) from error

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} is from a run with other settings: {reason}. "
            "Use those settings, choose another path, or delete the file."
        )

    def get(self, number: int, unit: Unit) -> Returns | None:
        query = "SELECT request, returns, sampled, steps FROM units WHERE number = ?"
        with self._naming_faults():
            row = self._database.execute(query, (number,)).fetchone()
        if row is None:
            return None
        if row[0] != _request(unit):
            raise self.refusal("it explains other states, so the environment or a policy has changed")
        return Returns(
            np.frombuffer(row[1]).reshape(len(unit.seeds), -1), np.frombuffer(row[2], dtype=bool), row[3]
        )

    def put(self, number: int, unit: Unit, returns: Returns) -> None:
        row = (number, _request(unit), returns.values.tobytes(), returns.sampled.tobytes(), returns.n_steps)
        with self._naming_faults():
            self._database.execute("INSERT OR REPLACE INTO units VALUES (?, ?, ?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()


def _request(unit: Unit) -> bytes:
    return digest(
        [b"".join(state.digest for state in unit.states), unit.variants, unit.seeds, unit.components]
    )
