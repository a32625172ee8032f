"""The ``sb3-xrl`` command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from sb3_xrl.cli.commands import app
from sb3_xrl.cli.messages import reworded
from sb3_xrl.utils.signals import keep_sigterm


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake ends in a short message; ``SB3_XRL_TRACEBACK=1`` shows where it arose."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    keep_sigterm()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, result_action="return_value")
    except Exception as error:
        if os.environ.get("SB3_XRL_TRACEBACK"):
            raise
        is_plain = isinstance(error, ValueError | TypeError | OSError | ImportError)
        sys.exit(f"error: {reworded(str(error) if is_plain else repr(error))}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", reworded(str(message)), file=sys.stderr)
