"""Counterfactual clips: the real future of a state and that of an alternative, under the real episode's luck."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sb3_xrl.agents.render_state import RenderState
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.counterfactuals.alternatives import Alternative
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.episodes import Player, masks_of
from sb3_xrl.rendering.observations import draw_observations
from sb3_xrl.rendering.recorders import FrameRecorder
from sb3_xrl.results import Counterfactual, Future, MeasuredContrast
from sb3_xrl.rewards.contract import PLAIN_REWARD, Step
from sb3_xrl.rewind.rng import seed_global_generators
from sb3_xrl.rewind.simulation import GymSimulation, as_number, copy_data
from sb3_xrl.utils.attributes import attribute
from sb3_xrl.utils.frames import stack_frames

_MOST_FRAMES, _MOST_PIXELS = 32, 120_000
# A clip runs until the two futures have earned this share of what they will earn apart, within these bounds.
_SHOWN, _LEAST_SECONDS, _MOST_SECONDS, _LEAST_STEPS, _MOST_STEPS = 0.8, 1.0, 8.0, 3, 20


class _Course(NamedTuple):
    """An episode's actions from its start, and its rewards by component from the fork."""

    actions: list[Any]
    rewards: np.ndarray
    ending: str


def draw_counterfactual(
    brancher: Brancher,
    fork: Fork,
    alternative: Alternative,
    contrast: MeasuredContrast,
    observing: bool,
    steps_per_second: float | None = None,
) -> Counterfactual:
    """:param observing: draw observations in place of frames"""
    rate = steps_per_second or brancher.steps_per_second
    most = max(round(_MOST_SECONDS * rate), _MOST_STEPS, alternative.hold + _LEAST_STEPS)
    real = _play(brancher, fork, None, most)
    is_own = contrast.action == contrast.other and alternative.hold == 1
    other = real if is_own else _play(brancher, fork, alternative, most)
    least = max(round(_LEAST_SECONDS * rate), _LEAST_STEPS, alternative.hold + 1)
    length = max(_steps_to_show(real, other, brancher.gamma), least)
    return Counterfactual(
        real=_draw(brancher, fork, real, length, observing),
        other=_draw(brancher, fork, other, length, observing),
        contrast=contrast,
        step=fork.state.step,
        steps_per_second=float(rate),
        settings=contrast.settings,
    )


def _play(brancher: Brancher, fork: Fork, alternative: Alternative | None, n_steps: int) -> _Course:
    """Play the episode to the fork and this many steps on, without drawing."""
    first, episode, space = fork.state.step, fork.episode, brancher.space
    if alternative is not None:
        episode = episode._replace(actions=episode.actions[: first + 1])
    player, simulation = (
        Player(brancher.actor, episode, brancher.deterministic),
        brancher.begin(episode).simulation,
    )
    actions, rewards = [], []
    for step in range(min(first + n_steps, brancher.max_steps or first + n_steps)):
        action, observation = player.choose(simulation), copy_data(simulation.observations[0])
        if alternative is not None and first <= step < first + alternative.hold:
            row = space.steer(
                np.reshape(action, (1, -1)), alternative.keep, alternative.offset, masks_of(simulation)
            )
            action = space.as_actions(row, fork.action)[0]
        actions.append(action)
        outcome = simulation.step({0: action})
        parts = (
            simulation.components.get(0, {}) if brancher.is_split else {PLAIN_REWARD: simulation.rewards[0]}
        )
        rewards.append([parts.get(name, 0.0) for name in brancher.components])
        if simulation.is_over:
            has_failed = brancher.failure and brancher.failure(
                Step(observation, action, *outcome, simulation.env)
            )
            ending = "failed" if has_failed else "terminated" if outcome[2] else "truncated"
            return _Course(actions, np.array(rewards[first:]), ending)
    return _Course(actions, np.array(rewards[first:]), "")


def _steps_to_show(real: _Course, other: _Course, gamma: float) -> int:
    lengths = len(real.rewards), len(other.rewards)
    gaps = np.zeros((max(lengths), real.rewards.shape[1]))
    gaps[: lengths[0]] += real.rewards
    gaps[: lengths[1]] -= other.rewards
    apart = np.abs((gaps * gamma ** np.arange(len(gaps))[:, None]).cumsum(axis=0)).sum(axis=1)
    length = int(np.argmax(apart >= _SHOWN * apart[-1])) + 1
    # An ending that only one of them meets, or meets much sooner, is what the reader has come to see.
    first = real if lengths[0] <= lengths[1] else other
    if first.ending in ("terminated", "failed") and (real.ending != other.ending or lengths[0] != lengths[1]):
        length = max(min(length, math.ceil(1.3 * min(lengths))), min(lengths))
    return math.ceil(1.15 * length)


def _draw(brancher: Brancher, fork: Fork, course: _Course, length: int, observing: bool) -> Future:
    first, shown = fork.state.step, min(length, len(course.rewards))
    stride = math.ceil(length / _MOST_FRAMES)
    source = brancher.scratch._replace(is_drawn=True).applied_to(fork.episode.source or brancher.source)
    env = FrameRecorder(source.new(brancher.pool.slots["drawing"]), observing)
    drawing, simulation = RenderState(vectorized(env)), GymSimulation(env)
    drawing.pause([0])
    brancher.reset_shared_generators()
    seed_global_generators(fork.episode.seed)
    simulation.reset(fork.episode.seed, None)
    # Unless every step is drawn, an animation that render() advances is left to run slow.
    start = max(first - (0 if observing else drawing.lead_in), 0) if stride == 1 else math.inf
    frames, times, paid = [], [], []
    for step, action in enumerate(course.actions[: first + shown]):
        if step == start:
            drawing.resume([0], step)
            env.recording = True
        if step >= first and not env.recording and (step - first) % stride == 0:
            frames.append(env.draw())
            times.append(float(step - first))
        paid.append(as_number(simulation.step({0: action})[1]))
        if step >= first and env.shot is not None:
            between = env.shot.frames
            places = range(0, len(between), math.ceil(len(between) * length / _MOST_FRAMES))
            frames += [between[place] for place in places]
            times += [step - first + place / len(between) for place in places]
    if not np.allclose(paid[first:], course.rewards[:shown].sum(axis=1), 1e-4, 1e-6):
        raise ValueError(
            "The episode went otherwise when it was drawn. render() must not change the environment."
        )
    frames.append(env.draw())
    return Future(
        step_labels=tuple(map(brancher.space.label, course.actions[first : first + shown])),
        rewards=course.rewards[:shown],
        ending=course.ending if shown == len(course.rewards) else "",
        frames=draw_observations(frames, attribute(env, "feature_names")) if observing else _small(frames),
        frame_times=np.array([*times, shown]),
    )


def _small(frames: list[np.ndarray]) -> np.ndarray:
    """Two scenes share the screen, and each has many frames."""
    stack = stack_frames(frames)
    height, width = stack.shape[1:3]
    if (scale := math.sqrt(_MOST_PIXELS / (height * width))) >= 1:
        return stack
    size = round(width * scale), round(height * scale)
    return np.array([Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR) for frame in stack])
