"""The wrapper that users hold."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from sb3_xrl.estimators import DEFAULT_BUDGET, Plan
from sb3_xrl.results import ShapleyValues
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewind.hidden_rng_check import refuse_hidden_generators
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.snapshots import RESTORE_METHODS, RestoreFallback, RestoreMethod
from sb3_xrl.rewind.source import EnvSource, changed_settings
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.input_check import check_inputs
from sb3_xrl.shapley.absence import check_known_no_ops
from sb3_xrl.shapley.episodes import OVER, Episode
from sb3_xrl.shapley.live import LiveEpisode
from sb3_xrl.shapley.run import Run
from sb3_xrl.shapley.summaries import GlobalMean, local_fields
from sb3_xrl.shapley.survey import Survey
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.checks import whole_number

Method = Literal["auto", "exact", "regression", "paired"]
_TRIAL_STEPS, _TRIAL_STATES = 16, 4
_EPISODES_BEFORE_STOPPING = 10
_STATES_AT_A_TIME = 64


class ShapleyExplainer:
    """Gives each agent its Shapley value: its share of what the team earns from a state to the episode's end.

    It wraps a PettingZoo environment, parallel or AEC; reset and step it as usual. Rollouts run on copies, so
    explaining changes neither the live episode, nor the models, nor the global random generators.

    :param env: the environment, or a function that makes it
    :param policy: an SB3 model that all agents share, a function ``policy(agent, observation) -> action`` that
        depends on its arguments alone, an object with ``act_batch``, or a dict of these by agent
    :param absent: what an agent does when it is left out: an action, ``"random"``, ``"teammate"``, a function
        ``absent(agent, observation) -> action``, or a dict of these by agent. By default, the environment's
        ``set_absent`` or ``noop_action``, or the no-op of a known environment.
    :param players: who gets credit: a list of agents, in which a list makes one player of several, or a dict
        from names to such entries. By default every agent, or one side of a known environment that has opposed
        sides; elsewhere, opposed rewards are an error. The others always follow their policy.
    :param reward: the team's reward at each step: the ``"mean"`` or the ``"sum"`` over the players' agents, one
        agent's id, or a function of the dict of all agents' rewards
    :param deterministic: whether models take their likeliest action, or sample
    :param n_jobs: worker processes, as in joblib; by default one, or what ``joblib.parallel_config`` sets
    :param components: whether to split the credit by the ``reward_components`` in the agents' infos, if any
    :param max_steps: a longer episode is refused. In an AEC environment a step is one turn for every agent.
    :param restore: the first way to try of returning to a state. If the environment does not offer it, or it
        does not reproduce the real episode, the next is tried: "batch", "snapshot", "capture", "replay".
    """

    env: Any

    def __init__(
        self,
        env: AECEnv | ParallelEnv | Callable[[], AECEnv | ParallelEnv],
        policy: Any,
        absent: Any = None,
        *,
        players: Any = None,
        reward: Any = "mean",
        deterministic: bool = True,
        n_jobs: int | None = None,
        components: bool = True,
        max_steps: int = 2000,
        restore: Literal["batch", "snapshot", "capture", "replay"] = "batch",
    ) -> None:
        instance = env() if callable(env) and not isinstance(env, AECEnv | ParallelEnv) else env
        if not isinstance(instance, AECEnv | ParallelEnv) or not hasattr(instance, "possible_agents"):
            raise TypeError(
                "env must be a PettingZoo environment with possible_agents, such as "
                f"simple_spread_v4.parallel_env(), or a function that makes one; got {instance!r}."
            )
        self.env = instance
        self.__class__ = _as_wrapper(type(self), isinstance(instance, AECEnv))  # type: ignore[arg-type]
        if restore not in RESTORE_METHODS:
            raise ValueError(f"restore must be one of {RESTORE_METHODS}; got {restore!r}.")
        self._max_steps = whole_number("max_steps", max_steps, 1)
        self._fastest = restore
        self.n_jobs = n_jobs
        self._team = Team(self.env, policy, absent, players, reward, deterministic, components)
        self._code = [*code_of(self.env), None if env is self.env else env]
        self._first_source = EnvSource.of(env)
        if env is not instance:
            self._first_source.updated(instance, None, is_strict=False)  # it may give the same one twice
        pool = EnvPool(self._first_source, self._code)
        self._live = LiveEpisode(self.env, self._team, pool)
        check_known_no_ops(self.env, self._team.absences, pool)
        self._trial: RestoreFallback | None = None
        self._are_inputs_checked = False
        self._last_survey: tuple[Any, EnvSource, Survey] | None = None
        self._settings = {
            "environment": str(self.env),
            "policy": _describe(policy),
            "absent": _describe(absent),
            "players": _describe(self.players if players is None else players),
            "reward": _describe(reward),
            "deterministic": bool(deterministic),
        }

    @property
    def players(self) -> tuple[Any, ...]:
        """The players, in the order of every result."""
        return self._team.players

    def explain(
        self,
        *,
        budget: int | None = None,
        tolerance: float | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> ShapleyValues:
        """Explain the current state of the live episode: values of shape (players,).

        :param budget: the most rollouts for one state. By default 512, or 32 for each player if that is more;
            65,536 with a ``tolerance``.
        :param tolerance: stop once every standard error is at most this
        :param method: ``"exact"`` enumerates the coalitions, ``"regression"`` samples them for all players at
            once, ``"paired"`` is the paper's Algorithm 1, and ``"auto"`` picks one of the first two
        :param seed: the same seed gives the same values; None draws one, which the result's settings record
        :param checkpoint: a file in which to keep finished rollouts; the same call resumes from it
        :param progress_bar: by default, shown in a terminal once a run has taken two seconds
        """
        if (recording := self._live.recording) is None:
            raise RuntimeError(
                "There is no state to explain yet: call reset() on the ShapleyExplainer first."
            )
        if self._live.simulation.is_over:
            raise RuntimeError(OVER)
        run = self._run("state", Plan.choose(len(self.players), method, budget, tolerance), tolerance, seed)
        with run.started(checkpoint, progress_bar):
            fallback = self._tried_fallback(run.engine)
            episode = fallback.first_that_works(
                lambda restore: self._episode(run.engine, restore).take_present(recording, self._live.memory)
            )
            (estimates,) = run.estimate([episode], [run.settings["seed"]], share=1)
        fields = {name: rows[0] for name, rows in local_fields(estimates).items()}
        return run.result("state", fallback.methods[0].name, **fields)

    def explain_episode(
        self,
        *,
        budget: int | None = None,
        tolerance: float | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        options: dict | None = None,
        frames: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> ShapleyValues:
        """Play one episode on a copy of the environment and explain every step: values of shape (steps, players).

        The other arguments are as in :meth:`explain`.

        :param seed: also the seed of the episode's ``reset``
        :param options: for the episode's ``reset``
        :param frames: whether to keep a picture of each state; needs ``render_mode="rgb_array"``
        """
        if frames and getattr(self.env.unwrapped, "render_mode", None) not in ("rgb_array", "human"):
            raise ValueError("frames=True needs an environment made with render_mode='rgb_array'.")
        plan = Plan.choose(len(self.players), method, budget, tolerance)
        run = self._run("episode", plan, tolerance, seed, options)
        seed, fallback = run.settings["seed"], self._fallback()
        with run.started(checkpoint, progress_bar):
            episode = fallback.first_that_works(
                lambda restore: self._episode(run.engine, restore).play_new(
                    seed, options, None, None, frames, self.n_jobs
                )
            )
            self._refuse_hidden_generators(run.engine, fallback, options)
            (estimates,) = run.estimate([episode], [seed], share=1)
        fps = getattr(self.env, "metadata", {}).get("render_fps", 10) if frames else None
        fields = local_fields(estimates) | episode.fields()
        return run.result("episode", fallback.methods[0].name, fps=fps, **fields)

    def explain_global(
        self,
        n_episodes: int = 20,
        *,
        states: Literal["all", "initial"] = "all",
        budget: int | None = None,
        tolerance: float | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        options: dict | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> ShapleyValues:
        """Average the local values over several episodes: values of shape (players,).

        The other arguments are as in :meth:`explain_episode`.

        :param n_episodes: how many episodes to play. The errors count these, not their steps, as independent.
        :param states: ``"all"`` averages over every step, as the paper does; ``"initial"`` over first states
            alone, which gives each player's share of a whole episode's return
        :param budget: for each state; by default a quarter of :meth:`explain`'s, as the states' errors average out
        :param tolerance: play no more episodes once every standard error of the average is at most this
        """
        if states not in ("all", "initial"):
            raise ValueError(f"states must be 'all' or 'initial'; got {states!r}.")
        n_episodes = whole_number("n_episodes", n_episodes, 1)
        Plan.choose(len(self.players), method, budget, tolerance)
        plan = Plan.choose(len(self.players), method, budget, default_budget=DEFAULT_BUDGET // 4)
        run = self._run("global", plan, tolerance, seed, options, states=states, n_episodes=n_episodes)
        seeds = np.random.SeedSequence(run.settings["seed"]).generate_state(n_episodes) >> 1
        fallback, mean = self._fallback(), GlobalMean()
        n_states = 1 if states == "initial" else None

        def play_some(restore: RestoreMethod) -> list[Episode]:
            """Enough episodes to keep all lanes and workers busy."""
            episodes: list[Episode] = []
            for episode_seed in seeds[len(mean) :][
                : None if tolerance is None else _EPISODES_BEFORE_STOPPING
            ]:
                episode = self._episode(run.engine, restore)
                episodes.append(episode.play_new(int(episode_seed), options, n_states, n_jobs=self.n_jobs))
                if sum(len(episode.states) for episode in episodes) >= _STATES_AT_A_TIME:
                    break
            return episodes

        with run.started(checkpoint, progress_bar):
            while len(mean) < n_episodes:
                episodes = fallback.first_that_works(play_some)
                own_seeds = seeds[len(mean) :][: len(episodes)].tolist()
                for estimates in run.estimate(episodes, own_seeds, share=1 / n_episodes):
                    mean.add_episode(estimates)
                fields = mean.fields(run.known_jump) if tolerance or len(mean) == n_episodes else {}
                if (
                    tolerance
                    and len(mean) >= _EPISODES_BEFORE_STOPPING
                    and fields["stderr"].max() <= tolerance
                ):
                    break
        run.settings["episode_seeds"] = seeds[: len(mean)].tolist()
        return run.result("global", fallback.methods[0].name, **fields)

    def _run(
        self,
        scope: str,
        plan: Plan,
        tolerance: float | None,
        seed: int | None,
        options: dict | None = None,
        **more: Any,
    ) -> Run:
        seed = int(np.random.default_rng().integers(2**31)) if seed is None else whole_number("seed", seed, 0)
        if scope == "state":
            options = self._live.options
        else:
            more = {"options": _describe(options), **more}
        source = self._first_source
        if source.capture and self._live.recording and self._live.recording.latest_copy:
            source = self._live.recording.latest_copy
        # The present state is compared with a twin that followed its episode, which tells a change from a trace.
        source = source.updated(self.env, options, is_strict=scope != "state")
        # The environment's generators come first, so that the live record, made with those alone, still fits.
        pool = EnvPool(source, [*self._code, *self._team.user_code])
        turns_per_step = len(self._team.ids) if isinstance(self.env, AECEnv) else 1
        engine = RolloutEngine(pool, self._team, self._max_steps, turns_per_step)
        if not self._are_inputs_checked:
            check_inputs(engine, options)
            self._are_inputs_checked = True
        tolerance = None if tolerance is None else float(tolerance)
        own = {
            "scope": scope,
            "method": plan.method,
            "budget": plan.budget,
            "tolerance": tolerance,
            "seed": seed,
        }
        survey = self._survey(source, options)
        return Run(engine, self._team, plan, self._settings | own | more, self.n_jobs, survey)

    def _survey(self, source: EnvSource, options: dict | None) -> Survey:
        """The last call's survey, unless the environment has changed since."""
        if self._last_survey is not None:
            described, earlier, survey = self._last_survey
            is_alike = survey.has_played and described == _describe(options)
            if is_alike and not changed_settings(self.env, earlier, options):
                return survey
        survey = Survey(
            self._team, options, tuple(getattr(self.env.unwrapped, NAMES_ATTRIBUTE, ())), self.n_jobs
        )
        self._last_survey = _describe(options), source, survey
        return survey

    def _episode(self, engine: RolloutEngine, method: RestoreMethod) -> Episode:
        return Episode(engine, self._team, self.env, method)

    def _fallback(self) -> RestoreFallback:
        return RestoreFallback(self._live.simulation, self._fastest)

    def _tried_fallback(self, engine: RolloutEngine) -> RestoreFallback:
        """The methods that work on a scratch environment. A copy that is not a true one could harm the live one."""
        if self._trial is None:
            trial, options = self._fallback(), self._live.options
            # Not the seed with which scratch environments are reset, which would hide what a snapshot lacks.
            trial.first_that_works(
                lambda restore: self._episode(engine, restore).play_new(
                    1, options, _TRIAL_STATES, _TRIAL_STEPS
                )
            )
            self._refuse_hidden_generators(engine, trial, options)
            self._trial = trial
        return copy.deepcopy(self._trial)

    def _refuse_hidden_generators(
        self, engine: RolloutEngine, fallback: RestoreFallback, options: dict | None
    ) -> None:
        def play(recording: Any) -> None:
            list(engine.play(recording, self._team.first_memory(), 0))

        if fallback.methods[0].name != "batch":  # a batch is handed its generators
            refuse_hidden_generators(engine.pool, self.env, options, fallback.is_partly_outside, play)

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        """Reset the live environment."""
        return self._live.reset(seed, options)

    def step(self, action: Any) -> Any:
        """Step the live environment: with a dict of actions if it is parallel, or with one action if it is AEC."""
        return self._live.step(
            action if isinstance(self.env, ParallelEnv) else {self.env.agent_selection: action}
        )

    def __str__(self) -> str:
        return f"ShapleyExplainer<{self.env}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A policy may hold the wrapper for the sake of its spaces; a worker then gets the plain wrapper."""
        return (BaseWrapper if isinstance(self.env, AECEnv) else BaseParallelWrapper), (self.env,)

    def __deepcopy__(self, memo: Any = None) -> Any:
        raise TypeError("A ShapleyExplainer cannot be copied. Make another one, around another environment.")

    __copy__ = __deepcopy__


class _TurnWrapper(BaseWrapper):
    def observe(self, agent: Any) -> Any:
        # The record has already observed the agent whose turn it is, and observing may draw random numbers.
        number, observed = self._live.simulation.numbers.get(agent), self._live.observed
        return observed[number] if number in observed else self.env.observe(agent)


@functools.cache
def _as_wrapper(cls: type, takes_turns: bool) -> Any:
    """The explainer's class, or a user's subclass, as the same kind of environment as the one that it wraps."""
    base = _TurnWrapper if takes_turns else BaseParallelWrapper
    return cls if issubclass(cls, base) else type(cls.__name__, (cls, base), {"__module__": cls.__module__})


def _describe(value: Any) -> Any:
    """An argument as plain data that is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    return getattr(value, "__name__", type(value).__name__)
