"""The value of ``--failure``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sb3_xrl.cli.arguments import literal
from sb3_xrl.cli.environments import users_object


def failure_rule(text: str | None) -> Callable[[Any], Any] | None:
    """A function of an episode's last step, from terminated, truncated, KEY, KEY=VALUE or module:function."""
    if text is None:
        return None
    key, equals, value = map(str.strip, text.partition("="))
    if not equals and ":" in key:
        return users_object(key, "--failure")
    if not equals and key in ("terminated", "truncated"):
        return lambda step: bool(step.terminated) == (key == "terminated")
    wanted = literal(value)

    def by_info(step: Any) -> bool:
        if key not in step.info:
            raise ValueError(
                f"--failure {text} needs info[{key!r}] at the end of every episode, but one ended with "
                f"{list(step.info)}. For a key that is there only sometimes, pass a function as module:function."
            )
        return bool(step.info[key] == wanted if equals else step.info[key])

    return by_info
