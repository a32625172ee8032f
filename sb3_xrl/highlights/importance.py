"""How much the choice of action matters in a state, for each kind of agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_xrl.agents.agent import Agent
from sb3_xrl.agents.critics import critic_in
from sb3_xrl.agents.episodes import EpisodeRunner, Steps
from sb3_xrl.utils import batches

MEASURED = "measured"
_SAMPLED_ACTIONS = 64


class State(NamedTuple):
    """What an importance function is given.

    :param observation: as the policy saw it
    :param action: the action taken
    :param actions: the available actions' indices, or for SAC, TD3 and TQC the sampled actions
    :param values: the value of each of ``actions``; for a policy without a critic, its probability
    :param component_values: (actions, components), if the agent has bars
    """

    observation: Any
    action: Any
    actions: np.ndarray | None
    values: np.ndarray | None
    component_values: np.ndarray | None


Importance = str | Callable[[State], float]


def max_minus_min(values: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The gap between the best and the worst available action, in each row."""
    return np.where(available, values, -np.inf).max(axis=1) - np.where(available, values, np.inf).min(axis=1)


def best_minus_second(values: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The gap between the best two available actions, in each row."""
    ranked = np.sort(np.where(available, values, -np.inf), axis=1)
    return ranked[:, -1] - ranked[:, -2]


_SPREADS = {
    "max_minus_min": (max_minus_min, "the best minus the worst"),
    "best_minus_second": (best_minus_second, "the best minus the second best"),
}


class Scorer:
    """The importance, and the bars, of batches of states.

    :param critic: an RDDQN or a critic made by ``decompose``, if there is one
    :param runner: where the agent acts; without it, values stay in the units of training
    """

    def __init__(
        self, agent: Agent, critic: Any, importance: Importance, runner: EpisodeRunner | None = None
    ) -> None:
        self._agent, self.critic, self._importance, self._scale = agent, critic, importance, 1.0
        self._sampled: np.ndarray | None = None
        self._values, quantity = self._choose_values()
        components = () if critic is None else critic.components
        if callable(importance):
            self.measure = f"the function {getattr(importance, '__name__', type(importance).__name__)}"
        elif importance in _SPREADS and self._values is not None:
            self.measure = f"{_SPREADS[importance][1]} {quantity}"
        elif importance in components:
            self.measure = f"the best minus the worst action value of the component {importance}"
        elif importance == "max_minus_min":
            has_values = hasattr(agent.policy, "predict_values")
            self.measure = "the size of the " + (
                "value function's one-step error" if has_values else "step's reward"
            )
        else:
            offered = [MEASURED, *_SPREADS, *components] if self._values is not None else [MEASURED]
            raise ValueError(
                f"importance={importance!r} does not apply to this {type(agent.model).__name__}. Pass a function "
                f"of the state or one of {offered}. "
                "A component's name needs an RDDQN or a critic from decompose()."
            )
        has_state_values = self._values is None and hasattr(agent.policy, "predict_values")
        if runner is not None and critic is None and (agent.has_action_values or has_state_values):
            self._scale = runner.inputs.reward_scale(lambda: self._returns_over_values(runner.sample))

    def bars(self, steps: Steps) -> np.ndarray | None:
        """(rows, actions, components), or None for an agent without bars."""
        critic = self.critic
        return (
            None if critic is None else critic.component_values(steps.observation, steps.memory, steps.action)
        )

    def importance(self, steps: Steps, bars: np.ndarray | None) -> np.ndarray:
        """Each row's importance; NaN where the agent had no choice."""
        values = None if self._values is None else self._values(steps, bars)
        if values is None:
            available, eligible = None, np.ones(len(steps.step), dtype=bool)
        else:
            is_masked = steps.available is not None and self._sampled is None
            available = steps.available if is_masked else np.ones(values.shape, dtype=bool)
            eligible = np.sum(available, axis=1) > 1  # type: ignore[arg-type]
        scores = np.full(len(eligible), np.nan)
        if eligible.any():
            scores[eligible] = self._score(steps, values, available, bars, np.flatnonzero(eligible))
        if len(bad := np.flatnonzero(eligible & ~np.isfinite(scores))):
            raise ValueError(
                f"The importance of episode {steps.episode[bad[0]]}, step {steps.step[bad[0]]} is {scores[bad[0]]}. "
                "Check the observation, the model's weights and the importance function for NaN."
            )
        return scores

    def _score(self, steps: Steps, values: Any, available: Any, bars: Any, rows: np.ndarray) -> Any:
        if callable(self._importance):
            return [float(self._importance(self._state(steps, values, available, bars, row))) for row in rows]
        if values is None:
            return self._one_step_error(steps)
        if self._importance in _SPREADS:
            return _SPREADS[self._importance][0](values[rows], available[rows])
        return max_minus_min(bars[rows, :, self.critic.components.index(self._importance)], available[rows])

    def _state(self, steps: Steps, values: Any, available: Any, bars: Any, row: int) -> State:
        observation = batches.take(steps.observation, row)
        if values is None:
            return State(observation, steps.action[row], None, None, None)
        indices = np.flatnonzero(available[row])
        actions, agent = indices, self._agent
        if self._sampled is not None:
            actions = agent.policy.unscale_action(self._sampled.reshape(-1, *agent.action_space.shape))
        return State(
            observation, steps.action[row], actions, values[row, indices], batches.take(bars, (row, indices))
        )

    def _choose_values(self) -> tuple[Callable[[Steps, Any], Any] | None, str]:
        agent = self._agent
        if self.critic is not None:
            return lambda _, bars: bars.sum(axis=2), "action value"
        if agent.q_network is not None:
            return lambda steps, _: steps.q_values * self._scale, "action value"
        if isinstance(agent.action_space, spaces.Discrete) and hasattr(agent.policy, "get_distribution"):
            return lambda steps, _: steps.probabilities, "action probability"
        if agent.has_action_values:
            from scipy.stats import qmc  # slow to import

            # One evenly spread sample serves every state, so that states differ only by their values.
            self._sampled = sampled = 2 * qmc.Sobol(agent.noise_size, seed=0).random(_SAMPLED_ACTIONS) - 1
            return (
                lambda steps, _: agent.critic_values(steps.observation, sampled) * self._scale,
                f"critic value among {_SAMPLED_ACTIONS} sampled actions",
            )
        return None, ""

    def _returns_over_values(self, steps: Steps) -> float:
        """How many times larger real discounted rewards are than what the agent's values expect of the same steps."""
        agent: Any = self._agent
        if self._values is None:
            values = agent.state_values(steps.observation, steps.memory_before)
        else:
            values = self._values(steps, None).max(axis=1)
        real, expected = [], []
        for episode in np.unique(steps.episode):
            rows = np.flatnonzero(steps.episode == episode)
            # Where an episode was cut, its last value stands for all that follows.
            rows, tail = (rows, 0.0) if steps.terminated[rows[-1]] else (rows[:-1], values[rows[-1]])
            earned = 0.0
            for row in rows[::-1]:
                earned, tail = steps.reward[row] + agent.model.gamma * earned, agent.model.gamma * tail
                real.append(earned)
                expected.append(values[row] - tail)
        size, expected_size = np.linalg.norm(real), np.linalg.norm(expected)
        return float(size / expected_size) if size and expected_size else 1.0

    def _one_step_error(self, steps: Steps) -> np.ndarray:
        """|r + gamma V(s') - V(s)|: how much this step changed the outlook."""
        agent: Any = self._agent
        if not hasattr(agent.policy, "predict_values"):
            return np.abs(steps.reward)
        before = agent.state_values(steps.observation, steps.memory_before)
        after = np.where(steps.terminated, 0.0, agent.state_values(steps.next_observation, steps.memory))
        return np.abs(steps.reward + self._scale * (agent.model.gamma * after - before))


def find_critic(model: Any, critic: Any) -> Any:
    """What gives this model its bars: the critic, the model itself, or nothing."""
    if critic is None:
        return critic_in(model)
    if not hasattr(critic, "explained_model"):
        raise TypeError(f"critic must come from decompose(); got {type(critic).__name__}.")
    ours, theirs = (_weights(each) for each in (model, critic))
    if ours.keys() != theirs.keys() or not all(th.equal(ours[key].cpu(), theirs[key].cpu()) for key in ours):
        raise ValueError(
            "This critic was fitted to another model, or the model has trained since. Call decompose() again."
        )
    return critic


def _weights(model: Any) -> dict[str, th.Tensor]:
    # torch.compile puts the module, or any part of it, under this name.
    return {key.replace("_orig_mod.", ""): value for key, value in Agent(model).policy.state_dict().items()}
