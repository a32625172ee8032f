"""Does diagnose put a planted fault among its first three findings, and spare each healthy twin an alarm?

    python benchmarks/planted_faults.py [--seeds N] [--show] [CASE ...]

Every agent is really trained, and is kept in runs/planted. diagnose gets its default arguments and no hint.
"""

import argparse
import warnings
from pathlib import Path

import planted_cases
import planted_cases_held_out
import torch as th

from sb3_xrl import diagnose

SETS = {"written with the rules": planted_cases.CASES, "held out": planted_cases_held_out.CASES}


def trainer(name):
    """A function that trains a model once, and opens its file from then on, as a user would."""

    def trained(model, n_steps, part=""):
        file = Path("runs/planted", f"{name}{part}.zip")
        if not file.exists():
            model.learn(n_steps).save(file)
        return type(model).load(file, device="cpu")

    return trained


def run(case, is_faulty, seed, show):
    name = f"{case.name}-{'faulty' if is_faulty else 'healthy'}-{seed}"
    diagnosis = diagnose(**case.make(is_faulty, seed, trainer(name)), frames=False, progress_bar=False)
    if show:
        print(f"--- {name}\n{diagnosis}\n")
    return diagnosis


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for title, cases in SETS.items():
        for case in (case for case in cases if case.name in arguments.names or not arguments.names):
            for seed in range(arguments.seeds):
                faulty, healthy = (run(case, is_faulty, seed, arguments.show) for is_faulty in (True, False))
                rank = next((n for n, each in enumerate(faulty.findings, 1) if case.is_fault(each)), None)
                returns = " against ".join(f"{each.results[0].mean_return:.4g}" for each in (faulty, healthy))
                alarms = [[alarm.kind for alarm in each.alarms] for each in (faulty, healthy)]
                print(
                    f"{title}: {case.name}, seed {seed}: returns {returns}; the fault's rank {rank}; "
                    f"alarms {alarms[0]}; the twin's {alarms[1]}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
