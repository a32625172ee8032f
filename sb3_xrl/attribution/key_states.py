"""The most telling features of a summary's key states."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.critics import Critic
from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.agents.visited import States, VisitedStates
from sb3_xrl.attribution.explainer import InputExplainer
from sb3_xrl.attribution.features import Features
from sb3_xrl.results import Attribution
from sb3_xrl.rewards.names import names_for_actions

_CALLS, _BACKGROUND = 4_000, 512


class KeyStateInputs:
    """A summary never depends on this: inputs that cannot be attributed are left out."""

    def __init__(
        self, runner: EpisodeRunner, critic: Critic | None, seed: int, features: Features | None = None
    ) -> None:
        self._agent, self._critic, self._seed = runner.agent, critic, seed
        self._space = ActionSpace(runner.venv.action_space, names_for_actions(runner.venv, critic))
        self._features = features
        with suppress(ValueError):
            self._features = features or Features(runner.venv.unwrapped, runner.inputs, runner.agent.policy)

    def explain(self, state: States, visited: VisitedStates) -> Attribution | None:
        if self._features is None:
            return None
        background = visited.sample().take(slice(_BACKGROUND)).observation
        explainer = InputExplainer(self._agent, self._critic, self._space, self._features, background)
        return explainer.explain(state, explainer.pairs_for(_CALLS), np.random.default_rng([self._seed, 4]))
