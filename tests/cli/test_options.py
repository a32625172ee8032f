"""Every option has its effect, or is refused before any work."""

from pathlib import Path

import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_xrl import load
from sb3_xrl.agents.loading import load_model
from tests.worlds import Mine, Painted, stakes_model

QUICK = "--episodes 5 --k 1 --no-frames --max-steps 6"
PENDULUM, MINE = "explain pendulum --env Pendulum-v1", "explain mine --env tests.worlds:Mine"
TEAM = "--env mpe2.simple_spread_v4 -e N=2"


def mines():
    return make_vec_env(Mine, 2)


def distant_mines():
    return make_vec_env(Mine, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})


@pytest.fixture
def models(command):
    PPO("MlpPolicy", "Pendulum-v1").save("pendulum")
    PPO("MlpPolicy", Mine()).save("mine")
    stakes_model().save("bars")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PENDULUM} --action-name push --action-name pull", "--action-name must name each action"),
        (f"{PENDULUM} --importance max_minus_min", "--importance would have no effect"),
        (f"{PENDULUM} --importance best_minus_second", "--importance 'best_minus_second' does not apply"),
        (f"{PENDULUM} --weight a=1", "--weight is for environments with a vector reward"),
        (f"{PENDULUM} --overwrite", "--overwrite would have no effect"),
        (f"{PENDULUM} -e gravity=1", "unexpected keyword argument 'gravity'"),
        (f"{MINE} --remainder all --critic-steps 9", "--critic-steps must be"),
        (f"{MINE} --action-name one", "--action-name must name each action"),
        (f"{MINE} --component gold=mined --weight a=1", "not both"),
        ("explain bars --env tests.worlds:Painted --critic-steps 0", "bars of its own"),
        (f"explain mine --env {__name__}:distant_mines --remainder all", "no effect.*SubprocVecEnv"),
        (f"train --env {__name__}:mines", "return one environment"),
        ("train --env tests.worlds:mine --seed 0 --set seed=1", "--seed would have no effect"),
        ("train --env tests.worlds:mine --set gama=1", "gama"),
        (f"train --team {TEAM} --action-name b", "--action-name would have no"),
        (f"train --team {TEAM} --weight a=1", "--weight would have no"),
        (f"train --team {TEAM} --component a=b --remainder c", "--component and --remainder would have no"),
        ("train --team --env tests.worlds:Mine", "is no team"),
        (f"credit agent_0=mine *=bars {TEAM}", "agent_0=mine would have no effect"),
    ],
)
def test_an_option_without_effect_is_refused(line, message, command, models):
    before = set(Path().iterdir())
    with pytest.raises(SystemExit, match=message):
        command(line)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("line", "names"),
    [
        (MINE, "abc"),
        (f"explain mine --env {__name__}:mines", "abc"),
        (f"{MINE} --remainder all --critic-steps 100", "abc"),
        ("explain bars --env tests.worlds:Painted", "abc"[: Painted().action_space.n]),
    ],
)
def test_action_names_reach_the_clips(line, names, command, models):
    command(f"{line} {QUICK} --out out", *(f"--action-name=do_{name}" for name in names))
    assert all("do_" in label for label in load("out/summary.npz").clips[0].step_labels)


def test_components_reach_the_environments_of_a_factorys_vec_env(command, models):
    options = "--component gold=mined --remainder risk --critic-steps 100"
    command(f"explain mine --env {__name__}:mines {options} {QUICK} --out out")
    assert load("out/faithfulness.npz").components == ("gold", "risk")


def test_an_agent_with_a_critic_of_its_own_takes_max_minus_min(command):
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=9, policy_kwargs={"net_arch": [8]}).save("pendulum")
    command(f"{PENDULUM} {QUICK} --importance max_minus_min --critic-steps 0 --out out")
    assert "the best minus the worst" in Path("out/report.html").read_text(encoding="utf-8")


def test_train_takes_a_remainder_alone_with_action_names_and_a_seed(command):
    options = "--remainder alive --action-name left --action-name right --set seed=3"
    model = load_model(command(f"train --env CartPole-v1 --timesteps 16 {options}"))
    assert (model.components, model.action_names, model.seed) == (("alive",), ("left", "right"), 3)
    command(f"explain model.zip --env CartPole-v1 {QUICK}")
    assert "The bars are unchecked, as the environment reports no components" in command.stderr
