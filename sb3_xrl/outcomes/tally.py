"""Adding up episodes as they are played, in memory that does not grow with their steps."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.agent import Agent
from sb3_xrl.agents.episodes import Steps
from sb3_xrl.estimators.differences import mean_margins
from sb3_xrl.outcomes.failure import VERDICTS_KEY, FailureRules
from sb3_xrl.outcomes.training_log import logged_scaled_rewards, may_change_reward
from sb3_xrl.results import Outcomes
from sb3_xrl.rewards.contract import COMPONENTS_KEY, NAMES_ATTRIBUTE, OUTER_WRAPPER, PLAIN_REWARD, Step
from sb3_xrl.rewards.names import component_names, names_for_actions
from sb3_xrl.utils import batches

_BATCHES_AT_A_TIME = 64
# A squashed action never quite reaches its bound.
_AT_BOUND = 0.01


class Tally:
    """The outcomes of one agent's episodes, numbered from 0.

    :param critic: the model, if it has action names of its own
    """

    def __init__(self, venv: Any, agent: Agent, critic: Any, rules: FailureRules, n_episodes: int) -> None:
        self.rules, self._space = rules, ActionSpace(venv.action_space, names_for_actions(venv, critic))
        self._components = component_names(venv) if venv.has_attr(NAMES_ATTRIBUTE) else ()
        self._returns = [0.0] * n_episodes
        # By episode and Discrete action: the sum of each component, and under None of the reward.
        self._paid: dict[tuple[int, int], dict[Any, float]] = defaultdict(lambda: defaultdict(float))
        self._lengths, self._endings = [0] * n_episodes, ["cut"] * n_episodes
        self._verdicts: list[dict[str, bool]] = [{}] * n_episodes
        self._actions: list[np.ndarray] = []
        self._counts: Any = 0
        self._agent, self._monitored = agent, dict[int, float]()
        self._changes_reward = may_change_reward(venv)

    def add_actions(self, actions: np.ndarray) -> None:
        self._actions.append(actions)
        if len(self._actions) == _BATCHES_AT_A_TIME:
            self._count_actions()

    def add_step(self, episode: int, action: Any, reward: float, info: Mapping[str, Any]) -> None:
        self._returns[episode] += reward
        self._lengths[episode] += 1
        paid = self._paid[episode, int(action) if self._space.is_discrete else 0]
        paid[None] += reward
        if self._components:
            for name, value in info.get(COMPONENTS_KEY, {}).items():
                paid[name] += float(value)
        if "episode" in info and isinstance(logged := info["episode"], dict) and "r" in logged:
            self._monitored[episode] = float(np.sum(logged["r"]))

    def end(self, episode: int, terminated: bool, verdicts: dict[str, bool]) -> None:
        """For an episode that the environment ended."""
        self._endings[episode], self._verdicts[episode] = (
            "terminated" if terminated else "truncated",
            verdicts,
        )

    def add_steps(self, steps: Steps, infos: Sequence[Mapping[str, Any]]) -> None:
        """What an ``EpisodeRunner`` yields."""
        self.add_actions(steps.action)
        for row, (episode, reward, info) in enumerate(
            zip(steps.episode.tolist(), steps.reward.tolist(), infos, strict=True)
        ):
            self.add_step(episode, steps.action[row], reward, info)
            if "terminal_observation" not in info:
                continue
            terminated = bool(steps.terminated[row])
            if (
                verdicts := info.get(VERDICTS_KEY)
            ) is None:  # the environment is in another process, or is a batch
                before, after = (
                    batches.take(each, row) for each in (steps.observation, steps.next_observation)
                )
                outcome = after, reward, terminated, not terminated, info
                verdicts = self.rules.judge(Step.of(before, steps.action[row], outcome, None))
            self.end(episode, terminated, verdicts)

    def outcomes(self, seed: int, **settings: Any) -> Outcomes:
        self._count_actions()
        returns, lengths = np.array(self._returns), np.array(self._lengths)
        if not np.isfinite(returns).all():
            raise ValueError(
                f"The episode with seed {seed + np.isfinite(returns).argmin()} paid a reward of NaN or infinity."
            )
        components, parts = self._by_component(returns)
        margins = mean_margins(np.column_stack([parts, returns, lengths]))
        rule = self.rules.chosen(self._verdicts)
        # Some environments mention is_success only when it is true.
        failed = [
            ending != "cut" and verdicts.get(rule or "", True)
            for ending, verdicts in zip(self._endings, self._verdicts, strict=True)
        ]
        count, trained = len(returns), [np.sum(each["r"]) for each in self._agent.model.ep_info_buffer or ()]
        is_monitored = len(self._monitored) == count
        is_comparable = "cut" not in self._endings and (is_monitored or not self._changes_reward)
        is_comparable &= not logged_scaled_rewards(self._agent.model)
        return Outcomes(
            seeds=seed + np.arange(len(returns)),
            returns=returns,
            lengths=lengths,
            endings=tuple(self._endings),
            failed=None if rule is None else np.array(failed),
            failure_rule=rule,
            components=components,
            component_returns=parts,
            component_margin=margins[:-2],
            return_margin=float(margins[-2]),
            length_margin=float(margins[-1]),
            action_names=self._action_names(),
            action_shares=self._counts / lengths.sum(),
            dimensions=self._space.dimensions if self._space.is_continuous else None,
            action_rewards=self._action_rewards(components),
            monitored_returns=np.array([self._monitored[each] for each in range(count)])
            if is_monitored
            else None,
            training_returns=np.array(trained) if trained and is_comparable else None,
            can_sample=self._agent.can_sample,
            settings={"n_episodes": len(returns), "seed": seed, **settings},
        )

    def _by_component(self, returns: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        if self._components:
            parts = self._sums(0, len(returns), self._components)
            # A VecEnv rounds each reward to float32.
            rounding = 1e-4 * np.abs(parts).sum(axis=1) + 1e-5 * np.array(self._lengths)
            if (worst := np.abs(parts.sum(axis=1) - returns) - rounding).max() <= 0:
                return self._components, parts
            warnings.warn(
                f"The reward is counted as a whole. In one episode its components {self._components} sum to "
                f"{parts[worst.argmax()].sum():.6g}, but it sums to {returns[worst.argmax()]:.6g}. {OUTER_WRAPPER}",
                stacklevel=1,
            )
        return (PLAIN_REWARD,), returns[:, None]

    def _action_rewards(self, components: tuple[str, ...]) -> np.ndarray | None:
        if not self._space.is_discrete:
            return None
        keys = components if components == self._components else (None,)
        return self._sums(1, len(self._space.choices), keys) / len(self._returns)

    def _sums(self, by: int, count: int, keys: Sequence[Any]) -> np.ndarray:
        """(count, keys): what was paid, by episode (0) or by action (1)."""
        sums = np.zeros((count, len(keys)))
        for place, paid in self._paid.items():
            sums[place[by]] += [paid[key] for key in keys]
        return sums

    def _count_actions(self) -> None:
        if not self._actions:
            return
        space, rows, self._actions = (
            self._space,
            np.concatenate(self._actions).reshape(-1, self._space.size),
            [],
        )
        if space.is_continuous:
            near = _AT_BOUND * (space.high - space.low)
            counts = np.column_stack(
                [(rows <= space.low + near).sum(axis=0), (rows >= space.high - near).sum(axis=0)]
            )
            self._counts += counts.ravel()
        else:
            self._counts += np.bincount(
                space.mask_columns(rows).ravel(), minlength=math.ceil((space.high + 1).sum())
            )

    def _action_names(self) -> tuple[str, ...]:
        space = self._space
        if space.is_continuous:
            return tuple(
                f"{name} at its {bound} bound" for name in space.dimensions for bound in ("lower", "upper")
            )
        return space.choices
