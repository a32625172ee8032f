from pathlib import Path

import pytest
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

from sb3_xrl import ShapleyExplainer, load

ENV = "--env mpe2.simple_spread_v4 -e max_cycles=3 -e N=2"


def test_a_team_trained_and_credited_from_the_command_line_equals_the_library(command):
    command(f"train --team {ENV} --timesteps 64 --n-envs 1 --set n_steps=32 --out team.zip")
    report = Path(command(f"credit team.zip {ENV} --episodes 2 --budget 8"))
    assert "<video" in report.read_text(encoding="utf-8")
    explainer = ShapleyExplainer(simple_spread_v4.parallel_env(max_cycles=3, N=2), PPO.load("team.zip"))
    assert load("credit/global.npz").values == pytest.approx(explainer.explain_global(2, budget=8).values)
    command(
        f"credit agent_0=team.zip *_1=team {ENV} --player agent_1 --episodes 2 --budget 8 --no-frames --absent 0"
    )
    assert load("credit-2/episode.npz").players == ("agent_1",)
    for line, message in [
        (f"credit ghost=team.zip {ENV}", "agent_0, agent_1"),
        ("credit team.zip --env nowhere_v0", "module"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command(line)
