"""Every headline ratio beside its baseline. Run it on an idle machine.

python benchmarks/headlines.py
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "highway_speed.py",
    "decomposition_speed.py",
    "highlights_cost.py",
    "shapley_speed.py simple_spread",
    "shapley_speed.py simple_tag",
    "shapley_speed.py simple_spread --restore capture",
    "shapley_speed.py simple_tag --restore capture",
    "team_speed.py",
)

if __name__ == "__main__":
    for line in BENCHMARKS:
        print(f"\n== {line}", flush=True)
        script, *arguments = line.split()
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
