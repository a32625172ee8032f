"""The settings of a summary, and putting its clips together."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from sb3_xrl.agents.episodes import EpisodeRunner, Steps
from sb3_xrl.agents.visited import States, VisitedStates
from sb3_xrl.attribution.features import Features
from sb3_xrl.attribution.key_states import KeyStateInputs
from sb3_xrl.highlights.importance import Scorer
from sb3_xrl.rendering.recorders import Shot, step_rate, video_of
from sb3_xrl.results import Clip, Decomposition, Summary
from sb3_xrl.rewards import names
from sb3_xrl.rewards.names import feature_names
from sb3_xrl.utils import batches
from sb3_xrl.utils.checks import require_count

Method = Literal["highlights", "div", "frequency", "failures"]
_NO_IMPORTANCE = "Every state has importance 0, so these clips are arbitrary. Is the model trained?"
_NO_STAKES = (
    "In no state that was tried did one other action change the return, so these clips are arbitrary."
)


@dataclass(frozen=True)
class Settings:
    """What to select and keep; see ``summarize``."""

    k: int
    before: int
    after: int
    gap: int
    method: Method
    frames: bool | None
    steps_per_second: float | None
    seed: int
    budget: int | None = 0
    hold: int | None = None
    deterministic: bool = True
    max_steps: int | None = None
    n_jobs: int | None = None
    progress_bar: bool | None = None

    def __post_init__(self) -> None:
        require_count(1, k=self.k)
        require_count(0, before=self.before, after=self.after, gap=self.gap, seed=self.seed)
        require_count(0, budget=self.budget or 0)
        require_count(
            1,
            hold=1 if self.hold is None else self.hold,
            max_steps=1 if self.max_steps is None else self.max_steps,
        )
        if self.method not in get_args(Method):
            raise ValueError(f"method must be one of {get_args(Method)}; got {self.method!r}.")
        if self.steps_per_second is not None and not self.steps_per_second > 0:
            raise ValueError(f"steps_per_second must be positive; got {self.steps_per_second}.")

    @property
    def has_video(self) -> bool:
        """Whether clips hold frames, of the environment or else of its observations."""
        return self.frames is None or bool(self.frames)

    @property
    def spacing(self) -> int:
        """The fewest steps between two key states of an episode. Keeping random ones apart would bias them."""
        return 1 if self.method == "frequency" else self.before + self.after + self.gap + 1

    def window(self, step: int, length: int) -> range:
        """The steps of the clip around a key step, in an episode of that length."""
        return range(max(step - self.before, 0), min(step + self.after + 1, length))

    def lottery(self, episode: int) -> np.random.Generator:
        """The source of an episode's priorities under frequency sampling, one for each step."""
        return np.random.default_rng([self.seed, episode, 2])


class Moment(NamedTuple):
    """One step of a clip. ``steps`` and ``bars`` have one row."""

    steps: Steps
    importance: float
    bars: np.ndarray | None
    shot: Shot | None


class ClipBuilder:
    """Turns moments into clips, and clips into a summary.

    Set ``why_no_frames`` if the moments hold observations in place of frames, and show ``visited`` every step.
    """

    def __init__(
        self, settings: Settings, scorer: Scorer, runner: EpisodeRunner, features: Features | None = None
    ) -> None:
        self.settings, self.scorer, venv = settings, scorer, runner.venv
        self.visited, self._key_states = (
            VisitedStates(),
            KeyStateInputs(runner, scorer.critic, settings.seed, features),
        )
        self.why_no_frames: str | None = None
        self._feature_names = feature_names(venv)
        self.step_rate = settings.steps_per_second or step_rate(venv)
        is_discrete = venv.action_space.shape == ()
        self._action_names = names.names_for_actions(venv, scorer.critic) if is_discrete else None

    def clip(self, moments: Sequence[Moment], key_step: int) -> Clip:
        steps = Steps.join(moment.steps for moment in moments)
        key = key_step - int(steps.step[0])
        action, shots = steps.action[key], [moment.shot for moment in moments if moment.shot is not None]
        return Clip(
            episode=int(steps.episode[0]),
            step=key_step,
            importance=float(moments[key].importance),
            observation=batches.take(steps.observation, key),
            action=action if action.ndim else action.item(),
            first_step=int(steps.step[0]),
            step_labels=tuple(names.action_label(each, self._action_names) for each in steps.action),
            step_importance=np.array([moment.importance for moment in moments]),
            step_decompositions=self._decompositions(steps, batches.concatenate([m.bars for m in moments])),
            attribution=self._key_states.explain(States.of(steps).take([key]), self.visited),
            **video_of(shots, self.step_rate, bool(self.why_no_frames), self._feature_names),
        )

    def summary(
        self,
        clips: Iterable[Clip],
        selection: str,
        n_episodes: int,
        n_states: int,
        notes: list[str],
        stuck: list[str],
        measure: str | None = None,
        **fields: Any,
    ) -> Summary:
        """
        :param stuck: the notes of a ``StuckDetector``
        :param measure: how importance was measured, if not by the scorer
        :param fields: further ones of the ``Summary``
        """
        ranked = sorted(
            clips, key=lambda clip: (np.isnan(clip.importance), -clip.importance, clip.episode, clip.step)
        )
        if not n_states:
            raise ValueError(
                "No steps have been recorded yet. Step the recorder itself, not the environment in it."
            )
        is_ranking = self.settings.method != "failures"
        alarms = [note + " Idle steps give no key states." * is_ranking for note in stuck]
        if is_ranking and len(ranked) < self.settings.k and (ranked or not stuck):
            alarms.append(
                f"Only {len(ranked)} of the {self.settings.k} clips asked for were found: the other states "
                f"{'are idle, ' if stuck else ''}offer no choice, or lie too near these. Watch more episodes, or lower "
                "before, after or gap."
            )
        for alarm in alarms:
            warnings.warn(alarm, stacklevel=3)
        notes = [*alarms, *notes]
        if ranked and self.why_no_frames:
            notes.append(f"The clips show observations, as the environment cannot draw: {self.why_no_frames}")
        if (
            ranked
            and self.settings.method in ("highlights", "div")
            and not any(clip.importance for clip in ranked)
        ):
            notes.append(_NO_STAKES if measure else _NO_IMPORTANCE)
        states = {batches.flatten(batches.take(clip.observation, None)).tobytes() for clip in ranked}
        if self.settings.method == "highlights" and len(states) < len(ranked):
            notes = [*notes, 'Some clips show the same key state. method="div" skips repeats.']
        return Summary(
            clips=tuple(ranked),
            method=self.settings.method,
            measure=measure or self.scorer.measure,
            selection=selection,
            n_episodes=n_episodes,
            n_states=n_states,
            notes=tuple(notes),
            settings={
                name: value
                for name, value in vars(self.settings).items()
                if name not in ("n_jobs", "progress_bar")
            },
            **fields,
        )

    def _decompositions(self, steps: Steps, bars: np.ndarray | None) -> Decomposition | None:
        return (
            None if bars is None else self.scorer.critic.decomposition_of(bars, steps.action, steps.available)
        )
