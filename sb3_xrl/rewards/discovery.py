"""Finding the numbers in ``info`` that sum to the reward. A name only proposes a term; the sum decides."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_xrl.presets import RewardSplit
from sb3_xrl.rewards.contract import Step
from sb3_xrl.rewind.rng import kept_global_random_state
from sb3_xrl.rewind.scratch import ScratchSettings
from sb3_xrl.rewind.simulation import as_number
from sb3_xrl.rewind.source import EnvSource

Path = tuple[Any, ...]
_STEPS, _MOST_LISTED = 500, 20
_TERM, _COST = (
    re.compile("reward|bonus|alive|cost|penalt", re.IGNORECASE),
    re.compile("cost|penalt", re.IGNORECASE),
)


def terms_in_info(env: gym.Env) -> RewardSplit:
    """Play a copy at random, and find the terms. Raises ``ValueError`` with the mapping to write if none sum."""
    try:
        rewards, columns = _trial(env)
    except Exception as error:  # random actions, or the copying, may fail in any way
        raise _unknown(env, f"A trial on a copy of it failed: {error}", []) from error
    terms = {path: column for path, column in columns.items() if not _sums_to(column, rewards)}
    for signs in (*_by_name(columns, terms), _by_regression(terms, rewards)) if rewards.any() else ():
        total = sum(sign * columns[path] for path, sign in signs.items())
        # One constant can equal another by chance.
        if signs and (len(signs) > 1 or np.ptp(rewards)) and _sums_to(total, rewards):
            # Nothing shows the sign of a cost that has not been paid.
            losses = {path for path in signs if _COST.search(str(path[-1])) and not columns[path].any()}
            named = dict(zip(_names(list(signs)), signs.items(), strict=True))
            return RewardSplit(tuple(named), partial(_split, named, losses))
    seen = ", ".join(f"{_dotted(path)} ({columns[path].mean():.3g})" for path in list(columns)[:_MOST_LISTED])
    finding = (
        f"these numbers in info, with their means, did not sum to it ({rewards.mean():.3g}) in two parts or more"
        if rewards.any()
        else "it was always 0, so nothing shows whether these numbers in info are its terms"
    )
    finding = f"{finding}: {seen}." if seen else "info held no numbers."
    raise _unknown(env, f"In {_STEPS} random steps, {finding}", list(terms))


def _trial(env: gym.Env) -> tuple[np.ndarray, dict[Path, np.ndarray]]:
    rewards, columns = np.zeros(_STEPS), dict[Path, np.ndarray]()
    with kept_global_random_state():
        twin, space = (
            ScratchSettings(None).applied_to(EnvSource.of(env)).new(),
            copy.deepcopy(env.action_space),
        )
        space.seed(0)
        twin.reset(seed=0)
        for step in range(_STEPS):
            is_masked = twin.has_wrapper_attr("action_masks") and isinstance(space, gym.spaces.Discrete)
            mask = np.int8(twin.get_wrapper_attr("action_masks")()) if is_masked else None
            _, reward, terminated, truncated, info = twin.step(
                space.sample(mask) if is_masked else space.sample()
            )
            rewards[step] = as_number(reward)
            for path, value in _numbers(info):
                columns.setdefault(path, np.zeros(_STEPS))[step] = value
            if terminated or truncated:
                twin.reset()
    return rewards, {path: column for path, column in columns.items() if np.isfinite(column).all()}


def _numbers(info: Mapping[Any, Any], path: Path = ()) -> Iterator[tuple[Path, float]]:
    for key, value in info.items():
        if isinstance(value, Mapping) and (*path, key) != ("episode",):  # that is a Monitor's
            yield from _numbers(value, (*path, key))
        elif isinstance(value, Real) and not isinstance(value, bool):
            yield (*path, key), float(value)
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "fiu":
            yield (*path, key), float(value.item())


def _sums_to(total: Any, rewards: np.ndarray) -> bool:
    return bool((np.abs(total - rewards) <= 1e-5 * (np.abs(rewards) + np.abs(rewards).mean())).all())


def _by_name(*tables: dict[Path, np.ndarray]) -> Iterator[dict[Path, int]]:
    """Each nested dict as a whole, and all that are named like terms; as they are, and with costs subtracted."""
    for table in reversed(tables):
        groups = [
            [path for path in table if path[:-1] == parent] for parent in dict.fromkeys(p[:-1] for p in table)
        ]
        named = [path for path in table if _TERM.search(_dotted(path))]
        for group in (group for group in (*(g for g in groups if len(g[0]) > 1), named) if len(group) > 1):
            yield dict.fromkeys(group, 1)
            yield {path: -1 if _COST.search(str(path[-1])) else 1 for path in group}


def _by_regression(columns: dict[Path, np.ndarray], rewards: np.ndarray) -> dict[Path, int]:
    """Those with a weight of 1 or -1. Of numbers that repeat each other, the one that is named like a term counts."""
    basis: dict[Path, np.ndarray] = {}
    spanned = np.zeros((len(rewards), 0))
    for path in sorted(columns, key=lambda path: not _TERM.search(_dotted(path))):
        if not (_TERM.search(_dotted(path)) or _may_be_a_term(columns[path], columns)):
            continue
        new = columns[path] - spanned @ (spanned.T @ columns[path])
        if (size := np.linalg.norm(new)) > 1e-5 * np.linalg.norm(columns[path]):
            basis[path], spanned = columns[path], np.column_stack([spanned, new / size])
    if not basis or len(basis) > len(rewards) / 2:  # so many would fit anything
        return {}
    weights = np.linalg.lstsq(np.column_stack(list(basis.values())), rewards, rcond=None)[0].round()
    signs = {path: int(weight) for path, weight in zip(basis, weights, strict=True) if abs(weight) == 1}
    # A term that never paid in the trial may later. The wrapper checks the sum at every step.
    signs |= {path: 1 for path in columns if _TERM.search(_dotted(path)) and not columns[path].any()}
    return {path: signs[path] for path in columns if path in signs}


def _may_be_a_term(column: np.ndarray, columns: dict[Path, np.ndarray]) -> bool:
    """Not a constant count, such as of lives, and not what another number was a step ago, such as a former score."""
    if not np.ptp(column):
        return not column[0].is_integer()
    changes = np.flatnonzero(np.diff(column))
    return not any(
        np.mean(column[changes + 1] == other[changes]) > 0.5 for other in columns.values() if np.ptp(other)
    )


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _names(paths: list[Path]) -> list[str]:
    last = [str(path[-1]) for path in paths]
    return last if len(set(last)) == len(last) else list(map(_dotted, paths))


def _split(terms: dict[str, tuple[Path, int]], losses: set[Path], step: Step) -> dict[str, float]:
    components = {}
    for name, (path, sign) in terms.items():
        holder: Any = step.info
        for key in path[:-1]:
            holder = holder.get(key) or {}
        value = 0.0 if (found := holder.get(path[-1])) is None else as_number(found)
        components[name] = -abs(value) if path in losses else sign * value
    return components


def _unknown(env: gym.Env, finding: str, paths: list[Path]) -> ValueError:
    paths = sorted(paths, key=lambda path: not _TERM.search(_dotted(path)))[:2]
    entries = [
        f"{name!r}: lambda step: 1.0 * step.info{''.join(f'[{key!r}]' for key in path)}"
        for name, path in zip(_names(paths), paths, strict=True)
    ]
    mapping = ", ".join(entries or ['"fuel": "fuel_cost"', '"goal": lambda step: 10.0 * step.terminated'])
    return ValueError(
        f"RewardComponents does not know how {env.unwrapped} makes up its reward. {finding} Map each component's "
        f"name to a key of info, or to a function of the step that has its weight:\n"
        f'    RewardComponents(env, {{{mapping}}}, remainder="other")\n'
        'Or pass remainder="reward" alone, for one component that holds it all.'
    )
