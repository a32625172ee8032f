"""Time and peak memory of each interface, on a small input and on one ten times as large in one respect.

python benchmarks/scaling.py [WORD ...]    # only the rows whose names hold one of the words
"""

import contextlib
import io
import sys
import tempfile
import timeit
import tracemalloc
import warnings
from pathlib import Path

import gymnasium as gym
import matplotlib as mpl
import numpy as np
import pettingzoo
import torch as th
from matplotlib import pyplot
from stable_baselines3 import PPO

import sb3_xrl as xrl
import sb3_xrl.envs
from sb3_xrl.cli import main
from sb3_xrl.report import team_plots
from sb3_xrl.utils.paths import unused_path

FOLDER = Path(tempfile.mkdtemp())


class World(gym.Env):
    """Costs almost nothing itself, so that the library's own time shows."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode, observation_space = "rgb_array", gym.spaces.Box(0, 1, (8,))

    def __init__(self, steps=50, components=2, actions=3, pixels=40_000):
        self.action_space, self.steps, self.side = gym.spaces.Discrete(actions), steps, int(pixels**0.5)
        self.reward_component_names = tuple(f"part {index}" for index in range(components))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(8, np.float32), {}

    def step(self, action):
        self.time += 1
        parts = dict.fromkeys(self.reward_component_names, float(action))
        observation = self.np_random.random(8, np.float32)
        return observation, sum(parts.values()), False, self.time == self.steps, {"reward_components": parts}

    def render(self):
        frame = np.zeros((self.side, self.side, 3), np.uint8)
        frame[self.time % self.side :, : self.side // 2] = 200
        return frame


def agent(env):
    return xrl.RDDQN("RDMlpPolicy", env, buffer_size=20_000, gamma=0.8, seed=0).learn(120)


def drive(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        if env.step(0)[3]:
            env.reset()
    return env


def single_agent(job):
    """job(env, model, episodes) prepares, and returns what is to be timed."""

    def prepare(episodes=20, **sizes):
        return job(World(**sizes), agent(World(**sizes)), episodes)

    return prepare


def of_summary(job):
    def prepare(**sizes):
        summary = xrl.summarize(agent(World(**sizes)), World(**sizes), 8, k=4)
        summary.save(FOLDER / "summary.npz")
        return lambda: job(summary)

    return prepare


def predators(agents):
    return pettingzoo.make("parallel", "sb3_xrl/predator_prey_v0", n_predators=agents, max_cycles=20)


def team_policy(agents):
    return xrl.train_team(
        predators(agents), 1, n_envs=1, n_steps=2, batch_size=2 * agents, n_epochs=1, seed=0
    )


def of_team(job):
    def prepare(agents=3, episodes=2, budget=64):
        explainer = xrl.ShapleyExplainer(predators(agents), team_policy(agents))
        explainer.reset(seed=0)
        return job(explainer, episodes, budget)

    return prepare


def team_training(job):
    return lambda agents=3, episodes=2: lambda: job(predators(agents), 1_024 * episodes)


def learned_values(agents=3):
    env = predators(agents)
    model, observations = xrl.SQDDPG("MlpPolicy", env, seed=0), env.reset(seed=0)[0]
    return lambda: (model.predict(observations), model.learned_shapley_values(observations, n_orders=8))


def run_command(line):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(f"{line} --out {FOLDER / line.split()[0]} --overwrite".split())


def command(line):
    def prepare(episodes=20, **sizes):
        agent(World(**sizes)).save(FOLDER / "rddqn")
        PPO("MlpPolicy", World(**sizes), seed=0).save(FOLDER / "ppo")
        env = " ".join(["--env __main__:World", *(f"-e {name}={size}" for name, size in sizes.items())])
        if line.startswith("report"):
            run_command(f"explain {FOLDER}/rddqn {env} --episodes {episodes}")
        return lambda: run_command(line.format(at=FOLDER, env=env, episodes=episodes, steps=50 * episodes))

    return prepare


def team_command(line):
    def prepare(agents=3, episodes=2):
        team_policy(agents).save(FOLDER / "team")
        env = f"--env sb3_xrl/predator_prey_v0 -e n_predators={agents} -e max_cycles=20"
        steps = 1_024 * episodes * agents
        return lambda: run_command(line.format(at=FOLDER, env=env, episodes=episodes, steps=steps))

    return prepare


def mapped(env):
    return xrl.RewardComponents(env, dict.fromkeys(env.reward_component_names, lambda step: step.action))


def team_report(team, *_):
    result = team.explain_episode(budget=256)
    return lambda: xrl.write_report(result, FOLDER / "report.html")


def team_plot(team, *_):
    values = team.explain_episode(budget=256).values
    return lambda: drawn(values, team_plots.plot_series)


def drawn(result, plot=xrl.plot):
    plot(result).savefig(FOLDER / "plot.png")
    pyplot.close("all")


USUAL = {"episodes": 20, "steps": 50, "components": 2, "actions": 3, "pixels": 40_000}
USUAL_TEAM = {"episodes": 2, "agents": 3, "budget": 64}
ROWS = {
    "RewardComponents": (
        single_agent(lambda e, m, n: lambda: drive(mapped(e), 50 * n)),
        "episodes components",
    ),
    "RDDQN.learn": (single_agent(lambda e, m, n: lambda: m.learn(50 * n)), "episodes components actions"),
    "ComponentLogger": (
        single_agent(lambda e, m, n: lambda: m.learn(50 * n, xrl.ComponentLogger())),
        "episodes components",
    ),
    "ResumeCallback": (
        single_agent(
            lambda e, m, n: lambda: agent(e).learn(50 * n, xrl.ResumeCallback(unused_path(FOLDER / "run")))
        ),
        "episodes",
    ),
    "explain, why_not": (
        single_agent(
            lambda e, m, n: lambda: [str(m.explain(e.reset()[0]).why_not(1)) for _ in range(50 * n)]
        ),
        "components actions",
    ),
    "decompose": (
        single_agent(lambda e, m, n: lambda: xrl.decompose(PPO("MlpPolicy", e), e, 50 * n)),
        "episodes actions",
    ),
    "check_decomposition": (
        single_agent(lambda e, m, n: lambda: xrl.check_decomposition(m, e, n)),
        "episodes steps components",
    ),
    "summarize": (
        single_agent(lambda e, m, n: lambda: xrl.summarize(m, e, n)),
        "episodes steps components actions pixels",
    ),
    "summarize, DIV": (
        single_agent(lambda e, m, n: lambda: xrl.summarize(m, e, n, method="div")),
        "episodes steps",
    ),
    "evaluate": (single_agent(lambda e, m, n: lambda: xrl.evaluate(m, e, n)), "episodes steps components"),
    "what_if": (single_agent(lambda e, m, n: lambda: xrl.what_if(m, e, step=5)), "steps components actions"),
    "attribute": (
        single_agent(lambda e, m, n: lambda: xrl.attribute(m, e, n)),
        "episodes steps components actions",
    ),
    "compare": (
        single_agent(lambda e, m, n: lambda: xrl.compare([m, PPO("MlpPolicy", e, seed=0)], e, n)),
        "episodes steps",
    ),
    "diagnose": (
        single_agent(lambda e, m, n: lambda: xrl.diagnose(m, e, n)),
        "episodes steps components actions pixels",
    ),
    "HighlightsRecorder": (
        single_agent(lambda e, m, n: lambda: drive(xrl.HighlightsRecorder(e, m), 50 * n).summary()),
        "episodes pixels",
    ),
    "HighlightsCallback": (
        single_agent(lambda e, m, n: lambda: m.learn(1, xrl.HighlightsCallback(e, 4, FOLDER, n, k=4))),
        "episodes pixels",
    ),
    "save": (of_summary(lambda s: s.save(FOLDER / "saved.npz")), "pixels"),
    "load": (of_summary(lambda s: xrl.load(FOLDER / "summary.npz")), "pixels"),
    "plot": (of_summary(drawn), "components actions"),
    "write_video, MP4": (
        of_summary(lambda s: xrl.write_video(s, FOLDER / "video.mp4")),
        "components actions pixels",
    ),
    "write_video, GIF": (of_summary(lambda s: xrl.write_video(s, FOLDER / "video.gif")), "pixels"),
    "write_clips": (of_summary(lambda s: xrl.write_clips(s, FOLDER)), "components pixels"),
    "show": (of_summary(lambda s: xrl.show(s)._repr_html_()), "actions pixels"),
    "to_pandas": (of_summary(lambda s: s.clips[0].step_decompositions.to_pandas()), "components actions"),
    "write_report": (
        of_summary(lambda s: xrl.write_report(s, FOLDER / "report.html")),
        "components actions pixels",
    ),
    "sb3-xrl train": (command("train {env} --timesteps {steps}"), "episodes components actions"),
    "sb3-xrl explain, RDDQN": (
        command("explain {at}/rddqn {env} --episodes {episodes}"),
        "episodes steps components actions pixels",
    ),
    "sb3-xrl explain, PPO": (
        command("explain {at}/ppo {env} --episodes {episodes} --critic-steps {steps}"),
        "episodes",
    ),
    "sb3-xrl report": (command("report {at}/explain"), "episodes components actions pixels"),
}
TEAM_ROWS = {
    "Shapley explain": (of_team(lambda t, n, b: lambda: t.explain(budget=4 * b)), "agents budget"),
    "Shapley explain_episode": (of_team(lambda t, n, b: lambda: t.explain_episode(budget=4 * b)), "agents"),
    "Shapley explain_global": (
        of_team(lambda t, n, b: lambda: t.explain_global(n, budget=4 * b)),
        "episodes agents",
    ),
    "Shapley report": (of_team(team_report), "agents"),
    "plot_series": (of_team(team_plot), "agents"),
    "train_team": (
        team_training(lambda e, n: xrl.train_team(e, n * e.max_num_agents, seed=0)),
        "episodes agents",
    ),
    "SQDDPG.learn": (
        team_training(lambda e, n: xrl.SQDDPG("MlpPolicy", e, seed=0).learn(n)),
        "episodes agents",
    ),
    "SQDDPG's actions and values": (learned_values, "agents"),
    "sb3-xrl train --team": (team_command("train --team {env} --timesteps {steps}"), "episodes agents"),
    "sb3-xrl credit": (
        team_command("credit {at}/team {env} --episodes {episodes} --budget 256"),
        "episodes agents",
    ),
}


def measure(work):
    """Seconds, and the peak of what Python and NumPy allocate in MB. A short first run only warms up."""
    seconds = timeit.timeit(work, number=1)
    if seconds < 5:
        seconds = timeit.timeit(work, number=1)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return np.array([seconds, peak])


if __name__ == "__main__":
    mpl.use("agg")
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("| Interface | ms | MB | Ten times the ...: time, memory |\n|---|---|---|---|")
    for name, (prepare, respects) in (ROWS | TEAM_ROWS).items():
        if any(word in name for word in sys.argv[1:] or [""]):
            usual, small = USUAL_TEAM if name in TEAM_ROWS else USUAL, measure(prepare())
            growth = [
                "{} {:.1f}x, {:.1f}x".format(size, *measure(prepare(**{size: 10 * usual[size]})) / small)
                for size in respects.split()
            ]
            print(f"| {name} | {1e3 * small[0]:,.0f} | {small[1]:.1f} | {'; '.join(growth)} |", flush=True)
