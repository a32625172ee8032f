"""Bars for continuous and compound actions: the value of the agent's action, and of each dimension moved."""

from __future__ import annotations

import copy
import io
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_xrl.agents.actions import ActionSpace
from sb3_xrl.agents.agent import Agent, Observations, evaluating, load_to_act
from sb3_xrl.agents.alternatives import alternatives_in, moves_in
from sb3_xrl.agents.critics import settings_of
from sb3_xrl.agents.episodes import EpisodeRunner
from sb3_xrl.agents.saving import SavesModelWhole
from sb3_xrl.decomposition import action_fitting
from sb3_xrl.decomposition.action_network import ActionNetwork
from sb3_xrl.results import Decomposition
from sb3_xrl.rewards import names
from sb3_xrl.utils.checks import number_within
from sb3_xrl.utils.progress import progress

OWN_ACTION = "its action"


class ActionCritic(SavesModelWhole):
    """Each component's value under a model with ``Box``, ``MultiDiscrete`` or ``MultiBinary`` actions.

    :func:`decompose` makes one. It holds its own copy of that model, ``explained_model``, and saves as one file.
    """

    policy: ActionNetwork
    explained_model: BaseAlgorithm
    components: tuple[str, ...]
    dimension_names: tuple[str, ...] | None
    gamma: float
    deterministic: bool
    _explained_zip: tuple[type[BaseAlgorithm], bytes]

    def __init__(
        self,
        policy: Any = ActionNetwork,
        env: None = None,
        device: Any = "auto",
        _init_setup_model: bool = False,
    ) -> None:
        super().__init__(policy, None, 0.0, device=device)

    @classmethod
    def fitted(
        cls,
        runner: EpisodeRunner,
        total_timesteps: int,
        deterministic: bool,
        seed: int,
        progress_bar: bool | None,
        *,
        gamma: float | None = None,
        learning_rate: float = 2e-3,
        policy_kwargs: dict[str, Any] | None = None,
        device: Any = None,
    ) -> ActionCritic:
        """See ``decompose``."""
        agent = runner.agent
        if agent.is_recurrent or agent.uses_masks:
            raise ValueError(
                f"decompose() serves a {type(agent.model).__name__} only with a Discrete action space, and this one's "
                f"is {agent.action_space}. what_if() and summarize() measure its actions without a critic."
            )
        critic = cls(device=device or agent.model.device)
        critic.gamma = number_within(
            "gamma", getattr(agent.model, "gamma", 0.99) if gamma is None else gamma, 0, 1
        )
        critic.observation_space, critic.action_space = agent.policy.observation_space, agent.action_space
        critic.components, critic.dimension_names = (
            names.component_names(runner.venv),
            names.action_names(runner.venv),
        )
        critic.deterministic, critic.num_timesteps, critic.n_envs = deterministic, total_timesteps, 1
        critic.policy_kwargs = {
            "net_arch": [128, 128],
            "features_extractor_class": agent.policy.features_extractor_class,
            "features_extractor_kwargs": dict(agent.policy.features_extractor_kwargs),
            "normalize_images": agent.policy.normalize_images,
        } | (policy_kwargs or {})
        agent.model.save(saved := io.BytesIO())
        critic._explained_zip = type(agent.model), saved.getvalue()
        vars(critic)["observation_pipeline"] = copy.deepcopy(runner.inputs.pipeline)
        th.manual_seed(seed)
        critic._setup_model()
        with progress(progress_bar, "Playing", total_timesteps, "lower total_timesteps", unit="step") as bar:
            data = action_fitting.collect(
                runner, critic.components, total_timesteps, deterministic, seed, bar
            )
        with progress(progress_bar, "Fitting", action_fitting.SWEEPS, unit="sweep") as bar:
            action_fitting.fit(critic.policy, data, critic.gamma, learning_rate, seed, bar)
        critic.policy.set_training_mode(False)
        return critic

    @property
    def action_names(self) -> tuple[str, ...]:
        """The rows of its bars: the agent's action, and then each dimension moved up and down."""
        return OWN_ACTION, *(each.name for each in self._moves)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The explained model's ``predict``."""
        return self.explained_model.predict(*args, **kwargs)

    def explain(self, observation: Observations, actions: Any = None) -> Decomposition:
        """Split into components the value of the model's likeliest action, which is the first row, and of others.

        :param observation: one observation or a batch, exactly as the model's ``predict`` takes it
        :param actions: a list of actions, or a dict of them by name. By default each dimension is moved both ways,
            and the result has ``pulls``
        """
        own = self._likeliest(observation)
        if actions is None:
            why = self.decomposition_of(self.component_values(observation, None), own, None)
        else:
            given = alternatives_in(self._space, actions)
            rows = np.stack([own, *(np.broadcast_to(each.offset, own.shape) for each in given)], axis=1)
            why = Decomposition(
                q_values=self.values_of(observation, None, rows),
                components=self.components,
                action_names=(OWN_ACTION, *(each.name for each in given)),
                action=np.zeros(len(own), int),
                settings=settings_of(self),
            )
        return why if self._agent.policy.is_vectorized_observation(observation) else why[0]

    def component_values(self, observations: Observations, memory: Any, actions: Any = None) -> np.ndarray:
        own = self._likeliest(observations) if actions is None else actions
        return self.values_of(observations, memory, self._moved(own))

    def decomposition_of(self, values: np.ndarray, actions: np.ndarray, available: Any) -> Decomposition:
        rows = self._moved(actions)
        moves = (rows - rows[:, :1]).sum(axis=2)
        space = self._space
        return Decomposition(
            q_values=values,
            components=self.components,
            action_names=self.action_names,
            action=np.zeros(len(values), int),
            available=(moves != 0) | (np.arange(moves.shape[1]) == 0),
            moves=moves,
            dimensions=tuple(np.compress(space.high > space.low, space.dimensions).tolist()),
            settings=settings_of(self),
        )

    def values_of(self, observations: Observations, memory: Any, actions: np.ndarray) -> np.ndarray:
        network, likeliest = self.policy, self._likeliest(observations)
        terms = network.terms(likeliest[:, None], np.reshape(actions, (len(likeliest), -1, self._space.size)))
        with evaluating(network):
            values = network(
                network.obs_to_tensor(observations)[0], th.as_tensor(terms, device=network.device)
            )
            return (values * network.value_scale).numpy(force=True)

    def learn(self, *_: Any, **__: Any) -> Any:
        raise RuntimeError("A critic is fitted once. Call decompose() again with more total_timesteps.")

    def _likeliest(self, observations: Observations) -> np.ndarray:
        return self._agent.decide(observations).actions.reshape(-1, self._space.size)

    def _moved(self, actions: np.ndarray) -> np.ndarray:
        own = np.reshape(actions, (-1, 1, self._space.size)).astype(float)
        offsets = np.array([each.offset for each in self._moves]).reshape(-1, self._space.size)
        return np.concatenate([own, self._space.steer(own, 1, offsets, None)], axis=1)

    def _setup_model(self) -> None:
        self.components = tuple(self.components)  # the file holds a list
        self.policy = ActionNetwork(
            self.observation_space, self.action_space, n_components=len(self.components), **self.policy_kwargs
        ).to(self.device)
        kind, content = self._explained_zip
        self.explained_model = load_to_act(kind, io.BytesIO(content), device=self.device)
        self._agent, self._space = (
            Agent(self.explained_model),
            ActionSpace(self.action_space, self.dimension_names),
        )
        self._moves = moves_in(self._space)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "explained_model", "_agent", "_space", "_moves"]
