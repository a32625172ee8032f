"""SB3 callbacks."""

from __future__ import annotations

import inspect
import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv

from sb3_xrl.agents.loading import frozen_copy
from sb3_xrl.diagnosis.comparing import ComparisonSettings, compare_outcomes
from sb3_xrl.highlights.summarizing import dry_run, summarize
from sb3_xrl.report import write_clips, write_report, write_video
from sb3_xrl.results import Comparison, Outcomes, Summary
from sb3_xrl.rewards.contract import SumHistory, read_components
from sb3_xrl.rewards.names import component_names
from sb3_xrl.rewards.tracking import ComponentLog, EpisodeReturns
from sb3_xrl.utils.checks import require_count
from sb3_xrl.utils.paths import unused_path
from sb3_xrl.utils.wrappers import layers


class ComponentLogger(BaseCallback):
    """Logs each component's mean episode return as ``component_return/<name>``, for any algorithm.

    Only episodes that it saw from their first step count.
    """

    _env: VecEnv | None = None
    _episode_starts: tuple[Any, ...] = ()

    def _on_training_start(self) -> None:
        if self.locals.get("async_eval") is not None:
            raise ValueError(
                "With async_eval, ARS plays in other processes, which do not report the reward components. "
                "Leave out async_eval or ComponentLogger."
            )
        env, model = self.training_env, self.model
        if model.num_timesteps == 0 or env is not self._env:
            self._env, self._names = env, component_names(env)
            self._sums = SumHistory()
            self._returns = EpisodeReturns(self._names, env.num_envs, model._stats_window_size)
        elif not any(model._last_episode_starts is seen for seen in self._episode_starts):
            self._returns.begin_episodes(None)  # SB3 makes a new array when it resets the environment

    def _on_step(self) -> bool:
        step = self.locals if "infos" in self.locals else _evaluation_locals()
        normalizer = self.model.get_vec_normalize_env()
        rewards = (step["rewards"] if normalizer is None else normalizer.get_original_reward()).tolist()
        if step is self.locals:
            rows = [
                read_components(i, self._names, r, self._sums)
                for i, r in zip(step["infos"], rewards, strict=True)
            ]
            self._returns.add(np.array(rows), step["dones"], self.num_timesteps)
            self._episode_starts = self.model._last_episode_starts, step["dones"]
        else:
            index = step["i"]
            row = read_components(step["info"], self._names, rewards[index], self._sums)
            self._returns.add_one(
                index, row, is_first=step["current_lengths"][index] == 1, is_last=step["done"]
            )
        if step["dones"].any():
            self._returns.record(self.logger)
        return True


def _evaluation_locals() -> dict[str, Any]:
    """ARS plays through ``evaluate_policy``, one environment's step for each call, and passes none of it on."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not evaluate_policy.__code__:
        frame = frame.f_back
    if frame is None:
        raise ValueError("This algorithm does not show its steps to callbacks. Leave out ComponentLogger.")
    return frame.f_locals


class HighlightsCallback(BaseCallback):
    """Summarises the agent during training, which goes exactly as it would without this callback.

    Each summary is kept in ``last_summary``, sent to TensorBoard if the model logs there, and written to
    ``log_path/step_<timesteps>/`` as ``summary.npz``, ``report.html`` and the files of ``write_clips``.
    ``folders`` lists those; one that an earlier run left is kept, and the new one gets a number. The outcomes of its
    episodes go to the model's logger, under ``highlights/``.

    As the ``callback_after_eval`` or ``callback_on_new_best`` of an ``EvalCallback``, it runs whenever
    that calls it, by default with that one's environment and folder.

    :param eval_env: an environment other than the training one, made with ``render_mode="rgb_array"``
    :param eval_freq: summarise every this many calls, each of which is ``n_envs`` timesteps
    :param log_path: the folder to write to; None writes no files
    :param n_episodes: how many episodes to watch each time
    :param verbose: 1 prints each report's path
    :param show_changes: also compare the agent with itself at the last call, as ``last_comparison``. That goes
        into the report, and to ``comparison.npz``
    :param summary_arguments: for ``summarize``, such as ``k`` or ``method``
    """

    def __init__(
        self,
        eval_env: gym.Env | VecEnv | None = None,
        eval_freq: int = 10_000,
        log_path: str | os.PathLike[str] | None = None,
        n_episodes: int = 10,
        verbose: int = 0,
        show_changes: bool = False,
        **summary_arguments: Any,
    ) -> None:
        super().__init__(verbose)
        require_count(1, eval_freq=eval_freq, n_episodes=n_episodes)
        self.eval_env, self.eval_freq, self.log_path = eval_env, eval_freq, log_path
        self.summary_arguments = {"n_episodes": n_episodes, **summary_arguments}
        self.last_summary: Summary | None = None
        self.show_changes = show_changes
        self.last_comparison: Comparison | None = None
        self._earlier: tuple[str, Any, Outcomes] | None = None
        self.folders: list[Path] = []

    def _init_callback(self) -> None:
        # SB3 tells a callback_on_new_best nothing when training starts.
        if getattr(self.parent, "callback_on_new_best", None) is self:
            self._on_training_start()

    def _on_training_start(self) -> None:
        dry_run(self.model, self._env(), **self.summary_arguments)
        if (folder := self._folder()) is not None:
            folder.mkdir(parents=True, exist_ok=True)

    def _on_step(self) -> bool:
        if self.parent is not None or self.n_calls % self.eval_freq == 0:
            self.last_summary = summary = summarize(self.model, self._env(), **self.summary_arguments)
            assert summary.outcomes is not None
            self._log(summary.outcomes)
            if self.show_changes:
                self._compare(summary.outcomes)
            self.logger.dump(self.num_timesteps)
            has_video = any(clip.frames is not None for clip in summary.clips)
            if (folder := self._folder()) is not None:
                self.folders.append(unused_path(folder / f"step_{self.num_timesteps}"))
                self._write(summary, self.folders[-1], has_video)
            if has_video:
                self._send_to_tensorboard(summary)
        return True

    def _log(self, outcomes: Outcomes) -> None:
        values = {
            "mean_return": outcomes.mean_return,
            "mean_length": outcomes.mean_length,
            "failure_rate": outcomes.failure_rate,
        }
        for name, value in values.items():
            if value is not None:
                self.logger.record(f"highlights/{name}", value)
        if len(outcomes.components) > 1:
            ComponentLog("highlights_return", outcomes.components).record(
                self.logger, outcomes.component_means
            )

    def _compare(self, outcomes: Outcomes) -> None:
        """Its episodes had the same seeds as the last call's, so none is played again."""
        name, arguments = f"step {self.num_timesteps:,}", self.summary_arguments
        if self._earlier is not None:
            earlier, model, played = self._earlier
            name += " again" * (name == earlier)
            options = {
                key: arguments.get(key)
                for key in ("frames", "max_steps", "budget", "failure", "n_jobs", "progress_bar")
            }
            settings = ComparisonSettings(
                min(arguments.get("k", 4), 4), outcomes.settings["deterministic"], **options
            )
            self.last_comparison = change = compare_outcomes(
                {earlier: model, name: self.model}, self._env(), {earlier: played, name: outcomes}, settings
            )
            self.logger.record("highlights/return_change", change.total_difference)
            if self.verbose:
                print(change)
        self._earlier = name, frozen_copy(self.model), outcomes

    def _env(self) -> gym.Env | VecEnv:
        env = self.eval_env
        if env is None and isinstance(self.parent, EvalCallback):
            env = self.parent.eval_env
        if env is None:
            raise ValueError(
                "HighlightsCallback needs an eval_env, unless it is the child of an EvalCallback."
            )
        if any(layer is layers(env)[-1] for layer in layers(self.training_env)):
            raise ValueError(
                "eval_env is the training environment. Make a second one for HighlightsCallback."
            )
        return env

    def _folder(self) -> Path | None:
        if (
            self.log_path is None
            and isinstance(self.parent, EvalCallback)
            and self.parent.log_path is not None
        ):
            return Path(self.parent.log_path).parent
        return None if self.log_path is None else Path(self.log_path)

    def _write(self, summary: Summary, folder: Path, has_video: bool) -> None:
        summary.save(folder / "summary.npz")
        if has_video:
            write_clips(summary, folder)
        changes = [] if self.last_comparison is None else [self.last_comparison]
        for change in changes:
            change.save(folder / "comparison.npz")
        report = write_report(
            [*changes, summary], folder / "report.html", title=f"After {self.num_timesteps:,} steps"
        )
        if self.verbose:
            print(f"Highlights: {report}")

    def _send_to_tensorboard(self, summary: Summary) -> None:
        for output in self.logger.output_formats:
            if isinstance(output, TensorBoardOutputFormat):
                from tensorboard.compat.proto.summary_pb2 import Summary as Event

                # TensorBoard's videos are GIFs. SB3's Video needs moviepy, and skips them without it.
                with tempfile.TemporaryDirectory() as folder:
                    gif = write_video(summary, Path(folder, "summary.gif"))
                    with Image.open(gif) as opened:
                        width, height = opened.size
                    image = Event.Image(
                        height=height, width=width, colorspace=3, encoded_image_string=gif.read_bytes()
                    )
                event = Event(value=[Event.Value(tag="highlights/summary", image=image)])
                output.writer._get_file_writer().add_summary(event, self.num_timesteps)
                output.writer.flush()
