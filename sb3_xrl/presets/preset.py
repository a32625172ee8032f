"""The record of what is known about an environment."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium import Wrapper
from gymnasium.wrappers import TransformAction

COMPONENTS_KEY = "reward_components"


class RewardSplit(NamedTuple):
    """The names of a reward's components, and the function of a ``Step`` that gives their values.

    :param read: if given, that step's ``obs`` and ``next_obs`` are what this reads from the unwrapped environment
    """

    names: tuple[str, ...]
    split: Callable[[Any], Mapping[str, float]]
    read: Callable[[Any], Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What is known about an environment. The defaults mean that nothing is.

    Functions get the unwrapped one.

    :param batches: given the whole wrapped environment, an object with the methods of ``HasBatches`` for it, or None

    For a team:

    :param no_op: the discrete action that does nothing, or ``no_op(env, agent)``, which gives it or None. With
        continuous actions, 0 then does nothing.
    :param team: the agents whose reward is explained by default: one side if there are opposed sides, else all
    :param speakers: the agents all of whose actions, the no-op too, send a message
    :param set_silent: ``set_silent(env, speaker, is_silent)`` stops or restores a speaker's messages
    :param reseed: ``reseed(env, seed)`` seeds a generator in compiled code, and leaves the state alone
    :param step_cost: the time of an agent's step over that in pistonball or pursuit; it divides the default budget
    :param draws_only_in_python: whether its compiled code is known to draw no random number during an episode
    :param observes_its_picture: whether the agents see the world only if it is made with a ``render_mode``

    For a single agent. Where ``venv`` is named, the environments may be in other processes:

    :param matches: whether an environment or a ``venv`` is of this family, going by its attributes
    :param registers_ids: whether importing the module registers Gymnasium ids
    :param components: how the reward splits, or None
    :param failure: given an environment or a ``venv``, a function of an episode's last ``Step``, or None
    :param action_names: of an environment or a ``venv``: each ``Discrete`` action's, or each dimension's; or None
    :param feature_names: one for each number of an observation, or None
    :param feature_groups: by name, the numbers that count as one feature, or None
    :param mask_reader: given a ``venv``, a function that reads its (environments, actions) mask, or None
    :param observation_wrappers: given the whole wrapped environment, the usual chains to train with, likeliest first
    :param step_rate: a ``venv``'s true steps per second, where ``render_fps`` is not that
    :param render: given the whole wrapped environment, draws a frame where its own ``render()`` will not do
    :param release: frees what a copy has drawn with
    :param focus: lets an environment draw again after a copy has
    :param frame_hooks: ``frame_hooks(env, capture)``: attributes that make a step call ``capture()`` at each frame
    :param skip_frames: keeps the next step from drawing frames of its own
    :param stop_drawing: given a whole wrapped environment that is never drawn, spares it the work that frames need
    :param forget_episodes: makes it as new, where traces of earlier episodes would change what a seed gives
    :param lead_in: how many steps must be drawn, and thrown away, before a frame is true
    :param pause: ``pause(venv, lanes)``: these environments' next steps are not drawn
    :param resume: ``resume(venv, lanes, step)``: they are drawn from this step of their episodes on
    """

    no_op: int | Callable[[Any, Hashable], int | None] | None = None
    team: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    speakers: Callable[[Any], Sequence[Hashable]] = lambda env: ()
    set_silent: Callable[[Any, Hashable, bool], None] | None = None
    reseed: Callable[[Any, int], None] | None = None
    step_cost: float = 1
    draws_only_in_python: bool = False
    observes_its_picture: bool = False
    batches: Callable[[Any], Any] = lambda env: None

    matches: Callable[[Any], bool] = lambda env: False
    registers_ids: bool = False
    components: Callable[[Any], RewardSplit | None] = lambda env: None
    failure: Callable[[Any], Callable[[Any], bool] | None] = lambda env: None
    action_names: Callable[[Any], Sequence[str] | None] = lambda env: None
    feature_names: Callable[[Any], Sequence[str] | None] = lambda env: None
    feature_groups: Callable[[Any], Mapping[str, Sequence[int]] | None] = lambda env: None
    mask_reader: Callable[[Any], Callable[[], Any] | None] = lambda venv: None
    observation_wrappers: Callable[[Any], Sequence[Sequence[type]]] = lambda env: ()
    step_rate: Callable[[Any], float | None] = lambda venv: None
    render: Callable[[Any], Any] | None = None
    release: Callable[[Any], None] = lambda env: None
    focus: Callable[[Any], None] = lambda env: None
    frame_hooks: Callable[[Any, Callable[[], None]], dict[str, Any]] = lambda env, capture: {}
    skip_frames: Callable[[Any], None] = lambda env: None
    stop_drawing: Callable[[Any], None] = lambda env: None
    forget_episodes: Callable[[Any], None] | None = None
    lead_in: int = 0
    pause: Callable[[Any, Sequence[int]], None] = lambda venv, lanes: None
    resume: Callable[[Any, Sequence[int], int], None] = lambda venv, lanes, step: None


class Native(NamedTuple):
    """How to keep the state of a simulator's compiled object. Each family lists these in ``NATIVES``, by class.

    :param save: gives the object's state, in a form that can be pickled
    :param load: ``load(obj, saved)`` writes it into that object, or into another environment's
    :param is_setting: whether steps leave it alone, so that a snapshot within an episode need not hold it
    :param blank: the attributes that a copy gets in place of those that cannot be copied
    :param reseed: ``reseed(obj, seed)`` gives it other luck, and says whether it has any
    :param is_whole: whether ``save`` gives all of this object's state
    :param most_lanes: for one that takes long to make, how many to step side by side
    """

    save: Callable[[Any], Any]
    load: Callable[[Any, Any], None]
    is_setting: bool = False
    blank: dict[str, Any] | None = None
    reseed: Callable[[Any, int], bool] = lambda obj, seed: False
    is_whole: Callable[[Any], bool] = lambda obj: True
    most_lanes: int | None = None


def all_agents(env: Any) -> Sequence[Hashable]:
    return env.possible_agents


def first_agent(env: Any) -> Sequence[Hashable]:
    return env.possible_agents[:1]


def has_terminated(step: Any) -> bool:
    return bool(step.terminated)


def has_not_terminated(step: Any) -> bool:
    return not step.terminated


def steps_as(env: Any) -> str:
    """The module whose ``step`` the environment has. A subclass with its own may pay anything."""
    return str(type(env).step.__module__)


def inner_action(step: Any) -> Any:
    """A step's action after Gymnasium's wrappers have clipped or rescaled it."""
    env, action = step.env, step.action
    while isinstance(env, Wrapper):
        action, env = env.action(action) if isinstance(env, TransformAction) else action, env.env
    return action
