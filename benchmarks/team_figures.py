"""The pictures and tables of team_study.py."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from team_training import CHASES, LAYOUTS, SEEDS, SETTINGS, TEST_SEEDS, make_world

from sb3_xrl import load, plot
from sb3_xrl.report.team_plots import (
    cosine_similarity,
    plot_accuracy,
    plot_paths,
    plot_series,
    plot_shares,
    relative_error,
)

NAMES = {
    "chase": "equal speeds",
    "mixed": "speeds 0.2, 0.8, 2.0",
    "uniform": "500 uniform users",
    "balanced": "20, 20, 20 users",
    "unbalanced": "4, 8, 16 users",
}
PAPER_COSINES = {"chase": 0.9972, "mixed": 0.9987, "balanced": 0.9995, "unbalanced": 0.9997}


def panels(rows, columns, width, height):
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, columns).ravel()
    for ax in axes:
        ax.tick_params(labelsize=9)
    return figure, axes


def save(figure, path, legend_on=()):
    for ax in figure.axes:
        if legend_on and ax not in legend_on:
            ax.get_legend().remove()
    figure.savefig(path, dpi=100)
    shrink(Image.open(path), path)


def shrink(image, path):
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(path, optimize=True)


def estimates_of(results):
    methods = results["accuracy"]["estimates"]
    estimates = {name: {int(m): each for m, each in by_m.items()} for name, by_m in methods.items()}
    return estimates, np.array(results["accuracy"]["truth"])


def draw_all(folder, results):
    figure, axes = panels(1, 2, 10, 3.6)
    plot_accuracy(*estimates_of(results), axes[0])
    plot_accuracy(*estimates_of(results), axes[1], metric="relative_error")
    save(figure, folder / "team_accuracy.png", [axes[1]])

    (figure, axes), chase = panels(1, 3, 12, 3.6), load(folder / "episode-chase.npz")
    places = chase.states[..., :2]
    plot_paths(places[:, :3], axes[0], names=chase.players, prey=places[:, 3:4], obstacles=places[0, 4:])
    plot(chase, axes[1])
    plot(chase, axes[2], normalized=True)
    save(figure, folder / "team_chase.png", [axes[0]])

    (figure, axes), antennas = panels(2, 2, 10, 5.6), load(folder / "episode-uniform.npz")
    tilts, users, served = np.moveaxis(antennas.states[..., :3], 2, 0)
    plot_series(tilts, axes[0], names=antennas.players, ylabel="tilt, in degrees")
    kpi = served / np.where(users > 0, users, np.nan)
    plot_series(kpi, axes[1], names=antennas.players, ylabel="share of its users served well")
    plot(antennas, axes[2])
    plot(antennas, axes[3], normalized=True)
    save(figure, folder / "team_antennas.png", [axes[1]])

    for worlds, counted in ((list(CHASES), "catches"), (LAYOUTS[1:], "users")):
        figure, axes = panels(1, 2, 10, 3.4)
        for world, ax in zip(worlds, axes, strict=True):
            name = f"credit-{world}-paper-0"
            plot_shares(load(folder / f"{name}.npz"), results[name]["counts"], ax, reference_name=counted)
            ax.set_xlabel(NAMES[world])
        save(figure, folder / f"team_{counted}.png", [axes[1]])

    frames = []
    for world, settings in (("chase", {}), ("uniform", {}), ("uniform", {"stations": 3})):
        env = make_world(world, render_mode="rgb_array", **settings)
        env.reset(seed=TEST_SEEDS[0])
        for _ in range(3):
            env.step(dict.fromkeys(env.agents, 1))
        frames.append(env.render())
    shrink(Image.fromarray(np.hstack(frames)), folder / "team_worlds.png")


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def joined(values, spec):
    return ", ".join(format(value, spec) for value in values)


def learning_table(results, worlds):
    rows, is_chase = [], worlds[0] in CHASES
    for world in worlds:
        others = results[f"baselines-{world}"]
        policies = {name: [others[name]] for name in ("random", "scripted")}
        policies |= {
            f"SQDDPG, {s}": [results[f"training-{world}-{s}-{seed}"] for seed in SEEDS] for s in SETTINGS
        }
        for name, runs in policies.items():
            scores = np.array([run["score"] for run in runs])
            if is_chase:
                more = joined([run["length"] for run in runs], ".0f")
            else:
                more = joined(1 - scores / others["best"]["score"], "z.1%")
            seconds = joined([run["training_seconds"] for run in runs if "training_seconds" in run], ".0f")
            rows.append([NAMES[world], name, joined(scores, ".1%"), more, seconds])
        if not is_chase:
            best = others["best"]
            rows.append(
                [
                    NAMES[world],
                    f"best fixed tilts: {joined(best['tilts'], 'd')}",
                    f"{best['score']:.1%}",
                    "",
                    "",
                ]
            )
            rows.append([NAMES[world], "each episode's own best", f"{best['own']:.1%}", "", ""])
    columns = (
        ["Catches", "Mean steps"] if is_chase else ["Coverage at the end", "Short of the best fixed tilts"]
    )
    return table(["World", "Policy", *columns, "Training (s)"], rows)


def tables(results):
    parts = [learning_table(results, list(CHASES)), learning_table(results, LAYOUTS)]
    estimates, truth = estimates_of(results)
    counts = list(estimates["Algorithm 1"])
    for title, metric, centre in (
        ("Mean cosine", cosine_similarity, np.nanmean),
        ("Median relative error", relative_error, np.nanmedian),
    ):
        rows = [
            [name, *(f"{centre(metric(by_m[m], truth)):.3f}" if m in by_m else "refused" for m in counts)]
            for name, by_m in estimates.items()
        ]
        parts.append(table([title, *(f"M = {m}" for m in counts)], rows))
    parts.append(f"{(~truth.any(axis=1)).sum()} of {len(truth)} starts have values that are all 0.\n")
    rows = []
    for world, settings in itertools.product(PAPER_COSINES, SETTINGS):
        runs = [results[f"credit-{world}-{settings}-{seed}"] for seed in SEEDS]
        values, shares = (np.array([run[key] for run in runs]) for key in ("values", "counts"))
        cosines = [joined(cosine_similarity(guess, shares), ".4f") for guess in (values, np.ones(3))]
        rows.append([NAMES[world], settings, PAPER_COSINES[world], *cosines])
    parts.append(table(["World", "Settings", "Paper", "Ours, by seed", "Equal split, by seed"], rows))
    parts.append(
        f"All pieces took {sum(each['cpu_seconds'] for each in results.values()) / 60:.1f} minutes of CPU.\n"
    )
    return "\n".join(parts)
