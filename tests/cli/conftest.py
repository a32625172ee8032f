import os
from unittest import mock

import pytest

from sb3_xrl.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs sb3-xrl in an empty folder, and returns the last line that it printed. Its ``stderr`` is kept."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SB3_XRL_TRACEBACK", raising=False)

    def run(line, *more):
        main([*line.split(), *map(str, more)])
        out, run.stderr = capsys.readouterr()
        return out.splitlines()[-1]

    with mock.patch.dict(os.environ):  # the command sets some variables for its own process
        yield run
