"""Keep the process stoppable."""

import os


def keep_sigterm() -> None:
    """Call before pygame may start, or it makes the whole process ignore SIGTERM."""
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
