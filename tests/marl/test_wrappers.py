"""Training sees and ends an episode as the environment's own loop does."""

from collections import defaultdict

import numpy as np
import pytest
import supersuit as ss
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo import AECEnv
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import parallel_to_aec
from pettingzoo.utils.wrappers import MultiEpisodeEnv, MultiEpisodeParallelEnv
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_xrl import ShapleyExplainer
from sb3_xrl.marl import team_vec_env, train_team
from sb3_xrl.marl.sqddpg import JointVecEnv
from tests.marl.games import Leavers

SEED = 3


def repeated(env):
    return (MultiEpisodeEnv if isinstance(env, AECEnv) else MultiEpisodeParallelEnv)(env, 3)


def bounded(env):
    return ss.observation_lambda_v0(
        env, lambda seen, _: np.tanh(seen), lambda old: spaces.Box(-1, 1, old.shape)
    )


def as_image(env):
    return ss.observation_lambda_v0(
        env,
        lambda seen, _: np.resize(100 + 100 * np.tanh(seen), (4, 4, 3)).astype(np.uint8),
        lambda _: spaces.Box(0, 255, (4, 4, 3), np.uint8),
    )


WRAPPERS = {
    "none": lambda env: env,
    "agent_indicator": ss.agent_indicator_v0,
    "color_reduction": lambda env: ss.color_reduction_v0(as_image(env), "R"),
    "delay_observations": lambda env: ss.delay_observations_v0(env, 1),
    "dtype": lambda env: ss.dtype_v0(env, np.float64),
    "flatten": lambda env: ss.flatten_v0(as_image(env)),
    "frame_stack_v1": lambda env: ss.frame_stack_v1(env, 3),
    "frame_stack_v2": lambda env: ss.frame_stack_v2(env, 3),
    "max_observation": lambda env: ss.max_observation_v0(env, 2),
    "normalize_obs": lambda env: ss.normalize_obs_v0(bounded(env)),
    "pad_observations": ss.pad_observations_v0,
    "reshape": lambda env: ss.reshape_v0(as_image(env), (8, 6)),
    "resize": lambda env: ss.resize_v1(as_image(env), 2, 2),
    "action_lambda": lambda env: ss.action_lambda_v1(env, lambda action, _: 4 - action, lambda space: space),
    "frame_skip": lambda env: ss.frame_skip_v0(env, 2),
    "nan_noop": lambda env: ss.nan_noop_v0(env, 0),
    "nan_random": ss.nan_random_v0,
    "nan_zeros": ss.nan_zeros_v0,
    "pad_action_space": ss.pad_action_space_v0,
    "sticky_actions": lambda env: ss.sticky_actions_v0(env, 0.5),
    "clip_reward": ss.clip_reward_v0,
    "reward_lambda": lambda env: ss.reward_lambda_v0(env, lambda reward: 2 * reward),
    "black_death": ss.black_death_v3,
    "several games": repeated,
    "several stacked games": lambda env: repeated(ss.frame_stack_v1(env, 2)),
    "a stack of delays": lambda env: ss.frame_stack_v2(bounded(ss.delay_observations_v0(env, 1)), 2),
    "a stack over black_death": lambda env: ss.frame_stack_v1(ss.black_death_v3(env), 2),
}
CONTINUOUS = {"clip_actions": ss.clip_actions_v0, "scale_actions": lambda env: ss.scale_actions_v0(env, 0.5)}
FORMS = ["aec", "parallel"]


def spread(form, **settings):
    make = simple_spread_v4.env if form == "aec" else simple_spread_v4.parallel_env
    return make(N=3, max_cycles=5, **settings)


def choose(space, observation):
    """An action that depends on all that is seen."""
    number = int(np.abs(observation).sum(dtype=float) * 1000) % 5
    return number if isinstance(space, spaces.Discrete) else np.full(space.shape, number / 8, np.float32)


def own_loop(env, seed=SEED):
    """All that each agent is shown, its end included, and its return."""
    shown, returns, first = defaultdict(list), defaultdict(float), env.reset(seed=seed)
    if isinstance(env, AECEnv):
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            shown[agent].append((np.array(observation), terminated or truncated))
            env.step(None if terminated or truncated else choose(env.action_space(agent), observation))
    else:
        observations = first[0]
        while env.agents:
            for agent in env.agents:
                shown[agent].append((np.array(observations[agent]), False))
            actions = {agent: choose(env.action_space(agent), observations[agent]) for agent in env.agents}
            observations, rewards, *_ = env.step(actions)
            for agent, reward in rewards.items():
                returns[agent] += reward
        for agent, observation in observations.items():
            shown[agent].append((observation, True))
    # The end of one game of several is nothing to act on.
    return {
        a: [seen for seen, is_end in each[:-1] if not is_end] + [each[-1][0]] for a, each in shown.items()
    }, returns


def expected(name, env, seed=SEED):
    shown, returns = own_loop(env, seed)
    if "black_death" in name:  # its loop plays one more step, in which everyone is dead
        shown = {agent: each[:-1] for agent, each in shown.items()}
    return np.stack(list(shown.values()), axis=1), list(returns.values())


def one_episode(vec_env, space):
    shown, returns, dones = [vec_env.reset()], 0, np.array([False])
    while not dones.any():
        seats = shown[-1][0] if isinstance(vec_env, JointVecEnv) else shown[-1]
        actions = np.array([choose(space, seen) for seen in seats]).reshape(vec_env.num_envs, -1)
        observations, rewards, dones, infos = vec_env.step(actions.reshape(-1, *vec_env.action_space.shape))
        shown.append(
            np.array([info["terminal_observation"] for info in infos]) if dones.any() else observations
        )
        returns += rewards
    assert dones.all()
    assert all(info["TimeLimit.truncated"] for info in infos)
    return np.array(shown), returns


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", WRAPPERS | CONTINUOUS)
def test_a_shared_policy_is_shown_what_the_own_loop_shows(name, form):
    def make():
        return (WRAPPERS | CONTINUOUS)[name](spread(form, continuous_actions=name in CONTINUOUS))

    truth, true_returns = expected(name, make())
    vec_env = team_vec_env(make, 1)
    vec_env.seed(SEED)
    shown, returns = one_episode(vec_env, vec_env.action_space)
    np.testing.assert_array_equal(shown, truth)
    np.testing.assert_allclose(returns, true_returns, rtol=1e-5)


@pytest.mark.parametrize("name", WRAPPERS)
def test_sqddpg_is_shown_what_the_own_loop_shows(name):
    def make():
        return WRAPPERS[name](spread("parallel"))

    vec_env = JointVecEnv(make)
    truth, true_returns = expected(name, make(), vec_env.seed(SEED)[0])
    shown, returns = one_episode(vec_env, spaces.Discrete(5))
    np.testing.assert_array_equal(shown[:, 0], truth.reshape(len(truth), 3, -1))
    np.testing.assert_allclose(returns, np.mean(true_returns), rtol=1e-5)


@pytest.mark.parametrize("name", ["a stack of delays", "a stack over black_death", "several games"])
def test_train_team_learns_from_what_the_own_loop_shows(name):
    env, steps = WRAPPERS[name](spread("aec")), []

    def note(values, _):
        steps.append((values["obs_tensor"].numpy().copy(), values["actions"].copy()))
        return not values["dones"].any()

    train_team(env, 100, n_envs=1, seed=SEED, callback=note, device="cpu")
    assert len(steps) == (15 if name == "several games" else 5)
    env.reset(seed=SEED)
    for observations, actions in steps:
        for seen, action in zip(observations, actions, strict=True):
            while env.last()[3]:
                env.step(None)
            np.testing.assert_array_equal(seen, env.last()[0])
            env.step(action)


@pytest.mark.parametrize("wrap", [lambda env: env, ss.black_death_v3], ids=["bare", "black_death"])
@pytest.mark.parametrize("form", FORMS)
def test_each_agent_leaves_in_its_own_way(wrap, form):
    vec_env = team_vec_env(wrap(parallel_to_aec(Leavers()) if form == "aec" else Leavers()), 1)
    vec_env.reset()
    seen, rewards, dones, infos = zip(*(vec_env.step(np.zeros(3, dtype=int)) for _ in range(4)), strict=True)
    assert np.squeeze(seen).tolist() == [[1, 0, 1], [2, 0, 0], [3, 0, 0], [0, 0, 0]]
    assert np.sum(rewards, axis=0).tolist() == [4, 1, 2]
    assert np.array(dones).tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 0], [1, 1, 1]]
    cut_off = [
        (t, i["terminal_observation"][0])
        for t, each in enumerate(infos)
        for i in each
        if i["TimeLimit.truncated"]
    ]
    assert cut_off == [(1, 2)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "wrap",
    [repeated, ss.black_death_v3, lambda env: repeated(ss.black_death_v3(env))],
    ids=["several games", "black_death", "both"],
)
def test_the_explainer_and_training_earn_what_the_own_loop_does(wrap, form):
    space, total = spaces.Discrete(5), sum(own_loop(wrap(spread(form)))[1].values())
    team = ShapleyExplainer(wrap(spread(form)), lambda _, seen: choose(space, seen), reward="sum")
    team.reset(seed=SEED)
    assert team.explain().total == pytest.approx(total)
    vec_env = team_vec_env(wrap(spread(form)), 1)
    vec_env.seed(SEED)
    assert one_episode(vec_env, space)[1].sum() == pytest.approx(total)


@pytest.mark.parametrize("form", FORMS)
def test_an_agent_that_died_is_shown_the_start_of_the_next_game(form):
    class FirstDies(Leavers):
        possible_agents = ("dies", "lasts")

        def first_reading(self, seed):
            return 9

    vec_env = team_vec_env(repeated(parallel_to_aec(FirstDies()) if form == "aec" else FirstDies()), 1)
    vec_env.reset()
    seen = [vec_env.step(np.zeros(2, dtype=int))[0].ravel().tolist() for _ in range(6)]
    assert seen == [[0, 1], [0, 2], [0, 3], [9, 9], [0, 1], [0, 2]]


def first_free(agent, observation):
    return int(np.flatnonzero(observation["action_mask"])[0])


@pytest.mark.parametrize(("agent", "reward"), [("player_1", 1), ("player_2", -1)])
def test_one_player_of_a_turn_based_game_is_shown_only_its_own_turns(agent, reward):
    env, vec_env = tictactoe_v3.env(), team_vec_env(tictactoe_v3.env(), 1, agents=[agent], others=first_free)
    env.reset()
    seen = vec_env.reset()
    for mover in env.agent_iter(7):
        observation = env.last()[0]
        env.step(action := first_free(mover, observation))
        if mover == agent:
            np.testing.assert_array_equal(seen["observation"][0], observation["observation"])
            seen, rewards, dones, _ = vec_env.step(np.array([action]))
    assert (rewards[0], dones[0]) == (reward, True)


def test_the_moves_of_players_that_wait_are_dropped():
    env, vec_env = tictactoe_v3.env(), team_vec_env(tictactoe_v3.env(), 1)
    env.reset()
    seen = vec_env.reset()
    for turn in range(7):
        np.testing.assert_array_equal(seen["observation"][turn % 2], env.last()[0]["observation"])
        env.step(turn)
        seen, rewards, dones, _ = vec_env.step(np.roll([turn, 8], turn))
    assert (rewards.tolist(), dones.tolist()) == ([1, -1], [True, True])


def test_a_memory_of_other_players_turns_is_refused():
    settings = {"algorithm": RecurrentPPO, "n_envs": 1, "n_steps": 8, "batch_size": 8, "n_epochs": 1}
    with pytest.raises(ValueError, match=r"RecurrentPPO would remember.*agents= and others="):
        train_team(tictactoe_v3.env(), 1, **settings)
    with pytest.raises(ValueError, match="VecFrameStack would remember"):
        VecFrameStack(team_vec_env(tictactoe_v3.env(), 1), 2).reset()
    model = train_team(tictactoe_v3.env(), 1, agents=["player_1"], others=first_free, **settings)
    assert model.num_timesteps == 8


def test_an_agent_that_never_gets_a_turn_is_named():
    class Forfeit(tictactoe_v3.raw_env):
        def step(self, action):
            super().step(action)
            self.terminations = dict.fromkeys(self.agents, True)

    with pytest.raises(ValueError, match=r"before any of \['player_2'\] had a turn"):
        team_vec_env(Forfeit, 1, agents=["player_2"], others=first_free).reset()
