"""The ``sb3-xrl`` command."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from sb3_xrl.cli.commands import app
from sb3_xrl.utils.signals import keep_sigterm

# The library's messages name Python arguments.
_REWORDINGS = {
    r"\x1b\[\d+m|WARN: ": "",
    r"\bframes=False": "--no-frames",
    r"\bframes=True shows the traceback": "--frames with SB3_XRL_TRACEBACK=1 shows the traceback",
    r"\bframes=True": "--frames",
    r"\bleave frames out": "leave out --frames",
    r'\bremainder="(\w+)"': r"--remainder \1",
    r"\bweights= and names= are": "--weight is",
    r"\bweights= and names=|(?<=leave out )weights=": "--weight",
    r"^total_timesteps must": "--critic-steps must",
    r"^n_episodes must": "--episodes must",
    r"\bstep_budget=": "--step-budget ",
    r"\bstep_budget\b": "--step-budget",
    r'\bpass stride="auto" or a few steps=': "leave out --stride",
    r"\bwith players=, or use more cores with n_jobs=": "with --group, or use more cores with --n-jobs",
    r"\bpass a larger max_steps where the call takes one": "pass a larger --max-steps",
    r"\bPass absent=: that action, .*": "Pass --absent with that action, random or teammate.",
    r"^importance=": "--importance ",
    r"(?<=[Pp]ass )max_steps=": "--max-steps",
    r"(?s)((OpenGL|gladLoadGL).*)": r"\1 Without a display, MuJoCo draws with OSMesa or EGL: install one "
    "(apt install libosmesa6), or pass --no-frames.",
}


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
        sys.exit(f"error: {_reworded(str(error) if is_plain else repr(error))}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", _reworded(str(message)), file=sys.stderr)


def _reworded(message: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message
