"""The copies of a user's environment that a team trains on."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from sb3_xrl.rewind.capture import ENVIRONMENTS, CannotCapture, Capture, Copier, environment_maker


def copies_of(env: Any) -> Iterator[Any]:
    """Separate environments without end: copies of ``env`` as it is now, or what a function makes."""
    if not (isinstance(env, ENVIRONMENTS) or callable(env)):
        raise TypeError(f"Expected a PettingZoo environment, or a function that makes one; got {env!r}.")
    make, cores = environment_maker(env), {}
    while True:
        made = make()
        core = getattr(made, "unwrapped", made)
        if id(core) in cores:
            raise ValueError(
                "The function gave the same environment twice. It must make a new one each time."
            )
        cores[id(core)] = core
        if isinstance(make, Copier) and make.rebuilds:
            _carry_over(env.unwrapped, core)
        yield made


def _carry_over(original: Any, rebuilt: Any) -> None:
    """Give an environment that was built again from its arguments every part of the original that can be copied."""
    assignments, pairs, seen = [], [(original, rebuilt)], {id(original)}
    for source, twin in pairs:
        contents, place = _contents(source), _contents(twin)
        for key in contents if isinstance(contents, dict) else range(min(len(contents), len(place))):
            value, built = contents[key], place.get(key) if isinstance(place, dict) else place[key]
            if _can_copy(value, original):
                assignments.append((place, key, value))
            elif _was_replaced(value, built):
                raise ValueError(
                    f"What was assigned to {key!r} in {original} cannot be copied. "
                    "Pass a function that makes the environment, as in lambda: MyEnv(...)."
                )
            elif built is not None and id(value) not in seen:
                seen.add(id(value))
                pairs.append((value, built))
    # Copied together, so that what was shared stays shared.
    values = Capture([value for _, _, value in assignments], trust_hooks=True, leave_out=original)
    for (place, key, _), value in zip(assignments, values.restore(stand_in=rebuilt)[0], strict=True):
        place[key] = "rgb_array" if key == "render_mode" and value == "human" else value


def _was_replaced(value: Any, built: Any) -> bool:
    """Where the constructor left nothing, an object that cannot be copied is taken for an episode's own."""
    if isinstance(value, types.FunctionType | types.MethodType):
        return getattr(value, "__code__", None) is not getattr(built, "__code__", None)
    return built is not None and type(value) is not type(built)


def _contents(obj: Any) -> Any:
    if isinstance(obj, tuple):
        return list(obj)
    return obj if isinstance(obj, dict | list) else getattr(obj, "__dict__", {})


def _can_copy(value: Any, core: Any) -> bool:
    try:
        Capture(value, trust_hooks=True, leave_out=core)
    except CannotCapture:
        return False
    return True
