"""New environments that are like the user's, or one clear error."""

from __future__ import annotations

import functools
import gc
import itertools
import types
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils import EzPickle
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_xrl.rewind import rng
from sb3_xrl.rewind.capture import CannotCapture, Capture
from sb3_xrl.rewind.compare import Path, describe, differences, find, fingerprint, outline
from sb3_xrl.rewind.edits import Edits
from sb3_xrl.rewind.graph import CACHED_FUNCTION, kind_of, named_globals, parts, walk
from sb3_xrl.rewind.trials import share_state, try_out
from sb3_xrl.utils.caching import cached_by_class
from sb3_xrl.utils.signals import keep_sigterm
from sb3_xrl.utils.subprocesses import call_in_worker
from sb3_xrl.utils.wrappers import ENVIRONMENTS, layers

_SAME_TWICE = "The function gave the same environment twice. It must make a new one each time."
_USE_A_FUNCTION = (
    "Pass a function that makes the environment with all its settings, as in lambda: MyEnv(...)."
)


@dataclass
class Slot:
    """What one use of an environment leaves for the next.

    :param shells: environment objects to be filled again
    :param kept: an environment to write snapshots into
    :param built: the latest environment that had to be built
    """

    shells: dict[Any, Any] = field(default_factory=dict)
    kept: Any = None
    built: Any = None

    def release(self) -> None:
        for env in (self.built, self.kept, *self.shells.values()):
            _forget(env)


@dataclass(frozen=True)
class EnvSource:
    """Makes new environments. They are never closed: closing one of mpe2's would quit pygame for the user's too.

    :param capture: of the whole environment, or with ``build`` of the wrappers around its core
    :param build: makes what ``capture`` lacks
    :param edits: what each is then given, by ``give_to(env)``
    """

    capture: Capture | None
    build: Callable[[], Any] | None
    edits: tuple[Any, ...] = ()

    @classmethod
    def of(cls, env: Any, lane: int = 0) -> EnvSource:
        """Environments that are as ``env`` is at this moment.

        An instance is copied. If it cannot be, its core is built again from its arguments, and given
        the values in which it differs.

        :param env: a Gymnasium or PettingZoo environment, a VecEnv, or a function that makes one of the first two
        :param lane: which of a VecEnv's environments
        """
        if isinstance(env, VecEnv) and isinstance(env.unwrapped, SubprocVecEnv):
            return call_in_worker(env.unwrapped, lane, cls.of, lambda: _one_of(env, lane))
        if isinstance(env, VecEnv):
            return cls.of(_one_of(env, lane))
        if not isinstance(env, ENVIRONMENTS):
            if not callable(env):
                raise TypeError(f"Expected an environment, or a function that makes one; got {env!r}.")
            return cls(None, env)
        _refuse_links_to(env)
        try:
            return cls.copying(env)
        except CannotCapture as fault:
            source = cls._rebuilding(env, fault)
        if source.own_chance:
            raise _refusal(env, source.own_chance)
        return source._with_settings_of(env, None)

    def updated(self, live: Any, options: dict | None, is_strict: bool = True) -> EnvSource:
        """A source whose environments have all that has changed in ``live``, which is like one of this source's.

        :param options: for the ``reset`` of a trial
        :param is_strict: if false, a change that cannot be had is left for the caller to find
        """
        _refuse_links_to(live)
        if self.capture is None and not changed_settings(live, self, options) and not self.own_chance:
            return self
        if copies := self.copies_of(live):
            return copies
        try:
            return self._with_settings_of(live, options)
        except ValueError:
            if is_strict:
                raise
            return self

    def copies_of(self, live: Any) -> EnvSource | None:
        """Copies of an environment that is like one of this source's; None if they cannot be had, or not safely."""
        with suppress(CannotCapture):
            copies = self.copying(live)
            return None if self.capture is None and self.own_chance and self._holds_handles else copies
        return None

    @functools.cached_property
    def _holds_handles(self) -> bool:
        """Whether copies of a function's environment would share state with it. Tried out on one of our own."""
        with suppress(Exception), rng.kept_global_random_state(), _two_slots() as slots:
            return self.copying(self.new(slots[0]))._shares_state()
        return True  # its reset may need options

    def carrying(self, live: Any) -> EnvSource:
        """This source's environments, given every value of ``live`` that differs and can be copied."""
        with rng.GlobalRngs(rng.code_of(live)).kept(), _two_slots() as slots:
            return replace(self, edits=(*self.edits, Edits(live, self.new(slots[0]), self.own_chance)))

    def _with_settings_of(self, live: Any, options: dict | None) -> EnvSource:
        if not (changed := changed_settings(live, self, options)):
            return self
        with suppress(Exception):  # with values that do not fit together it may fail in any way
            if not (changed := changed_settings(live, source := self.carrying(live), options)):
                return source
        raise _refusal(live, changed)

    def _shares_state(self) -> bool:
        with _two_slots() as slots:
            return share_state(lambda number: self.new(slots[number]))

    @classmethod
    def copying(cls, env: Any) -> EnvSource:
        """Copies of an instance; raises ``CannotCapture``."""
        return cls(Capture(env, trust_hooks=True), None)

    @classmethod
    def _rebuilding(cls, env: Any, fault: CannotCapture) -> EnvSource:
        core, spec = env.unwrapped, getattr(env.unwrapped, "spec", None)
        with suppress(CannotCapture):
            wrappers = Capture(env, trust_hooks=True, links={id(core): "core"})
            if isinstance(core, EzPickle):
                return cls(
                    wrappers,
                    functools.partial(_build, type(core), core._ezpickle_args, core._ezpickle_kwargs, spec),
                )
            if isinstance(core, gym.Env) and spec is not None and spec.entry_point is not None:
                maker = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
                return cls(wrappers, functools.partial(_build, maker, (), spec.kwargs, spec))
        raise ValueError(f"{env} cannot be copied ({fault}). {_USE_A_FUNCTION}") from fault

    @functools.cached_property
    def own_chance(self) -> set[Path]:
        """Where two built environments differ from each other even after the same reset and steps."""
        if self.build is None:
            return set()
        with rng.kept_global_random_state(), _two_slots() as slots:
            envs = [self.new(slot) for slot in slots]
            try:
                for env in envs:
                    try_out(env, None)
            except Exception:  # its reset may need options
                envs = [self.new(slot) for slot in slots]
            return differences(*envs)

    def new(self, slot: Slot | None = None) -> Any:
        """A new environment, which with a slot is good until that is used again."""
        keep_sigterm()
        slot = slot or Slot()
        if self.build is not None:
            _forget(slot.built)
            env = slot.built = self.build()
        if self.capture is not None:
            env = self.capture.restore(slot.shells, lambda _: slot.built)[0]
        for edits in self.edits:
            edits.give_to(env)
        for layer in layers(env):
            if getattr(layer, "__dict__", {}).get("render_mode") == "human":
                layer.render_mode = "rgb_array"
        return env


def separate_envs(env: Any) -> Iterator[Any]:
    """Environments to step side by side, without end. The argument is as in :meth:`EnvSource.of`."""
    source, cores = EnvSource.of(env), {}
    for number in itertools.count():
        new = source.new()
        if id(core := getattr(new, "unwrapped", new)) in cores:
            raise ValueError(_SAME_TWICE)
        cores[id(core)] = core
        is_shared = False
        with suppress(Exception):  # training names a fault of the environment better than a trial can
            is_shared = number == 1 and source.build is None and source._shares_state()
        if is_shared:
            raise ValueError(
                f"Copies of {env} share state, as they do through a module or a handle: stepping one changed "
                f"another. {_USE_A_FUNCTION}"
            )
        if number and source.capture:  # or all would draw alike from a generator that reset does not seed
            generators = rng.world_generators(new)
            rng.reseed_all(generators, zlib.crc32(b"".join(rng.states_of(generators))) + number)
        yield new


def changed_settings(live: Any, source: EnvSource, options: dict | None) -> set[Path]:
    """Where an environment differs from the source's, in more than what its episodes have left behind.

    That is tried out: one new environment is given the values that differ, and it and another play a few steps.
    What a reset or a step overwrites was no setting.
    """
    with rng.GlobalRngs(rng.code_of(live)).kept(), _two_slots() as slots:
        given = source.new(slots[0])
        if given.unwrapped is live.unwrapped:
            raise ValueError(_SAME_TWICE)
        if not differences(live, given) or not (
            changed := (edits := Edits(live, given, source.own_chance)).paths
        ):
            return set()
        edits.give_to(given)
        plain = source.new(slots[1])
        try_out(plain, options)
        with suppress(Exception):  # with values that do not fit together it may fail in any way
            try_out(given, options)
            changed = differences(given, plain) - source.own_chance
            changed |= {path for path in edits.left_out if not _is_trace(find(live, path), find(plain, path))}
        return changed


def rebuilt_fingerprint(env: Any, is_ignored: Callable[[Any, Any], bool]) -> dict[Path, Any]:
    """Of an instance that cannot be copied, whatever its episode: a new one's with its edits, after a seeded start."""
    source = EnvSource._rebuilding(env, CannotCapture("it holds compiled state"))
    with rng.GlobalRngs(rng.code_of(env)).kept():
        try_out(new := source.carrying(env).new(), None)
    found = fingerprint(new, is_ignored)
    return {path: each for path, each in found.items() if path not in source.own_chance}


@contextmanager
def _two_slots() -> Iterator[tuple[Slot, Slot]]:
    yield (slots := (Slot(), Slot()))
    for slot in slots:
        slot.release()


def _refusal(env: Any, changed: set[Path]) -> ValueError:
    return ValueError(
        f"{env} cannot be copied, and a new one differs from it in {describe(changed)}. {_USE_A_FUNCTION} "
        "If an episode left that behind, start from an environment that has played none."
    )


def _is_trace(own: Any, other: Any) -> bool:
    """Of what cannot be copied: whether an episode makes the like, as it does a list of Box2D's bodies."""
    if isinstance(own, list):
        return isinstance(other, list) or any(kind_of(type(part)) == "drawing" for part in own)
    return outline(own) == outline(other)


def _refuse_links_to(env: Any) -> None:
    """A closure is copied with the environment, but a global variable goes on naming the original."""
    own = set(map(id, layers(env)))
    for holder in walk([env]):
        for key, value in parts(holder).items():
            named = named_globals(value) if type(value) is types.FunctionType else []
            if named and any(id(part) in own for part in walk(named, in_code=True)):
                raise ValueError(
                    f"The environment's {key!r} reaches the live environment through a global variable, so in a "
                    f"copy it would read the wrong one. Make both inside a function. {_USE_A_FUNCTION}"
                )


def _one_of(venv: VecEnv, lane: int) -> Any:
    base: Any = venv.unwrapped
    if isinstance(base, DummyVecEnv):
        return base.envs[lane]
    if hasattr(base, "single_env"):
        return base.single_env()
    raise ValueError(f"The environments inside a {type(base).__name__} cannot be copied. {_USE_A_FUNCTION}")


def _build(maker: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], spec: Any) -> Any:
    # A constructor may keep its arguments, and an episode write into them.
    args, kwargs = Capture((args, kwargs), trust_hooks=True).restore()[0]
    core = maker(*args, **kwargs).unwrapped
    if spec is not None:
        core.spec = spec
    return core


def _forget(env: Any) -> None:
    """Take an environment out of the caches on its methods, as PettingZoo advises for spaces. They would keep it."""
    for layer in [] if env is None else layers(env):
        for cache in _method_caches(type(layer)):
            for key in [key for key in cache if key is layer or (type(key) is tuple and key[:1] == (layer,))]:
                del cache[key]


@cached_by_class
def _method_caches(cls: Any) -> list[dict[Any, Any]]:
    """The dicts behind those that have no size limit. Clearing them would renew the user's spaces too."""
    methods = [
        each for base in cls.__mro__ for each in vars(base).values() if isinstance(each, CACHED_FUNCTION)
    ]
    return [
        part
        for method in methods
        if method.cache_parameters()["maxsize"] is None
        for part in gc.get_referents(method)
        if type(part) is dict and part is not vars(method)
    ]
