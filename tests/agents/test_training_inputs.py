"""Every entry point shows a model what SB3's own wrappers showed it in training, or refuses."""

import contextlib
import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleObservation, TransformReward
from hypothesis import given
from hypothesis import strategies as st
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from sb3_contrib import ARS, QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecExtractDictObs,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_xrl import (
    RDDQN,
    HighlightsCallback,
    HighlightsRecorder,
    ShapleyExplainer,
    check_decomposition,
    decompose,
    load_model,
    summarize,
    what_if,
)
from sb3_xrl.agents import Agent
from sb3_xrl.agents.preprocessing import pipeline_of_env, rewrap
from sb3_xrl.cli import main
from sb3_xrl.marl import team_vec_env
from sb3_xrl.utils import batches
from tests.worlds import Pictures

LENGTH = 4
READINGS = np.float32([50, 0.01, -3] + np.random.default_rng(0).normal(size=(LENGTH + 1, 3)) * [5, 0.01, 1])


class Gauges(gym.Env):
    """Every episode gives the same readings, so all that a model may rightly be shown is known."""

    reward_component_names = ("pay",)

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(-100, 100, (3,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return READINGS[0].copy(), {}

    def step(self, action):
        self.time += 1
        pay = 1 + float(np.sum(action))
        return (
            READINGS[self.time].copy(),
            pay,
            self.time == LENGTH,
            False,
            {"reward_components": {"pay": pay}},
        )


class GaugesTeam(ParallelEnv):
    metadata = {"name": "gauges"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self, continuous=False):
        self.one, self.noop_action = Gauges(continuous), 0

    def observation_space(self, agent):
        return self.one.observation_space

    def action_space(self, agent):
        return self.one.action_space

    def _each(self, *values):
        return tuple({agent: copy.copy(value) for agent in self.possible_agents} for value in values)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._each(*self.one.reset())

    def step(self, actions):
        outcome = self.one.step(sum(actions.values()))
        self.agents = [] if outcome[2] else self.agents
        return self._each(*outcome)


SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
OFF = {**SMALL, "buffer_size": 99, "learning_starts": 8, "batch_size": 8, "train_freq": 4}
ALGORITHMS = {
    PPO: {**SMALL, "n_steps": 16, "batch_size": 16, "n_epochs": 1},
    A2C: SMALL,
    RecurrentPPO: {"n_steps": 16, "n_epochs": 1, "policy_kwargs": {"lstm_hidden_size": 4, "net_arch": [8]}},
    ARS: {**SMALL, "n_delta": 2},
    DQN: OFF,
    QRDQN: OFF,
    RDDQN: OFF,
    SAC: OFF,
    TD3: OFF,
}
WRAPPERS = {
    "raw": lambda venv: venv,
    "normalised": VecNormalize,
    "rewards normalised": lambda venv: VecNormalize(venv, norm_obs=False),
    "stacked": lambda venv: VecFrameStack(venv, 2),
    "stacked, normalised": lambda venv: VecNormalize(VecFrameStack(venv, 2), clip_obs=1),
    "normalised, stacked": lambda venv: VecFrameStack(VecNormalize(venv), 2),
}


class Trained:
    """A model, its files, and each observation that SB3's wrappers make of an episode."""

    def __init__(self, algorithm, wrappers, folder):
        self.algorithm, self.wrappers, self.continuous = algorithm, wrappers, algorithm in (SAC, TD3)
        self.venv = WRAPPERS[wrappers](DummyVecEnv([self.env]))
        policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
        self.live = algorithm(policy, self.venv, **copy.deepcopy(ALGORITHMS[algorithm])).learn(30)
        self.live.save(path := folder / "model.zip")
        self.path, self.given = path, {"frame_stack": 2} if "stacked" in wrappers else {}
        if (normalizer := unwrap_vec_normalize(self.venv)) is not None:
            normalizer.save(folder / "statistics")
            self.given["vecnormalize"] = folder / "statistics"
        twin = self.wrapped_env()
        rows = [twin.reset().copy()] + [
            twin.step([twin.action_space.sample()])[0].copy() for _ in range(LENGTH - 1)
        ]
        rows.append(twin.step([twin.action_space.sample()])[3][0]["terminal_observation"])
        self.right = np.vstack(rows)

    def env(self):
        return Gauges(self.continuous)

    def wrapped_env(self):
        """As SB3's documentation prepares an environment for a loaded model."""
        venv = WRAPPERS[self.wrappers](DummyVecEnv([self.env]))
        if (normalizer := unwrap_vec_normalize(venv)) is not None:
            saved = VecNormalize.load(self.given["vecnormalize"], normalizer.venv)
            vars(normalizer).update(vars(saved), training=False, norm_reward=False)
        return venv

    def options(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.given.items()]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return functools.cache(lambda *case: Trained(*case, tmp_path_factory.mktemp("model")))


@pytest.fixture
def shown(monkeypatch):
    """All that any model is shown, but for the mixtures of states by which its inputs are attributed."""
    rows, decide = [], Agent.decide

    def spy(self, batch, **rest):
        rows.extend([batch.copy()] * self.to_the_bit)
        return decide(self, batch, **rest)

    monkeypatch.setattr(Agent, "decide", spy)
    return rows


def assert_right(shown, right):
    distances = np.abs(np.vstack(shown)[:, None] - right).max(axis=2)
    assert distances.min(axis=1).max() < 1e-5
    assert distances.min(axis=0)[:LENGTH].max() < 1e-5


def summary_of(model, env):
    return summarize(model, env, 2, 1, frames=False, importance="max_minus_min", budget=40)


def futures_of(model, env):
    return what_if(model, env, step=2, budget=300)


def recorded(model, env):
    recorder = HighlightsRecorder(env, model, frames=False)
    for _ in range(2):
        recorder.reset()
        for _ in range(LENGTH):
            recorder.step(env.action_space.sample())


def credit_of(model, env):
    team = ShapleyExplainer(GaugesTeam(isinstance(env.action_space, spaces.Box)), model)
    team.explain_episode()
    team.reset()
    team.step({agent: env.action_space.sample() for agent in team.agents})
    team.explain()


def checked_critic(model, env):
    critic = decompose(model, env, 100, train_freq=50, policy_kwargs={"net_arch": []})
    check_decomposition(critic, Gauges(), 5)
    summary_of(critic, Gauges())


# SB3's replay buffers cannot take a stack outside VecNormalize.
CASES = [
    (a, w) for a in ALGORITHMS for w in WRAPPERS if ALGORITHMS[a] is not OFF or w != "normalised, stacked"
]


@pytest.mark.parametrize(("algorithm", "wrappers"), CASES)
def test_live_and_loaded_models_see_what_they_were_trained_on(algorithm, wrappers, trained, shown):
    case = trained(algorithm, wrappers)
    runs = [(summary_of, algorithm.load(case.path), case.wrapped_env()), (summary_of, case.live, case.venv)]
    for model in (case.live, load_model(case.path, **case.given)):
        runs += [(entry, model, case.env()) for entry in (summary_of, recorded, credit_of, futures_of)]
    if not case.continuous:
        runs.append((checked_critic, model, case.env()))
    for entry, model, env in runs:
        shown.clear()
        entry(model, env)
        assert_right(shown, case.right)


@pytest.mark.parametrize("entry", [summary_of, recorded, credit_of, checked_critic])
@pytest.mark.parametrize("wrappers", ["raw", "normalised", "rewards normalised", "stacked"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_zip_alone_runs_only_if_it_needs_nothing(algorithm, wrappers, entry, trained, shown):
    case = trained(algorithm, wrappers)
    if case.continuous and entry is checked_critic:
        entry = summary_of
    if algorithm is RDDQN or wrappers in ("raw", "rewards normalised"):
        entry(algorithm.load(case.path), case.env())
        assert_right(shown, case.right)
    else:
        with pytest.raises(
            ValueError, match="frame_stack=N" if wrappers == "stacked" else "vecnormalize=FILE"
        ):
            entry(algorithm.load(case.path), case.env())


@pytest.mark.parametrize("wrappers", WRAPPERS)
@pytest.mark.parametrize("command", ["explain", "credit"])
def test_the_commands_take_the_preprocessing(command, wrappers, trained, shown, tmp_path):
    case = trained(PPO, wrappers)
    env = {"explain": "Gauges", "credit": "GaugesTeam"}[command]
    line = [command, str(case.path), f"--env={__name__}:{env}", "--episodes=2", "--no-frames"]
    line += ["--critic-steps=100", "--k=1", "--budget=0"] if command == "explain" else []
    main([*line, *case.options(), f"--out={tmp_path / 'right'}"])
    assert_right(shown, case.right)
    if wrappers == "normalised":
        with pytest.raises(SystemExit, match="--vecnormalize FILE"):
            main([*line, f"--out={tmp_path / 'refused'}"])
        main([*line, "--vecnormalize=none", f"--out={tmp_path / 'raw'}"])


@pytest.mark.parametrize("algorithm", [PPO, DQN, RDDQN, ARS])
def test_statistics_for_a_model_that_saw_raw_observations_are_refused(algorithm, trained):
    case, statistics = trained(algorithm, "raw"), trained(algorithm, "normalised").given["vecnormalize"]
    env = VecNormalize.load(statistics, DummyVecEnv([Gauges]))
    for model in (case.live, algorithm.load(case.path)):
        with pytest.raises(ValueError, match="trained on raw observations"):
            summary_of(model, env)
    with pytest.raises(ValueError, match="trained on raw observations"):
        summary_of(load_model(case.path, vecnormalize=statistics), Gauges())


def test_statistics_beside_a_zip_without_traces_are_not_passed_over(trained, tmp_path, shown):
    case = trained(PPO, "normalised")
    bare = PPO("MlpPolicy", Gauges(), **SMALL)
    bare.num_timesteps = case.live.num_timesteps
    bare.save(tmp_path / "model")
    unwrap_vec_normalize(case.venv).save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(ValueError, match=r"vecnormalize\.pkl lies beside"):
        summary_of(load_model(tmp_path / "model"), Gauges())
    shown.clear()
    summary_of(load_model(tmp_path / "model", vecnormalize=tmp_path / "vecnormalize.pkl"), Gauges())
    assert_right(shown, case.right)


def normalized_gauges():
    return NormalizeObservation(Gauges())


@pytest.mark.parametrize("algorithm", [PPO, DQN, RDDQN])
def test_gymnasiums_normaliser_has_the_statistics_of_training_or_is_an_error(algorithm, tmp_path, shown):
    training = normalized_gauges()
    model = algorithm("MlpPolicy", training, **copy.deepcopy(ALGORITHMS[algorithm])).learn(30)
    model.save(tmp_path / "model")
    right = (READINGS - training.obs_rms.mean) / np.sqrt(training.obs_rms.var + 1e-8)
    remote = SubprocVecEnv([normalized_gauges] * 2, "fork")
    for env in (normalized_gauges(), remote):
        shown.clear()
        summary_of(model, env)
        assert_right(shown, right)
    assert remote.get_attr("update_running_mean") == [True, True]
    assert remote.get_attr("obs_rms")[1].count < 1
    critic = decompose(model, normalized_gauges(), 100, train_freq=50)
    for each in (model, algorithm.load(tmp_path / "model"), critic):
        for entry in (summary_of, recorded, credit_of)[: 2 if each is critic else 3]:
            with pytest.raises(ValueError, match="NormalizeObservation"):
                entry(each, Gauges())
    with pytest.raises(ValueError, match="Set its obs_rms"):
        recorded(model, normalized_gauges())
    if algorithm is not RDDQN:
        with pytest.raises(ValueError, match="Set its obs_rms"):
            summary_of(algorithm.load(tmp_path / "model"), remote)
    remote.close()


def test_a_wrapper_that_rescales_is_missed(trained):
    model = PPO("MlpPolicy", RescaleObservation(Gauges(), np.float32(-1), np.float32(1)), **SMALL)
    with pytest.raises(ValueError, match="another scale"):
        summary_of(model, env := Gauges())
    env.observation_space = model.observation_space
    assert summary_of(model, env).n_states == 2 * LENGTH


class Doubled(VecEnvWrapper):
    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return 2 * observations, *rest


def test_the_users_own_vector_wrapper_keeps_its_place(shown):
    model = PPO("MlpPolicy", Doubled(VecNormalize(DummyVecEnv([Gauges]))), **ALGORITHMS[PPO]).learn(16)
    summary_of(model, Doubled(DummyVecEnv([Gauges])))
    assert_right(shown, 2 * model.get_vec_normalize_env().normalize_obs(READINGS))
    for entry in (summary_of, recorded, credit_of):
        with pytest.raises(ValueError, match="Doubled"):
            entry(model, Gauges())


def test_a_subclass_of_vecnormalize_normalises_in_its_own_way(shown):
    class Centred(VecNormalize):
        def _normalize_obs(self, obs, obs_rms):
            return obs - obs_rms.mean

    model = PPO("MlpPolicy", venv := Centred(DummyVecEnv([Gauges])), **ALGORITHMS[PPO]).learn(16)
    credit_of(model, Gauges())
    assert_right(shown, READINGS - venv.obs_rms.mean)


STAGES = {
    "stack": lambda venv: VecFrameStack(venv, 3),
    "stack first": lambda venv: VecFrameStack(venv, 2, "first"),
    "normalize": lambda venv: VecNormalize(venv, clip_obs=1.5, norm_reward=False),
    "transpose": lambda venv: PPO._wrap_env(venv),
}


@given(
    st.lists(st.sampled_from(sorted(STAGES)), max_size=3, unique=True),
    st.sampled_from(["plain", "dict", "part"]),
)
def test_the_stages_equal_sb3s_wrappers_to_the_bit(order, kind):
    def make():
        base = make_vec_env(lambda: Pictures(as_dict=kind != "plain"), 2, seed=0)
        return base, [VecExtractDictObs(base, "picture")] if kind == "part" else []

    base, others = make()
    theirs = functools.reduce(lambda venv, name: STAGES[name](venv), order, others[0] if others else base)
    theirs.reset()
    if (normalizer := unwrap_vec_normalize(theirs)) is not None:
        theirs.step(np.ones(2, int))
        normalizer.training = False
    ours = rewrap((fresh := make())[0], pipeline_of_env(theirs), fresh[1])
    theirs.seed(0)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for _ in range(7):
        (seen, *_, infos), (right, *_, right_infos) = (venv.step(np.ones(2, int)) for venv in (ours, theirs))
        np.testing.assert_equal(seen, right)
        np.testing.assert_equal(
            infos[1].get("terminal_observation"), right_infos[1].get("terminal_observation")
        )
        assert batches.each(np.result_type, seen) == batches.each(np.result_type, right)


def test_a_transposition_that_is_skipped_stays_skipped():
    model = PPO("MlpPolicy", VecTransposeImage(DummyVecEnv([Pictures]), skip=True), **SMALL)
    assert summary_of(model, Pictures()).clips[0].observation.shape == (36, 36, 1)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
def test_a_frame_stack_is_not_taken_for_a_normaliser(env_id, tmp_path):
    def make():
        return VecFrameStack(make_vec_env(env_id, seed=0), 4)

    callback = HighlightsCallback(make(), 20, n_episodes=1, k=1, frames=False, max_steps=3)
    model = DQN("MlpPolicy", make(), **OFF | {"buffer_size": 999}).learn(400, callback)
    model.save(tmp_path / "model")
    loaded = summarize(DQN.load(tmp_path / "model"), make(), 1, 1, frames=False, max_steps=3)
    live = summarize(model, make(), 1, 1, frames=False, max_steps=3)
    assert (model.num_timesteps, loaded.clips[0].importance) == (400, live.clips[0].importance)


def test_a_zip_whose_rewards_alone_were_normalised_runs(tmp_path):
    venv = VecNormalize(make_vec_env("CartPole-v1"), norm_obs=False)
    model = PPO("MlpPolicy", venv, n_steps=64, seed=0).learn(64)
    model.save(tmp_path / "model")
    live, loaded = (
        summary_of(each, gym.make("CartPole-v1")) for each in (model, PPO.load(tmp_path / "model"))
    )
    assert loaded.clips[0].step_importance == pytest.approx(live.clips[0].step_importance)


@pytest.mark.parametrize("norm_reward", [True, False])
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_the_rewards_scale_survives_switching_norm_reward_off(algorithm, norm_reward, tmp_path):
    def make():
        return TransformReward(
            Gauges(continuous=True), lambda reward: (reward + 4) * (20 if norm_reward else 1)
        )

    venv = VecNormalize(DummyVecEnv([make]), norm_reward=norm_reward)
    settings = copy.deepcopy(ALGORITHMS[algorithm]) | {"learning_rate": 0.1}
    model = algorithm("MlpPolicy", venv, **settings).learn(600 if algorithm is PPO else 200)
    model.save(tmp_path / "model")
    venv.save(tmp_path / "statistics")
    right = summary_of(model, make()).clips[0].step_importance
    env = VecNormalize.load(tmp_path / "statistics", DummyVecEnv([make]))
    env.training = env.norm_reward = venv.norm_reward = False
    assert abs(np.log(venv.ret_rms.var)) > 2
    for each, where in ((algorithm.load(tmp_path / "model"), env), (model, make())):
        assert summary_of(each, where).clips[0].step_importance == pytest.approx(right)


def test_returns_that_a_monitor_logged_inside_a_wrapper_are_no_shortfall(tmp_path):
    def make():
        return make_vec_env(
            Gauges, wrapper_class=lambda env: TransformReward(env, lambda reward: reward / 10)
        )

    DQN("MlpPolicy", make(), **OFF, exploration_final_eps=0).learn(100).save(tmp_path / "model")
    for env in (make(), TransformReward(Gauges(), lambda reward: reward / 10)):
        assert summary_of(DQN.load(tmp_path / "model"), env).notes == ()


@pytest.mark.parametrize("algorithm", [PPO, SAC, RDDQN])
@pytest.mark.parametrize("force_reset", [True, False])
def test_loading_with_a_plain_environment_does_not_pass_for_training_in_it(
    algorithm, force_reset, trained, shown
):
    case = trained(algorithm, "normalised")
    model = algorithm.load(case.path, case.env(), force_reset=force_reset)
    if algorithm is RDDQN:
        summary_of(model, case.env())
        assert_right(shown, case.right)
    else:
        with pytest.raises(ValueError, match="vecnormalize=FILE"):
            summary_of(model, case.env())


@pytest.mark.parametrize("is_normalized", [True, False])
def test_the_last_observations_of_a_team_tell_whether_they_were_normalised(is_normalized, tmp_path):
    venv = team_vec_env(simple_spread_v4.parallel_env(max_cycles=5), 1)
    model = DQN("MlpPolicy", VecNormalize(venv) if is_normalized else venv, **OFF).learn(200)
    model.save(tmp_path / "model")
    team = ShapleyExplainer(simple_spread_v4.parallel_env(max_cycles=5), DQN.load(tmp_path / "model"))
    with pytest.raises(ValueError, match="vecnormalize=FILE") if is_normalized else contextlib.nullcontext():
        assert team.explain_episode().exact


def test_a_model_is_explained_after_its_worker_processes_were_closed(shown):
    venv = VecNormalize(SubprocVecEnv([Gauges], "fork"))
    model = PPO("MlpPolicy", venv, **ALGORITHMS[PPO]).learn(16)
    venv.close()
    summary_of(model, Gauges())
    assert_right(shown, venv.normalize_obs(READINGS))


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_from_load_model_does_not_pretend_to_learn(algorithm, trained):
    model = load_model(trained(algorithm, "raw").path)
    model.set_env(Gauges())
    with pytest.raises(RuntimeError, match="own load"):
        model.learn(32)
