"""Values typed on the command line."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter


@Parameter(name="*")
@dataclass(frozen=True)
class EnvOptions:
    """How to make a single agent's environment.

    :param env: A Gymnasium id, module:id, or module:factory for a function of yours that makes it.
    :param env_arg: KEY=VALUE for the environment; may be repeated. VALUE is JSON, a Python literal or text.
    :param wrapper: A Gymnasium wrapper's name, or module:Wrapper; may be repeated, innermost first. Give its
        arguments as JSON after =.
    :param component: NAME=KEY makes info[KEY] a reward component; may be repeated. Known environments, vector
        rewards and environments that report components need none.
    :param weight: NAME=WEIGHT for each entry of a vector reward, in order. By default, those that an RDDQN was
        trained with, or else 1.
    :param action_name: The next action's name; give one for each action.
    :param remainder: The name of a component for the rest of the reward; alone, for all of it.
    """

    env: str | None = None
    env_arg: Annotated[tuple[str, ...], Parameter(alias="-e")] = ()
    wrapper: tuple[str, ...] = ()
    component: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()
    action_name: tuple[str, ...] = ()
    remainder: str | None = None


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


def name_and_path(item: str) -> tuple[str, Path]:
    """NAME=PATH, or a path alone with an empty name."""
    name, _, path = ("", "", item) if Path(item).exists() or "=" not in item else item.partition("=")
    return name, Path(path)


def statistics_file(text: str | None) -> Any:
    """The value of --vecnormalize, as ``load_model`` takes it."""
    return False if text and text.lower() == "none" else text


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


def refuse(reason: str, **options: Any) -> None:
    """Raise if any of these options was given, as it would have no effect."""
    if given := [f"--{name.replace('_', '-')}" for name, value in options.items() if value not in (None, ())]:
        raise ValueError(f"{' and '.join(given)} would have no effect: {reason}")
