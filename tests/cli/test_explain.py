import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_xrl import RDDQN, load, summarize
from sb3_xrl.agents.loading import load_model
from sb3_xrl.cli.arguments import literal
from sb3_xrl.cli.report import load_groups
from sb3_xrl.results import Faithfulness
from tests.worlds import MaskedMine, Painted, Pictures, mine, stakes_model, weights

QUICK = "--episodes 5 --k 2"


@pytest.mark.parametrize(
    "name", "PPO A2C DQN SAC TD3 DDPG QRDQN TQC TRPO ARS CrossQ MaskablePPO RecurrentPPO".split()
)
def test_the_algorithm_is_recognised_from_the_file(name, command):
    algorithm = getattr(sb3, name, None) or getattr(sb3_contrib, name)
    spec = (
        "tests.worlds:MaskedMine"
        if name == "MaskablePPO"
        else "CartPole-v1"
        if "DQN" in name
        else "Pendulum-v1"
    )
    env = MaskedMine() if name == "MaskablePPO" else gym.make(spec)
    model = algorithm(
        "MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy", env, policy_kwargs={"net_arch": [8]}
    )
    model.save("agent")
    loaded = load_model(Path("agent"))
    assert isinstance(model, type(loaded))
    assert weights(loaded) == weights(model)
    command(f"explain agent.zip --env {spec} {QUICK} --no-frames --max-steps 5")
    assert len(load("agent-explained/summary.npz").clips) == 2


def test_train_then_explain_writes_everything_and_overwrites_only_when_asked(command):
    env = ["--env", "sb3_xrl/Highway-v0", "-e", 'config={"duration": 3, "simulation_frequency": 5}']
    assert command("train --timesteps 200 --set gamma=0.5 --out", "my drïver", *env) == "my drïver.zip"
    assert RDDQN.load("my drïver.zip").gamma == 0.5
    report = Path(command(f"explain {QUICK} --out out", "my drïver.zip", *env))
    assert sorted(file.name for file in report.parent.iterdir()) == [
        *("clip_01.mp4", "clip_01.png", "clip_02.mp4", "clip_02.png"),
        *("diagnosis.npz", "faithfulness.npz", "report.html", "summary.mp4", "summary.npz"),
    ]
    assert load("out/faithfulness.npz").components == ("speed", "right_lane", "crash", "survival")
    with pytest.raises(SystemExit, match="--overwrite"):
        command(f"explain {QUICK} --out out", "my drïver.zip", *env)
    Path("out/clip_2024_holiday.mp4").touch()
    command("explain --episodes 5 --k 1 --out out --overwrite", "my drïver.zip", *env)
    assert sorted(file.name for file in Path("out").glob("clip*.mp4")) == [
        "clip_01.mp4",
        "clip_2024_holiday.mp4",
    ]
    assert [command("report early=out late=out/summary.npz") for _ in range(2)] == [
        "report.html",
        "report-2.html",
    ]
    assert [type(each).__name__ for each in load_groups(["out"])[""]] == ["Diagnosis"]


def test_a_run_that_fails_halfway_leaves_all_the_earlier_output(command):
    stakes_model().save("agent")
    command("explain agent.zip --env tests.worlds:Painted --episodes 5 --k 1 --out out")
    earlier = {file: file.read_bytes() for file in Path("out").iterdir()}
    # The summary needs one episode, and the check five.
    with pytest.raises(SystemExit, match="worn out"):
        command(f"explain agent.zip --env {__name__}:WearsOut --episodes 1 --k 1 --out out --overwrite")
    assert {file: file.read_bytes() for file in earlier} == earlier
    assert load("out/sb3-xrl-unfinished/summary.npz").n_episodes == 1
    kept = Path("agent.zip").rename("out/sb3-xrl-unfinished/critic.zip")
    command(f"explain {kept} --env tests.worlds:Painted --episodes 6 --k 1 --out out --overwrite")
    assert set(Path("out").rglob("*.*")) == {*earlier, kept}
    assert load("out/summary.npz").n_episodes == 6


class WearsOut(Painted):
    def step(self, action):
        if self.label == 3:
            raise RuntimeError("worn out")
        return super().step(action)


def test_an_agent_without_bars_gets_a_checked_critic(command):
    sb3.PPO("MlpPolicy", mine()).save("ppo")
    components = "--component gold=mined --remainder risk --importance risk"
    command(
        f"explain ppo.zip --env tests.worlds:Mine {components} {QUICK} --no-frames --critic-steps 200 --max-steps 9"
    )
    assert load("ppo-explained/summary.npz").clips[0].decomposition.components == ("gold", "risk")
    assert (
        load("ppo-explained/faithfulness.npz").components
        == load_model(Path("ppo-explained/critic.zip")).components
    )


@pytest.mark.parametrize(
    "wrap", [lambda v: VecNormalize(VecFrameStack(v, 2)), lambda v: VecFrameStack(VecNormalize(v), 2)]
)
def test_statistics_are_required_and_applied_in_the_order_of_training(wrap, command):
    model = sb3.PPO("MlpPolicy", wrap(make_vec_env("CartPole-v1")), n_steps=64, n_epochs=1).learn(64)
    model.save("ppo")
    model.get_vec_normalize_env().save("statistics.pkl")
    line = f"explain ppo.zip --env CartPole-v1 {QUICK} --no-frames --frame-stack 2 --before 5 --after 5"
    with pytest.raises(SystemExit, match="--vecnormalize"):
        command(line)
    command(f"{line} --vecnormalize statistics.pkl")
    expected = summarize(model, gym.make("CartPole-v1"), 5, 2, frames=False)
    assert load("ppo-explained/summary.npz").to_pandas().equals(expected.to_pandas())


def test_a_vector_rewards_weights_are_given_once_and_may_be_a_list(command):
    env = "--env breakable-bottles-v0"
    command(f"train {env} --timesteps 40 --weight time=0.1 --weight bottles=2 --weight potential=1")
    command(f"explain model.zip {env} {QUICK} --no-frames --max-steps 30")
    assert load("model-explained/faithfulness.npz").components == ("time", "bottles", "potential")
    with pytest.raises(SystemExit, match="Leave out --weight"):
        command(f"explain model.zip {env} --weight time=1 --weight bottles=2 --weight potential=1")


@pytest.mark.parametrize(
    ("verdicts", "contrasts", "remedy"),
    [
        (["faithful", "unfaithful"], "uncertain", "Train for longer."),
        (["faithful", "faithful"], "unfaithful", "Train for longer."),
        (["faithful", "uncertain"], "faithful", "More --episodes would tell."),
        (["faithful", "too small"], "unchecked", "They need more --episodes"),
        (["faithful", "too small"], "faithful", None),
    ],
)
def test_bars_that_are_not_shown_to_be_right_get_a_remedy_that_fits(
    verdicts, contrasts, remedy, command, monkeypatch
):
    monkeypatch.setattr(Faithfulness, "verdicts", dict(zip(("up", "down"), verdicts, strict=True)))
    monkeypatch.setattr(Faithfulness, "contrast_verdict", contrasts)
    monkeypatch.setattr(Faithfulness, "verdict", "The verdict.")
    stakes_model().save("model")
    command(f"explain model.zip --env tests.worlds:Painted {QUICK} --no-frames")
    assert f"warning: The verdict. {remedy}" in command.stderr if remedy else "verdict" not in command.stderr


def test_bars_that_cannot_be_checked_still_get_their_report(command):
    RDDQN("MlpPolicy", Pictures(), gamma=1, buffer_size=9).save("model")
    report = command(f"explain model.zip --env tests.worlds:Pictures {QUICK} --no-frames")
    assert "holds no check" in Path(report).read_text(encoding="utf-8")


class Lazy(sb3.PPO):
    def predict(self, observation, *args, **kwargs):
        return np.zeros(len(observation), int), None


def leans_right(step):
    return step.next_obs[2] > 0


@pytest.mark.parametrize(
    ("failure", "rate"),
    [("terminated", 1), ("truncated", 0), (f"{__name__}:leans_right", 1), ("lives=3", 1), ("lives", 1)],
)
def test_a_users_algorithm_wrappers_names_and_rule_for_failure_are_used(failure, rate, command):
    sb3.PPO("MlpPolicy", "CartPole-v1").save("model")
    wrappers = f'--wrapper TimeLimit={{"max_episode_steps":50}} --wrapper {__name__}:Lives'
    names = "--feature-name a --feature-name b --feature-name c --feature-name d"
    options = f"--algo {__name__}:Lazy --failure {failure} {wrappers} {names} --before 1 --after 2"
    command(
        f"explain model.zip --env CartPole-v1 {QUICK} --no-frames --budget 0 --method frequency {options}"
    )
    found = load("model-explained/diagnosis.npz")
    outcomes, clips = found.results[0], load("model-explained/summary.npz").clips
    assert (outcomes.failure_rate, outcomes.action_shares[0], found.agent) == (rate, 1, "model")
    assert max(len(clip.step_labels) for clip in clips) <= 4
    assert clips[0].attribution.features == ("a", "b", "c", "d")
    assert found.verdict in command.stderr
    assert not Path("model-explained/critic.zip").exists()


class Lives(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {**info, "lives": 3}


def test_sampled_actions_and_no_critic_unless_asked(command):
    sb3.PPO("MlpPolicy", mine()).save("model")
    command(f"explain model.zip --env tests.worlds:mine {QUICK} --no-frames --no-deterministic --algo ppo")
    outcomes = load("model-explained/summary.npz").outcomes
    assert (outcomes.settings["deterministic"], outcomes.components) == (False, ("gold", "risk"))
    assert not Path("model-explained/critic.zip").exists()


def test_an_atari_agent_gets_its_usual_preprocessing(command):
    import ale_py  # noqa: F401

    venv = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    small = {"features_extractor_class": FlattenExtractor, "net_arch": []}
    sb3.A2C("CnnPolicy", venv, policy_kwargs=small).save("model")
    command(
        "explain model.zip --env PongNoFrameskip-v4 --episodes 1 --k 1 --max-steps 2 --budget 0 --no-frames"
    )
    (clip,) = load("model-explained/summary.npz").clips
    assert "AtariWrapper and a stack of 4 frames" in command.stderr
    assert clip.observation.shape == (4, 84, 84)
    assert clip.attribution.heat_map().shape == (84, 84)


def test_a_her_model_loads(tmp_path):
    sb3.DQN(
        "MultiInputPolicy", BitFlippingEnv(3), replay_buffer_class=sb3.HerReplayBuffer, buffer_size=9
    ).save(tmp_path / "her")
    assert summarize(load_model(tmp_path / "her"), BitFlippingEnv(3), 2, 1, frames=False).n_episodes == 2


def test_a_users_factory_in_the_current_folder_takes_arguments(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_envs.py").write_text(
        "from tests.worlds import Painted\ndef make(length): return Painted(length=length)"
    )
    stakes_model().save("model")
    command(f"explain model.zip --env my_envs:make -e length=3 {QUICK} --no-frames")
    assert load("model-explained/summary.npz").n_states == 15


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain missing.zip --env CartPole-v1", "No such file.*missing.zip"),
        ("explain notes.zip --env CartPole-v1", "damaged"),
        ("explain model.zip", "--env"),
        ("explain model.zip --env CartPol-v1", "Did you mean"),
        ("explain model.zip --env nowhere:make", "Cannot import nowhere"),
        ("explain model.zip --env CartPole-v1", "The model observes"),
        ("explain model.zip --env CartPole-v1 -e config={a:1", "Write JSON"),
        ("explain model.zip --env CartPole-v1 --out notes.zip/out", "Cannot write"),
        (
            "explain model.zip --env CartPole-v1 --algo SAC",
            "is from RDDQN, and not from SAC. Leave out --algo",
        ),
        ("explain model.zip --env CartPole-v1 --algo PO", "Name one of a2c"),
        ("explain model.zip --env CartPole-v1 --wrapper Nothing", "has no Nothing"),
        ("explain model.zip --env CartPole-v1 --wrapper TimeLimit=3", "arguments as JSON"),
        ("explain model.zip --env tests.worlds:Painted --failure fell", "needs info.'fell'"),
        (
            "explain model.zip --env tests.worlds:Painted --feature-name a --feature-name b",
            "--feature-name gives 2",
        ),
        ("explain . --env CartPole-v1", "not an RL Zoo run"),
        ("train --env Pendulum-v1", "Discrete"),
        ("report model.zip", "not an sb3_xrl result"),
        ("report", "nothing to report"),
    ],
)
def test_a_mistake_gets_a_short_message_and_writes_nothing(line, message, command):
    stakes_model(Painted()).save("model")
    Path("notes.zip").write_text("notes")
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        command(line)
    assert sorted(file.name for file in Path().iterdir()) == ["model.zip", "notes.zip"]


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    sb3_contrib.QRDQN("MlpPolicy", "CartPole-v1", buffer_size=1).save("model")
    monkeypatch.setitem(sys.modules, "sb3_contrib", None)
    with pytest.raises(SystemExit, match="pip install sb3_contrib"):
        command("explain model.zip --env CartPole-v1")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("true", True),
        ("False", False),
        ("1e-3", 0.001),
        ("{'a': [1]}", {"a": [1]}),
        ("Good Citizen", "Good Citizen"),
    ],
)
def test_values_are_read_as_people_type_them(text, value):
    assert literal(text) == value
