"""The experiments of "Integrating Policy Summaries with Reward Decomposition Explanations".

    python benchmarks/highlights_study.py [--out runs/highlights-study] [--jobs 2]

Trains the agents of Tables 1 and 2, writes the material of Table 3's four conditions, and prints the tables.
Finished jobs are kept, so the same command resumes. No person judges anything here.
"""

import argparse
import dataclasses
import itertools
import json
import time
from pathlib import Path

import joblib
import numpy as np
import torch as th
from scipy import stats
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor

from sb3_xrl import RDDQN, check_decomposition, summarize, write_video
from sb3_xrl.envs.highway import DRIVERS, make_paper_env, make_paper_vec_env
from sb3_xrl.utils.paths import atomic_path

TABLE_1 = {"lane_change": 5, "speed": 5, "right_lane": 5, "crash": 0}
PREFERENCES = ("lane_change", "speed", "right_lane")
TIE = 0.05  # of the tallest of the three mean bars
# Table 1's agents and their bootstraps. With one head the two are the same.
AGENTS = {"scalar": "shared", "per_head": "per_head", "shared": "shared"}
N_ENVS, UPDATES_PER_CALL, UNSEEN_SEED = 8, 4, 1_000_000


class EpisodicRDDQN(RDDQN):
    """Its schedules run over a number of episodes, as the paper counts training."""

    def learn_episodes(self, episodes):
        self.episodes = episodes
        return self.learn(10**9, lambda *_: self._episode_num < episodes)

    def _update_current_progress_remaining(self, *_):
        self._current_progress_remaining = max(1 - self._episode_num / self.episodes, 0)


class OneHead(VecEnvWrapper):
    """Makes the whole reward one component. RDDQN is then plain Double DQN with the L2 loss."""

    def get_attr(self, name, indices=None):
        return [("reward",)] if name == "reward_component_names" else self.venv.get_attr(name, indices)

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for info, reward in zip(infos, rewards.tolist(), strict=True):
            info["reward_components"] = {"reward": reward}
        return observations, rewards, dones, infos


def train(env, episodes, seed, bootstrap="shared"):
    return EpisodicRDDQN(
        "RDMlpPolicy",
        env,
        bootstrap=bootstrap,
        gamma=0.8,
        learning_rate=LinearSchedule(5e-4, 0.0, 1.0),
        buffer_size=10_000,  # old experience biases the bars, as the observation hides some of the road
        batch_size=128,
        train_freq=1,
        gradient_steps=UPDATES_PER_CALL,
        target_update_interval=50 * N_ENVS // UPDATES_PER_CALL,
        exploration_fraction=0.3,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed * N_ENVS,
        device="cpu",
    ).learn_episodes(episodes)


def table_1(folder, episodes, agent, seed):
    def roads(**kwargs):
        return make_paper_vec_env(TABLE_1, N_ENVS, steps=40, normalize=True, n_threads=1, **kwargs)

    model = train(OneHead(roads()) if agent == "scalar" else roads(), episodes, seed, AGENTS[agent])
    return {
        "return": float(evaluate_policy(model, VecMonitor(roads(seed=UNSEEN_SEED)), max(episodes // 5, 8))[0])
    }


def table_2(folder, episodes, driver):
    model = train(make_paper_vec_env(driver, N_ENVS, n_threads=1), episodes, seed=0)
    with atomic_path(folder / driver / "model.zip") as scratch:
        model.save(scratch)
    env, steps, crashes, tests = make_paper_env(driver), [], 0, max(episodes // 10, 5)
    for episode in range(tests):
        (observation, info), crashed, truncated = env.reset(seed=UNSEEN_SEED + episode), False, False
        while not (crashed or truncated):
            lane = info["rewards"]["right_lane_reward"]
            observation, _, crashed, truncated, info = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            now = info["rewards"]["right_lane_reward"]
            steps.append((info["speed"], now == 1, now != lane))
        crashes += crashed
    trust = check_decomposition(
        model, make_paper_vec_env(driver, 50, n_threads=1), episodes, seed=UNSEEN_SEED
    )
    speed, rightmost, changes = np.mean(steps, axis=0).tolist()
    return {
        "crashes": crashes / tests,
        "steps": len(steps) / tests,
        "speed": speed,
        "rightmost": rightmost,
        "changes": changes,
        "bias": trust.relative_bias,
        "verdicts": trust.verdicts,
    }


def table_3(folder, episodes, driver, draw):
    """Draw 0 is HIGHLIGHTS; the others are frequency samples, each from episodes of its own."""
    model, name = RDDQN.load(folder / driver / "model.zip", buffer_size=1), f"FS-{draw}" if draw else "H"
    env = make_paper_vec_env(driver, 100, n_threads=1, render_mode="rgb_array")
    method = "frequency" if draw else "highlights"
    summary = summarize(
        model, env, episodes, k=8, method=method, budget=0, seed=2 * UNSEEN_SEED + draw * episodes
    )
    write_video(summary, folder / driver / f"{name}+RD.png")
    plain = [dataclasses.replace(clip, step_decompositions=None) for clip in summary.clips]
    write_video(dataclasses.replace(summary, clips=plain), folder / driver / f"{name}.mp4")
    states = [clip.decomposition for clip in summary.clips]
    means = np.mean([why.q_values[why.open_actions].mean(axis=0) for why in states], axis=0)
    return dict(zip(model.components, means.tolist(), strict=True))


def preferences_read_rightly(bars, driver):
    """Of two components, the one with the taller mean bar is preferred, unless they are within TIE."""
    weights, margin = dataclasses.asdict(DRIVERS[driver]), TIE * max(abs(bars[name]) for name in PREFERENCES)
    return sum(
        np.sign(bars[a] - bars[b]) * (abs(bars[a] - bars[b]) > margin) == np.sign(weights[a] - weights[b])
        for a, b in itertools.combinations(PREFERENCES, 2)
    )


def kept(job, folder, episodes, *arguments):
    """Run a job, unless an earlier run has finished it."""
    path = folder / "jobs" / f"{job.__name__} {' '.join(map(str, arguments))}.json"
    if not path.exists():
        th.set_num_threads(1)
        start = time.perf_counter()
        result = job(folder, episodes, *arguments)
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps({"result": result, "seconds": time.perf_counter() - start}))
        print(f"Finished {path.stem}", flush=True)
    return json.loads(path.read_text())


def with_interval(values):
    return f"{np.mean(values):.2f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/highlights-study"))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--episodes", type=int, default=2_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    folder, seeds, draws = (
        options.out / f"{options.episodes}-episodes",
        range(options.seeds),
        range(options.draws + 1),
    )
    done = {}
    training = [(table_1, *job) for job in itertools.product(AGENTS, seeds)]
    training += [(table_2, driver) for driver in DRIVERS]
    for jobs in (training, [(table_3, *job) for job in itertools.product(DRIVERS, draws)]):
        calls = (joblib.delayed(kept)(job, folder, options.episodes, *arguments) for job, *arguments in jobs)
        done |= zip([job[1:] for job in jobs], joblib.Parallel(options.jobs)(calls), strict=True)

    print("\nTable 1: mean return, with 95% intervals over seeds")
    returns = {agent: np.array([done[agent, seed]["result"]["return"] for seed in seeds]) for agent in AGENTS}
    for first, second in itertools.combinations(AGENTS, 2):
        returns[f"{second} less {first}"] = returns[second] - returns[first]
    for name, row in returns.items():
        print(f"  {name:24}{with_interval(row)}")
    print("\nTable 2\n  driver               crashes  steps   m/s  rightmost  lane changes  bias of the bars")
    for driver in DRIVERS:
        row = "{crashes:8.0%}{steps:7.1f}{speed:6.1f}{rightmost:11.0%}{changes:14.2f}{bias:8.1%}  {verdicts}"
        print(f"  {driver:20}{row.format(**done[driver,]['result'])}")
    print(
        "\nTable 3: preferences read rightly, of 3 for each driver\n  driver               H+RD  FS+RD, each draw"
    )
    right = np.array([[preferences_read_rightly(done[d, n]["result"], d) for n in draws] for d in DRIVERS])
    for name, row in zip((*DRIVERS, "all, of 12"), (*right, right.sum(axis=0)), strict=True):
        print(f"  {name:20}{row[0]:5}  {row[1:].tolist()}, mean {row[1:].mean():.1f}")
    minutes = sum(job["seconds"] for job in done.values()) / 60
    print(f"\nThe material is in {folder}. The jobs took {minutes:.1f} minutes in all.")


if __name__ == "__main__":
    main()
