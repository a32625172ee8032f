"""What counts as a failure: the user's function, else ``is_success`` in the info, else the preset's rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_xrl.presets import preset_for
from sb3_xrl.rewards.contract import Step, is_no_success
from sb3_xrl.rewind.simulation import copy_data

Failure = Callable[[Step], Any]
VERDICTS_KEY = "sb3_xrl_verdicts"


class FailureRules(NamedTuple):
    """The rules that may apply. Only the episodes show whether an environment reports ``is_success``."""

    given: Failure | None
    preset: Failure | None

    @classmethod
    def of(cls, failure: Failure | None, env: Any) -> FailureRules:
        if not (failure is None or callable(failure)):
            raise TypeError(
                f"failure must be a function of an episode's last step, such as lambda step: step.terminated; "
                f"got {failure!r}."
            )
        return cls(failure, preset_for(env).failure(env))

    def judge(self, step: Step) -> dict[str, bool]:
        """Whether an episode with this last step failed, by each rule that speaks of it."""
        if self.given is not None:
            if (verdict := self.given(step)) is None or np.size(verdict) != 1:
                raise TypeError(
                    f"failure must return true or false for each last step; it returned {verdict!r}."
                )
            return {"failure": bool(verdict)}
        verdicts = {"is_success": is_no_success(step)} if "is_success" in step.info else {}
        return verdicts | ({} if self.preset is None else {"preset": bool(self.preset(step))})

    def chosen(self, verdicts: Iterable[dict[str, bool]]) -> str | None:
        """The name of the rule that holds for these episodes."""
        if self.given is not None:
            return "failure"
        if any("is_success" in each for each in verdicts):
            return "is_success"
        return None if self.preset is None else "preset"

    def named(self, name: str | None) -> Failure | None:
        return {"failure": self.given, "is_success": is_no_success, "preset": self.preset, None: None}[name]


class JudgeLastStep(gym.Wrapper):
    """Puts the verdicts on an episode into its last info, before a VecEnv resets the environment."""

    def __init__(self, env: gym.Env, rules: FailureRules) -> None:
        super().__init__(env)
        self._rules, self._observation = rules, None

    def reset(self, **kwargs: Any) -> Any:
        outcome = self.env.reset(**kwargs)
        self._observation = copy_data(outcome[0])
        return outcome

    def step(self, action: Any) -> Any:
        outcome = observation, _, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            verdicts = self._rules.judge(Step.of(self._observation, action, outcome, self.env))
            return *outcome[:4], {**info, VERDICTS_KEY: verdicts}
        if self._rules.given is not None:
            self._observation = copy_data(observation)
        return outcome
