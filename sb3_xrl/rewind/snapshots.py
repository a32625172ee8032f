"""The methods of returning to a state. Replay from the seed is the truth, and the others are only faster."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from stable_baselines3.common.preprocessing import is_image_space

from sb3_xrl.presets import native_of, preset_for
from sb3_xrl.rewind import rng
from sb3_xrl.rewind.capture import CannotCapture, Capture
from sb3_xrl.rewind.record import Mismatch, Start, Transition, follow
from sb3_xrl.rewind.rng import GlobalRngs
from sb3_xrl.rewind.simulation import CycleSimulation, Simulation, copy_data, find_mask
from sb3_xrl.rewind.source import EnvSource, Slot
from sb3_xrl.utils.wrappers import layer_with

RESTORE_METHODS = ("batch", "snapshot", "capture", "replay")
# A digest takes half as long as a fast step. Verifying a state compares every step.
_REPLAY_STRIDE = 16
_HOOKS = ("get_state", "set_state")
# A restored simulation, and its random generators.
Restored = tuple[Simulation, list[Any]]


class Captured:
    """A copy of all the environment's attributes."""

    def __init__(self, simulation: Simulation) -> None:
        if natives_of(simulation.env):
            raise CannotCapture("a simulator's own state is no attribute")
        self._capture = Capture(simulation, share_surfaces=not _observes_pixels(simulation.env.unwrapped))

    def restore(self, slot: Slot, source: EnvSource, global_rngs: GlobalRngs) -> Restored:
        return self._capture.restore(slot.shells)


class HookSnapshot:
    """The environment's ``get_state()``, with a capture of any wrappers around it."""

    def __init__(self, simulation: Simulation) -> None:
        core = layer_with(simulation.env, *_HOOKS)
        try:
            state = core.get_state()
        except (TypeError, NotImplementedError) as error:  # the name may mean something else there
            raise CannotCapture(f"get_state() raised {error!r}") from error
        self._capture = Capture((simulation, state), trust_hooks=True, links={id(core): "core"})
        # get_state() need not cover the generators, but checking it against the real episode needs them.
        self._generator_states = rng.states_of(rng.own_generators(core))

    def restore(self, slot: Slot, source: EnvSource, global_rngs: GlobalRngs) -> Restored:
        core = layer_with(_kept_env(slot, source), *_HOOKS)
        (simulation, state), outside = self._capture.restore(slot.shells, lambda _: core)
        core.set_state(state)
        inside = rng.set_states(rng.own_generators(core), self._generator_states)
        return simulation, list({id(found): found for found in (*inside, *outside)}.values())


class NativeSnapshot:
    """A known simulator's own state, such as MuJoCo's or an Atari's, with a capture of everything around it."""

    def __init__(self, simulation: Simulation) -> None:
        natives = natives_of(simulation.env)
        if not all(how.is_whole(obj) for obj, how in natives.values()):
            raise CannotCapture("the simulator saves only part of its state")
        self.most_lanes = min((how.most_lanes for _, how in natives.values() if how.most_lanes), default=None)
        self._capture = Capture(simulation, links={id(obj): name for name, (obj, _) in natives.items()})
        self._saved = {name: how.save(obj) for name, (obj, how) in natives.items() if not how.is_setting}

    def restore(self, slot: Slot, source: EnvSource, global_rngs: GlobalRngs) -> Restored:
        natives = natives_of(_kept_env(slot, source))
        for name, saved in self._saved.items():
            obj, how = natives[name]
            how.load(obj, saved)
        return self._capture.restore(slot.shells, lambda name: natives[name][0])


class BatchState:
    """The environment's ``get_state()``, to be one row of its own batch."""

    def __init__(self, simulation: Simulation, maker: Any = None) -> None:
        if (maker := maker or batch_maker(simulation.env)) is None:
            raise Mismatch("the environment was changed after it was wrapped")
        if any(find_mask(simulation.observations[agent], None) is None for agent in simulation.masks):
            raise Mismatch("its action masks are in the infos, which a batch does not give")
        self.state = copy_data(maker.get_state())
        # Frozen, since making a generator takes longer than a step, and most batches never ask for one.
        self.rng = pickle.dumps(getattr(maker, "np_random", None) or np.random.default_rng(0))


class Replayed(NamedTuple):
    """A new environment, reset as the real one was and given its first ``length`` actions.

    :param source: where it comes from, if not from the usual one
    :param is_lean: whether to replay it as a :class:`CycleSimulation`, which observes only where that is checked
    """

    start: Start
    transitions: list[Transition]
    length: int
    source: EnvSource | None = None
    is_lean: bool = False

    def restore(self, slot: Slot, source: EnvSource, global_rngs: GlobalRngs) -> Restored:
        simulation = self.start.replay(self.source or source, global_rngs, slot)
        follower = CycleSimulation(simulation) if self.is_lean else simulation
        follow(follower, self.transitions[: self.length], global_rngs, _REPLAY_STRIDE)
        vars(simulation).update({name: vars(follower)[name] for name in vars(simulation)})
        return simulation, rng.own_generators(simulation.env)


class RestoreMethod(NamedTuple):
    """One of ``RESTORE_METHODS``, and whether to step what it restores as a :class:`CycleSimulation`."""

    name: str
    is_lean: bool = False


def take_snapshot(method: str, simulation: Simulation) -> Any:
    """The present state, by any method but replay."""
    if method == "snapshot":
        return (HookSnapshot if layer_with(simulation.env, *_HOOKS) else NativeSnapshot)(simulation)
    return (BatchState if method == "batch" else Captured)(simulation)


class RestoreFallback:
    """The methods that have not failed yet, the fastest first, and why the others did."""

    def __init__(self, simulation: Simulation, fastest: str = "batch") -> None:
        env, is_lean = simulation.env, CycleSimulation.fits(simulation)
        self._has_hooks = layer_with(env, *_HOOKS) is not None
        offered = {"batch": batch_maker(env) is not None, "snapshot": self._has_hooks or natives_of(env)}
        self.methods = [
            RestoreMethod(name, lean)
            for name in RESTORE_METHODS[RESTORE_METHODS.index(fastest) :]
            for lean in (True, False)
            if offered.get(name, True) and (not lean or (is_lean and name != "batch"))
        ]
        self._faults: dict[str, str] = {}
        # A copy of all the environment's attributes lacked some of its state.
        self.is_partly_outside = False

    def first_that_works(self, attempt: Callable[[RestoreMethod], Any]) -> Any:
        """The result of the first method that does."""
        while self.methods:
            name = (method := self.methods[0]).name
            try:
                return attempt(method)
            except CannotCapture as fault:
                self._faults[name] = f"part of the state cannot be copied ({fault})"
                self.methods = [other for other in self.methods if other.name != name]
            except Mismatch as fault:
                self._faults[name] = str(fault)
                self.is_partly_outside |= method == RestoreMethod("capture")
                del self.methods[0]
            is_users = name == "batch" or (name == "snapshot" and self._has_hooks)
            if is_users and all(other.name != name for other in self.methods):
                warnings.warn(
                    f"The environment's {name} methods are not used: {self._faults[name]}.", stacklevel=2
                )
        raise RuntimeError(
            "No way of returning to this state reproduced the real episode, so nothing was estimated. "
            + "".join(f"By {name}, {fault}. " for name, fault in self._faults.items())
            + "Implement get_state() and set_state(state) on the environment, or make reset(seed) and the "
            "actions decide the whole episode. Change a running environment only through reset and step."
        )


def batch_maker(env: Any) -> Any:
    """What makes batches of this environment, or None."""
    # A batch knows nothing of wrappers, so it must be the outermost layer's own.
    if isinstance(env, ParallelEnv) and layer_with(env, "make_batch", *_HOOKS) is env:
        return env
    return preset_for(env).batches(env)


def with_totals(parts: np.ndarray, n_components: int) -> np.ndarray:
    """A batch's rewards, (lanes, agents, parts), as their total and then the components that are wanted."""
    return np.concatenate([parts.sum(axis=2, keepdims=True), parts[..., :n_components]], axis=2)


def _kept_env(slot: Slot, source: EnvSource) -> Any:
    if slot.kept is None:
        slot.kept = source.new()
        slot.kept.reset(seed=0)
    return slot.kept


def natives_of(env: Any) -> dict[str, tuple[Any, Any]]:
    """The core's attributes that belong to a known simulator, each with the way to keep its state."""
    return {name: (obj, how) for name, obj in vars(env.unwrapped).items() if (how := native_of(type(obj)))}


def _observes_pixels(core: Any) -> bool:
    space = core.observation_space
    return _holds_image(space(core.possible_agents[0]) if callable(space) else space)


def _holds_image(space: spaces.Space) -> bool:
    return any(map(_holds_image, space.values())) if isinstance(space, spaces.Dict) else is_image_space(space)
