"""Drawing a state's clip, and its real future beside that of an alternative."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sb3_xrl.agents.alternatives import FOR_GOOD, Alternative
from sb3_xrl.agents.render_state import RenderState
from sb3_xrl.agents.stepping import vectorized
from sb3_xrl.counterfactuals.branching import Brancher, Fork
from sb3_xrl.counterfactuals.episodes import masks_of
from sb3_xrl.counterfactuals.intervention import shaken
from sb3_xrl.rendering.observations import draw_observations
from sb3_xrl.rendering.recorders import FrameRecorder, video_of
from sb3_xrl.results import Counterfactual, Future, MeasuredContrast
from sb3_xrl.rewards.contract import PLAIN_REWARD, Step
from sb3_xrl.rewards.names import feature_names
from sb3_xrl.rewind.pool import World
from sb3_xrl.rewind.rng import own_generators, seed_global_generators
from sb3_xrl.rewind.simulation import GymSimulation, Simulation, as_number, copy_data
from sb3_xrl.utils import batches
from sb3_xrl.utils.frames import stack_frames

_MOST_FRAMES, _MOST_PIXELS = 32, 120_000
# A clip runs until the two futures have earned this share of what they will earn apart, within these bounds.
_SHOWN, _LEAST_SECONDS, _MOST_SECONDS, _LEAST_STEPS, _MOST_STEPS = 0.8, 1.0, 8.0, 3, 20
_OTHER_LUCKS = 8


class _Course(NamedTuple):
    """An episode's actions from its start, and its rewards by component from the fork.

    :param luck: the seed of its chance from the fork; None for the real episode's
    """

    actions: list[Any]
    rewards: np.ndarray
    ending: str
    luck: int | None


def draw_counterfactual(
    brancher: Brancher,
    fork: Fork,
    alternative: Alternative,
    contrast: MeasuredContrast,
    observing: bool,
    steps_per_second: float | None = None,
    is_rescue: bool = False,
) -> Counterfactual:
    """Both futures have the real episode's luck.

    :param observing: draw observations in place of frames
    :param is_rescue: go on to the real episode's end; and if the alternative fails too, give it other luck
    """
    rate, hold = steps_per_second or brancher.steps_per_second, alternative.hold % FOR_GOOD
    least = max(round(_LEAST_SECONDS * rate), _LEAST_STEPS, hold + 1)
    most = max(round(_MOST_SECONDS * rate), _MOST_STEPS, least + _LEAST_STEPS)
    if is_rescue or alternative.hold == FOR_GOOD:
        most += len(fork.episode.actions) - fork.state.step
    other = real = _play(brancher, fork, None, most)
    if is_rescue:
        least = max(least, len(real.rewards) + least // 2)
        most = least + _LEAST_STEPS
    if contrast.action != contrast.other or alternative.hold > 1:
        lucks = [None, *range(_OTHER_LUCKS if is_rescue and not contrast.exact else 0)]
        courses = (_play(brancher, fork, alternative, most, luck, contrast.action_noise) for luck in lucks)
        first = next(courses)
        other = next((each for each in itertools.chain([first], courses) if each.ending != "failed"), first)
    length = max(_steps_to_show(real, other, brancher.gamma), least)
    futures = {}
    for side, course in (("real", real), ("other", other)):
        with brancher.copies.to_draw(fork.episode.source, observing) as env:
            futures[side] = _draw(brancher, fork, env, course, length)
    return Counterfactual(
        real=futures["real"],
        other=futures["other"],
        contrast=contrast,
        step=fork.state.step,
        steps_per_second=float(rate),
        is_same_luck=other.luck is None,
        settings=contrast.settings,
    )


def draw_clip(brancher: Brancher, fork: Fork, around: int, observing: bool | None) -> dict[str, Any]:
    """The fields of a ``Clip`` with so many steps before and after the fork, whose episode's actions must be known.

    :param observing: None for no video
    """
    step, actions = fork.state.step, fork.episode.actions
    window = range(max(step - around, 0), min(step + around + 1, len(actions)))
    fields = {
        "step": step,
        "observation": batches.take(fork.seen, 0),
        "action": fork.action if fork.action.ndim else fork.action.item(),
        "first_step": window.start,
        "step_labels": tuple(brancher.space.label(actions[each]) for each in window),
        "step_importance": np.full(len(window), np.nan),
    }
    if observing is None:
        return fields
    shots = []
    with brancher.copies.to_draw(fork.episode.source, observing) as env:
        for now, simulation in _replay(brancher, fork, env, window.stop, window.start):
            simulation.step({0: actions[now]})
            shots += [env.shot] if env.shot is not None and now in window else []
    names = feature_names(env)
    return fields | video_of(shots, brancher.steps_per_second, observing, names)


def _play(
    brancher: Brancher,
    fork: Fork,
    alternative: Alternative | None,
    n_steps: int,
    luck: int | None = None,
    action_noise: float = 0.0,
) -> _Course:
    """Play the episode to the fork and this many steps on, without drawing."""
    first, episode, space = fork.state.step, fork.episode, brancher.space
    if alternative is not None:
        episode = episode._replace(actions=episode.actions[: first + 1])
    player, simulation = brancher.player(episode), brancher.begin(episode).simulation
    actions, rewards, rng = [], [], np.random.default_rng(luck or 0)
    for step in range(min(first + n_steps, brancher.max_steps or first + n_steps)):
        action, observation = player.choose(simulation, step == first), copy_data(simulation.observations[0])
        row = np.reshape(action, (1, -1))
        if alternative is not None and first <= step < first + alternative.hold:
            steered = space.steer(row, alternative.keep, alternative.offset, masks_of(simulation))
            row = np.reshape(player.rival_action, (1, -1)) if alternative.by_rival else steered
        if luck is not None and step >= first:
            row = shaken(space, row, action_noise, rng.random(row.shape)) if action_noise else row
            if step == first:
                player.reseed(luck)
                _reseed(brancher, simulation, luck)
        actions.append(action := space.as_actions(row, fork.action)[0])
        outcome = simulation.step({0: action})
        parts = (
            simulation.components.get(0, {}) if brancher.is_split else {PLAIN_REWARD: simulation.rewards[0]}
        )
        rewards.append([parts.get(name, 0.0) for name in brancher.components])
        if simulation.is_over:
            has_failed = brancher.failure and brancher.failure(
                Step.of(observation, action, outcome, simulation.env)
            )
            ending = "failed" if has_failed else "terminated" if outcome[2] else "truncated"
            return _Course(actions, np.array(rewards[first:]), ending, luck)
    return _Course(actions, np.array(rewards[first:]), "", luck)


def _reseed(brancher: Brancher, simulation: Simulation, luck: int) -> None:
    World(simulation, own_generators(simulation.env)).reseed(luck)
    brancher.pool.global_rngs.reseed_all(luck)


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


def _replay(
    brancher: Brancher, fork: Fork, env: FrameRecorder, n_steps: int, drawn_from: int | None
) -> Iterator[tuple[int, Simulation]]:
    """Begin the fork's episode, and pause for each step to be taken. From ``drawn_from``, each leaves a shot."""
    drawing, simulation = RenderState(vectorized(env)), GymSimulation(env)
    drawing.pause([0])
    brancher.reset_shared_generators()
    seed_global_generators(fork.episode.seed)
    simulation.reset(fork.episode.seed, None)
    start = None if drawn_from is None else max(drawn_from - (0 if env.observing else drawing.lead_in), 0)
    for step in range(n_steps):
        if step == start:
            drawing.resume([0], step)
            env.recording = True
        yield step, simulation


def _draw(brancher: Brancher, fork: Fork, env: FrameRecorder, course: _Course, length: int) -> Future:
    first, shown = fork.state.step, min(length, len(course.rewards))
    stride = math.ceil(length / _MOST_FRAMES)
    frames, times, paid = [], [], []
    # Unless every step is drawn, an animation that render() advances is left to run slow.
    for step, simulation in _replay(brancher, fork, env, first + shown, first if stride == 1 else None):
        if step == first and course.luck is not None:
            _reseed(brancher, simulation, course.luck)
        if step >= first and not env.recording and (step - first) % stride == 0:
            frames.append(env.draw())
            times.append(float(step - first))
        paid.append(as_number(simulation.step({0: course.actions[step]})[1]))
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
        frames=draw_observations(frames, feature_names(env)) if env.observing else _small(frames),
        frame_times=np.array([*times, shown]),
    )


def _small(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Two scenes share the screen, and each has many frames."""
    stack = stack_frames(frames)
    height, width = stack.shape[1:3]
    if (scale := math.sqrt(_MOST_PIXELS / (height * width))) >= 1:
        return stack
    size = round(width * scale), round(height * scale)
    return np.array([Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR) for frame in stack])
