"""The wrapper that users hold."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from sb3_xrl.estimators import DEFAULT_BUDGET, Plan
from sb3_xrl.results import ShapleyValues, TeamSummary
from sb3_xrl.rewards.contract import NAMES_ATTRIBUTE
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.snapshots import RESTORE_METHODS, RestoreFallback
from sb3_xrl.rewind.source import EnvSource, changed_settings
from sb3_xrl.rewind.tuple_agents import TeamEnv, as_team
from sb3_xrl.rollouts.engine import RolloutEngine
from sb3_xrl.rollouts.input_check import check_inputs
from sb3_xrl.shapley.absence import check_known_no_ops
from sb3_xrl.shapley.episode_values import Stride, checked_choice, explain_steps
from sb3_xrl.shapley.episodes import OVER
from sb3_xrl.shapley.global_values import GlobalValues
from sb3_xrl.shapley.live import LiveEpisode
from sb3_xrl.shapley.moments import summarize_team
from sb3_xrl.shapley.run import Run
from sb3_xrl.shapley.summaries import local_fields
from sb3_xrl.shapley.survey import Survey
from sb3_xrl.shapley.team import Team
from sb3_xrl.utils.checks import whole_number

Method = Literal["auto", "exact", "regression", "paired"]
_TRIAL_STEPS, _TRIAL_STATES = 16, 4


class ShapleyExplainer:
    """Gives each agent its Shapley value: its share of what the team earns from a state to the episode's end.

    It wraps a PettingZoo environment, parallel or AEC; reset and step it as usual. Rollouts run on copies, so
    explaining changes neither the live episode, nor the models, nor the global random generators.

    :param env: the environment, or a function that makes it. A Gymnasium environment with a tuple of agents
        becomes a parallel one, whose agents are ``agent_0``, ``agent_1`` and so on.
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
        env: TeamEnv | Callable[[], TeamEnv],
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
        team_env = as_team(env)
        instance = team_env() if callable(team_env) and not isinstance(team_env, TeamEnv) else team_env
        if not isinstance(instance, AECEnv | ParallelEnv) or not hasattr(instance, "possible_agents"):
            raise TypeError(
                "env must be a PettingZoo environment with possible_agents, such as "
                "simple_spread_v4.parallel_env(), a Gymnasium one with a tuple of agents, or a function that "
                f"makes one; got {instance!r}."
            )
        self.env = instance
        self.__class__ = _as_wrapper(type(self), isinstance(instance, AECEnv))  # type: ignore[arg-type]
        if restore not in RESTORE_METHODS:
            raise ValueError(f"restore must be one of {RESTORE_METHODS}; got {restore!r}.")
        self._max_steps = whole_number("max_steps", max_steps, 1)
        self._fastest = restore
        self.n_jobs = n_jobs
        self._team = Team(self.env, policy, absent, players, reward, deterministic, components)
        self._code = [*code_of(self.env), None if team_env is instance else team_env]
        self._first_source = EnvSource.of(team_env)
        if team_env is not instance:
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
        :param progress_bar: by default, shown once a call has taken a few seconds
        """
        if (recording := self._live.recording) is None:
            raise RuntimeError(
                "There is no state to explain yet: call reset() on the ShapleyExplainer first."
            )
        if self._live.simulation.is_over:
            raise RuntimeError(OVER)
        run = self._run("state", Plan.choose(len(self.players), method, budget, tolerance), tolerance, seed)
        with run.started(checkpoint, progress_bar, "lower budget"):
            run.fallback, episode = self._tried_fallback(run), run.episode(0)
            state = run.fallback.first_that_works(
                lambda method: episode.take_present(method, recording, self._live.memory)
            )
            episode.seed = run.settings["seed"]
            run.expect_states(state.step + len(episode.rewards()), [state.step])
            (estimates,) = run.estimate([episode], [[state]])
        return run.result("state", **{name: rows[0] for name, rows in local_fields(estimates).items()})

    def explain_episode(
        self,
        *,
        steps: Iterable[int] | None = None,
        stride: Stride = None,
        refine: int | None = None,
        step_budget: int | None = None,
        budget: int | None = None,
        tolerance: float | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        options: dict | None = None,
        frames: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> ShapleyValues:
        """Play one episode on a copy of the environment and explain its steps: values of shape (steps, players).

        The other arguments are as in :meth:`explain`.

        :param steps: the steps to explain; by default, all. The result's ``steps`` names its rows.
        :param stride: explain one step in this many, and the last. ``"auto"`` picks the stride, ``refine`` and,
            unless you give them, ``budget`` and ``method``, to fit ``step_budget``.
        :param refine: explain up to this many more steps, between those over which the values change most
        :param step_budget: for ``stride="auto"``, about the most simulator steps; by default as in
            :meth:`explain_global`, and 16 times that in a batch
        :param seed: also the seed of the episode's ``reset``
        :param options: for the episode's ``reset``
        :param frames: whether to keep a picture of each state; needs ``render_mode="rgb_array"``
        """
        self._require_drawing(frames)
        choice = checked_choice(steps, stride, refine, step_budget)
        plan = Plan.choose(len(self.players), method, budget, tolerance)
        run = self._run("episode", plan, tolerance, seed, options, **choice)
        shorten = 'pass stride="auto" or a few steps=' if stride != "auto" else "lower step_budget"
        with run.started(checkpoint, progress_bar, f"{shorten}, lower budget"):
            spacing = {"spacing": 1} if steps is None and stride in (None, 1) else {}
            episode = run.played(
                run.episode(run.settings["seed"], is_shown=True, with_frames=frames, **spacing)
            )
            found = explain_steps(run, episode, (budget, tolerance, method) == (None, None, "auto"))
        fields = local_fields(list(found.values())) | episode.fields()
        return run.result("episode", steps=list(found), fps=run.fps if frames else None, **fields)

    def explain_global(
        self,
        n_episodes: int | None = None,
        *,
        states: Literal["all", "initial"] = "all",
        step_budget: int | None = None,
        budget: int | None = None,
        tolerance: float | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        options: dict | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> ShapleyValues:
        """Average the local values over the states of many episodes: values of shape (players,).

        Every state of 20 episodes is explained if that fits ``step_budget``. Otherwise a few states are sampled
        from each of more episodes, and get a few rollouts each. The other arguments are as in
        :meth:`explain_episode`.

        :param n_episodes: how many episodes to play; by default 20, or as many as ``step_budget`` pays for
        :param states: ``"all"`` averages over every step, as the paper does; ``"initial"`` over first states
            alone, which gives each player's share of a whole episode's return
        :param step_budget: about the most simulator steps; by default 1,000,000 over the number of agents that
            act in a step. Four times as many halve the errors.
        :param budget: the most rollouts for one state; by default a quarter of :meth:`explain`'s. A larger one
            raises the default ``step_budget`` in proportion.
        :param tolerance: play episodes until every standard error is at most this
        """
        if states not in ("all", "initial"):
            raise ValueError(f"states must be 'all' or 'initial'; got {states!r}.")
        limits = _optional_counts(n_episodes=n_episodes, step_budget=step_budget)
        Plan.choose(len(self.players), method, budget, tolerance)
        plan, usual = (
            Plan.choose(len(self.players), method, each, default_budget=DEFAULT_BUDGET // 4)
            for each in (budget, None)
        )
        run = self._run("global", plan, tolerance, seed, options, states=states, **limits)
        with run.started(checkpoint, progress_bar, "lower step_budget, n_episodes or budget"):
            fields = GlobalValues(run, max(plan.budget / usual.budget, 1), method == "auto").fields()
        return run.result("global", **fields)

    def summarize(
        self,
        n_episodes: int = 10,
        k: int = 4,
        *,
        hold: int | None = None,
        step_budget: int | None = None,
        budget: int | None = None,
        method: Method = "auto",
        seed: int | None = 0,
        options: dict | None = None,
        frames: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress_bar: bool | None = None,
    ) -> TeamSummary:
        """Clips of the moments at which the most credit is at stake, with each player's share.

        A moment's stake is what the team loses if all players are left out for ``hold`` steps, and then go on.
        The other arguments are as in :meth:`explain_episode` with ``stride="auto"``.

        :param n_episodes: how many episodes to watch; episode ``e`` starts from ``reset(seed=seed + e)``
        :param k: the most clips
        :param hold: the steps in a moment; by default a tenth of an episode
        :param frames: whether the clips have pictures; by default, if the environment was made to draw them
        """
        frames = self._can_draw if frames is None else frames
        self._require_drawing(frames)
        counts = {"n_episodes": whole_number("n_episodes", n_episodes, 1), "k": whole_number("k", k, 1)}
        counts |= _optional_counts(hold=hold, step_budget=step_budget)
        run = self._run(
            "moment", Plan.choose(len(self.players), method, budget), None, seed, options, **counts
        )
        with run.started(checkpoint, progress_bar, "lower step_budget, k or budget"):
            return summarize_team(run, (budget, method) == (None, "auto"), frames)

    @property
    def _can_draw(self) -> bool:
        return getattr(self.env.unwrapped, "render_mode", None) in ("rgb_array", "human")

    def _require_drawing(self, frames: bool) -> None:
        if frames and not self._can_draw:
            raise ValueError("frames=True needs an environment made with render_mode='rgb_array'.")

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
        # A summary changes the rules of its game, so it has a team and a survey of its own.
        team = copy.copy(self._team) if scope == "moment" else self._team
        engine = RolloutEngine(pool, team, self._max_steps, turns_per_step)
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
        survey = self._new_survey(options) if scope == "moment" else self._survey(source, options)
        # A batch cannot switch an agent on again.
        skips_batch = scope == "moment" and team.has_switch and self._fastest == "batch"
        fallback = RestoreFallback(self._live.simulation, "snapshot" if skips_batch else self._fastest)
        settings = self._settings | own | more
        return Run(engine, team, plan, settings, self.n_jobs, survey, fallback, self.env, options)

    def _survey(self, source: EnvSource, options: dict | None) -> Survey:
        """The last call's survey, unless the environment has changed since."""
        if self._last_survey is not None:
            described, earlier, survey = self._last_survey
            is_alike = survey.has_played and described == _describe(options)
            if is_alike and not changed_settings(self.env, earlier, options):
                return survey
        self._last_survey = _describe(options), source, self._new_survey(options)
        return self._last_survey[2]

    def _new_survey(self, options: dict | None) -> Survey:
        declared = tuple(getattr(self.env.unwrapped, NAMES_ATTRIBUTE, ()))
        return Survey(self._team, options, declared, self.n_jobs)

    def _tried_fallback(self, run: Run) -> RestoreFallback:
        """The methods that work on a scratch environment. A copy that is not a true one could harm the live one."""
        if self._trial is None:
            # Not the seed with which scratch environments are reset, which would hide what a snapshot lacks.
            trial = run.episode(1, spacing=1, horizon=_TRIAL_STEPS)
            trial.count = run.forecast.count  # or the first call's n_steps would differ from the next's
            run.states([trial], lambda played: range(min(len(played), _TRIAL_STATES)))
            run.refuse_hidden_generators()
            self._trial = run.fallback
        return copy.deepcopy(self._trial)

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


def _optional_counts(**counts: int | None) -> dict[str, Any]:
    return {name: None if each is None else whole_number(name, each, 1) for name, each in counts.items()}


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
