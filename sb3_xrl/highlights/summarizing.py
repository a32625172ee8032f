"""Summarise an agent: score its states, then replay and draw only the winners."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from sb3_xrl.agents import batches
from sb3_xrl.agents.arena import Arena, Steps, in_batches, open_arena
from sb3_xrl.agents.perception import may_lack_statistics
from sb3_xrl.basics.checks import require_count
from sb3_xrl.highlights.cameras import Camera, Crew, require_rendering
from sb3_xrl.highlights.clips import Editor, Method, Moment, Settings
from sb3_xrl.highlights.importance import Importance, Scorer, find_critic
from sb3_xrl.highlights.scan import Scan, fingerprints
from sb3_xrl.highlights.selection import Place
from sb3_xrl.highlights.stream import Stream
from sb3_xrl.results import Clip, Summary

_RECENT_EPISODES = 10
_FIRST_LIVES = "Each episode is a game's first life. For whole games, use terminal_on_life_loss=False."
_NOT_REPLAYABLE = "The environment does not replay exactly, so the clips were selected and drawn in one pass."


def summarize(
    model: BaseAlgorithm,
    env: gym.Env | VecEnv,
    n_episodes: int = 100,
    k: int = 8,
    before: int = 5,
    after: int = 5,
    gap: int = 5,
    seed: int = 0,
    *,
    method: Method = "highlights",
    importance: Importance = "max_minus_min",
    critic: BaseAlgorithm | None = None,
    deterministic: bool | None = None,
    frames: bool = True,
    steps_per_second: float | None = None,
    max_steps: int | None = None,
    progress_bar: bool = False,
) -> Summary:
    """Watch an agent, and keep clips of its most important states.

    :param model: any SB3 or sb3-contrib model, or a critic made by ``decompose``
    :param env: plain or vectorised, made with ``render_mode="rgb_array"``
    :param n_episodes: how many episodes to watch
    :param k: how many clips to keep at most
    :param before: the steps shown before a key state
    :param after: the steps shown after it
    :param gap: the fewest steps between two clips of one episode
    :param seed: episode ``e`` starts from ``reset(seed=seed + e)``
    :param method: "highlights"; "div", which also skips states like those already shown; or "frequency",
        which draws states at random
    :param importance: "max_minus_min", "best_minus_second", a component's name, or a function of a ``State``
    :param critic: the model's critic from ``decompose``, which gives action values and bars
    :param deterministic: take the likeliest actions; true unless the critic values sampled ones
    :param frames: false for a summary without video, which needs no rendering
    :param steps_per_second: the video's speed, if not the environment's own
    :param max_steps: cut episodes after this many steps; without it, 30,000 steps are an error
    :param progress_bar: show progress
    """
    settings = Settings(k, before, after, gap, method, frames, steps_per_second, seed)
    require_count(1, n_episodes=n_episodes, max_steps=1 if max_steps is None else max_steps)
    critic = find_critic(model, critic)
    if deterministic is None:
        deterministic = getattr(critic, "deterministic", True)
    # A critic holds a copy of its model, and a record of what that model observes.
    with open_arena(critic or model, env) as arena:
        if frames:
            require_rendering(env)
        editor = Editor(settings, Scorer(arena.agent, critic, importance, arena.reward_scale), arena.venv)
        return _Job(arena, editor, n_episodes, deterministic, max_steps, progress_bar).run()


def rehearse(model: BaseAlgorithm, env: gym.Env | VecEnv, **arguments: Any) -> None:
    """Summarise one step, to raise now what would otherwise be raised after long work."""
    require_count(1, n_episodes=arguments.get("n_episodes", 1))
    arguments.update(n_episodes=1, max_steps=1, progress_bar=False)
    with warnings.catch_warnings(action="ignore"):
        summarize(model, env, **arguments)


@dataclass
class _Job:
    arena: Arena
    editor: Editor
    n_episodes: int
    deterministic: bool
    max_steps: int | None
    progress_bar: bool
    _reward: float = 0.0

    def run(self) -> Summary:
        extras = {"deterministic": self.deterministic, "max_steps": self.max_steps}
        crew = self._restart(self.arena)
        first, second = self._opening(crew), self._opening(crew)
        # What outlives a reset, such as a counter, is replayed by running every episode again in order.
        independent = first == second
        if independent or first == self._opening(self._restart(self.arena)):
            with tempfile.TemporaryFile() as spool:
                scan = Scan(self.editor, spool)
                for steps in in_batches(self._watch(self._restart(self.arena), film=False)):
                    scan.add(steps)
                places = scan.select()
            for arena, rounds, whole in self._ways_to_replay(places, independent):
                if (clips := self._replay(arena, rounds, whole, scan, places)) is not None:
                    return self.editor.summary(
                        clips, "offline", self.n_episodes, scan.n_states, self._notes(), **extras
                    )
        stream, crew = Stream(self.editor), self._restart(self.arena)
        for steps in self._watch(crew, film=self.editor.settings.frames):
            stream.add(steps, [crew.shots.get(lane) for lane in steps.episode % self.arena.venv.num_envs])
        return stream.summary([_NOT_REPLAYABLE, *self._notes()], **extras)

    def _notes(self) -> list[str]:
        return [_FIRST_LIVES] if self.arena.ends_with_a_life else self._shortfall()

    def _shortfall(self) -> list[str]:
        """A model whose file cannot tell of VecNormalize may still show its lack, by doing far worse."""
        model, mean = self.arena.agent.model, self._reward / self.n_episodes
        earlier = [episode["r"] for episode in model.ep_info_buffer or ()][-_RECENT_EPISODES:]
        if (
            self.max_steps
            or len(earlier) < _RECENT_EPISODES
            or not may_lack_statistics(model, self.arena.venv)
        ):
            return []
        if mean >= np.quantile(earlier, 0.1):
            return []
        note = (
            f"The agent earns {mean:.3g} an episode here, but earned {np.mean(earlier):.3g} at the end of training. "
            "If it was trained under VecNormalize or other wrappers, it needs them here too."
        )
        warnings.warn(note, stacklevel=4)
        return [note]

    def _restart(self, arena: Arena) -> Crew:
        arena.rewind(Camera)
        return Crew(arena.venv)

    def _opening(self, crew: Crew) -> tuple[bytes, bytes]:
        """The first observation and frame. They show at once if the environment cannot draw or replay."""
        settings = self.editor.settings
        observations = self.arena.reset(range(1), settings.seed)
        return batches.flatten(observations).tobytes(), crew.draw(0).tobytes() if settings.frames else b""

    def _play(self, arena: Arena, crew: Crew, episodes: range) -> Iterator[Steps]:
        for steps, _ in arena.play(
            episodes, self.editor.settings.seed, self.deterministic, self.max_steps, crew.step
        ):
            yield steps

    def _watch(self, crew: Crew, film: bool) -> Iterator[Steps]:
        self._reward = 0.0
        with tqdm(
            total=self.n_episodes, desc="Watching", unit="episode", disable=not self.progress_bar
        ) as bar:
            for episodes in self.arena.rounds(self.n_episodes):
                crew.lanes = range(len(episodes)) if film else ()
                for steps in self._play(self.arena, crew, episodes):
                    self._reward += sum(steps.reward.tolist())
                    yield steps
                    if film:
                        crew.lanes = (steps.episode[~steps.done] - episodes.start).tolist()
                bar.update(len(episodes))

    def _ways_to_replay(
        self, places: list[Place], independent: bool
    ) -> Iterator[tuple[Arena, list[range], bool]]:
        """Where to replay, which rounds, and whether to run them to their ends; the cheapest way first."""
        winners = sorted({episode for episode, _ in places})
        rounds = self.arena.rounds(self.n_episodes)
        if independent:
            if (single := self.arena.single()) is not None:
                yield single, [range(episode, episode + 1) for episode in winners], False
            yield self.arena, [episodes for episodes in rounds if any(e in episodes for e in winners)], False
        yield (
            self.arena,
            [episodes for episodes in rounds if episodes.start <= max(winners, default=-1)],
            True,
        )

    def _replay(
        self, arena: Arena, rounds: list[range], whole: bool, scan: Scan, places: list[Place]
    ) -> list[Clip] | None:
        """The clips, or None if any step differs from the one that was scored."""
        crew, clips = self._restart(arena), []
        for episodes in tqdm(rounds, desc="Drawing clips", unit="episode", disable=not self.progress_bar):
            windows = {place: scan.window(place) for place in places if place[0] in episodes}
            wanted = {(place[0], step) for place, window in windows.items() for step in window}
            moments = self._film(arena, crew, episodes, scan, wanted, whole)
            if moments is None:
                return None
            for (episode, key_step), window in windows.items():
                clips.append(self.editor.clip([moments[episode, step] for step in window], key_step))
        return clips

    def _film(
        self, arena: Arena, crew: Crew, episodes: range, scan: Scan, wanted: set[Place], whole: bool
    ) -> dict[Place, Moment] | None:
        def aim(step: int) -> None:
            if self.editor.settings.frames:
                crew.lanes = [episode - episodes.start for episode in episodes if (episode, step) in wanted]

        moments: dict[Place, Moment] = {}
        aim(0)
        for steps in self._play(arena, crew, episodes):
            step = int(steps.step[0])
            for row, (episode, fingerprint) in enumerate(
                zip(steps.episode.tolist(), fingerprints(steps), strict=True)
            ):
                record: Any = scan.records(episode)[step]
                if record["fingerprint"] != fingerprint:
                    return None
                if (episode, step) in wanted:
                    one = steps.take([row])
                    shot = crew.shots.get(episode - episodes.start)
                    moments[episode, step] = Moment(
                        one, record["importance"], self.editor.scorer.bars(one), shot
                    )
            if not whole and len(moments) == len(wanted):
                break
            aim(step + 1)
        return moments
