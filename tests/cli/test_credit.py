from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

from sb3_xrl import ShapleyExplainer, load
from sb3_xrl.cli.credit import open_env

ENV = "--env mpe2.simple_spread_v4 -e max_cycles=3 -e N=2"
QUICK = "--episodes 2 --budget 8 --no-frames --k 0"


def test_a_team_trained_and_credited_from_the_command_line_equals_the_library(command):
    command(f"train --team {ENV} --timesteps 64 --n-envs 1 --set n_steps=32 --out team.zip")
    report = Path(command(f"credit team.zip {ENV} --episodes 2 --budget 8"))
    assert "<video" in report.read_text(encoding="utf-8")
    explainer = ShapleyExplainer(simple_spread_v4.parallel_env(max_cycles=3, N=2), PPO.load("team.zip"))
    assert load("credit/global.npz").values == pytest.approx(explainer.explain_global(2, budget=8).values)
    assert Path("credit/moments.mp4").stat().st_size
    assert load("credit/moments.npz").to_pandas().equals(explainer.summarize(budget=8).to_pandas())
    command(f"credit agent_0=team.zip *_1=team {ENV} --player agent_1 {QUICK} --absent 0 --step 2 --aec")
    chosen = load("credit-2/episode.npz")
    assert (chosen.players, chosen.steps.tolist(), len(chosen.rewards)) == (("agent_1",), [2], 6)
    assert not Path("credit-2/moments.npz").exists()
    for line, message in [
        (f"credit ghost=team.zip {ENV}", "agent_0, agent_1"),
        ("credit team.zip --env nowhere_v0", "module"),
        (f"credit team.zip {ENV} --k 0 --hold 2", "--hold would have no effect"),
        (f"credit team.zip {ENV} --step 1 --stride 2", "not both"),
        (f"credit team.zip {ENV} --tolerance 0", "above 0"),
        (f"credit team.zip {ENV} --max-steps 2", "--max-steps"),
        (f"credit team.zip {ENV} --step-budget 5", "--step-budget 5 is too low"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command(line)


@pytest.mark.parametrize(
    ("env", "options", "players", "components"),
    [
        ("Foraging-5x5-2p-1f-v3 -e max_episode_steps=3", "--stride 2", ("agent_0", "agent_1"), ()),
        (
            "momaland.envs.beach.mobeach_v0 -e num_agents=4 -e num_timesteps=2 --weight room=2 --weight mix=1",
            "--group pair=agent_0,*1 --player agent_2",
            ("agent_2", "pair"),
            ("room", "mix"),
        ),
        (
            "classic/hanabi-v5 -e colors=2 -e ranks=2 -e hand_size=2",
            "--absent random",
            ("player_0", "player_1"),
            (),
        ),
        ("magent2.environments.battle_v4 -e map_size=12 -e max_cycles=2", "--group red=red*", ("red",), ()),
    ],
    ids=["lbforaging", "momaland", "hanabi", "magent2"],
)
def test_other_worlds_need_no_code(command, env, options, players, components):
    command(
        f"train --team --env {env} --timesteps 8 --n-envs 1 --set n_steps=4 --set n_epochs=1 --out team.zip"
    )
    command(f"credit team.zip --env {env} {options} {QUICK} --states initial")
    result = load("credit/global.npz")
    assert (result.players, result.components, result.settings["states"]) == (players, components, "initial")


def test_pistonball_shows_its_agents_the_ball_with_or_without_frames():
    with ExitStack() as cleanup:
        drawn, plain = (
            open_env(cleanup, "butterfly/pistonball-v6", ("n_pistons=2",), frames, hidden_rng=False)[0]()
            for frames in (True, False)
        )
        np.testing.assert_equal(drawn.reset(seed=0)[0], plain.reset(seed=0)[0])
    assert plain.unwrapped.reseed is None
