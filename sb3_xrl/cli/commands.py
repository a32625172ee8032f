"""The commands' arguments. Each imports its work only when it runs, so that ``--help`` is quick."""

from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from sb3_xrl.cli.arguments import EnvOptions, assignments, literal, refuse
from sb3_xrl.cli.output import (
    AGENT_FILES,
    COMPARISON_FILES,
    DEMO_FILES,
    TEAM_FILES,
    Output,
    output_file,
    reserved,
)

_TRUST = "SB3 zips, VecNormalize files and RL Zoo runs hold pickles, which can run code: open only those you trust."

app = App(
    name="sb3-xrl",
    help=f"Explain Stable-Baselines3 agents.\n\n{_TRUST}",
    version=lambda: metadata.version("sb3_xrl"),
    default_parameter=Parameter(negative_iterable=(), negative_bool=()),
)
Switch = Annotated[bool, Parameter(negative_bool="no-")]
Frames = Annotated[bool | None, Parameter(negative_bool="no-")]


@app.command(sort_key=1)
def explain(
    model: Path,
    /,
    *,
    options: EnvOptions = EnvOptions(),
    vecnormalize: str | None = None,
    frame_stack: int | None = None,
    algo: str | None = None,
    failure: str | None = None,
    feature_name: tuple[str, ...] = (),
    deterministic: Annotated[bool | None, Parameter(negative_bool="no-")] = None,
    episodes: int = 50,
    k: int = 8,
    before: int | None = None,
    after: int | None = None,
    method: Literal["highlights", "div", "frequency", "failures"] = "highlights",
    importance: str | None = None,
    budget: int | None = None,
    hold: int | None = None,
    critic_steps: int | None = None,
    max_steps: int | None = None,
    frames: Frames = None,
    n_jobs: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Say what is wrong with a saved agent, in ranked findings, and write their report and videos.

    :param model: An SB3 or sb3-contrib zip, or an RL Zoo run's folder. These hold pickles, which can run any
        code: open only those you trust.
    :param vecnormalize: The file of VecNormalize statistics that the model was trained with; none to say that
        it saw raw observations.
    :param frame_stack: How many frames VecFrameStack stacked in training.
    :param algo: The model's class, as a name such as PPO or as module:Class. By default, the file tells.
    :param failure: Which episodes fail: terminated; truncated; KEY or KEY=VALUE, by the last step's info; or
        module:function of that step. By default, is_success decides, or a known environment's rule.
    :param feature_name: The name of the observation's next number; give one for each.
    :param deterministic: Whether the agent takes its likeliest actions, as by default, or samples them.
    :param episodes: How many episodes to watch.
    :param k: How many clips of key states to keep.
    :param before: The steps shown before a key state; by default those of 0.4 s, but 5 to 20.
    :param after: Likewise, after it.
    :param method: How to select them; failures shows where bad episodes could last have been saved.
    :param importance: measured, to rank states by what other actions really change; or by the agent's own
        values, max_minus_min, best_minus_second or a component's name. By default max_minus_min for an agent that
        has action values of its own, else measured.
    :param budget: About the most simulator steps for each of key states, rescues and inputs; 0 measures none.
    :param hold: For how many steps other actions are kept up; by default 1, and longer where 1 tells little.
    :param critic_steps: Steps spent on fitting bars to an agent that has none, such as 50000. By default, none.
    :param max_steps: Cut episodes after this many steps.
    :param frames: Insist on the environment's frames, or make no video. By default, the clips of an environment
        that cannot draw show its observations.
    :param n_jobs: Worker processes for measuring; -1 for one on each core.
    :param seed: The first episode's seed.
    :param out: The folder to write to; by default, a new one.
    :param overwrite: Replace earlier output in that folder.
    """
    name = model.resolve().stem
    with ExitStack() as cleanup:
        output = Output.folder(cleanup, out, f"{model.stem or name}-explained", AGENT_FILES, overwrite)
        from sb3_xrl.cli.explain import check_bars_options, checked_importance, explain_agent, open_agent
        from sb3_xrl.cli.failure import failure_rule

        agent, env = open_agent(cleanup, model, options, vecnormalize, frame_stack, frames, algo)
        check_bars_options(agent, env, options, critic_steps)
        diagnosis = explain_agent(
            agent,
            env,
            output,
            critic_steps or 0,
            name=name,
            n_episodes=episodes,
            seed=seed,
            failure=failure_rule(failure),
            features=feature_name or None,
            k=k,
            before=before,
            after=after,
            method=method,
            importance=importance and checked_importance(agent, importance),
            hold=hold,
            deterministic=deterministic,
            frames=frames,
            max_steps=max_steps,
            budget=budget,
            n_jobs=n_jobs,
        )
        output.finish(diagnosis, f"{name} on {options.env}" if options.env else name)


@app.command(sort_key=2)
def compare(
    *models: str,
    options: EnvOptions = EnvOptions(),
    vecnormalize: tuple[str, ...] = (),
    frame_stack: tuple[int, ...] = (),
    failure: str | None = None,
    deterministic: Switch = True,
    episodes: int = 100,
    k: int = 4,
    budget: int | None = None,
    max_steps: int | None = None,
    frames: Frames = None,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Say what changed between saved agents, and show the states in which they differ where it matters.

    :param models: Two or more zips or RL Zoo runs, each compared with the first; NAME=PATH names one. These hold
        pickles, which can run any code: open only those you trust.
    :param vecnormalize: Once for each agent: its file of VecNormalize statistics, or none.
    :param frame_stack: Once for each agent: how many frames VecFrameStack stacked, or 1.
    :param failure: Which episodes fail, as for explain.
    :param deterministic: Whether the agents take their likeliest actions.
    :param episodes: How many episodes each agent plays.
    :param k: How many clips of disagreements to keep.
    :param budget: About the most simulator steps for finding them; by default 3 for each step of the episodes.
    :param max_steps: Cut episodes after this many steps.
    :param frames: Insist on the environment's frames, or make no video.
    :param seed: The first episode's seed.
    :param out: The folder to write to; by default, a new one.
    :param overwrite: Replace earlier output in that folder.
    """
    with ExitStack() as cleanup:
        output = Output.folder(cleanup, out, "comparison", COMPARISON_FILES, overwrite)
        from sb3_xrl.cli.compare import compare_agents, open_agents
        from sb3_xrl.cli.failure import failure_rule

        agents, env = open_agents(cleanup, models, options, vecnormalize, frame_stack, frames)
        arguments: dict[str, Any] = {"k": k, "budget": budget, "max_steps": max_steps, "frames": frames}
        arguments |= {"failure": failure_rule(failure), "deterministic": deterministic}
        change = compare_agents(agents, env, output, n_episodes=episodes, seed=seed, **arguments)
        output.finish(change, " against ".join(agents) + (f" on {options.env}" if options.env else ""))


@app.command(sort_key=3)
def train(
    *,
    options: EnvOptions = EnvOptions(),
    timesteps: int = 100_000,
    n_envs: int = 8,
    set: tuple[str, ...] = (),
    team: bool = False,
    checkpoint: Path | None = None,
    check_env: Switch = True,
    seed: int | None = None,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Train an RDDQN, or with --team one PPO policy for all agents of a team.

    :param timesteps: How long to train.
    :param n_envs: How many copies of the environment to step together.
    :param set: KEY=VALUE for the algorithm, such as gamma=0.8; may be repeated.
    :param team: --env names a team's environment, as for the credit command.
    :param checkpoint: A file in which to keep the run. After a kill, the same command goes on from it.
    :param check_env: Whether to refuse a checkpoint from an environment whose attributes differ.
    :param seed: Seeds the model and the environments; 0 by default.
    :param out: The zip file to write; by default, a new one.
    :param overwrite: Replace that file.
    """
    settings = assignments(set, "--set")
    if not (checkpoint or check_env):
        raise ValueError("--no-check-env has no effect without --checkpoint. Leave it out.")
    if "seed" in settings:
        refuse("--set gives the seed too. Leave out one of them.", seed=seed)
    with ExitStack() as cleanup:
        path = output_file(cleanup, out, "model", ".zip", overwrite)
        if checkpoint:
            if checkpoint.resolve() == path.resolve():
                raise ValueError("--checkpoint and --out must be different files.")
            cleanup.enter_context(reserved(checkpoint, "--checkpoint"))
        from sb3_xrl.cli.train import save, train_rddqn, train_shared_policy
        from sb3_xrl.resuming import ResumeCallback

        trainer = train_shared_policy if team else train_rddqn
        arguments = {"seed": seed or 0, **settings}
        callback = (
            ResumeCallback(checkpoint, settings=(options, arguments), check_env=check_env)
            if checkpoint
            else None
        )
        save(trainer(cleanup, options, timesteps, n_envs, arguments, callback), path)
        if checkpoint:
            checkpoint.unlink()
        print(path)


@app.command(sort_key=4)
def credit(
    *policies: str,
    env: str,
    env_arg: Annotated[tuple[str, ...], Parameter(alias="-e")] = (),
    vecnormalize: tuple[str, ...] = (),
    frame_stack: tuple[str, ...] = (),
    absent: str | None = None,
    player: tuple[str, ...] = (),
    group: tuple[str, ...] = (),
    reward: str = "mean",
    weight: tuple[str, ...] = (),
    components: Switch = True,
    episodes: int | None = None,
    states: Literal["all", "initial"] = "all",
    step_budget: int | None = None,
    tolerance: float | None = None,
    budget: int | None = None,
    method: Literal["auto", "exact", "regression", "paired"] = "auto",
    step: tuple[int, ...] = (),
    stride: int | None = None,
    refine: int | None = None,
    k: int = 4,
    hold: int | None = None,
    max_steps: int = 2000,
    aec: bool = False,
    restore: Literal["batch", "snapshot", "capture", "replay"] = "batch",
    hidden_rng: Switch = True,
    deterministic: Switch = True,
    frames: Frames = None,
    n_jobs: int | None = None,
    checkpoint: Path | None = None,
    seed: int = 0,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write a team's Shapley values, along one episode and overall, its key moments, and their report.

    :param policies: One saved model for all agents, or AGENT=FILE for each; AGENT may hold a * wildcard. These
        hold pickles, which can run any code: open only those you trust.
    :param env: A PettingZoo id, a module such as mpe2.simple_spread_v4, the id of a Gymnasium environment with a
        tuple of agents, or module:factory.
    :param env_arg: KEY=VALUE for the environment; may be repeated.
    :param vecnormalize: The file of VecNormalize statistics that the model was trained with, or none to say that it
        saw raw observations. With several policies, AGENT=FILE for each that has one.
    :param frame_stack: How many frames VecFrameStack stacked in training. With several policies, AGENT=N.
    :param absent: What an agent does when left out: an action, random or teammate. By default, the no-op.
    :param player: An agent, or a wildcard, to give credit to; may be repeated. By default, all, or one side of a
        known game.
    :param group: NAME=AGENTS makes one player of several agents or wildcards, between commas; may be repeated.
    :param reward: The team's reward: mean, sum, or an agent's id.
    :param weight: NAME=WEIGHT for each entry of a vector reward, in order. By default, all are 1.
    :param components: Whether to split the credit by the reward's components.
    :param episodes: How many episodes the overall values average over; by default, as --step-budget allows.
    :param states: Average over all steps, or over first states for shares of a whole episode's return.
    :param step_budget: About the most simulator steps for each of the episode, the overall values and the
        moments. By default 1,000,000 over the number of agents.
    :param tolerance: Play episodes until each overall value's standard error is at most this.
    :param budget: The most rollouts for one state.
    :param method: The estimator for one state.
    :param step: A step of the episode to explain; may be repeated.
    :param stride: Explain one step of the episode in this many. By default, as many as --step-budget allows.
    :param refine: How many more steps to explain where the values change most.
    :param k: How many moments to keep; 0 for none.
    :param hold: The steps in a moment; by default a tenth of an episode.
    :param max_steps: A longer episode is refused.
    :param aec: Use the environment's turn-by-turn form, though it has a parallel one.
    :param restore: The first way to try of returning to a state.
    :param hidden_rng: --no-hidden-rng states that the environment's compiled code draws no random numbers.
    :param deterministic: Whether models take their likeliest actions.
    :param frames: Insist on video, or make none. By default, there is video if the environment can draw.
    :param n_jobs: Worker processes; -1 for one on each core.
    :param checkpoint: A folder in which to keep finished rollouts. After a kill, the same command goes on from it.
    :param seed: Seeds the episodes and the rollouts.
    :param out: The folder to write to; by default, a new one.
    :param overwrite: Replace earlier output in that folder.
    """
    with ExitStack() as cleanup:
        output = Output.folder(cleanup, out, "credit", TEAM_FILES, overwrite)
        if checkpoint:
            cleanup.enter_context(reserved(checkpoint / "episode.sqlite", "--checkpoint"))
        from sb3_xrl.cli.credit import (
            checked_counts,
            explain_team,
            has_video,
            load_policies,
            open_env,
            open_team,
        )

        if tolerance is not None and not tolerance > 0:
            raise ValueError(f"--tolerance is the standard error at which to stop, above 0; got {tolerance}.")
        calls: dict[str, Any] = {
            "along": {
                "steps": step or None,
                "stride": "auto" if stride is None and not step else stride,
                "refine": refine,
            },
            "overall": {"states": states, "tolerance": tolerance},
            "moments": checked_counts(k, hold, episodes=episodes, step_budget=step_budget),
        }
        shared: dict[str, Any] = {
            "step_budget": step_budget,
            "budget": budget,
            "method": method,
            "seed": seed,
        }
        game = {"absent": absent and literal(absent), "reward": reward, "deterministic": deterministic}
        game |= {"components": components, "max_steps": max_steps, "restore": restore, "n_jobs": n_jobs}
        make, sample = open_env(cleanup, env, env_arg, frames, weight, aec, hidden_rng)
        policy = load_policies(sample.possible_agents, policies, vecnormalize, frame_stack)
        explainer = open_team(cleanup, make, sample, policy, player, group, **game)
        frames = has_video(sample, frames)
        output.finish(explain_team(explainer, output, episodes, frames, checkpoint, **calls, **shared), env)


@app.command(sort_key=5)
def report(
    *results: str, title: str = "Agent report", out: Path | None = None, overwrite: bool = False
) -> None:
    """Put saved results in one HTML file.

    :param results: Result files, or folders of them. NAME=PATH puts one under an agent's name, to compare agents.
    :param title: The page's heading.
    :param out: The file to write; by default, a new one.
    :param overwrite: Replace that file.
    """
    with ExitStack() as cleanup:
        path = output_file(cleanup, out, "report", ".html", overwrite)
        from sb3_xrl.cli.report import load_groups
        from sb3_xrl.report import write_report

        print(write_report(load_groups(results), path, title=title))


@app.command(sort_key=6)
def demo(*, effort: float = 1.0, seed: int = 0, out: Path | None = None, overwrite: bool = False) -> None:
    """Train a driver and a team of predators, explain both, and print the report's path.

    :param effort: Scales the training and the episodes watched. Below 1 it is quicker, and the agents are worse.
    :param seed: Seeds everything.
    :param out: The folder to write to; by default, a new one.
    :param overwrite: Replace earlier output in that folder.
    """
    if not effort > 0:
        raise ValueError(f"--effort must be positive; got {effort}.")
    with ExitStack() as cleanup:
        output = Output.folder(cleanup, out, "sb3-xrl-demo", DEMO_FILES, overwrite)
        from sb3_xrl.cli.demo import run

        output.finish(run(cleanup, output, effort, seed), "A highway driver and a team of predators")
