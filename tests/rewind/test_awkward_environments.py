"""Each awkward environment, through each entry point: right by a closed form or brute force, or a clear error."""

import copy
import gc
import itertools
import types
import warnings

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import supersuit
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, TransformReward
from mpe2 import simple_spread_v4
from pettingzoo.sisl import multiwalker_v10
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_xrl import RDDQN, ResumeCallback, ShapleyExplainer, check_decomposition, summarize, what_if
from sb3_xrl.cli import main
from sb3_xrl.marl import team_vec_env, train_team
from sb3_xrl.marl.sqddpg import JointVecEnv
from sb3_xrl.results import load
from sb3_xrl.rewind.pool import EnvPool
from sb3_xrl.rewind.recording import Recording
from sb3_xrl.rewind.rng import code_of
from sb3_xrl.rewind.snapshots import RestoreMethod
from sb3_xrl.rewind.source import EnvSource, separate_envs
from tests.rewind.awkward import CLOCKS, STEPS, RebuiltSolo, RebuiltTeam, Solo, Team
from tests.shapley.brute_force import advance, brute_force
from tests.test_resuming import Stopped, stop
from tests.worlds import weights

gym.register_envs(ale_py)
PAYS = np.arange(1.0, STEPS + 1)
LEFT = PAYS[::-1].cumsum()[::-1]
# Copies of an instance would share a handle, and the others cannot be made at all.
NEED_A_FUNCTION = {"Handle": (RuntimeError, "get_state"), "Uncopyable": (ValueError, "Pass a function")}


def work(agent, observation):
    return 1


def team_forms(clock, wage=1):
    def make(kind=Team):
        env = kind(clock)
        env.clock.wage = wage
        return env

    return {
        "instance": make,
        "function": lambda: make,
        "EzPickle": lambda: make(RebuiltTeam),
        "SuperSuit": lambda: supersuit.frame_stack_v1(make(), 2),
        "SuperSuit's function": lambda: lambda: supersuit.frame_stack_v1(make(), 2),
    }


def refusal(clock, form):
    return (
        None
        if "function" in form or (clock, form) == ("Uncopyable", "EzPickle")
        else NEED_A_FUNCTION.get(clock)
    )


@pytest.mark.parametrize(("form", "wage"), [*((form, 10) for form in team_forms("")), ("EzPickle", 1)])
@pytest.mark.parametrize("clock", CLOCKS)
def test_shapley_values(clock, form, wage):
    def explain():
        team = ShapleyExplainer(team_forms(clock, wage)[form](), work)
        episode = team.explain_episode(budget=8).values
        advance(team, work, 1)
        found = episode, team.explain(budget=8).values, team.explain_global(2, budget=8).values
        assert team.step({"a": 1, "b": 0})[1]["a"] == 2 * wage
        return found

    if expected := refusal(clock, form):
        with pytest.raises(expected[0], match=expected[1]):
            explain()
    else:
        right = wage * np.outer(LEFT, [1, 2])
        for found, values in zip(explain(), (right, right[1], right.mean(axis=0)), strict=True):
            np.testing.assert_allclose(found, values)


@pytest.mark.parametrize("vectorize", [team_vec_env, JointVecEnv])
@pytest.mark.parametrize(
    ("form", "wage"), [("instance", 10), ("function", 10), ("EzPickle", 10), ("EzPickle", 1)]
)
@pytest.mark.parametrize("clock", CLOCKS)
def test_team_training(clock, form, wage, vectorize):
    def rewards():
        venv = vectorize(team_forms(clock, wage)[form](), 2)
        venv.reset()
        return [venv.step(np.ones((venv.num_envs, *venv.action_space.shape), int))[1] for _ in range(STEPS)]

    if refusal(clock, form):
        with pytest.raises(ValueError, match=r"Pass a function"):
            rewards()
    else:
        assert (3 * wage * PAYS == np.array(rewards()).T).all()


def always_works(env):
    model = RDDQN("MlpPolicy", env, gamma=0.5, buffer_size=9, policy_kwargs={"net_arch": []})
    model.q_net.q_net[-1].bias.data[1] = 1
    return model


SOLO_FORMS = {
    "instance": lambda make: make(Solo),
    "EzPickle": lambda make: make(RebuiltSolo),
    "wrapped": lambda make: FrameStackObservation(TransformReward(make(Solo), float), 2),
    "DummyVecEnv": lambda make: DummyVecEnv([lambda: make(Solo)] * 2),
    "SubprocVecEnv": lambda make: SubprocVecEnv([lambda: make(Solo)] * 2, "fork"),
}


def solo(clock, form):
    def make(kind):
        env = kind(clock)
        env.clock.wage = 10
        return env

    return SOLO_FORMS[form](make)


@pytest.mark.parametrize("form", SOLO_FORMS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_summaries_and_the_check(clock, form):
    env = solo(clock, form)
    model, is_vec = always_works(env), "Vec" in form
    env.reset()
    env.step([1, 1] if is_vec else 1)
    summary = summarize(model, env, 3, 1, 9, 9, frames=False)
    trust = check_decomposition(model, env, 5)
    assert (summary.selection, summary.n_states) == ("offline", 3 * STEPS)
    discounted = [10 * PAYS[step:] @ 0.5 ** np.arange(STEPS - step) for step in range(STEPS)]
    np.testing.assert_allclose(trust.realised[:, 0], discounted * 5)
    # The user's episode goes on, wherever its state is in this process, and can be written back or left alone.
    if form != "SubprocVecEnv" and clock not in ("Handle", "Uncopyable", "Suspended"):
        assert np.all(env.step([1, 1] if is_vec else 1)[1] == 20)
    env.close()


@pytest.mark.parametrize("form", SOLO_FORMS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_returning_to_a_state_of_one_agent(clock, form):
    env = solo(clock, form)
    model = always_works(env)
    if refusal(clock, form) or (
        form == "SubprocVecEnv"
    ):  # a worker's environment without a wrapper is out of reach
        with pytest.raises((ValueError, RuntimeError), match=r"Pass a function|get_state"):
            what_if(model, env, step=2)
    else:
        found = what_if(model, env, step=2, hold=2)
        assert found.total_difference.tolist() == [30 + 0.5 * 40, 0]
    env.close()


def resumed_and_whole(make, path, steps=48):
    def learn(callback):
        return PPO("MlpPolicy", make(), n_steps=6, batch_size=6, n_epochs=1, seed=0).learn(steps, callback)

    stop(learn, path, 20)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        resumed = learn(ResumeCallback(path))
    return weights(resumed) == weights(learn(None)), any(
        "new episodes" in str(each.message) for each in caught
    )


@pytest.mark.parametrize("clock", CLOCKS)
def test_resuming(clock, tmp_path):
    if clock == "Handle":  # in one process, each run has other handles
        with pytest.raises(ValueError, match=r"differs in 'clock.handle'.*check_env=False"):
            resumed_and_whole(lambda: Solo(clock), tmp_path / "run")
    else:
        is_equal, has_warned = resumed_and_whole(lambda: Solo(clock), tmp_path / "run")
        assert is_equal != has_warned
        assert is_equal == (clock in ("Plain", "Closure", "Table", "View"))


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "LunarLander-v3"])
@pytest.mark.filterwarnings("ignore:The environment's state could not be kept")
def test_resuming_in_an_edited_environment_is_refused(env_id, seed, tmp_path):
    def script(gravity, **options):
        env = gym.make(env_id)
        env.unwrapped.gravity = gravity
        model = PPO("MlpPolicy", env, n_steps=6, batch_size=6, n_epochs=1, seed=seed)
        return model.learn(12, ResumeCallback(tmp_path / "run", seconds=0, **options))

    script(-9.0)
    script(-9.0)
    with pytest.raises(ValueError, match="differs in 'gravity'"):
        script(-3.0)
    assert script(-3.0, check_env=False).num_timesteps == 12


@pytest.mark.parametrize(
    "edit", [lambda model: model.body_mass.fill(9), lambda model: setattr(model.opt, "timestep", 1e-3)]
)
def test_resuming_with_an_edited_mujoco_model_is_refused(edit, tmp_path):
    def script(edit):
        edit((env := gym.make("Hopper-v5")).unwrapped.model)
        PPO("MlpPolicy", env, n_steps=6, batch_size=6, n_epochs=1, seed=0).learn(
            12, ResumeCallback(tmp_path / "run", 0)
        )

    script(id)
    script(id)
    with pytest.raises(ValueError, match="differs in 'model'"):
        script(edit)


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "LunarLander-v3"])
@pytest.mark.filterwarnings("ignore:The environment's state could not be kept")
def test_what_wrappers_kept_of_earlier_episodes_is_no_edit(env_id, seed, tmp_path):
    def script(callback):
        env = FrameStackObservation(NormalizeObservation(gym.make(env_id)), 2)
        model = PPO("MlpPolicy", env, n_steps=6, batch_size=6, n_epochs=1, seed=seed)
        evaluate_policy(model, model.get_env(), 1)
        return model.learn(24, callback)

    stop(script, tmp_path / "run", 20)
    script(callback := Stopped(tmp_path / "run"))
    assert callback.steps == 6


SIMULATORS = {
    "Box2D": (lambda: gym.make("LunarLander-v3", enable_wind=True), "replay"),
    "Box2D's walker": (lambda: gym.make("BipedalWalker-v3"), "replay"),
    "MuJoCo": (lambda: gym.make("Ant-v5"), "snapshot"),
    "ALE": (lambda: AtariWrapper(gym.make("BreakoutNoFrameskip-v4"), screen_size=36), "snapshot"),
    "ALE, sticky": (lambda: gym.make("ALE/Pong-v5", obs_type="ram"), "replay"),
}


def actions_of(env, count, seed):
    space = copy.deepcopy(env.action_space)
    space.seed(seed)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_used_simulator_returns_to_a_state_as_seed_and_replay_do(name):
    make, method = SIMULATORS[name]
    env, plain = make(), make()
    env.reset(seed=9)
    for action in actions_of(env, 30, 0):
        env.step(action)
    real, other = actions_of(env, 14, 1), actions_of(env, 6, 2)
    pool = EnvPool(EnvSource.of(env), code_of(env))
    with pool.isolated():
        recording = Recording.begin(pool, 3)
        for step, action in enumerate(real):
            if step == 8:
                state = recording.state(RestoreMethod(method))
            recording.step({0: action})
        recording.verify([state])
        # The first use of a lane leaves traces for the second.
        futures = [
            [world.simulation.step({0: a})[:3] for a in other]
            for world in map(pool.restore, [state] * 2, [0] * 2)
        ]
    plain.reset(seed=3)
    right = [plain.step(action)[:3] for action in (*real[:8], *other)][8:]
    np.testing.assert_equal(futures, [right, right])
    model = PPO("MlpPolicy", plain, n_steps=2, batch_size=2, gamma=0.01, policy_kwargs={"net_arch": []})
    assert what_if(model, env, 3, 2, other[:1], budget=28).settings["restore"] == method


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_summary_leaves_a_simulator_in_its_episode(name):
    env, twin = SIMULATORS[name][0](), SIMULATORS[name][0]()
    actions = actions_of(env, 12, 0)
    for each in (env, twin):
        each.reset(seed=1)
        for action in actions[:6]:
            each.step(action)
    model = PPO("MlpPolicy", twin, n_steps=2, batch_size=2, policy_kwargs={"net_arch": []})
    assert (
        summarize(model, env, 1 if "ALE" in name else 2, 1, frames=False, max_steps=9, budget=20).selection
        == "offline"
    )
    np.testing.assert_equal(*([each.step(action)[:3] for action in actions[6:]] for each in (env, twin)))


def test_mujoco_resumes_to_the_bit(tmp_path):
    assert resumed_and_whole(lambda: gym.make("Hopper-v5"), tmp_path / "run") == (True, False)


def walkers():
    return multiwalker_v10.parallel_env(n_walkers=2, max_cycles=6, position_noise=0, angle_noise=0)


def test_stock_multiwalker_equals_brute_force(tmp_path):
    model = train_team(walkers(), 0, n_envs=1, seed=0)
    model.policy.action_net.weight.data *= 100

    def act(agent, observation):
        return model.predict(observation, deterministic=True)[0]

    right = brute_force(walkers, act, np.zeros(4, np.float32), 2)
    team = ShapleyExplainer(walkers(), model)
    advance(team, act)
    advance(team, act, 2)
    model.save(tmp_path / "team")
    options = [
        "--episodes=2",
        "--budget=8",
        "--k=0",
        "--step=2",
        "--states=initial",
        "--no-frames",
        f"--out={tmp_path}",
    ]
    main(["credit", str(tmp_path / "team.zip"), f"--env={__name__}:walkers", *options])
    for values in (team.explain(budget=8).values, load(tmp_path / "episode.npz").values[0]):
        np.testing.assert_allclose(values, right, atol=1e-4)
    assert np.abs(right).min() > 1e-2


def test_an_edit_of_stock_multiwalker_reaches_the_rollouts_of_a_later_episode():
    def edited():
        (env := walkers()).unwrapped.env.max_cycles = 8
        return env

    def act(agent, observation):
        return np.ones(4, np.float32)

    right, team = brute_force(edited, act, np.zeros(4, np.float32), 2), ShapleyExplainer(edited(), act)
    advance(team, act)
    advance(team, act, 2)
    for values in (team.explain(budget=8).values, team.explain_episode(budget=8, steps=[2]).values[0]):
        np.testing.assert_allclose(values, right, atol=1e-4)
    assert not np.allclose(right, brute_force(walkers, act, np.zeros(4, np.float32), 2), atol=0.01)


SERIALS = itertools.count(100)


class Counting(Team):
    """Its constructor draws a wage, which each reset raises by 1."""

    def __init__(self, clock):
        super().__init__(clock)
        self.serial, self.rng = next(SERIALS), np.random.default_rng()
        self.clock.wage = self.serial if clock == "Plain" else 0

    def reset(self, seed=None, options=None):
        self.clock.wage += 1
        return super().reset(seed, options)


@pytest.mark.parametrize("clock", ["Plain", "Uncopyable", "Handle"])
def test_a_functions_environment_is_explained_as_it_is_now(clock):
    team = ShapleyExplainer(lambda: Counting(clock), work)
    for _ in range(2):
        team.reset(seed=0)
        wage = team.unwrapped.clock.wage
        np.testing.assert_allclose(team.explain().values, wage * LEFT[0] * np.array([1, 2]))
        np.testing.assert_allclose(team.explain_episode().values, (wage + 1) * np.outer(LEFT, [1, 2]))


def test_copies_for_training_draw_other_numbers_from_a_generator_that_reset_does_not_seed():
    env = Counting("Plain")
    draws = [[each.rng.random() for each in itertools.islice(separate_envs(env), 3)] for _ in range(2)]
    assert draws[0] == draws[1]
    assert len(set(draws[0])) == 3


def test_a_policy_is_refused_by_what_it_reads_and_not_by_what_it_names():
    class Advising(Team):
        def best_action(self, agent):
            return int(self.clock.time < 2)

    env, config = Advising("Plain"), types.SimpleNamespace(clock=1)
    env.reset()
    with pytest.raises(ValueError, match="reads the environment's 'clock'"):
        ShapleyExplainer(env, lambda agent, seen: env.best_action(agent)).explain_episode()
    assert type(env) is Advising
    team = ShapleyExplainer(env, lambda agent, seen: config.clock * env.action_space(agent).contains(1))
    np.testing.assert_allclose(team.explain_episode().values[0], [LEFT[0], 2 * LEFT[0]])


@pytest.mark.parametrize("use", [team_vec_env, JointVecEnv, lambda env: ShapleyExplainer(env, work)])
def test_a_function_that_names_the_environment_through_a_global_is_refused(use):
    script = {"env": (env := Team("Plain"))}
    env.shape = eval("lambda: env.clock.time", script)
    with pytest.raises(ValueError, match="'shape' reaches the live environment"):
        use(env)


def supersuit_vec_env():
    env = supersuit.pettingzoo_env_to_vec_env_v1(
        simple_spread_v4.parallel_env(max_cycles=5, render_mode="rgb_array")
    )
    return supersuit.concat_vec_envs_v1(env, 2, num_cpus=1, base_class="stable_baselines3")


def test_supersuits_vec_env_is_summarised_and_resumed(tmp_path):
    def learn(callback):
        return PPO("MlpPolicy", supersuit_vec_env(), n_steps=4, batch_size=24, n_epochs=1).learn(72, callback)

    stop(learn, tmp_path / "run", 6)
    model = learn(ResumeCallback(tmp_path / "run"))
    summary = summarize(model, supersuit_vec_env(), 3, 3, 0, 0, 9, seed=4)
    assert (model.num_timesteps, model._n_updates, summary.selection, summary.n_states) == (
        72,
        3,
        "offline",
        15,
    )
    env = simple_spread_v4.parallel_env(max_cycles=5, render_mode="rgb_array")
    for clip in summary.clips:
        advance(env, lambda agent, seen: int(model.predict(seen, deterministic=True)[0]), clip.step, seed=4)
        np.testing.assert_allclose(
            clip.observation, env.unwrapped.observe(f"agent_{clip.episode}"), atol=1e-6
        )
        assert clip.frames.std() > 0


@pytest.mark.parametrize("restore", ["capture", "replay"])
def test_supersuit_keeps_no_scratch_environment_of_a_function(restore):
    def alive():
        gc.collect()
        return sum(type(obj) is Team for obj in gc.get_objects())

    team = ShapleyExplainer(team_forms("Plain")["SuperSuit's function"](), work, "random", restore=restore)
    space, before = team.action_space("a"), alive()
    assert team.explain_global(2, states="initial", budget=48).n_rollouts > 80
    assert alive() - before < 5
    assert team.action_space("a") is space


def test_the_explainer_can_be_subclassed_but_not_copied():
    class Logging(ShapleyExplainer):
        def __init__(self, clock):
            super().__init__(Team(clock), work)

        def reset(self, seed=None, options=None):
            self.last_seed = seed
            return super().reset(seed, options)

    team = Logging("Plain")
    advance(team, work, 1, seed=5)
    assert (isinstance(team, Logging), team.last_seed, team.agents) == (True, 5, ["a", "b"])
    np.testing.assert_allclose(team.explain().values, [LEFT[1], 2 * LEFT[1]])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(team)
